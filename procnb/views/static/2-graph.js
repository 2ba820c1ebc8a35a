// The graph on the page: its marks, and pan and zoom.

const { getComputedStyle, requestAnimationFrame, ResizeObserver } = globalThis;
const ACTIVE = ["running", "paused", "failed"].map((state) => `.pn-node[data-state="${state}"]`);

function flag(element, name, on) {
  element.toggleAttribute(name, Boolean(on));
}

function paintMarks(root, marks) {
  flag(root, "data-past", marks.past);
  root.marks = marks;
  if (!marks.steps) return;
  for (const node of root.querySelectorAll(".pn-node")) {
    const step = node.dataset.step;
    const [state, text, filled] = Object.hasOwn(marks.steps, step) ? marks.steps[step] : ["waiting", "○ waiting", []];
    const stops = marks.breakpoints.some((path) => path === step || ("folded" in node.dataset && path.startsWith(`${step}/`)));
    node.dataset.state = state;
    node.querySelector(".pn-state").textContent = text;
    node.setAttribute("aria-label", `${step}: ${text.replace(/^\S+ /, "")}${stops ? ", breakpoint" : ""}`);
    node.setAttribute("aria-pressed", step === marks.step);
    flag(node, "data-breakpoint", stops);
    for (const slot of node.querySelectorAll(".pn-slot")) flag(slot, "data-filled", filled.includes(slot.dataset.slot));
  }
  follow(root);
}

// The view moves only when another step becomes the active one, so that the user can still look around.
function follow(root) {
  const viewport = root.querySelector(".pn-viewport");
  const active = ACTIVE.map((state) => viewport?.querySelector(state)).find(Boolean);
  if (!active || !viewport.clientWidth || viewport.followed === active) return;
  viewport.followed = active;
  const [frame, box] = [viewport.getBoundingClientRect(), active.getBoundingClientRect()];
  if (box.left < frame.left || box.right > frame.right) viewport.scrollLeft += box.x + box.width / 2 - frame.x - frame.width / 2;
  if (box.top < frame.top || box.bottom > frame.bottom) viewport.scrollTop += box.y + box.height / 2 - frame.y - frame.height / 2;
}

// The kernel wraps the graph to several widths, narrowest first. This shows the widest that fits.
function rewrap(viewport) {
  const layouts = JSON.parse(viewport.dataset.layouts ?? "[]");
  const [width, svg] = layouts.findLast(([width]) => width <= viewport.offsetWidth - 24) ?? layouts[0] ?? [];
  if (!svg || viewport.firstElementChild.viewBox.baseVal.width === width) return;
  const focused = viewport.querySelector(":focus")?.dataset.arg;
  const root = viewport.closest(".pn-root");
  viewport.innerHTML = svg;
  if (root.marks) paintMarks(root, root.marks);
  [...viewport.querySelectorAll("[data-arg]")].find((one) => one.dataset.arg === focused)?.focus({ preventScroll: true });
}

function camera(panel, signal) {
  let chosen = 1; // the scale; any less makes text hard to read, so only the user may ask for it
  let drag = null;
  const parts = () => [panel.querySelector(".pn-viewport"), panel.querySelector(".pn-svg")];
  const fitting = (viewport, svg) => Math.min(1, (viewport.clientWidth - 24) / svg.viewBox.baseVal.width);

  function place() {
    if (!parts()[0]?.clientWidth) return;
    rewrap(parts()[0]);
    const [viewport, svg] = parts();
    const { width, height } = svg.viewBox.baseVal;
    svg.style.width = `${width * chosen}px`;
    svg.style.height = `${height * chosen}px`;
    if (viewport.clientWidth !== viewport.placedAt) viewport.followed = null;
    viewport.placedAt = viewport.clientWidth;
    follow(panel);
  }

  function zoom(factor, at) {
    const [viewport, svg] = parts();
    const frame = viewport.getBoundingClientRect();
    const [x, y] = at ? [at.clientX - frame.x, at.clientY - frame.y] : [frame.width / 2, frame.height / 2];
    const [left, top, before] = [viewport.scrollLeft, viewport.scrollTop, chosen];
    const whole = Math.min(fitting(viewport, svg), (parseFloat(getComputedStyle(viewport).maxHeight) - 30) / svg.viewBox.baseVal.height);
    chosen = factor ? Math.min(3, Math.max(Math.min(0.3, whole), before * factor)) : whole;
    place();
    viewport.scrollTo(((left + x) * chosen) / before - x, ((top + y) * chosen) / before - y);
  }

  const on = (type, listener) => panel.addEventListener(type, listener, { signal, passive: false });
  on("click", (event) => {
    const how = event.target.closest("[data-zoom]")?.dataset.zoom;
    if (how) zoom({ in: 1.3, out: 1 / 1.3 }[how]);
    if (drag?.moved) event.stopPropagation();
    drag = null;
  });
  on("wheel", (event) => {
    if (!(event.ctrlKey || event.metaKey) || !event.target.closest(".pn-viewport")) return;
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 300), event);
  });
  on("pointerdown", (event) => {
    const viewport = event.pointerType === "mouse" && event.target.closest(".pn-viewport");
    drag = viewport && { viewport, x: event.clientX, y: event.clientY, left: viewport.scrollLeft, top: viewport.scrollTop };
  });
  on("pointermove", (event) => {
    if (!drag || !event.buttons) return;
    const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
    drag.moved ||= Math.hypot(dx, dy) > 4;
    if (drag.moved) drag.viewport.scrollTo(drag.left - dx, drag.top - dy);
  });
  const resizing = new ResizeObserver(() => requestAnimationFrame(place));
  resizing.observe(panel);
  signal?.addEventListener("abort", () => resizing.disconnect());
  return place;
}
