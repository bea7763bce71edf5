"""Incident state transitions. Each one is audited and idempotent."""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType, structs
from sqlalchemy import ColumnElement, Connection, insert, literal, select, update

from collector.records import Severity
from exporters.triage.store import audit, names, notifications, timestamps
from exporters.triage.store.exceptions import ConflictError
from exporters.triage.store.incidents import (
    Incident,
    IncidentDetail,
    build_incident,
    find_unresolved_incident,
    get_incident,
    load_incident,
)
from exporters.triage.store.queries import Input, RowId, Title
from exporters.triage.store.schema import audit as audit_table
from exporters.triage.store.schema import findings, incidents

Note = Annotated[str, Meta(min_length=1, max_length=4000, pattern=r"\S")]

_UNDOABLE_TRANSITIONS = ("incident.acknowledge", "incident.resolve")
_TRANSITIONS = (*_UNDOABLE_TRANSITIONS, "incident.reopen", "incident.undo")


class NewIncident(Input, kw_only=True):
    title: Title
    severity: Severity = "medium"
    agent: Title | None = None
    detector: Title | None = None
    owner: Title | None = None
    note: Note | None = None


class IncidentPatch(Input, kw_only=True):
    owner: Annotated[Title | UnsetType | None, Meta(description="Null clears the owner.")] = UNSET
    title: Title | UnsetType = UNSET


class OptionalNote(Input, kw_only=True):
    note: Annotated[str, Meta(max_length=4000)] | None = None


class NewNote(Input, kw_only=True):
    note: Note


def open_incident(connection: Connection, body: NewIncident, actor: str) -> IncidentDetail:
    agent, detector = names.match_agent(connection, body.agent), names.match_detector(connection, body.detector)
    body = structs.replace(body, agent=agent, detector=detector)
    _require_no_unresolved_incident(connection, body.agent, body.detector)
    return get_incident(connection, create_incident(connection, body, actor, source="manual").id)


def edit_incident(connection: Connection, id: RowId, body: IncidentPatch, actor: str) -> IncidentDetail:
    incident = load_incident(connection, id)
    for name, before, after in (("owner", incident.owner, body.owner), ("title", incident.title, body.title)):
        if after is not UNSET and after != before:
            update_incident(connection, id, **{name: after})
            add_incident_event(connection, id, actor, name, before=before, after=after)
    return get_incident(connection, id)


def acknowledge_incident(connection: Connection, id: RowId, body: OptionalNote, actor: str) -> IncidentDetail:
    incident = load_incident(connection, id)
    if incident.status == "resolved":
        raise ConflictError("incident_resolved", f"Incident {id} is resolved. Reopen it first.")
    if incident.status == "acknowledged":
        return _save_note_only(connection, id, body, actor)
    update_incident(connection, id, status="acknowledged", acknowledged_at=timestamps.get_current_time())
    add_incident_event(
        connection, id, actor, "acknowledge", before=incident.status, after="acknowledged", note=body.note
    )
    return get_incident(connection, id)


def resolve_incident(connection: Connection, id: RowId, body: OptionalNote, actor: str) -> IncidentDetail:
    incident = load_incident(connection, id)
    if incident.status == "resolved":
        return _save_note_only(connection, id, body, actor)
    now = timestamps.get_current_time()
    _set_finding_statuses(connection, findings.c.incident_id == id, "open", "resolved", actor, now)
    update_incident(connection, id, status="resolved", resolved_at=now)
    notifications.add_notification(connection, incident, "resolved", None)
    add_incident_event(connection, id, actor, "resolve", before=incident.status, after="resolved", note=body.note)
    return get_incident(connection, id)


def reopen_incident(connection: Connection, id: RowId, body: OptionalNote, actor: str) -> IncidentDetail:
    incident = load_incident(connection, id)
    if incident.status != "resolved":
        return _save_note_only(connection, id, body, actor)
    _require_no_unresolved_incident(connection, incident.agent, incident.detector)
    update_incident(
        connection, id, status="open", acknowledged_at=None, resolved_at=None, reopened_at=timestamps.get_current_time()
    )
    add_incident_event(connection, id, actor, "reopen", before="resolved", after="open", note=body.note)
    notifications.add_notification(connection, incident, "opened", None)
    return get_incident(connection, id)


