// A double click sends a form once. The server refuses a second decision anyway; this spares the reader the refusal.
let lastSubmitter;
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  const isAnotherFile = "downloads" in form.dataset && event.submitter !== lastSubmitter;
  if (form.hasAttribute("aria-busy") && !isAnotherFile) return event.preventDefault();
  lastSubmitter = event.submitter;
  form.setAttribute("aria-busy", "true");
  // A download leaves the page in place, so the form must come back by itself.
  setTimeout(() => form.removeAttribute("aria-busy"), 3000);
});

// An input with `data-suggest` gets a datalist of the matches that this URL returns for its text.
document.addEventListener("input", async ({ target: input }) => {
  if (!input.dataset.suggest) return;
  const query = input.value;
  const response = await fetch(`${input.dataset.suggest}?${new URLSearchParams({ q: query })}`).catch(() => null);
  if (!response?.ok || response.redirected) return;
  const { results } = await response.json();
  if (input.value !== query) return;
  if (!input.list) {
    input.after(Object.assign(document.createElement("datalist"), { id: `${input.id}-suggestions` }));
    input.setAttribute("list", `${input.id}-suggestions`);
  }
  input.list.replaceChildren(...results.map(({ value, label }) => new Option(label, value)));
});
