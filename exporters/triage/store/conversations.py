"""Conversations: the runs that share a conversation id, which are its turns."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct, structs
from sqlalchemy import Connection, exists, func, or_, select, tuple_

from collector.records import Status, Verdict
from exporters.triage.store import timestamps
from exporters.triage.store.column_types import sanitize_text
from exporters.triage.store.exceptions import NotFoundError
from exporters.triage.store.queries import Input, Limit, OffsetCursor, Page, Paged, build_filters, fetch_page
from exporters.triage.store.runs import SELECT_RECORDS, RunRecord, build_run_record, list_newest_runs
from exporters.triage.store.schema import runs
from exporters.triage.store.sql import build_unindexed_filters

_ORDER = (runs.c.time, runs.c.id)
_SELECT_TOTALS = select(
    runs.c.conversation_id,
    func.count().label("turns"),
    func.count().filter(runs.c.status == "failed").label("failed_turns"),
    func.sum(runs.c.cost_usd).label("cost_usd"),
    func.min(runs.c.time).label("start"),
).group_by(runs.c.conversation_id)


class ConversationQuery(Paged, kw_only=True):
    """The range and the filters apply to the last turn."""

    agent: str | None = None
    user_id: str | None = None
    environment: str | None = None
    status: Status | None = None


class TurnQuery(Input, kw_only=True):
    limit: Limit = 200
    cursor: OffsetCursor | None = None


class Conversation(Struct, kw_only=True):
    """`agent`, `user_id`, `status`, `verdict` and `request` are those of the last turn."""

    id: str
    agent: str
    user_id: str | None
    turns: int
    failed_turns: int
    cost_usd: float | None
    start: str
    last_start: str
    status: Status | None
    verdict: Verdict | None
    request: str | None


class Turn(RunRecord, kw_only=True):
    later_success: Annotated[bool, Meta(description="This turn failed, and a later one succeeded.")]


class ConversationDetail(Conversation, kw_only=True):
    runs: list[Turn]
    next: str | None


def list_conversations(connection: Connection, query: ConversationQuery) -> Page[Conversation]:
    later = runs.alias()
    has_later_turn = exists().where(
        later.c.conversation_id == runs.c.conversation_id, tuple_(later.c.time, later.c.id) > tuple_(*_ORDER)
    )
    statement = SELECT_RECORDS.where(
        runs.c.conversation_id.is_not(None),
        *query.build_time_filters(runs.c.time),
        *build_filters(runs, user_id=query.user_id),
        *build_unindexed_filters(
            connection, runs, agent=query.agent, environment=query.environment, status=query.status
        ),
        ~has_later_turn,
    )
    page = fetch_page(connection, statement, _ORDER, query, build_run_record)
    return Page(_build_conversations(connection, page.items), page.next)


def get_conversation(connection: Connection, conversation_id: str, query: TurnQuery) -> ConversationDetail:
    is_turn = runs.c.conversation_id == conversation_id
    last_turns = list_newest_runs(connection, is_turn, offset=0, limit=1)
    if not last_turns:
        raise NotFoundError("conversation")
    (conversation,) = _build_conversations(connection, last_turns)
    has_succeeded = or_(
        runs.c.status == "success", (runs.c.status == "warning") & runs.c.verdict.in_(("ok", "recovered"))
    )
    last_success_time = connection.scalar(select(func.max(runs.c.time)).where(is_turn, has_succeeded)) or 0
    offset = int(query.cursor or 0)
    statement = SELECT_RECORDS.add_columns(runs.c.time, runs.c.status).where(is_turn).order_by(*_ORDER)
    turns = [
        Turn(
            **structs.asdict(build_run_record(row)),
            later_success=row.status == "failed" and row.time < last_success_time,
        )
        for row in connection.execute(statement.offset(offset).limit(query.limit))
    ]
    end = offset + query.limit
    next_cursor = str(end) if end < conversation.turns else None
    return ConversationDetail(**structs.asdict(conversation), runs=turns, next=next_cursor)


def _build_conversations(connection: Connection, last_turns: Sequence[RunRecord]) -> list[Conversation]:
    ids = [sanitize_text(run.conversation_id or "") for run in last_turns]
    rows = {
        row.conversation_id: row for row in connection.execute(_SELECT_TOTALS.where(runs.c.conversation_id.in_(ids)))
    }
    return [
        Conversation(
            id=totals.conversation_id,
            agent=run.agent,
            user_id=run.user_id,
            turns=totals.turns,
            failed_turns=totals.failed_turns,
            cost_usd=totals.cost_usd,
            start=timestamps.format_timestamp(totals.start),
            last_start=run.start,
            status=run.status,
            verdict=run.verdict,
            request=run.request,
        )
        for run, totals in zip(last_turns, map(rows.__getitem__, ids), strict=True)
    ]
