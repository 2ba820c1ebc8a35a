// From clicks and keys to actions. One that changes a run is taken once, and belongs to what was on screen when pressed.

const CHANGING = ["resume", "send", "fork", "fork_call", "rerun", "rerun_failed", "rerun_cell", "blame_cell", "fork_edited", "fork_at_call", "try_again", "advance", "hold", "release", "stop"];
const DOUBLE_CLICK = 500; // ms in which the second click of a pair may come
const PATIENCE = 3000; // ms before the view says that the kernel is silent

// Returns the function that sends. A changing click is not sent again while the kernel has yet to answer it.
function messenger(model, root, signal) {
  const unanswered = new Map();
  const gone = () => flag(root, "data-dead", true);
  const answered = ({ ticket, faults }) => {
    const waiting = unanswered.get(ticket);
    unanswered.delete(ticket);
    clearTimeout(waiting?.timer);
    flag(root, "data-silent", false);
    waiting?.then?.(faults);
  };
  // Jupyter's widget manager fires comm_live_update when the kernel restarts.
  for (const [event, listener] of [["msg:custom", answered], ["comm:close", gone], ["comm_live_update", gone]]) {
    model.on(event, listener);
    signal.addEventListener("abort", () => model.off(event, listener));
  }
  return (action, arg, value, then) => {
    const said = JSON.stringify([action, arg, value]);
    if (!then && CHANGING.includes(action) && [...unanswered.values()].some((one) => one.said === said)) return;
    const ticket = Math.random().toString(36).slice(2);
    unanswered.set(ticket, { said, then, timer: setTimeout(() => flag(root, "data-silent", true), PATIENCE) });
    try {
      model.send({ action, arg, value, ticket });
    } catch {
      gone();
    }
  };
}

function listen(root, send, signal) {
  const on = (type, listener) => root.addEventListener(type, listener, { signal });
  const fire = (source, value, then) => send(source.dataset.action, JSON.parse(source.dataset.arg), value, then);
  let pressed = null;
  let shield = null;

  on("pointerdown", ({ target }) => {
    const source = target.closest("[data-action]");
    pressed = source && { source, dataset: { ...source.dataset } };
  });
  on("click", (event) => {
    if (event.target.closest("[data-copy]")) {
      const script = root.querySelector(".pn-script");
      getSelection().selectAllChildren(script); // so that Ctrl+C works where the page may not use the clipboard
      navigator.clipboard?.writeText(script.textContent);
    }
    const source = event.target.closest("[data-action]");
    if (!source || event.target.closest("a")) return;
    if (event.detail && event.target.closest("button:not([data-add], [data-remove])") && CHANGING.includes(source.dataset.action)) {
      flag(root, "data-shielded", true); // whatever comes to lie under the pointer must not get the second click
      clearTimeout(shield);
      shield = setTimeout(() => flag(root, "data-shielded", false), DOUBLE_CLICK);
    }
    const isSelecting = source.matches("div") && !getSelection().isCollapsed;
    if (source.matches("form, input, select") || isSelecting) return;
    fire(event.detail && pressed?.source === source ? pressed : source);
  });
  on("dblclick", (event) => {
    const step = event.target.closest(".pn-node[data-action]")?.dataset.step;
    if (step) send("toggle_breakpoint", step);
  });
  listenToForms(on, fire);
  on("input", ({ target }) => {
    if (!target.dataset.action) return;
    const tell = () => {
      target.waiting = null;
      fire(target, target.value, () => target.unheard--);
    };
    if (!target.waiting) target.unheard = (target.unheard ?? 0) + 1;
    target.movedAt = performance.now();
    if (target.matches("select")) tell();
    else target.waiting ??= setTimeout(tell, 120);
    if (target.dataset.action === "compare") target.value = ""; // a menu of actions, not a setting
  });
  on("keydown", (event) => {
    event.stopPropagation();
    if (pressKey(event, send, fire)) event.preventDefault();
  });
}

// Returns whether the key has been dealt with.
function pressKey(event, send, fire) {
  const { key, target } = event;
  if (event.isComposing || event.keyCode === 229) return false; // it belongs to an input method
  if (key === "Enter" && target.form && target.matches(CONTROLS)) return pressEnter(event);
  if (key === "Enter" && event.repeat) return true;
  const cancel = key === "Escape" && target.closest("form")?.querySelector("[data-cancel]");
  if (cancel) fire(cancel);
  else if (target.matches(CONTROLS) || target.form || event.ctrlKey || event.metaKey || event.altKey) return false;
  else if ((key === "Enter" || key === " ") && target.matches("tr, g")) fire(target);
  else if ((key === "ArrowUp" || key === "ArrowDown") && target.matches("tr, .pn-knot")) {
    const rows = [...target.parentElement.children].filter((one) => one.matches("[tabindex], button"));
    rows[rows.indexOf(target) + (key === "ArrowUp" ? -1 : 1)]?.focus();
  } else if (target.matches(".pn-viewport, .pn-scroll")) return false;
  else if (key === "ArrowLeft" || key === "ArrowRight") send("nudge", key === "ArrowLeft" ? -1 : 1);
  else if (key === "Escape") send("entry", null);
  else return false;
  return true;
}
