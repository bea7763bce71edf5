import { getJson, session } from "../api.js";
import { createElement } from "../dom.js";
import { formatDuration, getUtcOffset } from "../format.js";
import { buildFilterHref, pickRangeParams } from "../router.js";
import { SEVERITIES } from "../widgets/badges.js";
import { renderDailyChart } from "../widgets/charts.js";
import {
  renderSelectFilter,
  renderIdentifierFilter,
  renderFilterBar,
  renderNoResults,
  renderSegmentedControl,
} from "../widgets/filters.js";
import { renderButton, renderCard, renderPageHeader, renderPlaceholder, renderTile } from "../widgets/layout.js";
import { renderRangePicker } from "../widgets/range-picker.js";
import { copyToClipboard } from "../widgets/toast.js";
import { openNewIncidentDialog } from "./incident-actions.js";
import { openColumnsDialog, renderIncidentTable } from "./incident-table.js";

const FILTERS = ["view", "status", "severity", "agent", "detector", "owner"];
const VIEWS = { all: "All", mine: "Mine", unowned_critical: "Unowned critical" };

function renderStatusTiles(summary, params) {
  const formatMedian = (ms, verb) => (ms == null ? `None ${verb}d yet` : `Median ${formatDuration(ms)} to ${verb}`);
  const tiles = [
    ["open", "Open", "Waiting for someone"],
    ["acknowledged", "Acknowledged", formatMedian(summary.median_ms_to_acknowledge, "acknowledge")],
    ["resolved", "Resolved", formatMedian(summary.median_ms_to_resolve, "resolve")],
    ["unresolved", "Unresolved", "Open or acknowledged, of any age"],
  ];
  const renderStatusTile = ([key, label, note]) => {
    const selected = params.status === key;
    return renderTile({
      key,
      label,
      note,
      selected,
      value: summary[key],
      href: buildFilterHref({ status: selected ? null : key }),
    });
  };
  return createElement(".tiles", tiles.map(renderStatusTile));
}

function renderCharts({ days }) {
  const dates = days.map((day) => day.date);
  const buildSeries = (label, key, color) => ({ label, color, values: days.map((day) => day[key]) });
  const open = [buildSeries("Open", "open", "--accent")];
  const responseTimes = [
    buildSeries("To acknowledge", "median_ms_to_acknowledge", "--series-2"),
    buildSeries("To resolve", "median_ms_to_resolve", "--series-5"),
  ];
  const responseTimeChart = responseTimes.some(({ values }) => values.some((value) => value != null))
    ? renderDailyChart({
        label: "Daily median times to acknowledge and resolve",
        dates,
        series: responseTimes,
        durations: true,
      })
    : renderPlaceholder("No incident was acknowledged or resolved in the last 14 days.");
  return createElement(
    ".columns.short-charts",
    renderCard(
      "Open per day",
      renderDailyChart({ label: "Open incidents per day, over 14 days", dates, series: open }),
    ),
    renderCard("Median time to acknowledge and resolve", responseTimeChart),
  );
}

export default {
  title: "Incidents",
  section: "incidents",
  shortcut: "i",
  load: ({ params }) =>
    Promise.all([
      getJson("incidents", pickRangeParams(params, "cursor", ...FILTERS)),
      getJson("incidents/summary", { ...pickRangeParams(params), utc_offset: getUtcOffset() }),
      getJson("facets", pickRangeParams(params)),
    ]),

  render([incidents, summary, facets], view) {
    const hint = "A finding opens one for its agent and detector. For anything else, choose New incident.";
    const list = renderIncidentTable(incidents, view, renderNoResults("incidents", FILTERS, hint));
    return [
      renderPageHeader(
        "Incidents",
        "Failure surges, and findings grouped by agent and detector.",
        renderRangePicker(),
        session.canChange &&
          renderButton("New incident", () => openNewIncidentDialog(facets), { primary: true, key: "new" }),
      ),
      renderStatusTiles(summary, view.params),
      summary.days.some((day) => day.open) && renderCharts(summary),
      renderFilterBar(
        renderSegmentedControl("view", "View", VIEWS, "all"),
        renderSelectFilter("severity", "Severity", SEVERITIES),
        renderSelectFilter("agent", "Agent", facets.agents),
        renderIdentifierFilter("detector", "Detector", facets.detectors),
        renderSelectFilter("owner", "Owner", session.user.users),
        renderButton("Columns", () => openColumnsDialog(view.params), { class: "push", key: "columns" }),
        renderButton("Copy link", () => copyToClipboard(location.href, "Link to this view copied"), { key: "share" }),
      ),
      createElement("section.card.with-bulk", list),
    ];
  },
};
