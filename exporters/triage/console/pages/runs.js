import { getJson } from "../api.js";
import { createElement } from "../dom.js";
import { buildFilterHref, buildTraceHref, pickRangeParams } from "../router.js";
import {
  renderFilterBar,
  renderFilterChips,
  renderIdentifierFilter,
  renderNoResults,
  renderSelectFilter,
  renderSetupHint,
  renderToggleFilter,
} from "../widgets/filters.js";
import { renderButton, renderEmptyState, renderPageHeader } from "../widgets/layout.js";
import { renderPage } from "../live.js";
import { renderRangePicker } from "../widgets/range-picker.js";
import { renderRunTable, runColumns } from "./run-columns.js";

const SECONDARY_FILTERS = ["service", "version", "environment", "detector", "label", "root_status"];
const FILTERS = ["q", "verdict", "status", "agent", "has_errors", "has_fallback", ...SECONDARY_FILTERS];
const VERDICTS = ["ok", "recovered", "recovered?", "suspect", "unrecovered", "failed", "paused", "cancelled"];

function renderNoRuns({ q, range }) {
  if (!q) return renderNoResults("runs", FILTERS, renderSetupHint());
  const allTimeHref = buildFilterHref({ range: "90d", from: null, to: null });
  return renderEmptyState(
    "No runs match",
    "Search for a trace id, a conversation id, a user id, or whole words of a request or an answer.",
    createElement(
      ".actions",
      range !== "90d" && createElement("a.button", { href: allTimeHref }, "Search 90 days"),
      // A trace has no run until one closes, but its spans can be stored already.
      /^[0-9a-f]{32}$/i.test(q) && createElement("a.button", { href: buildTraceHref(q) }, "Open as a trace"),
    ),
  );
}

function renderFilters(facets, { params, state }) {
  function showAllFilters() {
    state.showsAllFilters = true;
    renderPage();
  }
  const secondaryFilters = [
    renderSelectFilter("service", "Service", facets.services),
    renderSelectFilter("version", "Version", facets.versions),
    renderSelectFilter("environment", "Environment", facets.environments),
    renderIdentifierFilter("detector", "Detector", facets.detectors),
    renderSelectFilter("label", "Label", ["failed", "succeeded"]),
    renderSelectFilter("root_status", "Root span", ["ok", "error", "missing"]),
  ];
  return renderFilterBar(
    renderFilterChips({ q: "Search" }),
    renderSelectFilter("status", "Status", ["success", "warning", "failed"]),
    renderSelectFilter("verdict", "Verdict", VERDICTS),
    renderSelectFilter("agent", "Agent", facets.agents),
    secondaryFilters.filter((select) => state.showsAllFilters || params[select.dataset.key]),
    renderToggleFilter("has_errors", "Has errors"),
    renderToggleFilter("has_fallback", "Has fallback"),
    !state.showsAllFilters && renderButton("More filters", showAllFilters),
  );
}

export default {
  title: "Runs",
  section: "runs",
  shortcut: "r",
  load({ params }) {
    const verdict = params.verdict?.endsWith("?") && { verdict: params.verdict.slice(0, -1), guess: true };
    const query = { ...pickRangeParams(params, "cursor", ...FILTERS), ...verdict };
    return Promise.all([getJson("runs", query), getJson("facets", pickRangeParams(params))]);
  },

  render: ([{ items, next }, facets], view) => [
    renderPageHeader("Runs", "Every top-level agent invocation, with its verdict.", renderRangePicker()),
    renderFilters(facets, view),
    createElement(
      "section.card",
      renderRunTable(Object.values(runColumns), items, { next, empty: renderNoRuns(view.params) }),
    ),
  ],
};
