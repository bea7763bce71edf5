// A trace as readable text: each run's request, replies, tool calls and answer, with findings beside their evidence.
import { createElement } from "../../dom.js";
import { formatCount, formatDuration, formatPlural, joinParts } from "../../format.js";
import { renderPage, stabilizeRows } from "../../live.js";
import { buildFilterHref } from "../../router.js";
import { renderBadge, renderSeriesLabel } from "../../widgets/badges.js";
import { renderIcon } from "../../widgets/icons.js";
import { renderButton } from "../../widgets/layout.js";
import { buildFindingHref } from "../finding-parts.js";

const STEPS_PER_PAGE = 200;
const COLLAPSED_TEXT_LENGTH = 1200;
const STEP_ICONS = { request: "user", reply: "model", tool_call: "tool" };

export const hasText = (transcripts) =>
  transcripts.some(({ steps }) => steps.some((step) => step.text ?? step.arguments ?? step.result));

function renderText(selector, text, key, state) {
  const expandedKeys = (state.expandedTexts ??= new Set());
  if (text.length <= COLLAPSED_TEXT_LENGTH || expandedKeys.has(key)) return createElement(selector, text);
  function expandText() {
    expandedKeys.add(key);
    renderPage();
  }
  const button = createElement(
    "button.text-button",
    { onclick: expandText },
    `Show all ${formatCount(text.length)} characters`,
  );
  return createElement(selector, `${text.slice(0, COLLAPSED_TEXT_LENGTH)}… `, button);
}

function renderToolCall(step, state) {
  const renderField = (label, text, selector = "dd.mono") =>
    text != null && [createElement("dt", label), renderText(selector, text, `${step.key} ${label}`, state)];
  return createElement(
    "dl.facts.tool-call",
    renderField("Arguments", step.arguments),
    renderField("Result", step.result === step.error ? null : step.result),
    renderField("Error", step.error, "dd.problem"),
  );
}

function renderMessage(step, state) {
  if (step.text)
    return renderText(step.kind === "request" ? "p.bubble.request" : "p.bubble", step.text, step.key, state);
  if (step.error != null) return renderText("p.bubble.problem", step.error, step.key, state);
  return createElement("p.muted", step.text === "" ? "Empty." : "The text was not captured.");
}

function getStepTitle({ kind, tool, error, isAnswer }) {
  if (kind === "request") return "Request";
  if (kind === "tool_call") return tool ?? "Tool call";
  if (error != null) return "Model call";
  return isAnswer ? "Answer" : "Reply";
}

/** A finding is described at its last evidence step, and only named at the others. */
function renderFinding(finding, isLastEvidence) {
  const label = createElement("span.muted", renderSeriesLabel(finding.detector));
  if (!isLastEvidence) return createElement("small", { title: finding.title }, label);
  return createElement(
    ".step-finding",
    createElement(".wrap", renderBadge(finding.severity), label),
    createElement("a", { href: buildFindingHref(finding), key: `evidence-${finding.id}` }, finding.title),
    finding.reason && createElement("p.muted", finding.reason),
  );
}

function renderStep(step, span, state) {
  const href = buildFilterHref({ tab: "spans", span: step.span_id });
  const details =
    step.kind !== "request" &&
    joinParts(step.isDelegated && step.agent, span?.model?.requested_model, span && formatDuration(span.duration_ms));
  return createElement(
    "li.step",
    { key: step.key, class: step.error != null && "failed" },
    renderIcon(STEP_ICONS[step.kind]),
    createElement(
      ".step-body",
      createElement(
        "header.wrap",
        createElement("a.row-link", { href, key: `link ${step.key}`, title: "Show its span" }, getStepTitle(step)),
        step.error != null && renderBadge(span?.error?.recovered ? "recovered" : "failed"),
        span?.model?.fallback_from && renderBadge("fallback"),
        createElement("small", details),
      ),
      step.kind === "tool_call" ? renderToolCall(step, state) : renderMessage(step, state),
    ),
    createElement(
      "aside",
      step.findings.map(({ finding, isLastEvidence }) => renderFinding(finding, isLastEvidence)),
    ),
  );
}

function annotateSteps({ steps, agent, answer, run_id: runId }, findings, spansById) {
  const answerStep = steps.findLast((step) => step.kind === "reply" && step.text === answer);
  const annotated = steps.map((step) => ({
    ...step,
    key: `${step.kind} ${step.span_id}`,
    isAnswer: step === answerStep,
    isDelegated: step.agent !== agent,
    findings: [],
  }));
  const responsesBySpanId = new Map(
    annotated.filter((step) => step.kind !== "request").map((step) => [step.span_id, step]),
  );
  // An error can originate in a span under the call, such as that of an MCP server. Parents may form a cycle.
  function findStep(spanId) {
    for (const visitedIds = new Set(); spanId && spanId !== runId && !visitedIds.has(spanId); ) {
      if (responsesBySpanId.has(spanId)) break;
      visitedIds.add(spanId);
      spanId = spansById.get(spanId)?.parent_id;
    }
    return responsesBySpanId.get(spanId);
  }
  for (const finding of findings) {
    const evidence = [...new Set(finding.evidence.span_ids.map(findStep))].filter(Boolean);
    // A finding about the whole run, or about spans without text, goes beside the run's last step.
    if (!evidence.length && finding.run_id === runId) evidence.push(...annotated.slice(-1));
    for (const step of evidence) step.findings.push({ finding, isLastEvidence: step === evidence.at(-1) });
  }
  return annotated;
}

export function renderTranscripts({ transcripts, findings, spans }, state) {
  const spansById = new Map(spans.map((span) => [span.span_id, span]));
  const steps = transcripts.flatMap((transcript, index) => {
    const annotated = annotateSteps(transcript, findings, spansById);
    if (transcripts.length > 1 && annotated.length) annotated[0].heading = `Run ${index + 1}: ${transcript.agent}`;
    return annotated;
  });
  const { rows } = stabilizeRows("steps", steps, { getKey: (step) => step.key, noun: "step" });
  const visibleCount = (state.visibleStepCount ??= STEPS_PER_PAGE);
  function showMoreSteps() {
    state.visibleStepCount *= 2;
    renderPage();
  }
  const notice =
    "No text is stored: the instrumentation did not capture content, or the store is configured to omit it.";
  return createElement(
    "section.card",
    { "aria-label": "Transcript" },
    !hasText(transcripts) && createElement("p.quiet", notice),
    createElement(
      "ol.transcript",
      rows
        .slice(0, visibleCount)
        .map((step) => [
          step.heading && createElement("li.run-heading", createElement("h2", step.heading)),
          renderStep(step, spansById.get(step.span_id), state),
        ]),
    ),
    rows.length > visibleCount &&
      createElement(
        "footer.pager",
        createElement("span.muted", formatPlural(rows.length - visibleCount, "more step")),
        renderButton("Show more", showMoreSteps),
      ),
  );
}
