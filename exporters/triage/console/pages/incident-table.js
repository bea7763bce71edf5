// The incident table: configurable columns, row selection and action buttons.
import { session } from "../api.js";
import { createElement } from "../dom.js";
import { NO_VALUE, renderRelativeTime, formatCount, localizeTimestamps } from "../format.js";
import { renderPage, stabilizeRows } from "../live.js";
import { buildHref, setFilters } from "../router.js";
import { renderBadge, renderSeriesLabel, renderStatusBadge } from "../widgets/badges.js";
import { openDialog } from "../widgets/dialog.js";
import { renderButton, renderTwoLines } from "../widgets/layout.js";
import { getRowId, renderPager, renderRowLink, renderRows } from "../widgets/table.js";
import {
  acknowledgeIncidents,
  openAssignDialog,
  reopenIncidents,
  openResolveDialog,
  unassignIncidents,
} from "./incident-actions.js";

const buildTimeColumn = (title, key) => ({
  title,
  class: "number muted",
  renderCell: (incident) => renderRelativeTime(incident[key]),
});
const COLUMNS = {
  severity: { title: "Severity", renderCell: (incident) => renderBadge(incident.severity) },
  status: { title: "Status", class: "state", renderCell: (incident) => renderStatusBadge(incident.status) },
  agent: { title: "Agent", class: "name", renderCell: (incident) => renderTwoLines(incident.agent ?? NO_VALUE) },
  detector: { title: "Detector", renderCell: (incident) => renderSeriesLabel(incident.detector) },
  owner: {
    title: "Owner",
    class: "name",
    renderCell: (incident) => renderTwoLines(incident.owner ?? createElement("span.muted", "Unowned")),
  },
  findings: {
    title: "Findings",
    class: "number",
    renderCell: (incident) => formatCount(incident.summary ? null : incident.finding_count),
  },
  opened: buildTimeColumn("Opened", "opened_at"),
  last: buildTimeColumn("Last finding", "last_finding_at"),
  acknowledged: buildTimeColumn("Acknowledged", "acknowledged_at"),
  resolved: buildTimeColumn("Resolved", "resolved_at"),
};
const DEFAULT_COLUMNS = "severity,status,owner,findings,opened";

const getSelectedColumns = (params) =>
  (params.columns ?? DEFAULT_COLUMNS).split(",").filter((key) => Object.hasOwn(COLUMNS, key));

export function openColumnsDialog(params) {
  const renderCheckbox = ([name, { title }]) =>
    createElement(
      "label.toggle",
      createElement("input", { type: "checkbox", name, checked: getSelectedColumns(params).includes(name) }),
      title,
    );
  openDialog({
    title: "Columns",
    content: createElement(".check-list", Object.entries(COLUMNS).map(renderCheckbox)),
    submitLabel: "Apply",
    onSubmit: (values) => setFilters({ columns: Object.keys(values).join(",") || "none" }),
  });
}

/** Render a button per action that applies to any of `incidents`. It acts only on those to which it applies. */
export function renderActionButtons(incidents, view, scope) {
  const isUnresolved = (incident) => incident.status !== "resolved";
  const isSingle = scope !== "bulk";
  const actions = [
    ["Acknowledge", acknowledgeIncidents, (incident) => incident.status === "open"],
    ["Resolve", openResolveDialog, isUnresolved],
    ["Reopen", reopenIncidents, (incident) => isSingle && !isUnresolved(incident)],
    ["Assign", openAssignDialog, (incident) => scope !== "row" || !incident.owner],
    ["Unassign", unassignIncidents, (incident) => incident.owner],
  ].filter(([, , isApplicable]) => incidents.some(isApplicable));
  return actions.map(([label, action, isApplicable], index) => {
    const key = `${scope}-${label}-${incidents[0].id}`;
    return renderButton(label, () => action(incidents.filter(isApplicable), view), {
      key,
      primary: scope === "page" && !index,
    });
  });
}

export function renderIncidentTable({ items, next }, view, empty) {
  const list = stabilizeRows("incidents", items, { getKey: getRowId, noun: "incident", next });
  const incidents = list.rows;
  const selected = (view.state.selected ??= new Set());
  const selectedIncidents = incidents.filter((incident) => selected.has(incident.id));
  function renderCheckbox(label, targets) {
    const checked = targets.every((incident) => selected.has(incident.id));
    function onchange() {
      targets.forEach((incident) => selected[checked ? "delete" : "add"](incident.id));
      renderPage();
    }
    return createElement("input", { type: "checkbox", "aria-label": label, key: label, checked, onchange });
  }
  const renderLink = ({ id, title, summary }) =>
    renderRowLink(
      buildHref(`incidents/${id}`),
      renderTwoLines([createElement("span.id", `#${id}`), title], localizeTimestamps(summary)),
    );
  const columns = [
    session.canChange && {
      title: renderCheckbox("Select all", incidents),
      class: "check",
      renderCell: (incident) => renderCheckbox(`Select incident ${incident.id}`, [incident]),
    },
    { title: "Incident", class: "widest", renderCell: renderLink },
    ...getSelectedColumns(view.params).map((key) => COLUMNS[key]),
    session.canChange && {
      title: "",
      class: "buttons",
      renderCell: (incident) => createElement(".row-actions", renderActionButtons([incident], view, "row")),
    },
  ];
  const renderBulkActions = () => [
    createElement("b", `${selectedIncidents.length} selected`),
    renderActionButtons(selectedIncidents, view, "bulk"),
  ];
  return [
    incidents.length ? renderRows(columns, list) : empty,
    renderPager(list.next, "Next page"),
    selectedIncidents.length > 0 &&
      createElement(".bulk", { role: "toolbar", "aria-label": "Selected incidents" }, renderBulkActions()),
  ];
}
