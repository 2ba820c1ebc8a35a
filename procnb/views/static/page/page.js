// The exported page: it shows the panels of the chosen branch and entry. 2-graph.js comes before it.

const saved = JSON.parse(globalThis.document.querySelector("script[type='application/json']").textContent);
const [entries, branches] = [new Map(saved.entries), new Map(saved.branches)];
const page = globalThis.document.querySelector(".pn-root");
const panelOf = (name) => page.querySelector(`[data-panel="${name}"]`);
const shown = new Map();

function fill(panels) {
  for (const [name, html] of Object.entries(panels)) {
    if (shown.get(name) === html) continue;
    shown.set(name, html);
    panelOf(name).innerHTML = html;
    for (let slot; (slot = panelOf(name).querySelector("template[data-part]"));) {
      slot.outerHTML = saved.parts[slot.dataset.part];
    }
  }
}

function showEntry(id) {
  const entry = entries.get(id);
  if (!entry) return;
  if (!panelOf("history").querySelector(`[data-entry="${id}"]`)) fill(branches.get(entry.branch).panels);
  fill(entry.panels);
  paintMarks(page, { steps: entry.marks, breakpoints: [] });
  for (const one of page.querySelectorAll("[data-entry]")) {
    if (one.dataset.entry === id) one.setAttribute("aria-current", "true");
    else one.removeAttribute("aria-current");
  }
}

function showBranch(name) {
  fill(branches.get(name).panels);
  showEntry(branches.get(name).tip);
}

function take(source) {
  const argument = JSON.parse(source.dataset.arg) ?? source.value;
  (source.dataset.action === "look" ? showBranch : showEntry)(argument);
}

page.addEventListener("click", ({ target }) => {
  const source = target.closest("[data-action]:not(select)");
  if (source) take(source);
});
page.addEventListener("change", ({ target }) => take(target));
page.addEventListener("keydown", ({ key, target }) => key === "Enter" && target.matches("tr") && take(target));
fill({ branches: saved.tree });
showBranch(branches.has(saved.current) ? saved.current : saved.branches[0][0]);
