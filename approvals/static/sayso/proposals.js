// Keyboard shortcuts and polling of the list. Every page works without this script.
const POLL_INTERVAL_MS = 5000;
const findElement = (selector) => document.querySelector(selector);
const findElements = (selector) => [...document.querySelectorAll(selector)];

// The second click of a double click can land on the next proposal's page, which the user has not read.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

// A letter key only selects a button, and Ctrl+Enter clicks it, so that accidental typing submits nothing.
function selectAction(button) {
  findElements(".selected-action").forEach((other) => other.classList.remove("selected-action"));
  button?.classList.add("selected-action");
  button?.form.querySelector("textarea").focus();
}

const SHORTCUTS = {
  j: () => findElement("[data-key=j]")?.click(),
  k: () => findElement("[data-key=k]")?.click(),
  e: () => findElement("[data-key=e]")?.click(),
  a: () => selectAction(findElement("[data-key=a]")),
  r: () => selectAction(findElement("[data-key=r]")),
  x: () => findElement(".item:has([aria-current]) input")?.click(),
  "/": () => findElement("input[type=search]")?.focus(),
};

document.addEventListener("keydown", (event) => {
  if (event.repeat || event.isComposing) return;
  const hasModifier = event.ctrlKey || event.metaKey;
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (event.key === "Enter" && hasModifier) {
    event.target.form?.querySelector(".selected-action, [data-submit]")?.click();
  } else if (event.key === "Escape") {
    selectAction(null);
    event.target.blur();
  } else if (!isTyping && !hasModifier && !event.altKey && event.key in SHORTCUTS && !localStorage.keysOff) {
    event.preventDefault();
    SHORTCUTS[event.key]();
  }
});

const shortcutsToggle = findElement("#use-shortcuts");
if (shortcutsToggle) {
  shortcutsToggle.closest(".shortcuts").hidden = false;
  shortcutsToggle.checked = !localStorage.keysOff;
  shortcutsToggle.addEventListener("change", () => (localStorage.keysOff = shortcutsToggle.checked ? "" : "yes"));
}

function replaceRows(rows, update) {
  const previousIds = new Set(findElements(".item").map((item) => item.id));
  const selectedIds = new Set(findElements(".row-select :checked").map((checkbox) => checkbox.value));
  const focused = rows.contains(document.activeElement) && document.activeElement;
  rows.replaceChildren(...update.childNodes);
  findElements(".item").forEach((item) => item.classList.toggle("is-new", !previousIds.has(item.id)));
  findElements(".row-select input").forEach((checkbox) => (checkbox.checked = selectedIds.has(checkbox.value)));
  if (focused) document.getElementById(focused.closest(".item")?.id)?.querySelector(focused.tagName)?.focus();
}

// The detail pane is never replaced: the user must approve the revision that they read.
let lastHtml = "";
async function refreshRows() {
  const rows = findElement("[data-rows]");
  if (!rows || document.hidden) return;
  const response = await fetch(rows.dataset.rows, { redirect: "manual" }).catch(() => null);
  findElement("#offline").hidden = Boolean(response?.ok);
  const html = response?.ok ? await response.text() : lastHtml;
  if (html === lastHtml) return;
  lastHtml = html;
  const update = new DOMParser().parseFromString(html, "text/html").querySelector("[data-count]");
  findElement("#waiting-count").textContent = update.dataset.count;
  const staleNotice = findElement("#changed");
  if (staleNotice) staleNotice.hidden = staleNotice.dataset.version === update.dataset.version;
  replaceRows(rows, update);
}

setInterval(refreshRows, POLL_INTERVAL_MS);
document.addEventListener("visibilitychange", refreshRows);

const currentRow = findElement(".item:has([aria-current])");
if (currentRow) findElement("[data-rows]").scrollTop = currentRow.offsetTop - 2 * currentRow.offsetHeight;
