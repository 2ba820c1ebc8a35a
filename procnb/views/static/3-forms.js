// What a form does with no help from the kernel: rows, ticks, the choice of an event, and where each fault is shown.

const CONTROLS = "input, select, textarea";

// Made by the page, so a redraw leaves it alone.
function note(className, text, parent) {
  const made = element(className, parent);
  made.textContent = text;
  made.dataset.own = "";
  return made;
}

function listenToForms(on, fire) {
  on("focusin", ({ target }) => shelve(target.form));
  on("input", ({ target }) => {
    if (!target.form) return;
    if (target.matches(".pn-sender [name=event]")) return showEvent(target.form);
    if (target.matches("[data-all]")) for (const box of ticksOf(target.form)) box.checked = target.checked;
    touch(target);
    countTicked(target.form);
  });
  on("click", ({ target }) => {
    if (target.matches("[data-add]")) addRow(target);
    else if (target.matches("[data-remove]")) removeRow(target);
  });
  on("submit", (event) => {
    event.preventDefault();
    const form = event.target;
    if (form.isLocked) return;
    const filled = Object.fromEntries(new FormData(form, event.submitter));
    // A picker that is half filled reads as empty, which would stand for its default.
    for (const one of form.elements) if (one.validity?.badInput) filled[one.name] = "incomplete";
    for (const one of form.querySelectorAll("[data-own][role=alert]")) one.remove();
    for (const one of form.querySelectorAll("[aria-invalid]")) one.removeAttribute("aria-invalid");
    fire(form, filled, form.matches(".pn-sender") ? sending(form) : answering(form));
  });
}

// Entering something in a field says that it is neither None nor the default.
function touch(control) {
  shelve(control.form);
  control.closest(".pn-sent")?.setAttribute("data-touched", "");
  for (let field = control; (field = field.parentElement.closest(".pn-field"));) {
    for (const box of field.querySelectorAll(":scope > .pn-caption :is([name$=':none'], [name$=':default'])")) {
      if (box !== control) box.checked = false;
    }
  }
}

function addRow(button) {
  const [template, list] = [button.previousElementSibling, button.dataset.add];
  const id = button.dataset.next = Number(button.dataset.next ?? 1e9) + 1; // beyond those of the first rows
  const row = template.content.cloneNode(true);
  const rename = (part) => {
    for (const one of part.querySelectorAll("[name], [data-add]")) {
      const attribute = one.hasAttribute("name") ? "name" : "data-add";
      one.setAttribute(attribute, one.getAttribute(attribute).replace(`${list}.#`, `${list}.${id}`));
    }
    for (const inner of part.querySelectorAll("template")) rename(inner.content);
  };
  rename(row);
  template.before(row);
  touch(button);
  template.previousElementSibling.querySelector(".pn-input, [type=radio], [data-add]")?.focus();
}

function removeRow(button) {
  const row = button.closest(".pn-field");
  touch(button);
  row.parentElement.lastElementChild.focus();
  row.remove();
}

const ticksOf = (form) => [...form.querySelectorAll("[name^='also:']")];

function countTicked(form) {
  const [all, draft] = [form.querySelector("[data-all]"), form.querySelector("[data-draft]")];
  const ticked = ticksOf(form).filter((box) => box.checked).length;
  if (all) {
    all.checked = ticked === ticksOf(form).length;
    all.indeterminate = ticked > 0 && !all.checked;
  }
  draft?.querySelector(".pn-shared")?.remove();
  if (ticked) note("pn-shared", `This answers ${(ticked + 1).toLocaleString("en")} questions.`, draft);
}

// The sender shows one event's controls, and holds those of the others.
function slotsOf(form) {
  return form.querySelector("[data-draft]").slots ??= new Map([["0", form.querySelector(".pn-sent")]]);
}

function blankOf(form, event) {
  return form.querySelectorAll("[data-draft] > template")[event].content.firstElementChild.cloneNode(true);
}

function showEvent(form) {
  const [slots, event, shown] = [slotsOf(form), form.elements.event.value, form.querySelector(".pn-sent")];
  if (!slots.has(event)) slots.set(event, blankOf(form, event));
  const [wanted, focused] = [slots.get(event), shown.contains(document.activeElement) && document.activeElement];
  if (wanted === shown) return;
  shown.replaceWith(wanted);
  const twin = focused && [...wanted.querySelectorAll("[name]")].find((one) => one.name === focused.name);
  if (focused) (twin ?? wanted.querySelector(".pn-input, [type=radio], button")).focus({ preventScroll: true });
}

