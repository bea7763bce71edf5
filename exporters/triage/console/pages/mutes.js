import { getJson, session } from "../api.js";
import { createElement } from "../dom.js";
import { formatDateTime, joinParts, renderRelativeTime } from "../format.js";
import { renderButton, renderEmptyState, renderPageHeader, renderTwoLines } from "../widgets/layout.js";
import { renderTable } from "../widgets/table.js";
import { deleteMute, openMuteDialog } from "./mute-actions.js";

const describeScope = (mute) =>
  joinParts(...["agent", "detector", "tool"].map((name) => mute[name] && `${name} ${mute[name]}`)) || "All findings";

export default {
  title: "Mutes",
  section: "mutes",
  shortcut: "m",
  load: () => Promise.all([getJson("mutes"), getJson("facets")]),

  render([mutes, facets]) {
    const columns = [
      { title: "Muted", class: "widest", renderCell: (mute) => renderTwoLines(describeScope(mute), mute.reason) },
      { title: "Until", class: "number", renderCell: (mute) => (mute.until ? formatDateTime(mute.until) : "No end") },
      { title: "By", class: "name muted", renderCell: (mute) => renderTwoLines(mute.actor) },
      { title: "Created", class: "number muted", renderCell: (mute) => renderRelativeTime(mute.created_at) },
      session.canChange && {
        title: "",
        class: "buttons",
        renderCell: (mute) =>
          createElement(
            ".row-actions",
            renderButton("Unmute", () => deleteMute(mute)),
          ),
      },
    ];
    const empty = renderEmptyState("Nothing is muted", "Mute a known problem here, or from its finding or incident.");
    return [
      renderPageHeader(
        "Mutes",
        "A muted finding is stored, but opens no incident.",
        session.canChange && renderButton("New mute", () => openMuteDialog({}, facets), { primary: true }),
      ),
      createElement("section.card", renderTable("mutes", columns, mutes.items, { noun: "mute", empty })),
    ];
  },
};
