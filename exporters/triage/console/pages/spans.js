import { getJson } from "../api.js";
import { createElement } from "../dom.js";
import { NO_VALUE, renderRelativeTime, formatDateTime, formatDuration } from "../format.js";
import { pickRangeParams, setFilters, buildTraceHref } from "../router.js";
import { renderBadge } from "../widgets/badges.js";
import {
  renderFilterChip,
  renderSelectFilter,
  renderFilterBar,
  renderNoResults,
  renderSetupHint,
} from "../widgets/filters.js";
import { renderIcon } from "../widgets/icons.js";
import { renderEmptyState, renderPageHeader, renderTwoLines } from "../widgets/layout.js";
import { renderRangePicker } from "../widgets/range-picker.js";
import { renderRowLink, renderTable } from "../widgets/table.js";

const FILTERS = ["kind", "status", "attribute"];

const COLUMNS = [
  { title: "Status", renderCell: (span) => renderBadge(span.error?.recovered ? "recovered" : span.status) },
  {
    title: "Span",
    class: "widest",
    renderCell: (span) =>
      renderRowLink(buildTraceHref(span.trace_id, span.span_id), renderTwoLines(span.name, span.error?.message)),
  },
  { title: "Kind", renderCell: (span) => createElement(".inline", renderIcon(span.kind), span.kind) },
  { title: "Service", class: "name", renderCell: (span) => renderTwoLines(span.service ?? NO_VALUE) },
  { title: "Duration", class: "number", renderCell: (span) => formatDuration(span.duration_ms) },
  { title: "Started", class: "number muted", renderCell: (span) => renderRelativeTime(span.start) },
];

function renderAttributeFilters(attributes) {
  const input = createElement("input.long", {
    type: "search",
    name: "attribute",
    placeholder: "Attribute, such as gen_ai.tool.name=search",
    "aria-label": "Attribute",
    pattern: "[^=]+=.*",
    title: "KEY=VALUE",
    required: true,
  });
  function onsubmit(event) {
    const text = event.target.elements.attribute.value;
    event.target.reset();
    setFilters({ attribute: [...attributes, text.trim().replace(/\s*=\s*/, "=")] });
  }
  const chips = attributes.map((text) =>
    renderFilterChip(text, { attribute: attributes.filter((other) => other !== text) }),
  );
  return [createElement("form", { onsubmit }, input), chips];
}

const getSpanKey = (span) => span.trace_id + span.span_id;

function renderNoSpans(next) {
  if (!next) return renderNoResults("spans", FILTERS, renderSetupHint());
  const oldestScannedTime = Number(BigInt(`0x${next.slice(0, 16)}`) / 1_000_000n);
  return renderEmptyState(
    "No match yet",
    `The search has reached back to ${formatDateTime(oldestScannedTime)}. Choose Older to go on.`,
  );
}

export default {
  title: "Spans",
  section: "spans",
  shortcut: "s",
  load: ({ params }) => getJson("spans", { ...pickRangeParams(params, "cursor", ...FILTERS), attributes: false }),

  render: ({ items, next }, { params }) => [
    renderPageHeader("Spans", "Single steps across all traces, by kind, status or any attribute.", renderRangePicker()),
    renderFilterBar(
      renderSelectFilter("kind", "Kind", ["agent", "model", "tool", "step"]),
      renderSelectFilter("status", "Status", ["ok", "error"]),
      renderAttributeFilters(params.attribute),
    ),
    createElement(
      "section.card",
      renderTable("spans", COLUMNS, items, { getKey: getSpanKey, noun: "span", next, empty: renderNoSpans(next) }),
    ),
  ],
};
