// Shows the panels that the kernel rendered, and sends back the name and data of each action.

function element(className, parent) {
  const made = document.createElement("div");
  made.className = className;
  parent.append(made);
  return made;
}

function redraw(panel, html) {
  const atEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 30;
  const reading = new Set([...panel.querySelectorAll("[data-follow]")].filter((box) => !atEnd(box)));
  const editor = panel.querySelector("[data-focus]");
  const current = panel.querySelector(".pn-tall [aria-current]");
  const hadFocus = panel.contains(document.activeElement);
  morph(panel, html);
  syncValues(panel);
  for (const box of panel.querySelectorAll("[data-follow]")) if (!reading.has(box)) box.scrollTop = box.scrollHeight;
  // When the focused control goes, the next key must not reach the notebook as a command.
  if (hadFocus && (!panel.contains(document.activeElement) || document.activeElement.disabled)) {
    panel.closest(".pn-root").focus({ preventScroll: true });
  }
  if (panel.querySelector("[data-focus]") !== editor) panel.querySelector("[data-focus]")?.focus();
  const chosen = panel.querySelector(".pn-tall [aria-current]");
  const list = chosen?.closest(".pn-tall");
  if (chosen && chosen !== current && Math.abs(chosen.offsetTop - list.scrollTop - list.clientHeight / 2) > 130) {
    list.scrollTop = chosen.offsetTop - list.clientHeight / 2;
  }
}

function listen(root, send, signal) {
  const on = (type, listener) => root.addEventListener(type, listener, { signal });
  const fire = (source, value) => send(source.dataset.action, JSON.parse(source.dataset.arg), value);
  let waiting = null;

  on("click", (event) => {
    if (event.target.closest("[data-copy]")) {
      const script = root.querySelector(".pn-script");
      getSelection().selectAllChildren(script); // so that Ctrl+C works where the page may not use the clipboard
      navigator.clipboard?.writeText(script.textContent);
    }
    const source = event.target.closest("[data-action]");
    if (source && !source.matches("form, input, select")) fire(source);
  });
  on("dblclick", (event) => {
    const step = event.target.closest(".pn-node[data-action]")?.dataset.step;
    if (step) send("toggle_breakpoint", step);
  });
  on("submit", (event) => {
    event.preventDefault();
    for (const box of event.target.querySelectorAll("[data-clears]")) box.sentText = box.value;
    fire(event.target, Object.fromEntries(new FormData(event.target, event.submitter)));
  });
  on("input", ({ target }) => {
    if (!target.dataset.action) return;
    if (target.matches("select")) {
      fire(target, target.value);
      if (target.dataset.action === "compare") target.value = ""; // a menu of actions, not a setting
      return;
    }
    target.movedAt = performance.now();
    waiting ??= setTimeout(() => {
      waiting = null;
      fire(target, target.value);
    }, 120);
  });
  on("keydown", (event) => {
    const { key, target } = event;
    event.stopPropagation();
    if (key === "Enter" && (event.ctrlKey || event.metaKey)) target.form?.requestSubmit();
    if (target.matches("input, select, textarea") || event.ctrlKey || event.metaKey || event.altKey) return;
    const sibling = { ArrowUp: target.previousElementSibling, ArrowDown: target.nextElementSibling }[key];
    if ((key === "Enter" || key === " ") && target.matches("tr, g")) fire(target);
    else if (sibling?.dataset.action && target.matches("tr, .pn-knot")) sibling.focus();
    else if (target.matches(".pn-viewport, .pn-scroll")) return;
    else if (key === "ArrowLeft" || key === "ArrowRight") send("nudge", key === "ArrowLeft" ? -1 : 1);
    else if (key === "Escape") send("entry", null);
    else return;
    event.preventDefault();
  });
}

function render({ model, el }) {
  const root = element("pn-root", el);
  const panels = element("pn-panels", root);
  const ending = new AbortController();
  const send = (action, arg, value) => model.send({ action, arg, value });
  const page = Math.random().toString(36).slice(2);
  const handlers = new Map();
  const marks = () => paintMarks(root, JSON.parse(model.get("_p_marks") || "{}"));
  root.tabIndex = -1;
  root.dataset.lmSuppressShortcuts = "true";

  for (const name of model.get("_order")) {
    if (name === "marks") {
      handlers.set("change:_p_marks", marks);
      continue;
    }
    const panel = element("pn-panel", panels);
    const place = name === "canvas" ? camera(panel, ending.signal) : null;
    panel.dataset.panel = name;
    handlers.set(`change:_p_${name}`, () => {
      redraw(panel, model.get(`_p_${name}`));
      if (place) {
        place();
        marks();
      }
    });
  }
  for (const [event, handler] of handlers) {
    model.on(event, handler);
    handler();
  }
  listen(root, send, ending.signal);
  send("shown", page);
  return () => {
    ending.abort();
    for (const [event, handler] of handlers) model.off(event, handler);
    send("removed", page);
  };
}

export default { render };