// The controls are emptied at once, since the kernel may be busy for long. What it refuses is given back.
function sending(form) {
  const [slots, chooser, draft] = [slotsOf(form), form.elements.event, form.querySelector("[data-draft]")];
  const [event, sent, blank] = [chooser.value, slots.get(chooser.value), blankOf(form, chooser.value)];
  const texts = [...sent.querySelectorAll(".pn-input, [type=radio]:checked")].map((one) =>
    (one.selectedOptions?.[0] ?? one.closest(".pn-choice"))?.textContent ?? one.value
  );
  const said = `${chooser.selectedOptions[0].textContent}(${texts.filter(Boolean).join(", ")})`;
  const waiting = note("pn-hint pn-waiting", `Waiting for the kernel: ${said}`, draft);
  const asJson = "[name='answer:json']";
  if (sent.querySelector(`${asJson}:checked`)) blank.querySelector(asJson).checked = true;
  slots.set(event, blank);
  showEvent(form);
  return (faults) => {
    waiting.remove();
    if (!faults.length) return;
    if (chooser.value !== event || slots.get(event).hasAttribute("data-touched")) {
      const why = faults.map(([place, text]) => (place.length ? `At ${place.join(".")}: ${text}` : text)).join(" ");
      return complain(`${said} was not sent. ${why}`, draft);
    }
    slots.set(event, sent);
    sent.setAttribute("data-touched", "");
    showEvent(form);
    showFaults(sent, faults);
  };
}

// A second answer to the same question could only be dropped, so none is taken until the first is refused.
function answering(form) {
  const shelf = shelfOf(form.closest(".pn-root"));
  lock(form, true);
  return (faults) => {
    if (!faults.length && form.hasAttribute("data-once")) return shelf.delete(form.dataset.key);
    lock(form, false);
    showFaults(form.querySelector("[data-draft]") ?? form, faults);
  };
}

function lock(form, isLocked) {
  form.isLocked = isLocked;
  const draft = form.querySelector("[data-draft]");
  for (const one of form.querySelectorAll(".pn-waiting")) one.remove();
  draft?.setAttribute("aria-busy", isLocked);
  for (const box of draft?.querySelectorAll("input, textarea") ?? []) box.readOnly = isLocked;
  if (isLocked && draft) note("pn-hint pn-waiting", "Waiting for the kernel to take this.", draft);
}

function complain(text, parent) {
  note("pn-problem", text, parent).setAttribute("role", "alert");
}

// A fault's place is a list of field names and row numbers. It is shown at the deepest of them that has controls.
function showFaults(scope, faults) {
  const top = scope.querySelector(".pn-field[data-field]");
  for (const [place, text] of faults) {
    let [field, depth] = [top, 0];
    for (let part; field && depth < place.length && (part = partOf(field, place[depth])); depth++) field = part;
    const rest = place.slice(depth).join(".");
    complain(rest ? `At ${rest}: ${text}` : text, depth ? field : scope);
    if (!field?.querySelector(".pn-field")) field?.querySelector(".pn-input")?.setAttribute("aria-invalid", "true");
  }
}

function partOf(field, key) {
  if (field.querySelector(":scope > .pn-caption [name$=':json']:checked")) return undefined;
  const parts = [...field.querySelectorAll(".pn-field")].filter((one) => one.parentElement.closest(".pn-field") === field);
  return parts.find((one, at) => (one.parentElement.matches(".pn-rows") ? String(at) : one.dataset.field) === key);
}

// Enter submits, in every form. It starts a line with Shift, or in a text that came with several lines.
function pressEnter({ target, shiftKey, ctrlKey, metaKey, repeat }) {
  const isNewLine = target.matches("textarea") && (shiftKey || target.matches("[data-lines]"));
  if (isNewLine && !ctrlKey && !metaKey) return false;
  const isOutside = target.form.querySelector("[data-draft]") && !target.closest("[data-draft]");
  const button = (target.closest("[data-submits]") ?? target.form).querySelector("button:not([type=button])");
  if (!repeat && !isOutside) target.form.requestSubmit(button);
  return true;
}
