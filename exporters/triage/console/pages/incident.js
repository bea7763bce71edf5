import { applyChange } from "../actions.js";
import { getJson, postJson, session } from "../api.js";
import { createElement } from "../dom.js";
import { NO_VALUE, renderRelativeTime, formatDateTime, formatPlural, localizeTimestamps } from "../format.js";
import { stabilizeRows } from "../live.js";
import { buildHref } from "../router.js";
import { renderBadge, renderSeriesLabel, renderStatusBadge } from "../widgets/badges.js";
import { renderNoteField } from "../widgets/dialog.js";
import {
  renderBackLink,
  renderButton,
  renderCard,
  renderDefinitionList,
  renderPageHeader,
  renderPlaceholder,
} from "../widgets/layout.js";
import { getRowId } from "../widgets/table.js";
import { reportErrors } from "../widgets/toast.js";
import { renderFindingTable } from "./finding-parts.js";
import { openRenameDialog } from "./incident-actions.js";
import { renderActionButtons } from "./incident-table.js";
import { renderMuteButton } from "./mute-actions.js";

const MAX_FINDINGS = 5;
const EVENT_FORMATTERS = {
  "incident.open": (event) => `opened it with severity ${event.after}`,
  "incident.severity": (event) => `raised the severity from ${event.before} to ${event.after}`,
  "incident.agent": (event) => `found that the agent is ${event.after}`,
  "incident.owner": (event) => (event.after ? `assigned it to ${event.after}` : `unassigned ${event.before}`),
  "incident.acknowledge": () => "acknowledged it",
  "incident.resolve": () => "resolved it",
  "incident.reopen": () => "reopened it",
  "incident.title": (event) => `renamed it from “${event.before}” to “${event.after}”`,
  "incident.undo": (event) => `set it back from ${event.before} to ${event.after}`,
  "incident.note": () => "added a note",
};

function renderNoteForm(incident, view) {
  const { state } = view;
  const saveButton = createElement("button.button", { key: "add-note" }, "Add note");
  async function addNote(form) {
    const note = state.draft;
    await postJson(`incidents/${incident.id}/notes`, { note });
    if (state.draft === note) state.draft = form.elements.note.value = "";
  }
  const onsubmit = reportErrors(
    ({ target }) =>
      state.draft?.trim() && applyChange({ send: () => addNote(target), message: "Note added", resetRows: true }),
  );
  const oninput = (event) => (state.draft = event.target.value);
  const field = renderNoteField("Add a note", { key: "note", required: true, rows: 2, oninput }, state.draft);
  return createElement(
    "form.note-form",
    { onsubmit },
    field,
    createElement(".actions", createElement("small", "Notes cannot be edited or deleted."), saveButton),
  );
}

function renderHistory({ events, notes }) {
  const olderNotes = notes.filter((note) => note.id < events.at(-1).id);
  const renderEvent = (event) =>
    createElement(
      "li",
      { key: `event-${event.id}` },
      createElement(
        "p",
        createElement("b", event.actor),
        ` ${EVENT_FORMATTERS[event.action]?.(event) ?? event.action} `,
        createElement("span.muted", "· ", renderRelativeTime(event.time)),
      ),
      event.note && createElement("blockquote", event.note),
    );
  const { rows } = stabilizeRows("events", [...events, ...olderNotes], { getKey: getRowId, noun: "event" });
  return createElement("ol.history", rows.map(renderEvent));
}

function renderSurge({ summary, agent }) {
  const renderLink = (text, path, params) =>
    createElement("a.button", { href: buildHref(path, { agent, ...params }), key: path }, text);
  return renderCard("Failure surge", [
    createElement("p.card-text", localizeTimestamps(summary)),
    createElement(
      ".actions.card-text",
      renderLink("Failed runs", "runs", { status: "failed" }),
      renderLink("Errors", "errors"),
      renderLink("Releases", "agents"),
    ),
  ]);
}

function renderDetails(incident) {
  return renderDefinitionList([
    ["Owner", incident.owner ?? "Unowned"],
    ["Source", incident.source === "manual" ? "Opened manually" : "A detector"],
    ["Agent", incident.agent ?? NO_VALUE],
    ["Environment", incident.environment],
    ["Detector", renderSeriesLabel(incident.detector)],
    ["Opened", formatDateTime(incident.opened_at)],
    ["Acknowledged", formatDateTime(incident.acknowledged_at)],
    ["Resolved", formatDateTime(incident.resolved_at)],
    ["Reopened", incident.reopened_at && formatDateTime(incident.reopened_at)],
    ["Last finding", formatDateTime(incident.last_finding_at)],
    ["Updated", formatDateTime(incident.updated_at)],
  ]);
}

export default {
  title: "Incident",
  section: "incidents",
  load: ({ id }) => getJson(`incidents/${encodeURIComponent(id)}`),

  render(incident, view) {
    const visibleFindings = incident.findings.slice(0, MAX_FINDINGS);
    const showAllLink = createElement(
      "a",
      { href: buildHref("findings", { incident_id: incident.id, status: "all" }) },
      "Show all",
    );
    const findings = renderFindingTable(visibleFindings, view, {
      inIncident: true,
      empty: renderPlaceholder("It has no findings."),
    });
    const opened = createElement("span", "· opened ", renderRelativeTime(incident.opened_at));
    return [
      renderBackLink("incidents", "Incidents"),
      renderPageHeader(
        [createElement("span.id", `#${incident.id}`), incident.title],
        createElement("span.wrap", renderBadge(incident.severity), renderStatusBadge(incident.status), opened),
        session.canChange && [
          renderActionButtons([incident], view, "page"),
          renderButton("Rename", () => openRenameDialog(incident, view), { key: "rename" }),
        ],
        incident.detector && renderMuteButton(incident),
      ),
      incident.summary
        ? renderSurge(incident)
        : renderCard(
            formatPlural(incident.finding_count, "finding"),
            findings,
            incident.finding_count > visibleFindings.length && showAllLink,
          ),
      createElement(
        ".with-aside",
        renderCard("Activity", [session.canChange && renderNoteForm(incident, view), renderHistory(incident)]),
        renderCard("Details", renderDetails(incident)),
      ),
    ];
  },
};
