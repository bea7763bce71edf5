// User actions on one or more incidents.
import { applyChange } from "../actions.js";
import { ApiError, patchJson, postJson, session } from "../api.js";
import { formatPlural } from "../format.js";
import { buildHref } from "../router.js";
import { SEVERITIES } from "../widgets/badges.js";
import { renderNoteField, openDialog, renderSelectField, renderTextField } from "../widgets/dialog.js";

const describeIncidents = (incidents) =>
  incidents.length === 1 ? `incident ${incidents[0].id}` : formatPlural(incidents.length, "incident");

/** Call `sendRequest(path, previous)` for every incident, even if some requests fail. */
async function sendForEach(targets, sendRequest) {
  // A row stays on the page even if the list no longer returns it, so it takes its data from the response.
  const results = await Promise.allSettled(
    targets.map(async ({ incident, previous }) =>
      Object.assign(incident, await sendRequest(`incidents/${incident.id}`, previous)),
    ),
  );
  const errors = results.filter((result) => result.status === "rejected").map((result) => result.reason);
  const prefix = targets.length > 1 ? `${errors.length} of ${targets.length} failed. ` : "";
  if (errors.length) throw new ApiError(errors[0].status, prefix + errors[0].message);
}

function applyToIncidents(incidents, view, pastTense, sendChange, sendUndo) {
  const targets = incidents.map((incident) => ({ incident, previous: { ...incident } }));
  return applyChange({
    send: () => sendForEach(targets, sendChange).then(() => view.state.selected?.clear()),
    undo: () => sendForEach(targets, sendUndo),
    message: `${pastTense} ${describeIncidents(incidents)}`,
    resetRows: Boolean(view.id), // An incident's own page shows the new event.
  });
}

const buildTransition = (name, body) => (path) => postJson(`${path}/${name}`, body);

/** Set the field `name`. Undoing restores its previous value. */
function setField(incidents, view, pastTense, name, value) {
  const sendUndo = (path, previous) => patchJson(path, { [name]: previous[name] });
  return applyToIncidents(incidents, view, pastTense, (path) => patchJson(path, { [name]: value }), sendUndo);
}

export const acknowledgeIncidents = (incidents, view) =>
  applyToIncidents(incidents, view, "Acknowledged", buildTransition("acknowledge"), buildTransition("undo"));

export const reopenIncidents = (incidents, view) =>
  applyToIncidents(incidents, view, "Reopened", buildTransition("reopen"), buildTransition("resolve"));

export const unassignIncidents = (incidents, view) => setField(incidents, view, "Unassigned", "owner", null);

export function openRenameDialog(incident, view) {
  openDialog({
    title: `Rename incident ${incident.id}`,
    content: renderTextField("title", "Title", { required: true, pattern: ".*\\S.*", value: incident.title }),
    submitLabel: "Save",
    onSubmit: ({ title }) => setField([incident], view, "Renamed", "title", title),
  });
}

export function openResolveDialog(incidents, view) {
  openDialog({
    title: `Resolve ${describeIncidents(incidents)}`,
    content: renderNoteField("What fixed it? Open findings are resolved too.", { placeholder: "Optional" }),
    submitLabel: "Resolve",
    onSubmit: (body) =>
      applyToIncidents(incidents, view, "Resolved", buildTransition("resolve", body), buildTransition("undo")),
  });
}

export function openAssignDialog(incidents, view) {
  openDialog({
    title: `Assign ${describeIncidents(incidents)}`,
    content: renderSelectField("owner", "Owner", session.user.users, session.user.name),
    submitLabel: "Assign",
    onSubmit: ({ owner }) => setField(incidents, view, "Assigned", "owner", owner),
  });
}

export function openNewIncidentDialog({ agents, detectors }) {
  openDialog({
    title: "New incident",
    content: [
      renderTextField("title", "Title", { required: true }),
      renderSelectField("severity", "Severity", SEVERITIES, "medium"),
      renderTextField("agent", "Agent", { suggestions: agents, placeholder: "Optional" }),
      renderTextField("detector", "Detector", {
        suggestions: detectors,
        placeholder: "With an agent, its new findings join",
      }),
      renderNoteField("First note", { placeholder: "Optional" }),
    ],
    submitLabel: "Open incident",
    async onSubmit(body) {
      location.hash = buildHref(`incidents/${(await postJson("incidents", body)).id}`);
    },
  });
}
