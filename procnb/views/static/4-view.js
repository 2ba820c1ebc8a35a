// Shows the panels that the kernel rendered.

function element(className, parent) {
  const made = document.createElement("div");
  made.className = className;
  parent.append(made);
  return made;
}

function redraw(panel, html) {
  const atEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 30;
  const reading = new Set([...panel.querySelectorAll("[data-follow]")].filter((box) => !atEnd(box)));
  const focused = document.activeElement;
  const current = panel.querySelector(".pn-tall [aria-current]");
  const hadFocus = panel.contains(focused);
  morph(panel, html);
  unshelve(panel);
  if (hadFocus && focused !== document.activeElement) focused.focus({ preventScroll: true });
  syncValues(panel);
  for (const box of panel.querySelectorAll("[data-follow]")) if (!reading.has(box)) box.scrollTop = box.scrollHeight;
  // When the focused control goes, the next key must not reach the notebook as a command.
  if (hadFocus && (!panel.contains(document.activeElement) || document.activeElement.disabled)) {
    panel.closest(".pn-root").focus({ preventScroll: true });
  }
  focusEditor(panel);
  const chosen = panel.querySelector(".pn-tall [aria-current]");
  const list = chosen?.closest(".pn-tall");
  if (chosen && chosen !== current && Math.abs(chosen.offsetTop - list.scrollTop - list.clientHeight / 2) > 130) {
    list.scrollTop = chosen.offsetTop - list.clientHeight / 2;
  }
}

// A front end draws a widget anew when its cell is run again or moved, and may not say that the old drawing has gone.
const drawings = new Set(); // each widget has its own copy of this script

function takeOver(root) {
  for (const old of drawings) {
    if (old.root.isConnected || !old.wasShown) continue;
    handOver(old.root, root);
    if (old.isGone) drawings.delete(old);
    flag(root, "data-shielded", old.root.hasAttribute("data-shielded"));
    setTimeout(() => flag(root, "data-shielded", false), DOUBLE_CLICK);
  }
}

function render({ model, el }) {
  const root = element("pn-root tex2jax_ignore mathjax_ignore", el);
  const banner = element("pn-banner", root);
  const panels = element("pn-panels", root);
  const ending = new AbortController();
  const page = Math.random().toString(36).slice(2);
  const handlers = new Map();
  const marks = () => paintMarks(root, JSON.parse(model.get("_p_marks") || "{}"));
  el.appendChild(document.createElement("style")).textContent = `[data-still-of="${model.get("_id")}"] { display: none; }`;
  root.tabIndex = -1;
  root.dataset.lmSuppressShortcuts = "true";
  element("pn-dead", banner).textContent = "This view's kernel is gone, so it no longer changes. Run its cell again.";
  element("pn-silent", banner).textContent = "The kernel has not answered. A cell may be running, or the kernel may be gone.";

  for (const names of model.get("_order")) {
    const parent = names.length > 1 ? element("pn-column", panels) : panels;
    for (const name of names) {
      if (name === "marks") {
        handlers.set("change:_p_marks", marks);
        continue;
      }
      const panel = element("pn-panel", parent);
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
  }
  takeOver(root);
  for (const [event, handler] of handlers) {
    model.on(event, handler);
    handler();
  }
  listen(root, messenger(model, root, ending.signal), ending.signal);
  revealing(root, ending.signal);
  const drawing = { root };
  drawings.add(drawing);
  const arriving = new ResizeObserver(() => {
    drawing.wasShown = true;
    for (const box of root.querySelectorAll("[data-follow]")) box.scrollTop = box.scrollHeight;
    arriving.disconnect();
  });
  arriving.observe(root);
  model.send({ action: "shown", arg: page });
  return () => {
    ending.abort();
    drawing.isGone = drawing.wasShown = true;
    for (const [event, handler] of handlers) model.off(event, handler);
    model.send({ action: "removed", arg: page });
  };
}

export default { render };
