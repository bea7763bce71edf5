"""The failure report: failed, retried and slow runs."""

from collections.abc import Sequence
from heapq import nlargest
from statistics import fmean

from msgspec import Struct, structs
from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from exporters.triage.store.queries import AnyRow, Limit, OffsetCursor, Ranged, build_filters
from exporters.triage.store.runs import SELECT_RECORDS, RunRecord, build_run_record, list_newest_runs
from exporters.triage.store.schema import runs
from exporters.triage.store.sql import build_unindexed_filters

MAX_RANKED_AGENTS = 200

_FAILED = runs.c.status == "failed"
_CATEGORIES = {"failed": _FAILED, "retried": runs.c.retried, "slow": runs.c.slow}
_COUNTS = [
    func.count().label("runs"),
    *(func.count().filter(category).label(name) for name, category in _CATEGORIES.items()),
]
_BY_AGENT = select(runs.c.agent, *_COUNTS).group_by(runs.c.agent)
_DURATIONS = select(runs.c.duration_ms).where(runs.c.agent == bindparam("agent")).limit(bindparam("limit"))
_SHORTEST = _DURATIONS.order_by(runs.c.duration_ms).offset(bindparam("offset"))
_LONGEST = _DURATIONS.add_columns(runs.c.id).where(runs.c.slow).order_by(runs.c.duration_ms.desc())


class FailureQuery(Ranged, kw_only=True):
    agent: str | None = None
    environment: str | None = None
    limit: Limit = 50
    cursor: OffsetCursor | None = None


class SlowRun(RunRecord, kw_only=True):
    agent_median_ms: float
    times_median: float


class FailureTotals(Struct):
    failed_traces: int
    retries: int
    slow_requests: int


class Failures(Struct):
    failed_traces: list[RunRecord]
    retries: list[RunRecord]
    slow_requests: list[SlowRun]
    totals: FailureTotals
    next: str | None


def list_failures(connection: Connection, query: FailureQuery) -> Failures:
    offset = int(query.cursor or 0)
    scope = [*query.build_time_filters(runs.c.time), *build_filters(runs, environment=query.environment)]
    end = offset + query.limit
    agents = connection.execute(_BY_AGENT.where(*scope, *build_filters(runs, agent=query.agent))).all()
    totals = [sum(agent._mapping[category] for agent in agents) for category in _CATEGORIES]
    filters = [*scope, *build_unindexed_filters(connection, runs, agent=query.agent)]
    return Failures(
        failed_traces=list_newest_runs(connection, *filters, _FAILED, offset=offset, limit=query.limit)
        if totals[0]
        else [],
        retries=list_newest_runs(connection, *filters, runs.c.retried, offset=offset, limit=query.limit)
        if totals[1]
        else [],
        slow_requests=_list_slowest_runs(connection, agents, scope, offset, end),
        totals=FailureTotals(*totals),
        next=str(end) if max(totals) > end else None,
    )


def _list_slowest_runs(
    connection: Connection, agents: Sequence[AnyRow], scope: list[ColumnElement[bool]], offset: int, end: int
) -> list[SlowRun]:
    """Rank by the ratio to the agent's own median, so that a consistently slow agent does not fill the list."""
    select_shortest, select_longest = _SHORTEST.where(*scope), _LONGEST.where(*scope)
    ranked: list[tuple[float, int, float]] = []
    for agent in nlargest(MAX_RANKED_AGENTS, (row for row in agents if row.slow), key=lambda row: row.slow):
        parameters = {"agent": agent.agent}
        median_window = {"offset": (agent.runs - 1) // 2, "limit": 2 - agent.runs % 2}
        median = fmean(connection.scalars(select_shortest, parameters | median_window))
        longest = connection.execute(select_longest, parameters | {"limit": min(end, agent.slow)})
        ranked += [(duration / max(median, 1), row_id, median) for duration, row_id in longest.all()]

    page = sorted(ranked, reverse=True)[offset:end]
    rows = connection.execute(SELECT_RECORDS.where(runs.c.id.in_([item[1] for item in page])))
    records = {row.id: build_run_record(row) for row in rows}
    return [
        SlowRun(**structs.asdict(records[row_id]), agent_median_ms=round(median, 1), times_median=round(ratio, 2))
        for ratio, row_id, median in page
    ]
