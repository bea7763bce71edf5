// Column definitions for tables of runs.
import { createElement } from "../dom.js";
import { renderRelativeTime, formatCost, formatIdentifier, joinParts } from "../format.js";
import { buildConversationHref, buildTraceHref } from "../router.js";
import { renderBadge, renderRunDuration, renderVerdictBadge } from "../widgets/badges.js";
import { renderIcon } from "../widgets/icons.js";
import { renderTwoLines } from "../widgets/layout.js";
import { renderRowLink, renderTable } from "../widgets/table.js";

export const getRunKey = (run) => run.trace_id + run.run_id;

export const renderRunTable = (columns, runs, options) =>
  renderTable("runs", columns, runs, { getKey: getRunKey, noun: "run", ...options });

export const renderFallbackBadge = ({ fallbacks }) =>
  fallbacks.length > 0 &&
  Object.assign(renderBadge("fallback"), { title: fallbacks.map(({ from, to }) => `${from} → ${to}`).join(", ") });

/** Return a title and a detail for what went wrong in `run`, or null. In a failed run, a finding outranks a recovered error. */
export function describeProblem({ status, errors, findings: [finding], failure_reason: failureReason }) {
  const error =
    errors.findLast((candidate) => !candidate.recovered) ?? (finding && status === "failed" ? null : errors[0]);
  if (error) {
    const className = formatIdentifier(error.class);
    const title = error.message || (error.cause === "unknown" ? className : formatIdentifier(error.cause));
    return [title, joinParts(className, error.tool ?? error.model, errors.length > 1 && `${errors.length} errors`)];
  }
  if (finding) return [finding.title, formatIdentifier(finding.detector)];
  return failureReason ? [failureReason] : null;
}

function renderProblem(run) {
  const problem = describeProblem(run);
  return problem && renderTwoLines(...problem);
}

function renderRunName(run) {
  const title = createElement(".inline", createElement("span.clip", run.agent), renderFallbackBadge(run));
  const conversationLink =
    run.conversation_id &&
    createElement(
      "a.icon-button",
      {
        href: buildConversationHref(run.conversation_id),
        title: `Conversation ${run.conversation_id}`,
        key: `conversation-${getRunKey(run)}`,
      },
      renderIcon("conversations"),
    );
  return createElement(
    ".inline",
    renderRowLink(buildTraceHref(run.trace_id), renderTwoLines(title, run.request ?? run.name)),
    conversationLink,
  );
}

export const runColumns = {
  verdict: { title: "Verdict", class: "verdict", renderCell: renderVerdictBadge },
  run: { title: "Run", class: "wide", renderCell: renderRunName },
  problem: { title: "What happened", class: "widest", renderCell: renderProblem },
  cost: { title: "Cost", class: "number", renderCell: (run) => formatCost(run.cost_usd) },
  duration: { title: "Duration", class: "number", renderCell: renderRunDuration },
  started: { title: "Started", class: "number muted", renderCell: (run) => renderRelativeTime(run.start) },
};
