// A panel that a click opens may lie off the screen, so it is scrolled to. Its `data-reveal` says what it shows.

const { MutationObserver } = globalThis;

function revealing(root, signal) {
  let known = new Set();
  let asked = false; // whether the user's last press was in this view; no other view, and no cell, may move the page
  const note = ({ target }) => (asked = root.contains(target));
  for (const type of ["pointerdown", "keydown", "input"]) root.ownerDocument.addEventListener(type, note, { signal, capture: true });
  const look = () => {
    const found = [...root.querySelectorAll("[data-reveal]")];
    const opened = found.findLast((one) => !known.has(one.dataset.reveal));
    known = new Set(found.map((one) => one.dataset.reveal));
    const part = asked && opened?.closest("[aria-current], .pn-panel");
    if (!part) return;
    const isTall = part.offsetHeight > globalThis.innerHeight * 0.7;
    part.scrollIntoView({ block: isTall ? "start" : part.matches(".pn-panel") ? "nearest" : "center" });
  };
  const observer = new MutationObserver(look);
  observer.observe(root, { subtree: true, childList: true, attributeFilter: ["data-reveal"] });
  signal?.addEventListener("abort", () => observer.disconnect());
  look();
}
