// The live queue. Cards are rendered by the gateway, so no number passes through JavaScript's types.
// A new card goes to the end, and whatever others do to a card it keeps its place and size: no button moves under the
// pointer. What a card shows of a call is replaced only when the person asks, and a vote names the version shown.
const { base, csrf } = document.body.dataset;
const cards = document.getElementById("cards");
const summary = document.getElementById("summary");
const notify = document.getElementById("notify");
const ARMING = 600; // Milliseconds for which a button that has just appeared ignores a click meant for something else.
const dismissed = new Set();
let clockOffset = 0;
let waiting = null;
let syncing = Promise.resolve();

async function request(path, body) {
  const headers = { "X-CSRF-Token": csrf, "Content-Type": "application/json" };
  const response = await fetch(base + path, body && { method: "POST", headers, body });
  if (response.status === 401) location.reload();
  if (!response.ok) throw Object.assign(new Error((await response.json()).error), { status: response.status });
  return response;
}

async function fragment(path, body) {
  const template = document.createElement("template");
  template.innerHTML = await (await request(`/console/cards/${path}`, body)).text();
  return template.content.firstElementChild;
}

function arm(parent) {
  for (const button of parent.querySelectorAll("button")) {
    button.disabled = true;
    setTimeout(() => { button.disabled = false; }, ARMING);
  }
}

