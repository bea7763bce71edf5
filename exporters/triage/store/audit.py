"""The audit log. An incident's entries are also its timeline."""

from msgspec import Struct
from sqlalchemy import Connection, insert, select

from exporters.triage.store import timestamps
from exporters.triage.store.queries import AnyRow, Page, Paged, build_filters, fetch_page
from exporters.triage.store.schema import audit


class AuditEntry(Struct):
    id: int
    time: str
    actor: str
    action: str
    target: str
    """The id of the trace, finding, incident, mute or change marker that `action` names."""
    before: str | None
    after: str | None
    note: str | None


class AuditQuery(Paged, kw_only=True):
    actor: str | None = None
    action: str | None = None
    target: str | None = None


def add_entry(connection: Connection, actor: str, action: str, target: object, **details: object) -> None:
    connection.execute(
        insert(audit),
        {"time": timestamps.get_current_time(), "actor": actor, "action": action, "target": str(target), **details},
    )


def list_audit(connection: Connection, query: AuditQuery) -> Page[AuditEntry]:
    statement = select(audit).where(
        *query.build_time_filters(audit.c.time),
        *build_filters(audit, actor=query.actor, action=query.action, target=query.target),
    )
    return fetch_page(connection, statement, (audit.c.time, audit.c.id), query, _build_entry)


def list_incident_entries(
    connection: Connection, incident_id: int, *, limit: int, notes_only: bool = False
) -> list[AuditEntry]:
    statement = select(audit).where(audit.c.incident_id == incident_id).order_by(audit.c.id.desc()).limit(limit)
    if notes_only:
        statement = statement.where(audit.c.note.is_not(None))
    return [_build_entry(row) for row in connection.execute(statement)]


def _build_entry(row: AnyRow) -> AuditEntry:
    return AuditEntry(
        row.id,
        timestamps.format_timestamp(row.time),
        row.actor,
        row.action,
        row.target,
        row.before,
        row.after,
        row.note,
    )
