// The exported page: it shows the panels of the chosen branch and entry. The graph's script and 2-reveal.js come first.

const saved = JSON.parse(globalThis.document.querySelector("script[type='application/json']").textContent);
const [entries, branches] = [new Map(saved.entries), new Map(saved.branches)];
const page = globalThis.document.querySelector(".pn-root");
const panelOf = (name) => page.querySelector(`[data-panel="${name}"]`);
const place = camera(panelOf("canvas"));
const shown = new Map();
const CAUSES = 30; // shown at first
let viewed, selected; // a branch's name, and an entry's id

// A part is a text, or the numbers of the parts that it joins. A negative one counts back from the part itself.
saved.parts = saved.parts.map((part, at) => (Array.isArray(part) ? part.map((n) => (n < 0 ? at + n : n)) : part));
const textsOf = (part) => (Array.isArray(saved.parts[part]) ? saved.parts[part].flatMap(textsOf) : [saved.parts[part]]);
const markup = (part) => textsOf(part).join("");

function parsed(html) {
  const template = globalThis.document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

function fill(panels) {
  for (const [name, part] of Object.entries(panels)) {
    if (shown.get(name) === part) continue;
    shown.set(name, part);
    panelOf(name).innerHTML = part === null ? "" : markup(part);
    if (name === "canvas") place();
  }
}

function lineage(id) {
  const found = [];
  for (; entries.has(id); id = entries.get(id).parent) found.push(id);
  return found;
}

function markSelection() {
  for (const one of page.querySelectorAll("[data-entry], [data-outcome]")) {
    if (one.dataset.entry === selected || one.dataset.outcome === viewed) one.setAttribute("aria-current", "true");
    else one.removeAttribute("aria-current");
  }
}

// The branch's entries; or, for a search, those of every branch that hold the text, each with the words around it.
function listEntries() {
  const history = panelOf("history");
  const wanted = history.querySelector("input").value.trim();
  const pattern = new RegExp(wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  const hits = new Map();
  const hit = (part) => {
    if (!hits.has(part)) {
      const held = saved.parts[part];
      hits.set(part, Array.isArray(held) ? held.map(hit).find(Boolean) : pattern.exec(held));
    }
    return hits.get(part);
  };
  const ids = wanted ? [...entries.keys()].filter((id) => hit(entries.get(id).texts)).reverse() : lineage(branches.get(viewed).tip);
  const body = history.querySelector("tbody");
  body.innerHTML = ids.map((id) => markup(entries.get(id).row)).join("");
  for (const row of wanted ? [...body.rows] : []) {
    const { 0: match, index, input } = hit(entries.get(row.dataset.entry).texts);
    const excerpt = parsed(`<tr class="pn-excerpt"><td></td><td colspan="6"><mark></mark></td></tr>`).firstChild;
    const mark = excerpt.querySelector("mark");
    mark.textContent = match;
    mark.before(index > 30 ? "…" : "", input.slice(Math.max(0, index - 30), index));
    mark.after(input.substr(index + match.length, 160));
    Object.assign(excerpt.dataset, { action: "entry", arg: row.dataset.arg });
    row.after(excerpt);
  }
  history.querySelector("[aria-live]").textContent = wanted ? `${ids.length} of ${entries.size} entries` : "";
  markSelection();
}

function viewBranch(name) {
  viewed = name;
  fill(branches.get(name).panels);
  listEntries();
}

function showEntry(id) {
  const entry = entries.get(id);
  if (!entry) return;
  if (!lineage(branches.get(viewed).tip).includes(id)) viewBranch(entry.branch);
  selected = id;
  fill(entry.panels);
  paintMarks(page, { steps: JSON.parse(markup(entry.marks)), breakpoints: [] });
  markSelection();
  bringIntoSight(page.querySelector(`.pn-talk [data-arg*="${id}"]`)?.closest(".pn-turn"));
  bringIntoSight(page.querySelector(".pn-branches [aria-current]"));
}

// Within its list. The page stays where it is.
function bringIntoSight(part) {
  const list = part?.closest(".pn-talk, .pn-tall");
  const above = list ? part.getBoundingClientRect().top - list.getBoundingClientRect().top : 0;
  if (list && (above < 0 || above > list.clientHeight - 26)) list.scrollTop += above - list.clientHeight / 2;
}

function showBranch(name) {
  viewBranch(name);
  showEntry(branches.get(name).tip);
}

// One row for a deed, however many roles it had.
function cause(links) {
  const [row, ...others] = links.map((link) => parsed(markup(saved.links[link][1])).firstChild);
  const [words, gave] = [row.querySelector(".pn-words"), row.querySelector(".pn-gave")];
  for (const other of others) {
    words.title = words.textContent += `; ${other.querySelector(".pn-words").textContent}`;
    const values = other.querySelector(".pn-gave > .pn-tree");
    if (values && ![...gave.children].some((one) => one.isEqualNode(values))) gave.prepend(values);
  }
  return row;
}

function showWhy(argument) {
  const [subject, ...pending] = entries.get(selected).why[argument] ?? ["No entry records a change of it."];
  const roles = new Map();
  for (const link of pending) {
    const [deed] = saved.links[link];
    if (!roles.has(deed)) for (const next of saved.deeds[deed].slice(1)) pending.push(next);
    roles.set(deed, (roles.get(deed) ?? new Set()).add(link));
  }
  const deeds = [...roles.keys()].sort((a, b) => saved.deeds[b][0] - saved.deeds[a][0]);
  const panel = panelOf("why");
  panel.innerHTML = markup(saved.why);
  panel.querySelector(".pn-mono").textContent = panel.firstChild.dataset.reveal = subject;
  const more = panel.querySelector("[data-earlier]");
  const list = (count) => {
    more.before(...deeds.splice(0, count).map((deed) => cause([...roles.get(deed)])));
    more.textContent = deeds.length ? `${deeds.length} earlier` : "";
  };
  more.addEventListener("click", () => list(5 * CAUSES));
  if (roles.size) panel.querySelector(".pn-hint").remove();
  list(CAUSES);
}

const TAKERS = {
  entry: showEntry,
  look: showBranch,
  why: (address, source) => (address ? showWhy(source.dataset.arg) : (panelOf("why").innerHTML = "")),
  compare(part, source) {
    fill({ compare: part ? Number(part) : null });
    source.value = "";
  },
  sort(_, source) {
    fill({ outcomes: saved.sorted[source.dataset.arg] });
    markSelection();
  },
};
const take = (source) => TAKERS[source.dataset.action](JSON.parse(source.dataset.arg) ?? source.value, source);

page.addEventListener("click", ({ target }) => {
  const source = target.closest("[data-action]:is(button, tr, .pn-bar)");
  if (source) take(source);
});
page.addEventListener("input", ({ target }) => (target.matches("select") ? take(target) : listEntries()));
page.addEventListener("keydown", ({ key, target }) => key === "Enter" && target.matches("tr") && take(target));
fill(saved.panels);
showBranch(branches.has(saved.current) ? saved.current : saved.branches[0][0]);
revealing(page);