def undo_transition(connection: Connection, id: RowId, actor: str) -> IncidentDetail:
    """Revert the newest transition, which must be an acknowledgement or a resolution."""
    incident = load_incident(connection, id)
    select_transitions = select(audit_table).where(
        audit_table.c.incident_id == id, audit_table.c.action.in_(_TRANSITIONS)
    )
    transition = connection.execute(select_transitions.order_by(audit_table.c.id.desc()).limit(1)).first()
    if transition is None or transition.action not in _UNDOABLE_TRANSITIONS:
        raise ConflictError("nothing_to_undo", f"The last transition of incident {id} is not acknowledge or resolve.")
    if incident.status == "resolved":
        _require_no_unresolved_incident(connection, incident.agent, incident.detector)
        resolved_at = select(incidents.c.resolved_at).where(incidents.c.id == id).scalar_subquery()
        resolved_with_it = select(audit_table.c.target).where(
            audit_table.c.time == resolved_at, audit_table.c.action == "finding.status"
        )
        condition = (findings.c.incident_id == id) & findings.c.finding_id.in_(resolved_with_it)
        _set_finding_statuses(connection, condition, "resolved", "open", actor, timestamps.get_current_time())
        update_incident(connection, id, status=transition.before, resolved_at=None)
        notifications.add_notification(connection, incident, "opened", None)
    else:
        update_incident(connection, id, status="open", acknowledged_at=None)
    add_incident_event(connection, id, actor, "undo", before=incident.status, after=transition.before)
    return get_incident(connection, id)


def add_note(connection: Connection, id: RowId, body: NewNote, actor: str) -> IncidentDetail:
    load_incident(connection, id)
    update_incident(connection, id)
    add_incident_event(connection, id, actor, "note", note=body.note)
    return get_incident(connection, id)


def create_incident(
    connection: Connection,
    new_incident: NewIncident,
    actor: str,
    *,
    source: str,
    trace_id: str | None = None,
    **columns: object,
) -> Incident:
    now = timestamps.get_current_time()
    statement = insert(incidents).values(
        title=new_incident.title,
        severity=new_incident.severity,
        agent=new_incident.agent,
        detector=new_incident.detector,
        owner=new_incident.owner,
        status="open",
        source=source,
        opened_at=now,
        updated_at=now,
        finding_count=0,
        **columns,
    )
    incident = build_incident(connection.execute(statement.returning(incidents)).one())
    add_incident_event(connection, incident.id, actor, "open", after=new_incident.severity, note=new_incident.note)
    notifications.add_notification(connection, incident, "opened", trace_id)
    return incident


def update_incident(connection: Connection, incident_id: int, **values: object) -> None:
    connection.execute(
        update(incidents)
        .where(incidents.c.id == incident_id)
        .values(updated_at=timestamps.get_current_time(), **values)
    )


def add_incident_event(
    connection: Connection, incident_id: int, actor: str, action: str, note: str | None = None, **details: str | None
) -> None:
    note = note if note and note.strip() else None
    audit.add_entry(connection, actor, f"incident.{action}", incident_id, incident_id=incident_id, note=note, **details)


def _set_finding_statuses(
    connection: Connection, condition: ColumnElement[bool], before: str, after: str, actor: str, time: int
) -> None:
    filters = (condition, findings.c.status == before, ~findings.c.retracted)
    entry = {"time": time, "actor": actor, "action": "finding.status", "before": before, "after": after}
    constants = (literal(value, audit_table.c[name].type) for name, value in entry.items())
    entries = select(findings.c.finding_id, *constants).where(*filters)
    connection.execute(insert(audit_table).from_select(["target", *entry], entries))
    connection.execute(update(findings).where(*filters).values(status=after))


def _save_note_only(connection: Connection, incident_id: int, body: OptionalNote, actor: str) -> IncidentDetail:
    """The transition has already happened, so only save the note, if there is one."""
    if body.note and body.note.strip():
        return add_note(connection, incident_id, NewNote(note=body.note), actor)
    return get_incident(connection, incident_id)


def _require_no_unresolved_incident(connection: Connection, agent: str | None, detector: str | None) -> None:
    if existing := find_unresolved_incident(connection, agent, detector):
        raise ConflictError(
            "incident_already_open", f"Incident {existing.id} is unresolved for this agent and detector."
        )
