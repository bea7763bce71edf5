// Creates and deletes mutes.
import { applyChange } from "../actions.js";
import { deleteResource, postJson, session } from "../api.js";
import { createElement } from "../dom.js";
import { DAY, HOUR } from "../format.js";
import { pickParams } from "../router.js";
import { openDialog, renderSelectField, renderTextField } from "../widgets/dialog.js";
import { renderButton } from "../widgets/layout.js";

const DURATIONS = { "1 hour": HOUR, "1 day": DAY, "7 days": 7 * DAY, "30 days": 30 * DAY, "Until unmuted": null };

/** `source` is the finding or incident that fills in the fields. */
export function openMuteDialog(source, { agents, detectors } = {}) {
  openDialog({
    title: "Mute findings",
    content: [
      createElement("p.muted", "New findings that match every field are stored, but open no incident."),
      renderTextField("agent", "Agent", { value: source.agent, suggestions: agents, placeholder: "Any" }),
      renderTextField("detector", "Detector", { value: source.detector, suggestions: detectors, placeholder: "Any" }),
      renderTextField("tool", "Tool", { value: source.tool, placeholder: "Any" }),
      renderSelectField("duration", "Duration", Object.keys(DURATIONS), "1 day"),
      renderTextField("reason", "Reason", { placeholder: "Optional" }),
    ],
    submitLabel: "Mute",
    onSubmit: ({ duration, ...values }) =>
      applyChange({
        send: () =>
          postJson("mutes", { ...values, until: DURATIONS[duration] && new Date(Date.now() + DURATIONS[duration]) }),
        undo: ({ id }) => deleteResource(`mutes/${id}`),
        message: "Muted",
        resetRows: !source.id,
      }),
  });
}

export const renderMuteButton = (source) =>
  session.canChange && renderButton("Mute", () => openMuteDialog(source), { key: `mute-${source.id}` });

export const deleteMute = (mute) =>
  applyChange({
    send: () => deleteResource(`mutes/${mute.id}`),
    undo: () => postJson("mutes", pickParams(mute, "agent", "detector", "tool", "until", "reason")),
    message: "Unmuted",
    resetRows: true,
  });
