import { getJson } from "../api.js";
import { createElement } from "../dom.js";
import {
  DAY,
  renderRelativeTime,
  formatCount,
  joinParts,
  formatPercent,
  formatPlural,
  getUtcOffset,
  formatIdentifier,
} from "../format.js";
import { stabilizeRows } from "../live.js";
import { buildFilterHref, pickRangeParams, setFilters, buildTraceHref } from "../router.js";
import { ERROR_CLASSES, renderBadge, renderSeriesLabel } from "../widgets/badges.js";
import { getBucketWidth, renderCountTimeline } from "../widgets/charts.js";
import {
  renderFilterChips,
  renderSelectFilter,
  renderIdentifierFilter,
  renderFilterBar,
  renderNoResults,
  renderToggleFilter,
} from "../widgets/filters.js";
import { renderButton, renderCard, renderPageHeader, renderPlaceholder, renderTwoLines } from "../widgets/layout.js";
import { getTimeRange, renderRangePicker, selectInterval } from "../widgets/range-picker.js";
import { renderRowLink, renderTable } from "../widgets/table.js";
import { renderMarkerButton, renderMarkerList } from "./markers.js";

const FILTERS = ["class", "agent", "tool", "model", "environment", "only_new"];
const GROUP_PAGE_SIZE = 10;
const MAX_SOURCES = 8;
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

function renderGroupLink(group) {
  const source = joinParts(group.agent, group.tool, group.model);
  const message = group.message || formatIdentifier(group.cause === "unknown" ? group.class : group.cause);
  const title = createElement("span", { title: message }, group.new && [renderBadge("new"), " "], message);
  return renderRowLink(buildTraceHref(group.sample_trace_id, group.sample_span_id), renderTwoLines(title, source));
}

const GROUP_COLUMNS = [
  { title: "Error", class: "widest", renderCell: renderGroupLink },
  { title: "Class", renderCell: (group) => renderSeriesLabel(group.class) },
  { title: "Count", class: "number", renderCell: (group) => createElement("b", formatCount(group.count)) },
  { title: "First seen", class: "number muted", renderCell: (group) => renderRelativeTime(group.first_seen) },
  { title: "Last seen", class: "number muted", renderCell: (group) => renderRelativeTime(group.last_seen) },
];

function renderTimeline(report, params) {
  const range = getTimeRange(params);
  const hidden = params.markers === "hidden";
  const title = `Errors per ${getBucketWidth(range) === DAY ? "day" : "hour"}`;
  const chart = renderCountTimeline({
    label: `${title}, by class`,
    hours: report.timeline.map((hour) => [hour.time, hour.by_class]),
    range,
    markers: hidden ? [] : report.changes,
    onSelectRange: selectInterval,
  });
  const toggleMarkers = () => setFilters({ markers: hidden ? null : "hidden" });
  return renderCard(
    title,
    chart,
    createElement("span.muted", formatPlural(report.total_errors, "error")),
    renderButton(hidden ? "Show changes" : "Hide changes", toggleMarkers, {
      key: "markers",
      disabled: !report.changes.length,
    }),
  );
}

function renderGroups(report) {
  const otherGroup = report.groups.find((group) => group.id === "other");
  const remainder =
    otherGroup && createElement("span.muted", `${formatPlural(otherGroup.count, "more error")} in other groups`);
  const list = renderTable(
    "groups",
    GROUP_COLUMNS,
    report.groups.filter((group) => group !== otherGroup),
    { noun: "group", next: report.next, nextLabel: "Next page" },
  );
  return renderCard(formatPlural(report.total_groups, "group"), list, remainder);
}

/** Render a bar per value of the filter `name`, proportional to its error rate or count. */
function renderBarList(name, items, emptyText) {
  const { rows } = stabilizeRows(name, items.slice(0, MAX_SOURCES), { getKey: (item) => item[name] });
  if (!rows.length) return renderPlaceholder(emptyText);
  const getSize = (item) => item.rate ?? item.count;
  const maxSize = Math.max(...rows.map(getSize)) || 1;
  const renderBar = (item) =>
    createElement(
      "a",
      { href: buildFilterHref({ [name]: item[name] }), style: { "--share": getSize(item) / maxSize } },
      createElement("span.clip", { title: item[name] }, item[name]),
      createElement(
        "span",
        "rate" in item
          ? [formatPercent(item.rate), createElement("small", ` of ${formatCount(item.calls)}`)]
          : formatCount(item.count),
      ),
    );
  return createElement(".bar-list", rows.map(renderBar));
}

function renderBreakdowns(report) {
  return createElement(
    ".columns",
    renderCard("By agent", renderBarList("agent", report.by_agent, "No agent failed.")),
    renderCard("By tool", renderBarList("tool", report.by_tool, "No tool failed.")),
    renderCard("Error rate by model", renderBarList("model", report.by_model, "No model has more than 10 calls.")),
  );
}

function renderHeatmap(cells) {
  if (!cells.length) return renderPlaceholder("No call was rate-limited in this range.");
  const counts = new Map(cells.map((cell) => [cell.weekday * 24 + cell.hour, cell.count]));
  const maxCount = Math.max(...counts.values());
  const hours = [...Array(24).keys()];
  function renderCell(weekday, hour) {
    const value = counts.get(weekday * 24 + hour) ?? 0;
    const title = `${WEEKDAYS[weekday]} ${hour}:00: ${formatPlural(value, "rate limit")}`;
    const style = { "--heat": `${value && 18 + (82 * value) / maxCount}%` };
    return createElement(
      "td",
      { title, style, class: value > maxCount / 2 && "hot" },
      value > 0 && createElement("span", formatCount(value)),
    );
  }
  return createElement(
    "table.heatmap",
    createElement(
      "tr",
      createElement("td"),
      hours.map((hour) => createElement("th", { scope: "col" }, String(hour).padStart(2, "0"))),
    ),
    WEEKDAYS.map((name, weekday) =>
      createElement(
        "tr",
        createElement("th", { scope: "row" }, name),
        hours.map((hour) => renderCell(weekday, hour)),
      ),
    ),
  );
}

export default {
  title: "Errors",
  section: "errors",
  shortcut: "e",
  load: ({ params }) =>
    Promise.all([
      getJson("errors", {
        ...pickRangeParams(params, "cursor", ...FILTERS),
        utc_offset: getUtcOffset(),
        limit: GROUP_PAGE_SIZE,
      }),
      getJson("facets", pickRangeParams(params)),
    ]),

  render([report, facets], { params }) {
    const markerList = renderCard("Changes", renderMarkerList(report.changes), renderMarkerButton(facets));
    const header = [
      renderPageHeader("Errors", "What is failing, since when, and where.", renderRangePicker()),
      renderFilterBar(
        renderIdentifierFilter("class", "Class", ERROR_CLASSES),
        renderSelectFilter("agent", "Agent", facets.agents),
        renderSelectFilter("model", "Model", facets.models),
        renderSelectFilter("environment", "Environment", facets.environments),
        renderToggleFilter("only_new", "Only new"),
        renderFilterChips({ tool: "Tool" }),
      ),
    ];
    if (!report.total_errors) {
      return [
        header,
        createElement(
          "section.card",
          renderNoResults("errors", FILTERS, "A failed span appears here when its run closes."),
        ),
        markerList,
      ];
    }
    const localTime = createElement("span.muted", "Local time");
    return [
      header,
      renderTimeline(report, params),
      renderGroups(report),
      markerList,
      renderBreakdowns(report),
      renderCard("Rate limits by weekday and hour", renderHeatmap(report.rate_limit_heatmap), localTime),
    ];
  },
};
