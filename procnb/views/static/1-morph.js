// Makes the page match new HTML by changing as little as it can, so that focus, scrolling and typed text survive.

const { document, getSelection, Node } = globalThis;

function morph(parent, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  morphChildren(parent, template.content);
}

function identity(node) {
  return node.nodeType === Node.ELEMENT_NODE
    ? `${node.nodeName} ${node.getAttribute("class")} ${node.dataset.key ?? node.dataset.draft ?? node.dataset.action ?? node.name ?? ""}`
    : node.nodeName;
}

function morphChildren(parent, model) {
  const spare = new Map();
  for (const child of parent.childNodes) {
    if (child.dataset?.own !== undefined) continue;
    const key = identity(child);
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(child);
  }
  const pairs = [...model.childNodes].map((wanted) => [spare.get(identity(wanted))?.shift(), wanted]);
  // Remove first: moving an element would take the focus from it.
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let cursor = parent.firstChild;
  for (const [kept, wanted] of pairs) {
    if (kept) morphNode(kept, wanted);
    if (kept && (kept === cursor || kept.contains(document.activeElement))) cursor = kept.nextSibling;
    else parent.insertBefore(kept ?? wanted, cursor);
  }
}

function morphNode(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  if (node.dataset.draft) return; // it holds what the user has entered
  for (const { name } of [...node.attributes]) {
    if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  morphChildren(node, wanted);
}

// The kernel owns the value of a filter or a slider, except while the user is at it or the kernel has yet to hear.
function syncValues(parent) {
  for (const input of parent.querySelectorAll("[data-value]")) {
    const busy = input.unheard || input.matches(":active") || (input.type === "search" && input.matches(":focus"));
    const justMoved = input.type === "range" && performance.now() - (input.movedAt ?? -1e9) < 400;
    if (!busy && !justMoved && input.value !== input.dataset.value) input.value = input.dataset.value;
  }
}
