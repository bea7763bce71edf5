// Short coloured labels. The text always conveys the same information as the colour.
import { createElement } from "../dom.js";
import { NO_VALUE, formatDuration, formatIdentifier } from "../format.js";

const TONES = new Map(
  Object.entries({
    good: ["ok", "success", "succeeded", "resolved", "better"],
    warn: ["recovered", "warning", "medium", "acknowledged"],
    bad: ["failed", "unrecovered", "exhausted", "error", "high", "open", "suspect", "worse"],
    alarm: ["critical"],
    info: ["paused", "live", "new", "fallback"],
  }).flatMap(([tone, names]) => names.map((name) => [name, tone])),
);
const SERIES_COLORS = new Map(
  [
    ["tool_error", "rate_limit", "timeout", "content_filter", "guardrail_blocked"],
    ["faulty_tool", "stuck_loop", "silent_failure", "context_degradation", "runaway"],
  ].flatMap((names) => names.map((name, index) => [name, `--series-${index + 1}`])),
);

export const SEVERITIES = ["critical", "high", "medium", "low"];
export const DETECTORS = ["stuck_loop", "faulty_tool", "silent_failure", "context_degradation", "runaway"];
export const ERROR_CLASSES = ["tool_error", "rate_limit", "timeout", "content_filter", "guardrail_blocked", "other"];

export const renderBadge = (name, text = name) => createElement("span.badge", { class: TONES.get(name) }, text);

/** The status is drawn as a progress ring, less prominent than the severity badge next to it. */
export const renderStatusBadge = (status) =>
  createElement("span.badge.status", { class: TONES.get(status) }, formatIdentifier(status));

/** The colour follows `status`, which a label or a declared status can set against the verdict. */
export function renderVerdictBadge({ verdict, status, guess, label }) {
  const contradictsVerdict = label || (status === "failed" && TONES.get(verdict) !== "bad");
  if (!verdict && !contradictsVerdict) return NO_VALUE;
  const text = contradictsVerdict ? (label ?? status) : `${verdict}${guess ? "?" : ""}`;
  const element = renderBadge(verdict === "ok" || contradictsVerdict ? status : verdict, text);
  if (contradictsVerdict) {
    element.title = `${label ? "Labelled by an operator" : "Declared by the agent"}. The verdict is ${verdict ?? "unknown"}.`;
    element.classList.add("declared");
  } else if (guess) {
    element.title = "A guess: the run's root span, or some of its other spans, are missing";
    element.classList.add("guess");
  } else if (verdict === "suspect") element.title = "No unrecovered error, but a finding says that the run failed";
  return element;
}

/** Return the CSS colour variable of an error class or detector, which all charts and lists share. */
export const getSeriesColor = (name) => SERIES_COLORS.get(name) ?? "--series-other";

export function renderSeriesLabel(name) {
  return name
    ? createElement("span.series", { style: { "--dot": `var(${getSeriesColor(name)})` } }, formatIdentifier(name))
    : NO_VALUE;
}

export const renderRunDuration = (run) =>
  createElement("span", run.slow ? { class: "slow", title: "Slow" } : {}, formatDuration(run.duration_ms));
