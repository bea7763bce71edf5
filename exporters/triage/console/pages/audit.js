import { getJson, session } from "../api.js";
import { createElement } from "../dom.js";
import { formatDateTime, localizeTimestamps } from "../format.js";
import { buildHref, buildTraceHref, pickRangeParams } from "../router.js";
import { renderSelectFilter, renderFilterBar, renderNoResults } from "../widgets/filters.js";
import { renderPageHeader, renderTwoLines } from "../widgets/layout.js";
import { renderRangePicker } from "../widgets/range-picker.js";
import { renderRowLink, renderTable } from "../widgets/table.js";

function renderTarget({ action, target: id }) {
  const [kind] = action.split(".");
  const label = `${kind} ${id.slice(0, 12)}`;
  if (kind === "run") return renderRowLink(buildTraceHref(id), label);
  if (kind === "incident" || kind === "finding")
    return renderRowLink(buildHref(`${kind}s/${encodeURIComponent(id)}`), label);
  return kind === "change" ? `marker ${id}` : label;
}

function renderChange({ before, after, note }) {
  const transition = localizeTimestamps(before == null ? after : `${before} → ${after ?? "none"}`);
  return transition == null ? renderTwoLines(note) : renderTwoLines(transition, note);
}

const COLUMNS = [
  { title: "Time", class: "muted", renderCell: (entry) => formatDateTime(entry.time) },
  { title: "Who", renderCell: (entry) => entry.actor },
  { title: "Action", renderCell: (entry) => createElement("code", entry.action) },
  { title: "On", renderCell: renderTarget },
  { title: "Change", class: "widest trailing", renderCell: renderChange },
];

export default {
  title: "Audit log",
  section: "audit",
  shortcut: "a",
  load: ({ params }) => getJson("audit", pickRangeParams(params, "cursor", "actor")),

  render: ({ items, next }) => [
    renderPageHeader("Audit log", "Who changed what, and when.", renderRangePicker()),
    renderFilterBar(renderSelectFilter("actor", "Who", [...session.user.users, "spantriage"])),
    createElement(
      "section.card",
      renderTable("entries", COLUMNS, items, {
        noun: "change",
        next,
        empty: renderNoResults(
          "changes",
          ["actor"],
          "Changes to findings, incidents, labels, mutes and markers are recorded here.",
        ),
      }),
    ),
  ],
};
