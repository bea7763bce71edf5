import { getJson } from "../api.js";
import { createElement } from "../dom.js";
import { DAY, HOUR, formatCount, formatPlural, formatIdentifier, getUtcOffset } from "../format.js";
import { stabilizeRows } from "../live.js";
import { buildFilterHref, pickRangeParams } from "../router.js";
import { DETECTORS, renderBadge, renderSeriesLabel } from "../widgets/badges.js";
import { renderCountTimeline } from "../widgets/charts.js";
import {
  renderFilterChip,
  renderSelectFilter,
  renderFilterBar,
  renderNoResults,
  renderSegmentedControl,
} from "../widgets/filters.js";
import { renderCard, renderPageHeader, renderPlaceholder, renderTile, renderTwoLines } from "../widgets/layout.js";
import { getTimeRange, renderRangePicker, selectInterval } from "../widgets/range-picker.js";
import { renderRowLink, renderTable } from "../widgets/table.js";
import { renderFindingTable } from "./finding-parts.js";

const FILTERS = ["detector", "agent", "tool", "severity", "incident_id"];
const FINDING_SEVERITIES = ["high", "medium", "low"];
const STATUSES = { open: "Open", resolved: "Resolved", dismissed: "Dismissed", all: "All" };
const GROUPINGS = { none: "No grouping", detector: "Detector", agent: "Agent", tool: "Tool" };
const MAX_TOOLS = 4;
const GROUPED_PAGE_SIZE = 200;

function renderDetectorTiles(counts, params) {
  const renderDetectorTile = (name) => {
    const selected = params.detector === name;
    const href = buildFilterHref({ detector: selected ? null : name });
    return renderTile({ key: name, label: renderSeriesLabel(name), value: counts.get(name) ?? 0, href, selected });
  };
  const { rows } = stabilizeRows("detectors", [...new Set([...DETECTORS, ...counts.keys()])], { getKey: String });
  return createElement(".tiles", rows.map(renderDetectorTile));
}

function renderTimeline(summary, params) {
  if (!summary.timeline.length) return renderPlaceholder("Nothing to chart in this range.");
  const hours = summary.timeline.map((hour) => [hour.time, hour.by_detector]);
  const range = getTimeRange(params);
  const width = range.end - range.start > 2 * DAY ? DAY : HOUR;
  return renderCountTimeline({
    label: "Findings over time, by detector",
    hours,
    range,
    width,
    onSelectRange: selectInterval,
  });
}

function renderSeverityTable(summary) {
  const buildEmptyRow = (severity) => ({ severity, count: 0, in_incidents: 0 });
  const rows = FINDING_SEVERITIES.map(
    (level) => summary.open_by_severity.find((row) => row.severity === level) ?? buildEmptyRow(level),
  );
  const renderLink = (row) =>
    renderRowLink(buildFilterHref({ severity: row.severity, status: null }), renderBadge(row.severity));
  const columns = [
    { title: "Severity", class: "widest", renderCell: renderLink },
    { title: "Open", class: "number", renderCell: (row) => createElement("b", formatCount(row.count)) },
    { title: "In incidents", class: "number", renderCell: (row) => formatCount(row.in_incidents) },
  ];
  return renderTable("severities", columns, rows, { getKey: (row) => row.severity });
}

function renderToolImpact({ by_tool: tools }, view) {
  const columns = [
    {
      title: "Tool",
      class: "widest",
      renderCell: (row) => renderRowLink(buildFilterHref({ tool: row.tool }), renderTwoLines(row.tool)),
    },
    { title: "Worst", renderCell: (row) => renderBadge(row.worst_severity) },
    { title: "Agents", class: "number", renderCell: (row) => formatCount(row.agents) },
    { title: "Findings", class: "number", renderCell: (row) => createElement("b", formatCount(row.count)) },
  ];
  const showAll = view.params.tools === "all";
  const toggleLink = createElement(
    "a",
    { href: buildFilterHref({ tools: showAll ? null : "all" }) },
    showAll ? "Show fewer" : `Show all ${tools.length}`,
  );
  const list = renderTable("tools", columns, showAll ? tools : tools.slice(0, MAX_TOOLS), {
    getKey: (row) => row.tool,
    empty: renderPlaceholder("No finding names a tool."),
  });
  return renderCard("Tool impact", list, tools.length > MAX_TOOLS && toggleLink);
}

function renderGroupedFindings(findings, view, options) {
  const groupKey = view.params.group;
  if (!["detector", "agent", "tool"].includes(groupKey)) return renderFindingTable(findings, view, options);
  const groups = Map.groupBy(findings, (finding) => finding[groupKey]);
  const formatHeading = (name) => (groupKey === "detector" ? formatIdentifier(name) : (name ?? "No tool"));
  const countGroup = (rows, name) => rows.filter((row) => row[groupKey] === name).length;
  const before = (finding, index, rows) =>
    rows[index - 1]?.[groupKey] !== finding[groupKey] && [
      createElement("b", formatHeading(finding[groupKey])),
      createElement("span.muted", ` · ${formatPlural(countGroup(rows, finding[groupKey]), "finding")} on this page`),
    ];
  return renderFindingTable([...groups.values()].sort((a, b) => b.length - a.length).flat(), view, {
    before,
    ...options,
  });
}

export default {
  title: "Findings",
  section: "findings",
  shortcut: "d",
  load: ({ params }) =>
    Promise.all([
      getJson("findings", {
        ...pickRangeParams(params, "cursor", "status", ...FILTERS),
        limit: params.group && GROUPED_PAGE_SIZE,
      }),
      getJson("findings/summary", { ...pickRangeParams(params, "status", ...FILTERS), utc_offset: getUtcOffset() }),
      getJson("facets", pickRangeParams(params)),
    ]),

  render([findings, summary, facets], view) {
    const { params } = view;
    const status = params.status ?? "open";
    const hint = "Detectors report loops, faulty tools, growing context and silent failures here as they happen.";
    const empty = renderNoResults(status === "all" ? "findings" : `${status} findings`, FILTERS, hint);
    return [
      renderPageHeader("Findings", "What the detectors saw, one finding per run and detector.", renderRangePicker()),
      renderFilterBar(
        renderSegmentedControl("status", "Status", STATUSES, "open"),
        renderSelectFilter("agent", "Agent", facets.agents),
        renderSelectFilter("severity", "Severity", FINDING_SEVERITIES),
        params.detector && renderFilterChip(`Detector: ${formatIdentifier(params.detector)}`, { detector: null }),
        params.tool && renderFilterChip(`Tool: ${params.tool}`, { tool: null }),
        params.incident_id && renderFilterChip(`Incident ${params.incident_id}`, { incident_id: null }),
      ),
      renderDetectorTiles(new Map(Object.entries(summary.by_detector)), params),
      createElement(
        ".columns.finding-figures",
        renderCard("Findings over time", renderTimeline(summary, params)),
        renderCard("Open by severity", renderSeverityTable(summary)),
        renderToolImpact(summary, view),
      ),
      renderCard(
        "Findings",
        renderGroupedFindings(findings.items, view, { next: findings.next, empty }),
        renderSegmentedControl("group", "Group by", GROUPINGS, "none"),
      ),
    ];
  },
};
