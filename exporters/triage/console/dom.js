// DOM construction and in-place updates. Strings always become text nodes, so markup in a span or a note is never parsed.
const handlersByElement = new WeakMap();
const busyElements = new WeakSet();

/**
 * `createElement("a.row.active", {href}, ...children)`. Properties are optional; false and null are skipped.
 *
 * `key` identifies an element among its siblings across renders. An element with `onrender(element)` manages its own
 * children: `updateChildren` calls the handler instead of patching them.
 */
export function createElement(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  const handlers = {};
  for (const [name, value] of Object.entries(properties)) {
    if (value == null || value === false) continue;
    if (name === "class") classes.push(...value.split(" ").filter(Boolean));
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (name === "key") element.dataset.key = value;
    else if (name.startsWith("on")) handlers[name.slice(2)] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.classList.add(...classes);
  element.toggleAttribute("data-self-rendering", "render" in handlers);
  setHandlers(element, handlers);
  return setChildren(element, rest);
}

function setHandlers(element, handlers) {
  handlersByElement.set(element, handlers);
  for (const type of Object.keys(handlers)) element.addEventListener(type, dispatchToHandler);
}

/** An element ignores events while its asynchronous handler is pending, so a repeated submit sends one request. */
async function dispatchToHandler(event) {
  const element = event.currentTarget;
  if (event.type === "submit") event.preventDefault();
  if (busyElements.has(element)) return;
  const result = handlersByElement.get(element)[event.type]?.(event);
  if (!(result instanceof Promise)) return;
  busyElements.add(element);
  await result.finally(() => busyElements.delete(element));
}

/** The second click of a double click can hit a button that the first one has revealed, so no button receives it. */
export function ignoreRepeatedClicks() {
  function stopRepeatedClick(event) {
    if (event.detail < 2 || !event.target.closest("button.button")) return;
    event.preventDefault();
    event.stopPropagation();
  }
  addEventListener("click", stopRepeatedClick, { capture: true });
}

const isRendered = (child) => child != null && child !== false && child !== "";

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isRendered));
  return element;
}

/** Make the children equal to `children` by patching them, which preserves focus, selection, scrolling and typed text. */
export function updateChildren(element, ...children) {
  patchChildren(element, createElement("div", children));
  for (const child of element.querySelectorAll("[data-self-rendering]")) handlersByElement.get(child).render(child);
}

/** Wrap a stateful `element`, which stays attached from one render to the next. */
export function renderMountPoint(element, onMount) {
  function onrender(parent) {
    if (element.parentNode !== parent) parent.replaceChildren(element);
    onMount?.();
  }
  return createElement(".mount-point", { onrender });
}

const getIdentity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0]}`;

function patchChildren(parent, source) {
  const candidates = Map.groupBy([...parent.childNodes].reverse(), getIdentity);
  const children = [...source.childNodes].map((node) => {
    const existing = candidates.get(getIdentity(node))?.pop();
    if (existing) patchNode(existing, node);
    return existing ?? node;
  });
  for (const unmatched of candidates.values()) unmatched.forEach((node) => node.remove());
  let position = parent.firstChild;
  for (const child of children) {
    if (child === position) position = position.nextSibling;
    else parent.insertBefore(child, position);
  }
}

function patchNode(node, source) {
  if (node instanceof Text) {
    if (node.data !== source.data) node.data = source.data;
    return;
  }
  setHandlers(node, handlersByElement.get(source) ?? {});
  if (source.hasAttribute("data-self-rendering")) return;
  if (node instanceof HTMLDetailsElement) source.open = node.open;
  for (const name of new Set([...node.getAttributeNames(), ...source.getAttributeNames()])) {
    const value = source.getAttribute(name);
    if (value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    // The content security policy permits styles only through the CSSOM.
    else if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  const { checked, value } = source;
  if (node.type === "checkbox") node.checked = checked;
  const isSelect = node instanceof HTMLSelectElement;
  if (isSelect && node === document.activeElement && node.value === value) return; // Its menu may be open.
  patchChildren(node, source);
  if (isSelect) node.value = value;
}

export function isTextInput(target) {
  return target.matches?.("textarea, select, input:not([type=checkbox])");
}
