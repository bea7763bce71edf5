// The verdicts, totals and findings of a trace's runs, and the control that labels them.
import { applyChange } from "../../actions.js";
import { putJson, session } from "../../api.js";
import { createElement } from "../../dom.js";
import { formatCost, formatIdentifier, formatPlural } from "../../format.js";
import { stabilizeRows } from "../../live.js";
import {
  SEVERITIES,
  renderBadge,
  renderRunDuration,
  renderSeriesLabel,
  renderStatusBadge,
  renderVerdictBadge,
} from "../../widgets/badges.js";
import { renderButton } from "../../widgets/layout.js";
import { getRowId } from "../../widgets/table.js";
import { buildFindingHref, renderIncidentLink } from "../finding-parts.js";
import { renderFallbackBadge } from "../run-columns.js";

export function renderLabelControl({ trace_id: traceId, runs: [run] }) {
  if (!run || !session.canChange) return null;
  const saveLabel = (label) => putJson(`runs/${traceId}/label`, { label });
  function renderLabelButton(label) {
    const isSelected = run.label === label;
    const change = {
      send: () => saveLabel(isSelected ? null : label),
      undo: () => saveLabel(run.label),
      message: isSelected ? "Label removed" : `Labelled as ${label}`,
    };
    return renderButton(formatIdentifier(label), () => applyChange(change), {
      key: label,
      "aria-pressed": String(isSelected),
    });
  }
  return createElement(
    ".actions",
    { role: "group", "aria-label": "Label", title: "What really happened. A label decides the run's status." },
    createElement("span.muted", "Label as"),
    ["failed", "succeeded"].map(renderLabelButton),
  );
}

function renderRunSummary(run, showAgent) {
  const tokens = run.input_tokens == null ? null : run.input_tokens + (run.output_tokens ?? 0);
  const missingFacts = run.blind.filter((name) => name !== "language").map(formatIdentifier);
  return createElement(
    "li",
    renderVerdictBadge(run),
    showAgent && createElement("b.clip", run.agent),
    createElement("b", renderRunDuration(run)),
    createElement("span", formatPlural(run.model_calls, "model call")),
    createElement("span", formatPlural(run.tool_calls, "tool call")),
    tokens != null && createElement("span", formatPlural(tokens, "token")),
    run.cost_usd != null && createElement("span", formatCost(run.cost_usd)),
    renderFallbackBadge(run),
    run.label && createElement("span.muted", `Labelled; the verdict is ${run.verdict}`),
    run.revision > 1 &&
      createElement(
        "span.muted",
        { title: "Spans or log records arrived after the run closed" },
        `Revision ${run.revision}`,
      ),
    run.failure_reason && createElement("span.muted", run.failure_reason),
    missingFacts.length > 0 && createElement("span.muted", `Not captured: ${missingFacts.join(", ").toLowerCase()}`),
    run.blind.includes("language") && createElement("span.muted", "The answer's language is not supported"),
  );
}

const sortBySeverity = (findings) =>
  SEVERITIES.flatMap((severity) => findings.filter((candidate) => candidate.severity === severity));

function renderFindingSummary(finding, isRetracted) {
  return createElement(
    "li",
    { key: finding.id, class: isRetracted && "removed" },
    renderBadge(finding.severity),
    createElement("a", { href: buildFindingHref(finding), key: `summary-${finding.id}` }, finding.title),
    createElement("span.muted", renderSeriesLabel(finding.detector)),
    isRetracted ? renderBadge("retracted") : finding.status !== "open" && renderStatusBadge(finding.status),
    createElement("span.push", renderIncidentLink(finding) ?? (finding.muted && renderBadge("muted"))),
  );
}

export function renderSummaries({ runs, findings }) {
  const { rows, removedKeys } = stabilizeRows("findings", sortBySeverity(findings), {
    getKey: getRowId,
    noun: "finding",
  });
  return createElement(
    "ul.card.summaries",
    !runs.length && createElement("li.muted", "No run of this trace has closed, so it has no verdict."),
    runs.map((run) => renderRunSummary(run, runs.length > 1)),
    rows.map((finding) => renderFindingSummary(finding, removedKeys.has(finding.id))),
  );
}
