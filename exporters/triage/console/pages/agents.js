import { getJson } from "../api.js";
import { createElement } from "../dom.js";
import {
  DAY,
  HOUR,
  formatCost,
  formatCount,
  formatDuration,
  formatPercent,
  getUtcOffset,
  renderRelativeTime,
} from "../format.js";
import { buildFilterHref, buildHref, pickRangeParams } from "../router.js";
import { renderBadge } from "../widgets/badges.js";
import { renderTimeSeries } from "../widgets/charts.js";
import { renderFilterBar, renderNoResults, renderSelectFilter, renderSetupHint } from "../widgets/filters.js";
import { renderCard, renderPageHeader, renderPlaceholder, renderTwoLines } from "../widgets/layout.js";
import { buildIntervalParams, getTimeRange, renderRangePicker } from "../widgets/range-picker.js";
import { renderRowLink, renderTable } from "../widgets/table.js";

const FILTERS = ["agent", "environment"];

const buildNumberColumn = (title, key, format) => ({ title, class: "number", renderCell: (row) => format(row[key]) });
const COLUMNS = {
  runs: buildNumberColumn("Runs", "runs", formatCount),
  failedShare: buildNumberColumn("Failed", "failed_share", (share) => createElement("b", formatPercent(share))),
  cost: buildNumberColumn("Cost", "cost_usd", formatCost),
  failedCost: buildNumberColumn("Cost of failed", "failed_cost_usd", formatCost),
  p50: buildNumberColumn("p50", "p50_ms", formatDuration),
  p95: buildNumberColumn("p95", "p95_ms", formatDuration),
};

const AGENT_COLUMNS = [
  {
    title: "Agent",
    class: "widest",
    renderCell: ({ agent }) => renderRowLink(buildFilterHref({ agent }), renderTwoLines(agent)),
  },
  ...Object.values(COLUMNS),
];

function renderComparison({ change, p_value: pValue, previous_version: version, previous_failed_share: share }) {
  if (version == null) return createElement("span.muted", "First version");
  const badge = renderBadge(change, change === "unknown" ? "too few runs" : change);
  if (pValue != null)
    badge.title = `Fisher's exact test on the failed shares: p ${pValue < 0.001 ? "< 0.001" : `= ${pValue.toFixed(3)}`}`;
  return renderTwoLines(badge, `${formatPercent(share)} in ${version}`);
}

const RELEASE_COLUMNS = [
  {
    title: "Release",
    class: "widest",
    renderCell: ({ agent, version, first_seen: time }) =>
      renderRowLink(
        buildHref("runs", { agent, version }),
        renderTwoLines(`${agent} ${version}`, ["first seen ", renderRelativeTime(time)]),
      ),
  },
  { title: "Against previous", class: "name", renderCell: renderComparison },
  ...Object.values(COLUMNS),
  buildNumberColumn("New errors", "new_error_groups", formatCount),
];

/** Return the timeline's buckets, with an empty one for each interval without runs. */
function fillGaps({ interval, items }) {
  const width = interval === "day" ? DAY : HOUR;
  const buckets = [];
  for (const item of items) {
    const [from, to] = [Date.parse(item.from), Date.parse(item.to)];
    for (let time = buckets.at(-1)?.to; time < from; time += width) buckets.push({ from: time, to: time + width });
    buckets.push({ ...item, from, to, other_cost_usd: item.cost_usd - item.failed_cost_usd });
  }
  return buckets;
}

function renderCharts(timeline, params) {
  const buckets = fillGaps(timeline);
  const buildSeries = (label, key, color) => ({ label, color, values: buckets.map((bucket) => bucket[key] ?? null) });
  function renderChartCard(title, runFilters, options) {
    const label = `${title} per ${timeline.interval}`;
    const onSelectRange = (from, to) => {
      location.hash = buildHref("runs", {
        ...pickRangeParams(params, ...FILTERS),
        ...runFilters,
        ...buildIntervalParams(from, to),
      });
    };
    return renderCard(
      label,
      renderTimeSeries({
        label,
        range: getTimeRange(params),
        buckets,
        markers: timeline.changes,
        onSelectRange,
        ...options,
      }),
    );
  }
  return [
    renderChartCard(
      "Failed share",
      { status: "failed" },
      { series: [buildSeries("Failed", "failed_share", "--series-1")], formatValue: formatPercent },
    ),
    createElement(
      ".columns",
      renderChartCard(
        "Cost",
        {},
        {
          series: [
            buildSeries("Failed runs", "failed_cost_usd", "--series-1"),
            buildSeries("Other runs", "other_cost_usd", "--series-other"),
          ],
          formatValue: formatCost,
        },
      ),
      renderChartCard(
        "Latency",
        {},
        {
          type: "line",
          series: [buildSeries("p50", "p50_ms", "--series-3"), buildSeries("p95", "p95_ms", "--series-2")],
          formatValue: formatDuration,
        },
      ),
    ),
  ];
}

export default {
  title: "Agents",
  section: "agents",
  shortcut: "g",
  load: ({ params }) =>
    Promise.all([
      getJson("agents", pickRangeParams(params, "environment")),
      getJson("agents/timeline", { ...pickRangeParams(params, ...FILTERS), utc_offset: getUtcOffset() }),
      getJson("releases", pickRangeParams(params, ...FILTERS)),
      getJson("facets", pickRangeParams(params)),
    ]),

  render([agents, timeline, releases, facets], { params }) {
    const agentTable = renderTable(
      "agents",
      AGENT_COLUMNS,
      agents.items.filter(({ agent }) => !params.agent || agent === params.agent),
      {
        getKey: ({ agent }) => agent,
        noun: "agent",
        empty: renderNoResults("agents", FILTERS, renderSetupHint()),
      },
    );
    const releaseTable = renderTable("releases", RELEASE_COLUMNS, releases.items, {
      getKey: ({ agent, version }) => JSON.stringify([agent, version]),
      noun: "release",
      empty: renderPlaceholder([
        "Set the resource attribute ",
        createElement("code", "service.version"),
        " to compare releases.",
      ]),
    });
    return [
      renderPageHeader(
        "Agents",
        "Failures, cost and latency over time, and each release against the previous one.",
        renderRangePicker(),
      ),
      renderFilterBar(
        renderSelectFilter("agent", "Agent", facets.agents),
        renderSelectFilter("environment", "Environment", facets.environments),
      ),
      createElement("section.card", { "aria-label": "Agents" }, createElement(".scrolling-list", agentTable)),
      timeline.items.length > 0 && [
        renderCharts(timeline, params),
        renderCard("Releases", releaseTable, createElement("span.muted", "Each over its whole lifetime")),
      ],
    ];
  },
};
