"""The queries of the error report, over the hourly rollup and the errors at both edges of the range."""

from collections import Counter, defaultdict
from functools import reduce
from operator import add
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    case,
    cast,
    column,
    exists,
    func,
    null,
    select,
    union_all,
    values,
)

from exporters.triage.store import timestamps
from exporters.triage.store.error_writer import QUARTER_MS
from exporters.triage.store.queries import (
    AnyRow,
    build_filters,
)
from exporters.triage.store.rollup import get_whole_buckets
from exporters.triage.store.schema import QUARTER_COLUMNS, error_counts, errors

SOURCE_NAMES = ("agent", "tool", "model")
_GROUP_NAMES = (*SOURCE_NAMES, "group_id")

type _Counts = Select[*tuple[Any, ...]]


def select_counts(start: int, end: int, filter_values: dict[str, str | None]) -> list[_Counts]:
    """Select rows in the form of `error_counts`: whole hours from that table, and both edges from `errors`."""
    first_hour, last_hour = get_whole_buckets(start, end, timestamps.HOUR_MS)
    names = ("error_class", *_GROUP_NAMES)
    whole_hours = select(error_counts.c.time, *error_counts.c[*names, *QUARTER_COLUMNS]).where(
        error_counts.c.time >= first_hour,
        error_counts.c.time < last_hour,
        *build_filters(error_counts, **filter_values),
    )
    within_hour = errors.c.time % timestamps.HOUR_MS
    quarters = [
        case((within_hour // QUARTER_MS == index, 1), else_=0).label(name) for index, name in enumerate(QUARTER_COLUMNS)
    ]
    edge = select((errors.c.time - within_hour).label("time"), *errors.c[names], *quarters).where(
        *build_filters(errors, **filter_values)
    )
    edges = (
        edge.where(errors.c.time >= lower, errors.c.time < upper)
        for lower, upper in ((start, first_hour), (last_hour, end))
    )
    return [whole_hours, *edges]


def _filter_new_groups(group_id: ColumnElement[int], new_since: int | None) -> list[ColumnElement[bool]]:
    if new_since is None:
        return []
    earlier = errors.alias()
    return [~exists().where(earlier.c.group_id == group_id, earlier.c.time < new_since)]


def _sum_counts(count: ColumnElement[int]) -> ColumnElement[int]:
    return cast(func.sum(count), BigInteger)


def query_timeline(
    connection: Connection, parts: list[_Counts], new_since: int | None, shift: int
) -> dict[int, Counter[str]]:
    """Return the counts by class for each local hour, in order of time."""
    # Each part is grouped separately, because `error_counts` is already in this order and a union is not.
    statements = [
        select(counts.c.time, counts.c.error_class, *map(_sum_counts, counts.c[*QUARTER_COLUMNS]))
        .where(*_filter_new_groups(counts.c.group_id, new_since))
        .group_by(counts.c.time, counts.c.error_class)
        for counts in (part.subquery() for part in parts)
    ]
    timeline: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for hour, error_class, *quarter_counts in connection.execute(union_all(*statements)).all():
        for index, count in enumerate(quarter_counts):
            if count:
                time = hour + index * QUARTER_MS
                timeline[max(time - (time + shift) % timestamps.HOUR_MS, 0)][error_class] += count
    return dict(sorted(timeline.items()))


def query_page_and_sources(
    connection: Connection, parts: list[_Counts], new_since: int | None, offset: int, limit: int
) -> tuple[dict[int, int], list[AnyRow]]:
    """Return the count of each group on the page, and a total per source. One statement aggregates the groups once."""
    narrow_parts = (
        part.with_only_columns(
            *part.selected_columns["group_id", "time"],
            reduce(add, part.selected_columns[*QUARTER_COLUMNS]).label("errors"),
        )
        for part in parts
    )
    counts = union_all(*narrow_parts).subquery()
    # `group_id` determines the source. Looking that up for each group is faster than sorting it with each row.
    sample = errors.alias()
    source_columns = (
        select(sample.c[name]).where(sample.c.group_id == counts.c.group_id).limit(1).scalar_subquery().label(name)
        for name in SOURCE_NAMES
    )
    totals = (_sum_counts(counts.c.errors).label("errors"), func.max(counts.c.time).label("last"))
    groups = (
        select(*source_columns, counts.c.group_id, *totals)
        .group_by(counts.c.group_id)
        .having(*_filter_new_groups(counts.c.group_id, new_since))
        .cte()
    )
    ordering = (groups.c.errors.desc(), groups.c.last.desc(), groups.c.group_id)
    page = select(groups).order_by(*ordering).offset(offset).limit(limit).subquery()
    source = groups.c[SOURCE_NAMES]
    statement = union_all(
        select(*page.c[*_GROUP_NAMES, "errors"], null().label("groups")),
        select(*source, null(), _sum_counts(groups.c.errors), func.count()).group_by(*source),
    )
    rows = connection.execute(statement).all()
    return {row.group_id: row.errors for row in rows if not row.groups}, [row for row in rows if row.groups]


def load_samples(
    connection: Connection, counts: dict[int, int], start: int, end: int, filter_values: dict[str, str | None]
) -> list[AnyRow]:
    """Return each group's newest matching error, whose spans are the most likely to be retained, in page order."""
    if not counts:
        return []
    page = values(column("group_id", BigInteger), name="page").data([(group_id,) for group_id in counts]).cte("page")
    other = errors.alias()
    oldest = select(other.c.time).where(other.c.group_id == page.c.group_id).limit(1)
    matching = oldest.where(other.c.time >= start, other.c.time < end, *build_filters(other, **filter_values))
    newest = matching.order_by(other.c.time.desc()).scalar_subquery()
    statement = (
        select(errors, oldest.order_by(other.c.time).scalar_subquery().label("first"))
        .join_from(page, errors, (errors.c.group_id == page.c.group_id) & (errors.c.time == newest))
        .where(*build_filters(errors, **filter_values))
    )
    samples = {row.group_id: row for row in connection.execute(statement)}
    return sorted(samples.values(), key=lambda row: (-counts[row.group_id], -row.time, row.group_id))
