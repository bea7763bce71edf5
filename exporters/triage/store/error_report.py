"""The error report: one filtered set of errors, aggregated in several ways that have the same total."""

from collections import Counter
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct, field
from sqlalchemy import (
    Connection,
)

from exporters.triage.store import changes, model_calls, timestamps
from exporters.triage.store.changes import Change
from exporters.triage.store.error_queries import (
    SOURCE_NAMES,
    load_samples,
    query_page_and_sources,
    query_timeline,
    select_counts,
)
from exporters.triage.store.queries import (
    MAX_REPORT_SOURCES,
    AnyRow,
    Limit,
    OffsetCursor,
    Ranged,
    UtcOffset,
    get_hour_shift,
)

MIN_CALLS_FOR_RATE = 11


class ErrorQuery(Ranged, kw_only=True):
    error_class: str | None = field(default=None, name="class")
    agent: str | None = None
    tool: str | None = None
    model: str | None = None
    environment: str | None = None
    only_new: Annotated[bool, Meta(description="Keep the groups that were first seen in the range.")] = False
    utc_offset: UtcOffset = 0
    limit: Limit = 50
    cursor: OffsetCursor | None = None


class ErrorGroup(Struct, kw_only=True):
    """Messages with one fingerprint, from one agent, model and tool. `other` stands for those not on the page."""

    id: str
    count: int
    error_class: str | None = field(default=None, name="class")
    cause: str | None = None
    code: str | None = None
    message: str | None = None
    agent: str | None = None
    tool: str | None = None
    model: str | None = None
    first_seen: str | None = None
    last_seen: str | None = None
    new: bool = False
    sample_trace_id: str | None = None
    sample_span_id: str | None = None


class ErrorHour(Struct):
    time: str
    count: int
    by_class: dict[str, int]


class ClassErrors(Struct, rename={"name": "class"}):
    name: str
    count: int


class AgentErrors(Struct):
    agent: str
    count: int


class ToolErrors(Struct):
    tool: str
    count: int


class ModelErrors(Struct):
    model: str
    count: int
    calls: int
    rate: float


class HeatmapCell(Struct):
    weekday: Annotated[int, Meta(description="Monday is 0.")]
    hour: int
    count: int


class ErrorReport(Struct, kw_only=True):
    start: str = field(name="from")
    to: str
    total_errors: int
    total_groups: int
    groups: list[ErrorGroup]
    next: str | None
    timeline: list[ErrorHour]
    by_class: list[ClassErrors]
    by_agent: list[AgentErrors]
    by_tool: list[ToolErrors]
    by_model: list[ModelErrors]
    rate_limit_heatmap: list[HeatmapCell]
    changes: list[Change]


def build_error_report(connection: Connection, query: ErrorQuery) -> ErrorReport:
    start, end = query.since, query.until
    reported_end = end if query.to else timestamps.get_current_time()
    source = {"agent": query.agent, "model": query.model, "environment": query.environment}
    filter_values = source | {"error_class": query.error_class, "tool": query.tool}
    parts = select_counts(start, end, filter_values)
    new_since = start if query.only_new else None

    timeline = query_timeline(connection, parts, new_since, get_hour_shift(query.utc_offset))
    by_class: Counter[str] = Counter()
    for classes in timeline.values():
        by_class.update(classes)
    offset = int(query.cursor or 0)
    page_counts, sources = query_page_and_sources(connection, parts, new_since, offset, query.limit)
    samples = load_samples(connection, page_counts, start, end, filter_values)
    groups = [_build_group(row, page_counts[row.group_id], is_new=row.first >= start) for row in samples]
    total_groups = sum(row.groups for row in sources)
    by_agent, by_tool, by_model = (_count_errors_by(name, sources) for name in SOURCE_NAMES)
    if other_count := by_class.total() - sum(group.count for group in groups):
        groups.append(ErrorGroup(id="other", count=other_count))
    return ErrorReport(
        start=timestamps.format_timestamp(start),
        to=timestamps.format_timestamp(reported_end),
        total_errors=by_class.total(),
        total_groups=total_groups,
        groups=groups,
        next=str(offset + query.limit) if total_groups > offset + query.limit else None,
        timeline=[
            ErrorHour(timestamps.format_timestamp(time), sum(counts.values()), counts)
            for time, counts in timeline.items()
        ],
        by_class=[ClassErrors(*item) for item in by_class.most_common()],
        by_agent=[AgentErrors(*item) for item in by_agent.most_common(MAX_REPORT_SOURCES)],
        by_tool=[ToolErrors(*item) for item in by_tool.most_common(MAX_REPORT_SOURCES)],
        by_model=_compute_rates(by_model, model_calls.count_by_model(connection, start, end, **source)),
        rate_limit_heatmap=_build_heatmap(timeline, query.utc_offset),
        changes=changes.load_changes(connection, start, end, query.agent, query.environment),
    )


def _count_errors_by(column_name: str, sources: list[AnyRow]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for row in sources:
        if (value := row._mapping[column_name]) is not None:
            counts[value] += row.errors
    return counts


def _build_group(row: AnyRow, count: int, *, is_new: bool) -> ErrorGroup:
    return ErrorGroup(
        id=f"{row.group_id:016x}",
        count=count,
        error_class=row.error_class,
        cause=row.cause,
        code=row.code,
        message=row.message,
        agent=row.agent,
        tool=row.tool,
        model=row.model,
        first_seen=timestamps.format_timestamp(row.first),
        last_seen=timestamps.format_timestamp(row.time),
        new=is_new,
        sample_trace_id=row.trace_id,
        sample_span_id=row.span_id,
    )


def _compute_rates(error_counts: Counter[str], call_counts: dict[str, int]) -> list[ModelErrors]:
    # A late span's error is counted although its call is in no run, so errors can outnumber calls.
    rates = [
        ModelErrors(model, error_counts[model], count, min(error_counts[model] / count, 1.0))
        for model, count in call_counts.items()
        if count >= MIN_CALLS_FOR_RATE
    ]
    return sorted(rates, key=lambda item: (-item.rate, item.model))[:MAX_REPORT_SOURCES]


def _build_heatmap(timeline: dict[int, Counter[str]], utc_offset: int) -> list[HeatmapCell]:
    cells: Counter[tuple[int, int]] = Counter()
    for time, classes in timeline.items():
        if count := classes.get("rate_limit"):
            local_time = datetime.fromtimestamp(time // 1000 + utc_offset * 60, UTC)
            cells[local_time.weekday(), local_time.hour] += count
    return [HeatmapCell(weekday, hour, count) for (weekday, hour), count in sorted(cells.items())]
