// A form that the user has touched is the user's. It outlives redraws, its own absence, and the drawing that it was in.

const shelves = new WeakMap(); // by a drawing's root: its forms, by key

function shelfOf(root) {
  if (!shelves.has(root)) shelves.set(root, new Map());
  return shelves.get(root);
}

function shelve(form) {
  if (form?.querySelector("[data-draft]")) shelfOf(form.closest(".pn-root")).set(form.dataset.key, form);
}

// Puts the user's forms in the place of any that a redraw has made anew.
function unshelve(panel) {
  const shelf = shelfOf(panel.closest(".pn-root"));
  for (const form of panel.querySelectorAll("form[data-key]")) {
    const own = shelf.get(form.dataset.key) ?? form;
    if (own !== form) {
      morphNode(own, form);
      form.replaceWith(own);
    }
    countTicked(own);
  }
}

function handOver(old, root) {
  for (const [key, form] of shelfOf(old)) {
    if (old.contains(form)) form.replaceWith(form.cloneNode(true)); // the front end may yet show it again
    shelfOf(root).set(key, form);
    lock(form, false);
  }
  shelves.delete(old);
}

// An editor takes the keyboard once, in the drawing where it was asked for, and never from another control.
function focusEditor(panel) {
  const draft = panel.querySelector("[data-focus]");
  if (!draft || draft.hasOpened) return;
  draft.hasOpened = true;
  shelve(draft.closest("form"));
  if (!panel.closest(".pn-root").contains(document.activeElement) || document.activeElement.matches(CONTROLS)) return;
  const controls = [...draft.querySelectorAll(".pn-control :is(.pn-input, :checked), [data-add]")];
  const first = controls.find((one) => !one.closest(".pn-caption"));
  first?.focus();
  if (first?.matches("[data-lines]")) first.setSelectionRange(first.value.length, first.value.length);
  else first?.select?.();
}