function element(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

// Other contents in a footer of the same height.
function settle(card, ...nodes) {
  const footer = card.querySelector("footer");
  const hadFocus = footer.contains(document.activeElement);
  footer.style.height = `${footer.getBoundingClientRect().height}px`;
  footer.classList.add("settled");
  footer.replaceChildren(...nodes);
  arm(footer);
  if (hadFocus) card.focus({ preventScroll: true });
}

async function refresh(card) {
  const fresh = await fragment(card.id).catch((error) => { if (error.status !== 404) throw error; });
  if (!fresh) {
    settle(card, element("p", "verdict", "This call is no longer yours to decide."));
    card.dataset.status = "gone";
    return;
  }
  if (Number(fresh.dataset.changed) < Number(card.dataset.changed)) return;
  const [footer, next] = [card, fresh].map((each) => each.querySelector("footer"));
  const { revision, ...state } = fresh.dataset;
  if (revision !== card.dataset.revision) {
    const show = element("button", "plain", "Show the edited call");
    show.dataset.action = "show";
    const what = fresh.dataset.status === "pending" ? "Someone has edited this call." : "Someone edited this call, and it has been decided.";
    if (footer.dataset.state !== what) settle(card, element("p", "verdict", what), show);
    footer.dataset.state = what;
  } else {
    card.querySelector(".progress")?.replaceWith(fresh.querySelector(".progress"));
    if (footer.dataset.state !== next.dataset.state) settle(card, ...next.childNodes);
    footer.dataset.state = next.dataset.state;
  }
  Object.assign(card.dataset, state);
}

function mayStillChange({ dataset: { status, outcome } }) {
  return status === "pending" || status === "approved" || (status === "used" && !outcome);
}

async function sync({ cards: current, counts, now }) {
  clockOffset = now * 1000 - Date.now();
  const arrived = [];
  for (const id of Object.keys(current).filter((id) => !document.getElementById(id) && !dismissed.has(id))) {
    const card = await fragment(id).catch(() => null);
    if (!card) continue;
    arm(card);
    cards.append(card);
    arrived.push(card);
    tidy();
  }
  const stale = [...cards.children].filter((card) => mayStillChange(card) && String(current[card.id]) !== card.dataset.changed);
  await Promise.all(stale.map(refresh));
  const { view } = cards.dataset;
  const shown = Object.keys(current).length;
  const words = `${counts[view]} ${view === "pending" ? "waiting" : "approved, not yet run"}`;
  summary.textContent = counts[view] ? words + (counts[view] > shown ? `, ${shown} shown` : "") : "Up to date";
  for (const count of document.querySelectorAll(".views [data-count]")) count.textContent = counts[count.dataset.count];
  document.title = `${counts.pending ? `(${counts.pending}) ` : ""}Approvals · Tollhouse`;
  const fresh = view === "pending" ? arrived : [];
  if (fresh.length || (waiting !== null && counts.pending > waiting)) announce(fresh, counts.pending);
  waiting = counts.pending;
}

// A notification can show on a locked screen, so it names the agent and the tool, and no argument.
function announce(arrived, count) {
  if (!showNotify() || document.hasFocus()) return;
  const [card] = arrived;
  const body = arrived.length === 1 ? card.querySelector("h2").textContent.replace(/\s+/g, " ") : `${count} waiting`;
  try {
    const notification = new Notification("A call needs approval", { body, tag: card?.id ?? "queue", icon: `${base}/static/icon.svg` });
    notification.onclick = () => { window.focus(); card?.focus(); notification.close(); };
  } catch {
    notify.hidden = true; // Phones allow these only to a service worker.
  }
}

function showNotify() {
  // Nobody is notified of calls that others decide.
  const permission = (cards.dataset.all === "false" && window.Notification?.permission) || "denied";
  const on = permission === "granted" && !localStorage.getItem("muted");
  notify.hidden = permission === "denied";
  notify.textContent = on ? "Stop notifying me" : "Notify me of new cards";
  return on;
}

notify.addEventListener("click", async () => {
  if (showNotify()) localStorage.setItem("muted", "yes");
  else localStorage.removeItem("muted");
  await Notification.requestPermission();
  showNotify();
});

function tidy() {
  document.getElementById("empty").hidden = cards.children.length > 0;
  const words = new Intl.RelativeTimeFormat("en");
  for (const time of cards.querySelectorAll("time")) {
    const seconds = (Date.parse(time.dateTime) - Date.now() - clockOffset) / 1000;
    const [size, unit] = seconds < 90 ? [1, "second"] : seconds < 5400 ? [60, "minute"] : seconds < 172800 ? [3600, "hour"] : [86400, "day"];
    time.textContent = words.format(Math.round(seconds / size), unit);
  }
}

// Joined as text: parsing would round a long number.
function editedArguments(card) {
  const members = [...card.querySelectorAll(".field:not(:has(:checked))")].map((field) => {
    const { key, kind } = field.dataset;
    const { value } = field.querySelector("textarea");
    if (kind === "text") return `${key}:${JSON.stringify(value)}`;
    try {
      JSON.parse(value);
    } catch {
      throw new Error(`The value of ${key} is not JSON.`);
    }
    return `${key}:${value}`;
  });
  return `{${members.join(",")}}`;
}

function wishedGrant(card) {
  const field = (name) => card.querySelector(`.while [name="${name}"]`).value;
  const grant = { for: field("for"), calls: Number(field("calls")) };
  for (const { name, value } of card.querySelectorAll(".while textarea")) {
    const lines = value.split("\n").filter((line) => line.trim());
    if (lines.length) grant[name] = name === "commands" ? lines : lines.map((line) => line.trim());
  }
  return grant;
}

async function replace(card, query = "", body = undefined) {
  const fresh = await fragment(card.id + query, body);
  const [before, after] = [card, fresh].map((each) => each.querySelector("[name=reason]"));
  if (before && after) after.value = before.value;
  for (const field of fresh.querySelectorAll(".field")) {
    // Revealing keeps what has been typed, except over a value that was masked.
    const old = [...card.querySelectorAll(".field")].find(({ dataset }) => dataset.key === field.dataset.key);
    if (!old) continue;
    const [was, is] = [old, field].map((each) => each.querySelector("textarea"));
    if (was.defaultValue === is.defaultValue) is.value = was.value;
    field.querySelector("input").checked = old.querySelector("input").checked;
  }
  fresh.classList.toggle("linked", card.classList.contains("linked"));
  card.replaceWith(fresh);
  arm(fresh.querySelector("footer"));
  (fresh.querySelector(".editor textarea") ?? fresh).focus({ preventScroll: true });
}

async function decide(card, verb, fields, edit) {
  const body = JSON.stringify({ reason: card.querySelector("[name=reason]").value || null, ...fields });
  try {
    await request(`/api/v1/approvals/${card.id}/${verb}`, edit ? `${body.slice(0, -1)},"arguments":${edit}}` : body);
  } catch (error) {
    if (error.status === 409) await refresh(card);
    throw error;
  }
  await (card.querySelector(".editor, .drawer:not([hidden])") ? replace(card).catch(() => refresh(card)) : refresh(card));
}

function toggle(card, button) {
  const drawer = card.querySelector(`.drawer.${button.dataset.action}`);
  drawer.hidden = !drawer.hidden;
  drawer.closest("footer").style.height = "";
  button.setAttribute("aria-expanded", !drawer.hidden);
}

const seen = (card) => ({ revision: Number(card.dataset.revision) });
const actions = {
  approve: (card) => decide(card, "approve", seen(card), card.querySelector(".editor") && editedArguments(card)),
  grant: (card) => decide(card, "approve", { ...seen(card), grant: wishedGrant(card) }),
  reject: (card) => decide(card, "reject", {}),
  withdraw: (card) => request(`/api/v1/approvals/${card.id}/withdraw`, "{}").finally(() => refresh(card)),
  show: (card) => replace(card),
  edit: (card) => replace(card, "?edit", card.revealed ? "{}" : undefined),
  while: toggle,
  async reveal(card) {
    await replace(card, card.querySelector(".editor") ? "?edit" : "", "{}");
    document.getElementById(card.id).revealed = true;
  },
  async always(card, button) {
    card.querySelector(".drawer.always").replaceChildren(await fragment(`${card.id}/always`));
    toggle(card, button);
  },
  dismiss(card) {
    const next = card.nextElementSibling ?? card.previousElementSibling;
    if (card.dataset.status === "approved") dismissed.add(card.id);
    card.remove();
    next?.focus({ preventScroll: true });
  },
};

cards.addEventListener("click", async ({ target, detail }) => {
  const card = target.closest(".card");
  // The second click of a double click would land on whatever has replaced the button.
  if (!target.dataset.action || detail > 1 || card.ariaBusy) return;
  const problem = card.querySelector(".problem");
  problem.hidden = true;
  card.ariaBusy = "true";
  try {
    await actions[target.dataset.action](card, target);
  } catch (error) {
    problem.textContent = error instanceof TypeError ? "The gateway cannot be reached." : error.message;
    problem.hidden = false;
  }
  card.ariaBusy = null;
  tidy();
});

// No single key decides anything: that would make yes a reflex.
document.addEventListener("keydown", (event) => {
  const step = { j: 1, k: -1 }[event.key];
  if (!step || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const all = [...cards.children];
  const card = all[all.indexOf(event.target.closest(".card")) + step];
  card?.focus({ preventScroll: true });
  card?.scrollIntoView({ block: "start" });
});

function connect() {
  const query = new URLSearchParams({ status: cards.dataset.view, all: cards.dataset.all });
  const events = new EventSource(`${base}/console/events?${query}`);
  events.onmessage = ({ data }) => { syncing = syncing.then(() => sync(JSON.parse(data))).catch(() => {}); };
  events.onerror = () => {
    summary.textContent = "Reconnecting…";
    events.close();
    // Asking first finds out whether the sign-in has ended.
    setTimeout(() => request("/api/v1/grants?limit=1").catch(() => {}).then(connect), 1000);
  };
}

connect();
tidy();
showNotify();
setInterval(tidy, 1000);
cards.querySelector(".linked")?.focus({ preventScroll: true });
