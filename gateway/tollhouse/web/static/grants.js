const { base, csrf } = document.body.dataset;

for (const button of document.querySelectorAll(".grant button")) {
  button.addEventListener("click", async () => {
    const path = `${base}/api/v1/grants/${button.closest(".grant").id}/revoke`;
    await fetch(path, { method: "POST", headers: { "X-CSRF-Token": csrf } });
    location.reload();
  });
}
