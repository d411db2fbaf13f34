// Comforts only: every page works without this script.
"use strict";

const POLL_MS = 1000;

async function pageOf(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function problem(text) {
  return Object.assign(document.createElement("p"), { id: "outcome", className: "notice bad", role: "alert", textContent: text });
}

// Sends a form without leaving the page, so that an error or a test's result appears beside what was typed. The
// server could not fill the form in again, because it never sends a secret back.
async function submitInPlace(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  document.getElementById("outcome")?.remove();
  form.ariaBusy = "true";
  try {
    const response = await fetch(form.getAttribute("action"), { method: "POST", body });
    if (response.redirected) return location.assign(response.url);
    const page = await pageOf(response);
    const [outcome, main] = [page.getElementById("outcome"), page.querySelector("main")];
    if (outcome || !main) {
      form.append(outcome ?? problem(`The server answered ${response.status}.`));
      form.lastElementChild.scrollIntoView({ block: "nearest" });
    } else {
      document.querySelector("main").replaceWith(main);
      showCopyButtons();
      main.focus();
    }
  } catch {
    form.append(problem("The server cannot be reached, so the change may or may not have been made."));
  } finally {
    form.ariaBusy = null;
  }
}

async function followJob() {
  const live = document.querySelector("#live[data-running]");
  if (!live) return;
  const latest = await fetch(location.href).then(pageOf).then((page) => page.getElementById("live"), () => null);
  if (latest && !latest.isEqualNode(live)) {
    const hadFocus = live.contains(document.activeElement);
    live.toggleAttribute("data-running", latest.hasAttribute("data-running"));
    live.replaceChildren(...latest.childNodes);
    if (hadFocus) live.querySelector("button")?.focus();
  }
  setTimeout(followJob, POLL_MS);
}

// `data-for="storage S3"` shows its fields only while the list named `storage` is at `S3`.
function showChosenFields() {
  for (const group of document.querySelectorAll("[data-for]")) {
    const [list, choice] = group.dataset.for.split(" ");
    group.hidden = group.closest("form").elements[list].value !== choice;
  }
}

// Browsers offer the clipboard only over HTTPS and on loopback.
function showCopyButtons() {
  for (const button of document.querySelectorAll("[data-copy]")) button.hidden = !navigator.clipboard;
}

document.addEventListener("submit", (event) => {
  const [form, button] = [event.target, event.submitter];
  if (form.method !== "post") return;
  event.preventDefault();
  const question = button?.dataset.confirm;
  if (!form.ariaBusy && (!question || confirm(question))) submitInPlace(form, button);
});

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(target.closest("figure").querySelector("pre").textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  document.getElementById("search")?.focus();
});

document.addEventListener("change", showChosenFields);
addEventListener("pageshow", showChosenFields);
showChosenFields();
showCopyButtons();
setTimeout(followJob, POLL_MS / 4);
