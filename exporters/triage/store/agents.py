"""Failures, cost and latency per agent, in total and over time. The range is extended to whole hours."""

from typing import Literal

from msgspec import Struct, field
from sqlalchemy import BigInteger, Connection, literal_column

from exporters.triage.store import changes, timestamps
from exporters.triage.store.changes import Change
from exporters.triage.store.queries import Ranged, UtcOffset, build_filters
from exporters.triage.store.rollup import filter_buckets
from exporters.triage.store.run_counts import COUNT_WIDTHS
from exporters.triage.store.run_stats import RunStats, compute_stats, query_totals
from exporters.triage.store.schema import run_counts

MAX_HOURLY_RANGE_MS = 8 * timestamps.DAY_MS


class AgentQuery(Ranged, kw_only=True):
    environment: str | None = None


class AgentTimelineQuery(AgentQuery, kw_only=True):
    agent: str | None = None
    utc_offset: UtcOffset = 0


class AgentStats(RunStats, kw_only=True):
    agent: str


class AgentList(Struct):
    items: list[AgentStats]


class IntervalStats(RunStats, kw_only=True):
    start: str = field(name="from")
    to: str


class AgentTimeline(Struct):
    interval: Literal["hour", "day"]
    items: list[IntervalStats]
    changes: list[Change]


def list_agents(connection: Connection, query: AgentQuery) -> AgentList:
    in_range = filter_buckets(run_counts, query.since, query.until, *COUNT_WIDTHS)
    filters = build_filters(run_counts, environment=query.environment)
    totals_by_agent = query_totals(connection, [run_counts.c.agent], in_range, *filters)
    items = [AgentStats(agent=agent, **compute_stats(totals)) for (agent,), totals in totals_by_agent.items()]
    return AgentList(sorted(items, key=lambda item: (-item.failed, -item.runs, item.agent)))


def get_timeline(connection: Connection, query: AgentTimelineQuery) -> AgentTimeline:
    start, end = query.since, query.until
    is_hourly = min(end, timestamps.get_current_time()) - start <= MAX_HOURLY_RANGE_MS
    width = timestamps.HOUR_MS if is_hourly else timestamps.DAY_MS
    shift = query.utc_offset // 60 * timestamps.HOUR_MS % width
    columns = run_counts.c
    # PostgreSQL can group by an expression only if it contains no bound parameter.
    day_start = columns.time - (columns.time + literal_column(str(shift), BigInteger)) % literal_column(
        str(width), BigInteger
    )
    interval_start = columns.time if is_hourly else day_start
    filters = [columns.width == timestamps.HOUR_MS, columns.time > start - timestamps.HOUR_MS, columns.time < end]
    filters += build_filters(run_counts, agent=query.agent, environment=query.environment)
    items = [
        IntervalStats(
            start=timestamps.format_timestamp(max(time, 0)),
            to=timestamps.format_timestamp(time + width),
            **compute_stats(totals),
        )
        for (time,), totals in sorted(query_totals(connection, [interval_start], *filters).items())
    ]
    markers = changes.load_changes(connection, start, end, query.agent, query.environment)
    return AgentTimeline("hour" if is_hourly else "day", items, markers)
