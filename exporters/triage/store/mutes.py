"""Mutes. A finding that matches one is stored, but neither opens nor joins an incident."""

from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import Connection, bindparam, delete, insert, or_, select

from exporters.triage.store import audit, names, timestamps
from exporters.triage.store.column_types import sanitize_text
from exporters.triage.store.exceptions import InvalidInputError, NotFoundError
from exporters.triage.store.queries import AnyRow, AwareDatetime, Input, Page, RowId, Title
from exporters.triage.store.schema import mutes

MAX_MUTES = 1000

_IS_ACTIVE = or_(mutes.c.until.is_(None), mutes.c.until > bindparam("now"))
_SELECT_ACTIVE = select(mutes).where(_IS_ACTIVE).order_by(mutes.c.id.desc())


class Mute(Struct):
    """A null `agent`, `detector` or `tool` matches any."""

    id: int
    agent: str | None
    detector: str | None
    tool: str | None
    until: str | None
    reason: str | None
    actor: str
    created_at: str

    def matches_source(self, agent: str, detector: str, tool: str | None) -> bool:
        pairs = ((self.agent, agent), (self.detector, detector), (self.tool, tool))
        return all(expected in (None, actual and sanitize_text(actual)) for expected, actual in pairs)


class NewMute(Input, kw_only=True):
    agent: Title | None = None
    detector: Title | None = None
    tool: Title | None = None
    until: AwareDatetime | None = None
    reason: Annotated[str, Meta(max_length=4000)] | None = None


def list_mutes(connection: Connection) -> Page[Mute]:
    return Page(load_active_mutes(connection), None)


def load_active_mutes(connection: Connection) -> list[Mute]:
    return [_build_mute(row) for row in connection.execute(_SELECT_ACTIVE, {"now": timestamps.get_current_time()})]


def add_mute(connection: Connection, body: NewMute, actor: str) -> Mute:
    now = timestamps.get_current_time()
    until = timestamps.convert_datetime(body.until) if body.until else None
    if until is not None and until <= now:
        raise InvalidInputError(f"`until` must be in the future, got {timestamps.format_timestamp(until)}.")
    values = {
        "agent": names.match_agent(connection, body.agent),
        "detector": names.match_detector(connection, body.detector),
        "tool": body.tool and body.tool.strip(),
        "until": until,
        "reason": body.reason,
    }
    select_identical = select(mutes).where(*(mutes.c[name] == value for name, value in values.items()))
    if row := connection.execute(select_identical).first():
        return _build_mute(row)
    if len(load_active_mutes(connection)) >= MAX_MUTES:
        raise InvalidInputError(f"The limit of {MAX_MUTES} active mutes is reached. Delete one first.")
    statement = insert(mutes).values(**values, actor=actor, created_at=now).returning(mutes)
    mute = _build_mute(connection.execute(statement).one())
    audit.add_entry(connection, actor, "mute.create", mute.id, after=_describe_mute(mute), note=mute.reason)
    return mute


def delete_mute(connection: Connection, id: RowId, actor: str) -> Mute:
    row = connection.execute(delete(mutes).where(mutes.c.id == id).returning(mutes)).first()
    if row is None:
        raise NotFoundError("mute")
    mute = _build_mute(row)
    audit.add_entry(connection, actor, "mute.delete", id, before=_describe_mute(mute))
    return mute


def _describe_mute(mute: Mute) -> str:
    fields = {"agent": mute.agent, "detector": mute.detector, "tool": mute.tool, "until": mute.until}
    return ", ".join(f"{name} {value}" for name, value in fields.items() if value) or "all findings"


def _build_mute(row: AnyRow) -> Mute:
    until, created_at = timestamps.format_optional_timestamp(row.until), timestamps.format_timestamp(row.created_at)
    return Mute(row.id, row.agent, row.detector, row.tool, until, row.reason, row.actor, created_at)
