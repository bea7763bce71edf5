// Components shared by all views of findings.
import { applyChange } from "../actions.js";
import { patchJson, session } from "../api.js";
import { createElement } from "../dom.js";
import { NO_VALUE, renderRelativeTime, formatCount, formatDateTime, formatIdentifier, joinParts } from "../format.js";
import { renderPage } from "../live.js";
import { buildHref, buildTraceHref } from "../router.js";
import { renderBadge, renderSeriesLabel, renderStatusBadge } from "../widgets/badges.js";
import { renderIcon } from "../widgets/icons.js";
import { renderButton, renderDefinitionList, renderTwoLines } from "../widgets/layout.js";
import { renderTable } from "../widgets/table.js";
import { renderMuteButton } from "./mute-actions.js";

const MAX_SPAN_LINKS = 12;
const STATUS_LABELS = {
  resolved: ["Resolve", "resolved"],
  dismissed: ["Dismiss", "dismissed"],
  open: ["Reopen", "reopened"],
};

export const buildFindingHref = (finding) => buildHref(`findings/${encodeURIComponent(finding.id)}`);

export function renderIncidentLink({ incident_id: id }, selector = "a") {
  return id && createElement(selector, { href: buildHref(`incidents/${id}`) }, `Incident ${id}`);
}

export function renderFindingActions(finding) {
  if (!session.canChange) return null;
  const previousStatus = finding.status;
  // The row stays on the page even if the list no longer returns it, so it takes its data from the response.
  const saveStatus = async (status) =>
    Object.assign(finding, await patchJson(`findings/${encodeURIComponent(finding.id)}`, { status }));
  return (previousStatus === "open" ? ["resolved", "dismissed"] : ["open"]).map((status) => {
    const [label, pastTense] = STATUS_LABELS[status];
    const change = {
      send: () => saveStatus(status),
      undo: () => saveStatus(previousStatus),
      message: `Finding ${pastTense}`,
    };
    return renderButton(label, () => applyChange(change), { key: `${status}-${finding.id}` });
  });
}

function formatEvidenceValue(value) {
  if (Array.isArray(value)) return value.map(formatEvidenceValue).join(", ");
  if (typeof value === "number") return formatCount(value);
  if (typeof value === "boolean") return value ? "yes" : "no";
  return value && typeof value === "object" ? JSON.stringify(value) : value;
}

export function renderEvidence(finding) {
  const { span_ids: spanIds = [], ...measurements } = finding.evidence;
  const renderSpanLink = (id) => createElement("a.mono", { href: buildTraceHref(finding.trace_id, id) }, id);
  const remainder =
    spanIds.length > MAX_SPAN_LINKS && createElement("span.muted", `and ${spanIds.length - MAX_SPAN_LINKS} more`);
  return createElement(
    ".evidence",
    renderDefinitionList([
      ["Reason", finding.reason],
      ["Signals", finding.signals.map(formatIdentifier).join(", ")],
      ...Object.entries(measurements).map(([name, value]) => [formatIdentifier(name), formatEvidenceValue(value)]),
      [
        "Spans",
        spanIds.length > 0 && createElement(".wrap", spanIds.slice(0, MAX_SPAN_LINKS).map(renderSpanLink), remainder),
      ],
      ["Service", joinParts(finding.service, finding.environment)],
      ["Time", formatDateTime(finding.time)],
    ]),
    createElement(
      ".actions",
      renderMuteButton(finding),
      createElement(
        "a.button",
        { href: buildTraceHref(finding.trace_id), key: `transcript-${finding.id}` },
        "Transcript",
      ),
      createElement(
        "a.button.primary",
        { href: buildTraceHref(finding.trace_id, spanIds[0] ?? finding.run_id), key: `span-${finding.id}` },
        "Jump to span",
      ),
    ),
  );
}

/** Render rows that expand to their evidence. `inIncident` omits the Detector and Incident columns. */
export function renderFindingTable(findings, view, { inIncident = false, ...options } = {}) {
  const expanded = (view.state.expanded ??= new Set());
  function renderTitle(finding) {
    const onclick = () => {
      if (!expanded.delete(finding.id)) expanded.add(finding.id);
      renderPage();
    };
    const properties = { onclick, key: `expand-${finding.id}`, "aria-expanded": String(expanded.has(finding.id)) };
    const source = joinParts(finding.agent, finding.tool);
    return createElement(
      "button.row-link.inline",
      properties,
      renderIcon("chevron"),
      renderTwoLines(finding.title, source),
    );
  }
  const columns = [
    { title: "Finding", class: "widest", renderCell: renderTitle },
    {
      title: "Severity",
      renderCell: (finding) =>
        createElement(".inline", renderBadge(finding.severity), finding.live && renderBadge("live")),
    },
    !inIncident && { title: "Detector", renderCell: (finding) => renderSeriesLabel(finding.detector) },
    { title: "Status", class: "state", renderCell: (finding) => renderStatusBadge(finding.status) },
    !inIncident && {
      title: "Incident",
      renderCell: (finding) => renderIncidentLink(finding) ?? (finding.muted ? renderBadge("muted") : NO_VALUE),
    },
    { title: "Time", class: "number muted", renderCell: (finding) => renderRelativeTime(finding.time) },
    session.canChange && {
      title: "",
      class: "buttons",
      renderCell: (finding) => createElement(".row-actions", renderFindingActions(finding)),
    },
  ];
  const after = (finding) => expanded.has(finding.id) && renderEvidence(finding);
  return renderTable("findings", columns, findings, { noun: "finding", after, ...options });
}
