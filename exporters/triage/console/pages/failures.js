import { getJson } from "../api.js";
import { createElement } from "../dom.js";
import { formatDuration } from "../format.js";
import { buildFilterHref, pickRangeParams } from "../router.js";
import { renderBadge } from "../widgets/badges.js";
import { renderSelectFilter, renderNoResults, renderSetupHint } from "../widgets/filters.js";
import { renderCard, renderPageHeader, renderTile } from "../widgets/layout.js";
import { renderRangePicker } from "../widgets/range-picker.js";
import { renderRunTable, runColumns as column } from "./run-columns.js";

const PAGE_SIZE = 50;
const MAX_CHAINS = 2;

function renderRetryChains(run) {
  const renderChain = (chain) =>
    createElement(
      ".inline",
      createElement("span.clip", `${chain.name ?? chain.kind} · ${chain.attempts} attempts`),
      renderBadge(chain.outcome),
    );
  const more = run.retries.length - MAX_CHAINS;
  return createElement(
    ".wrap",
    run.retries.slice(0, MAX_CHAINS).map(renderChain),
    more > 0 && createElement("span.muted", `+${more}`),
  );
}

const CATEGORIES = {
  failed_traces: {
    label: "Failed runs",
    note: "Ended in an error, did not recover, or are suspect",
    columns: [column.problem],
  },
  retries: {
    label: "Retried runs",
    note: "Tried a tool, model or step again",
    columns: [{ title: "Retries", class: "widest", renderCell: renderRetryChains }],
  },
  slow_requests: {
    label: "Slow runs",
    note: "Ranked against their agent's median",
    columns: [
      column.problem,
      {
        title: "Against median",
        class: "number",
        renderCell: (run) => createElement("b", `${run.times_median.toFixed(1)}×`),
      },
      { title: "Median", class: "number muted", renderCell: (run) => formatDuration(run.agent_median_ms) },
    ],
  },
};

export default {
  title: "Failures",
  section: "failures",
  shortcut: "f",
  load: ({ params }) =>
    Promise.all([
      getJson("failures", { ...pickRangeParams(params, "agent", "environment", "cursor"), limit: PAGE_SIZE }),
      getJson("facets", pickRangeParams(params)),
    ]),

  render([failures, facets], { params }) {
    const category = Object.hasOwn(CATEGORIES, params.show ?? "") ? params.show : "failed_traces";
    const { label, columns } = CATEGORIES[category];
    const renderCategoryTile = ([key, { label, note }]) =>
      renderTile({
        key,
        label,
        note,
        value: failures.totals[key],
        href: buildFilterHref({ show: key }),
        selected: key === category,
      });
    const hint = facets.agents.length ? "New ones appear here automatically." : renderSetupHint();
    const hasMore = failures.totals[category] > Number(params.cursor ?? 0) + PAGE_SIZE;
    const list = renderRunTable(
      [column.verdict, column.run, ...columns, column.duration, column.started],
      failures[category],
      {
        next: hasMore ? failures.next : null,
        nextLabel: "Next page",
        empty: renderNoResults(label.toLowerCase(), ["agent", "environment"], hint),
      },
    );
    return [
      renderPageHeader("Failures", "Runs that failed, needed a retry or were slow.", renderRangePicker()),
      createElement(".tiles", Object.entries(CATEGORIES).map(renderCategoryTile)),
      renderCard(
        label,
        list,
        createElement(
          ".filters",
          renderSelectFilter("agent", "Agent", facets.agents),
          renderSelectFilter("environment", "Environment", facets.environments),
        ),
      ),
    ];
  },
};
