// Controls that read and write the URL.
import { createElement } from "../dom.js";
import { formatIdentifier } from "../format.js";
import { getRoute, buildFilterHref, setFilters } from "../router.js";
import { renderEmptyState } from "./layout.js";

/** Render a row of links for `choices`, which maps parameter values to labels. */
export function renderSegmentedControl(name, label, choices, defaultValue, { current, extraParams } = {}) {
  current ??= getRoute().params[name] ?? defaultValue;
  const renderLink = ([value, text]) => {
    const href = buildFilterHref({ [name]: value === defaultValue ? null : value, ...extraParams });
    return createElement("a", { href, key: `${name}-${value}`, "aria-current": value === current && "true" }, text);
  };
  return createElement(".segmented", { role: "group", "aria-label": label }, Object.entries(choices).map(renderLink));
}

export function renderSelectFilter(name, label, values, text = String) {
  const current = getRoute().params[name] ?? "";
  const options = [...new Set([...values, current])].filter(Boolean);
  const onchange = (event) => setFilters({ [name]: event.target.value });
  return createElement(
    "select",
    { "aria-label": label, key: name, class: current && "set", onchange },
    createElement("option", { value: "" }, `${label}: any`),
    options.map((value) => createElement("option", { value, selected: value === current }, `${label}: ${text(value)}`)),
  );
}

export const renderIdentifierFilter = (name, label, values) =>
  renderSelectFilter(name, label, values, formatIdentifier);

export function renderToggleFilter(name, label) {
  const checked = getRoute().params[name] === "true";
  const onchange = () => setFilters({ [name]: checked ? null : "true" });
  return createElement(
    "label.toggle",
    createElement("input", { type: "checkbox", key: name, checked, onchange }),
    label,
  );
}

/** Render an active filter that has no control of its own, as a link that removes it. */
export function renderFilterChip(text, clearedParams) {
  return createElement(
    "a.chip",
    { href: buildFilterHref(clearedParams), title: "Remove this filter" },
    createElement("span.clip", text),
    "×",
  );
}

export const renderFilterBar = (...controls) => createElement(".filters", { role: "search" }, controls);

/** Render a chip for each parameter of `labels` that is set. */
export function renderFilterChips(labels) {
  const { params } = getRoute();
  return Object.entries(labels).map(
    ([name, label]) => params[name] && renderFilterChip(`${label}: ${params[name]}`, { [name]: null }),
  );
}

/** Render an empty list: a link that clears the filters if any of `filterNames` is set, otherwise `hint`. */
export function renderNoResults(itemName, filterNames, hint) {
  const { params } = getRoute();
  if (!filterNames.some((name) => params[name]?.length)) return renderEmptyState(`No ${itemName} in this range`, hint);
  const href = buildFilterHref(Object.fromEntries(filterNames.map((name) => [name, null])));
  const clearLink = createElement("a.button", { href }, "Clear filters");
  return renderEmptyState(`No ${itemName} match`, "Remove a filter or choose a longer range.", clearLink);
}

export const renderSetupHint = () => [
  ["Point an agent's OpenTelemetry exporter at this sidecar, such as with "],
  [
    createElement("code", "OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318"),
    ", or run ",
    createElement("code", "spantriage demo"),
    ".",
  ],
];
