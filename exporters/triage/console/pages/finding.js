import { getJson } from "../api.js";
import { createElement } from "../dom.js";
import { renderBadge, renderSeriesLabel, renderStatusBadge } from "../widgets/badges.js";
import { renderBackLink, renderCard, renderPageHeader } from "../widgets/layout.js";
import { renderEvidence, renderFindingActions, renderFindingTable, renderIncidentLink } from "./finding-parts.js";
import { renderRunTable, runColumns } from "./run-columns.js";

export default {
  title: "Finding",
  section: "findings",

  async load({ id }) {
    const finding = await getJson(`findings/${encodeURIComponent(id)}`);
    const { runs, findings } = await getJson(`runs/${finding.trace_id}`, { attributes: false, limit: 1 });
    const run = runs.find((item) => item.run_id === finding.run_id);
    return { finding, run, others: findings.filter((item) => item.id !== finding.id) };
  },

  render: ({ finding, run, others }, view) => [
    renderBackLink("findings", "Findings"),
    renderPageHeader(
      finding.title,
      createElement(
        "span.wrap",
        renderBadge(finding.severity),
        renderStatusBadge(finding.status),
        finding.muted && renderBadge("muted"),
        renderSeriesLabel(finding.detector),
        finding.agent,
      ),
      renderFindingActions(finding),
      renderIncidentLink(finding, "a.button"),
    ),
    renderCard("Evidence", renderEvidence(finding)),
    run && renderCard("Its run", renderRunTable(Object.values(runColumns), [run])),
    others.length > 0 && renderCard("Also in this trace", renderFindingTable(others, view)),
  ],
};
