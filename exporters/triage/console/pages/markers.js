// The list of change markers, and the dialog that adds, corrects and deletes them.
import { applyChange } from "../actions.js";
import { deleteResource, patchJson, postJson, session } from "../api.js";
import { createElement } from "../dom.js";
import { formatDateTime, formatInputTime, joinParts } from "../format.js";
import { pickParams } from "../router.js";
import { renderBadge } from "../widgets/badges.js";
import { openDialog, renderSelectField, renderTextField } from "../widgets/dialog.js";
import { renderButton, renderPlaceholder, renderTwoLines } from "../widgets/layout.js";
import { renderTable } from "../widgets/table.js";

const EDITABLE_FIELDS = ["title", "kind", "time"];

function renderFields(marker = {}) {
  return [
    renderTextField("title", "What changed", { required: true, value: marker.title }),
    renderSelectField("kind", "Kind", ["deploy", "prompt", "config"], marker.kind),
    renderTextField("time", marker.time ? "When" : "When (now, if empty)", {
      type: "datetime-local",
      required: Boolean(marker.time),
      value: marker.time && formatInputTime(marker.time),
    }),
  ];
}

function openAddDialog({ services, environments }) {
  openDialog({
    title: "Mark a change",
    content: [
      renderFields(),
      renderTextField("service", "Service", { suggestions: services, placeholder: "All" }),
      renderTextField("environment", "Environment", { suggestions: environments, placeholder: "All" }),
    ],
    submitLabel: "Add marker",
    onSubmit: ({ time, ...values }) =>
      applyChange({
        send: () => postJson("changes", { ...values, time: time && new Date(time) }),
        undo: ({ id }) => deleteResource(`changes/${id}`),
        message: "Marker added",
        resetRows: true,
      }),
  });
}

function openEditDialog(marker) {
  const path = `changes/${marker.id}`;
  // The input has no seconds, so an unedited time is not sent.
  const parseTime = (text) => (text === formatInputTime(marker.time) ? undefined : new Date(text));
  openDialog({
    title: "Edit marker",
    content: renderFields(marker),
    submitLabel: "Save",
    onSubmit: ({ time, ...values }) =>
      applyChange({
        send: () => patchJson(path, { ...values, time: parseTime(time) }),
        undo: () => patchJson(path, pickParams(marker, ...EDITABLE_FIELDS)),
        message: "Marker saved",
        resetRows: true,
      }),
  });
}

const deleteMarker = (marker) =>
  applyChange({
    send: () => deleteResource(`changes/${marker.id}`),
    undo: () => postJson("changes", pickParams(marker, ...EDITABLE_FIELDS, "service", "environment")),
    message: "Marker deleted",
    resetRows: true,
  });

export const renderMarkerButton = (facets) =>
  session.canChange && renderButton("Mark a change", () => openAddDialog(facets), { key: "mark" });

export function renderMarkerList(markers) {
  const renderActions = (marker) =>
    createElement(
      ".row-actions",
      renderButton("Edit", () => openEditDialog(marker)),
      renderButton("Delete", () => deleteMarker(marker)),
    );
  const columns = [
    {
      title: "Change",
      class: "widest",
      renderCell: (marker) => renderTwoLines(marker.title, joinParts(marker.service, marker.environment)),
    },
    { title: "Kind", renderCell: (marker) => renderBadge(marker.kind) },
    { title: "By", class: "name muted", renderCell: (marker) => renderTwoLines(marker.actor) },
    { title: "Time", class: "muted", renderCell: (marker) => formatDateTime(marker.time) },
    session.canChange && { title: "", class: "buttons", renderCell: renderActions },
  ];
  const empty = renderPlaceholder("No deploy, prompt or config change in this range.");
  return createElement(
    ".scrolling-list",
    renderTable("markers", columns, markers.toReversed(), { noun: "marker", empty }),
  );
}
