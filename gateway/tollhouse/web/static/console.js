// The live queue. Cards are rendered by the gateway, so no number or text passes through JavaScript's types.
// A new card goes to the end and a decided one keeps its place and size: no button moves under the pointer.
"use strict";

const { base, csrf } = document.body.dataset;
const cards = document.getElementById("cards");
const summary = document.getElementById("summary");
let clockOffset = 0;
let syncing = Promise.resolve();

async function request(path, body) {
  const headers = { "X-CSRF-Token": csrf, "Content-Type": "application/json" };
  const response = await fetch(base + path, body && { method: "POST", headers, body: JSON.stringify(body) });
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

async function fetchCard(id, body) {
  const template = document.createElement("template");
  template.innerHTML = await (await request(`/console/cards/${encodeURIComponent(id)}`, body)).text();
  return template.content.querySelector(".card");
}

async function refresh(card) {
  const fresh = await fetchCard(card.id);
  if (fresh.dataset.status === card.dataset.status && fresh.dataset.outcome === card.dataset.outcome) return;
  const footer = card.querySelector("footer");
  footer.style.minHeight = `${footer.offsetHeight}px`;
  footer.replaceChildren(...fresh.querySelector("footer").childNodes);
  Object.assign(card.dataset, fresh.dataset);
}

function mayStillChange({ dataset: { status, outcome } }) {
  return status === "pending" || status === "approved" || (status === "used" && !outcome);
}

async function sync({ pending, count, now }) {
  clockOffset = now * 1000 - Date.now();
  const linked = /^#apr_\w+$/.test(location.hash) ? [location.hash.slice(1)] : [];
  for (const id of [...pending, ...linked]) {
    if (!document.getElementById(id)) await fetchCard(id).then((card) => cards.append(card), () => {});
  }
  await Promise.all([...cards.children].filter((card) => mayStillChange(card) && !pending.includes(card.id)).map(refresh));
  const more = count > pending.length ? `, the oldest ${pending.length} shown` : "";
  summary.textContent = count ? `${count} waiting${more}` : "Up to date";
  document.title = `${count ? `(${count}) ` : ""}Approvals · Tollhouse`;
  tidy();
}

function tidy() {
  document.getElementById("empty").hidden = cards.children.length > 0;
  const words = new Intl.RelativeTimeFormat("en");
  for (const time of cards.querySelectorAll("time")) {
    const seconds = (Date.parse(time.dateTime) - Date.now() - clockOffset) / 1000;
    const [size, unit] = seconds < 90 ? [1, "second"] : seconds < 5400 ? [60, "minute"] : [3600, "hour"];
    time.textContent = words.format(Math.round(seconds / size), unit);
  }
}

async function act(card, action) {
  if (action === "dismiss") {
    if (location.hash === `#${card.id}`) history.replaceState(null, "", location.pathname);
    card.remove();
  } else if (action === "reveal") {
    card.replaceWith(await fetchCard(card.id, {}));
  } else {
    try {
      await request(`/api/v1/approvals/${card.id}/${action}`, { reason: card.querySelector("input").value || null });
    } finally {
      await refresh(card);
    }
  }
  tidy();
}

cards.addEventListener("click", async ({ target, detail }) => {
  // The second click of a double click would land on whatever has replaced the button.
  if (!target.dataset.action || detail > 1) return;
  const card = target.closest(".card");
  const problem = card.querySelector(".problem");
  problem.hidden = target.disabled = true;
  try {
    await act(card, target.dataset.action);
  } catch (error) {
    problem.textContent = error instanceof TypeError ? "The gateway cannot be reached." : error.message;
    problem.hidden = false;
  }
  target.disabled = false;
});

document.getElementById("sign-out").addEventListener("click", () => request("/logout", {}).then(() => location.reload()));

function connect() {
  const events = new EventSource(`${base}/console/events`);
  events.onmessage = ({ data }) => { syncing = syncing.then(() => sync(JSON.parse(data))).catch(() => {}); };
  events.onerror = () => {
    summary.textContent = "Reconnecting…";
    events.close();
    // Asking first finds out whether the sign-in has ended.
    setTimeout(() => request("/api/v1/approvals?status=pending&limit=1").catch(() => {}).then(connect), 1000);
  };
}

connect();
tidy();
setInterval(tidy, 1000);
