"""Markers for deploys, prompt changes and config changes."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, structs
from sqlalchemy import Connection, delete, func, insert, or_, select, update

from collector.records import RunRecord
from exporters.triage.options import SYSTEM_USER
from exporters.triage.store import audit, timestamps
from exporters.triage.store.column_types import MAX_NAME_LENGTH
from exporters.triage.store.exceptions import NotFoundError
from exporters.triage.store.queries import AnyRow, AwareDatetime, Input, Ranged, RowId, Title, build_filters
from exporters.triage.store.schema import agent_names, changes, service_versions
from exporters.triage.store.sql import build_upsert

ChangeKind = Literal["deploy", "prompt", "config"]
MAX_LISTED_CHANGES = 200


class Change(Struct):
    id: int
    kind: ChangeKind
    title: str
    time: str
    actor: str
    service: str | None
    environment: str | None


class NewChange(Input, kw_only=True):
    kind: ChangeKind
    title: Title
    time: Annotated[datetime, Meta(tz=True, description="Now, if left out.")] | None = None
    service: Title | None = None
    environment: Title | None = None


class ChangePatch(Input, kw_only=True):
    kind: ChangeKind | UnsetType = UNSET
    title: Title | UnsetType = UNSET
    time: AwareDatetime | UnsetType = UNSET


class ChangeQuery(Ranged, kw_only=True):
    agent: str | None = None
    environment: str | None = None


class ChangeList(Struct):
    items: list[Change]


def add_change(connection: Connection, body: NewChange, actor: str) -> Change:
    time = timestamps.convert_datetime(body.time) if body.time else timestamps.get_current_time()
    return _insert_change(connection, body, time, actor)


def update_change(connection: Connection, id: RowId, body: ChangePatch, actor: str) -> Change:
    previous = _load_change(connection, id)
    time = body.time if body.time is UNSET else timestamps.convert_datetime(body.time)
    fields = {"kind": body.kind, "title": body.title, "time": time}
    if values := {name: value for name, value in fields.items() if value is not UNSET}:
        connection.execute(update(changes).where(changes.c.id == id).values(values))
    change = _load_change(connection, id)
    if change != previous:
        before, after = (f"{item.kind} at {item.time}: {item.title}" for item in (previous, change))
        audit.add_entry(connection, actor, "change.update", id, before=before, after=after)
    return change


def delete_change(connection: Connection, id: RowId, actor: str) -> Change:
    change = _load_change(connection, id)
    connection.execute(delete(changes).where(changes.c.id == id))
    audit.add_entry(connection, actor, "change.delete", id, before=change.title)
    return change


def mark_new_versions(connection: Connection, runs: Iterable[RunRecord], received: int) -> None:
    """Add a deploy marker for each new service version, except the first one seen, which implies no change."""
    earliest_starts: dict[tuple[str, str, str], str] = {}
    for run in runs:
        if run.service_version:
            key = (run.service, run.environment or "", run.service_version)
            earliest_starts[key] = min(run.start, earliest_starts.get(key, run.start))

    for (service, environment, version), start in sorted(earliest_starts.items(), key=lambda item: item[1]):
        row = {"service": service, "environment": environment, "version": version}
        statement = build_upsert(connection, service_versions, "ignore")
        is_new = connection.execute(statement, row, execution_options={"preserve_rowcount": True}).rowcount
        if is_new and _count_versions(connection, service, environment) > 1:
            title = f"{service} {version}" + (f" in {environment}" if environment else "")
            change = NewChange(
                kind="deploy", title=title[:MAX_NAME_LENGTH], service=service, environment=environment or None
            )
            _insert_change(connection, change, timestamps.clamp_timestamp(start, received), SYSTEM_USER)


def list_changes(connection: Connection, query: ChangeQuery) -> ChangeList:
    return ChangeList(load_changes(connection, query.since, query.until, query.agent, query.environment))


def load_changes(
    connection: Connection, start: int, end: int, agent: str | None, environment: str | None
) -> list[Change]:
    """Return the markers in order of time. One without a service or an environment applies to all of them."""
    statement = select(changes).where(changes.c.time >= start, changes.c.time < end)
    if agent is not None:
        services = select(agent_names.c.service).where(agent_names.c.name == agent)
        statement = statement.where(or_(changes.c.service.is_(None), changes.c.service.in_(services)))
    if environment is not None:
        statement = statement.where(or_(changes.c.environment.is_(None), changes.c.environment == environment))
    rows = connection.execute(statement.order_by(changes.c.time.desc()).limit(MAX_LISTED_CHANGES)).all()
    return [_build_change(row) for row in reversed(rows)]


def _count_versions(connection: Connection, service: str, environment: str) -> int:
    statement = select(func.count()).where(*build_filters(service_versions, service=service, environment=environment))
    return connection.execute(statement).scalar_one()


def _load_change(connection: Connection, change_id: int) -> Change:
    row = connection.execute(select(changes).where(changes.c.id == change_id)).first()
    if row is None:
        raise NotFoundError("change marker")
    return _build_change(row)


def _insert_change(connection: Connection, new_change: NewChange, time: int, actor: str) -> Change:
    statement = insert(changes).values(structs.asdict(new_change) | {"time": time, "actor": actor})
    change = _build_change(connection.execute(statement.returning(changes)).one())
    audit.add_entry(connection, actor, "change.create", change.id, after=change.title)
    return change


def _build_change(row: AnyRow) -> Change:
    return Change(
        row.id, row.kind, row.title, timestamps.format_timestamp(row.time), row.actor, row.service, row.environment
    )
