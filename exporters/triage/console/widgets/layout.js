// Layout components.
import { createElement } from "../dom.js";
import { formatCount } from "../format.js";
import { buildHref } from "../router.js";
import { findPreviousPage } from "../view-history.js";
import { reportErrors } from "./toast.js";

export const renderBrand = () =>
  createElement("span.brand", createElement("img", { src: "logo.svg", alt: "" }), createElement("span", "spantriage"));

/** Link to the page that the user came from, or to `path` if this one was opened directly. */
export function renderBackLink(path, title) {
  const previous = findPreviousPage();
  if (!previous) return createElement("a.back", { href: buildHref(path) }, `← ${title}`);
  function onclick(event) {
    event.preventDefault();
    history.go(previous.offset);
  }
  return createElement(
    "a.back",
    { href: buildHref(previous.view.path, previous.view.params), onclick },
    `← ${previous.view.page.title}`,
  );
}

export function renderPageHeader(title, description, ...actions) {
  return createElement(
    "header.page-header",
    createElement("div", createElement("h1", title), createElement("p.muted", description)),
    createElement(".actions", actions),
  );
}

export function renderCard(title, content, ...actions) {
  return createElement(
    "section.card",
    { "aria-label": title },
    createElement("header", createElement("h2", title), createElement(".actions", actions)),
    content,
  );
}

/** Render one count, as a link that filters by it. */
export function renderTile({ label, value, note, href, selected, key }) {
  const properties = { href, class: !value && "zero", key: `tile-${key}`, "aria-current": selected && "true" };
  return createElement(
    "a.tile",
    properties,
    createElement("span", label),
    createElement("strong", formatCount(value)),
    createElement("small", note),
  );
}

export function renderEmptyState(title, hint, action) {
  return createElement(".empty", createElement("h3", title), createElement("p.muted", hint), action);
}

export const renderPlaceholder = (text) => createElement("p.quiet", text);

/** Render [label, value] pairs, omitting pairs with no value. */
export function renderDefinitionList(pairs) {
  const definedPairs = pairs.filter(([, value]) => value != null && value !== false && value !== "");
  return createElement(
    "dl.facts",
    definedPairs.map(([label, value]) => [createElement("dt", label), createElement("dd", value)]),
  );
}

export function renderButton(label, onclick, { primary, ...properties } = {}) {
  return createElement(
    primary ? "button.button.primary" : "button.button",
    { type: "button", onclick: reportErrors(onclick), ...properties },
    label,
  );
}

const getTooltip = (content) => ({ title: typeof content === "string" && content });

export const renderTwoLines = (first, second) =>
  createElement(
    ".two-lines",
    createElement(".clamp", getTooltip(first), first),
    second && createElement("small.clip", getTooltip(second), second),
  );
