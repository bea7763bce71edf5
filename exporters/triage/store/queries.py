"""Shared parts of list queries: time ranges, filters and pagination."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import batched
from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta, Struct, field
from sqlalchemy import BigInteger, ColumnElement, Connection, FromClause, Row, Select, literal, literal_column, tuple_

from exporters.triage.store import timestamps
from exporters.triage.store.exceptions import InvalidInputError

AnyRow = Row[*tuple[Any, ...]]

Range = Literal["1h", "24h", "7d", "30d", "90d"]
RANGES: dict[Range, int] = {
    "1h": timestamps.HOUR_MS,
    "24h": timestamps.DAY_MS,
    "7d": 7 * timestamps.DAY_MS,
    "30d": 30 * timestamps.DAY_MS,
    "90d": 90 * timestamps.DAY_MS,
}

MAX_REPORT_SOURCES = 100
"""The maximum number of agents, tools or models in a report."""

MAX_STATEMENT_PARAMETERS = 5000

_CURSOR_DESCRIPTION = "The `next` value of the previous page."
Cursor = Annotated[str, Meta(pattern=r"^[0-9]{1,18}\.[0-9]{1,18}$", description=_CURSOR_DESCRIPTION)]
OffsetCursor = Annotated[str, Meta(pattern=r"^[0-9]{1,6}$", description=_CURSOR_DESCRIPTION)]
Limit = Annotated[int, Meta(ge=1, le=1000, description="The maximum number of items per page.")]
RowId = Annotated[int, Meta(ge=1, le=10**15)]
TraceId = Annotated[str, Meta(pattern="^[0-9a-fA-F]{32}$")]
AwareDatetime = Annotated[datetime, Meta(tz=True)]
UtcOffset = Annotated[int, Meta(ge=-840, le=840, description="Minutes east of UTC, for days and hours of the day.")]
Title = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"\S")]


class Input(Struct, kw_only=True, forbid_unknown_fields=True):
    """A query or a body. Unknown fields are rejected, because ignoring a misspelled filter gives a wrong result."""


class Ranged(Input, kw_only=True):
    range: Annotated[Range, Meta(description="How far back from `to`, or from now. `from` overrides it.")] = "7d"
    start: AwareDatetime | None = field(default=None, name="from")
    to: AwareDatetime | None = None

    def __post_init__(self) -> None:
        if self.start and self.to and self.start > self.to:
            raise InvalidInputError(f"`from` ({self.start.isoformat()}) is after `to` ({self.to.isoformat()}).")

    @property
    def since(self) -> int:
        if self.start:
            return timestamps.convert_datetime(self.start)
        return max((self.until if self.to else timestamps.get_current_time()) - RANGES[self.range], 0)

    @property
    def until(self) -> int:
        """Exclusive. Without `to` there is no end, which includes rows from a host whose clock is slightly ahead."""
        return timestamps.convert_datetime(self.to) if self.to else timestamps.MAX_TIMESTAMP

    def build_time_filters(self, time: ColumnElement[int]) -> list[ColumnElement[bool]]:
        return [time >= self.since, time < self.until] if self.to else [time >= self.since]


class Paged(Ranged, kw_only=True):
    limit: Limit = 50
    cursor: Cursor | None = None


class PageRequest(Protocol):
    limit: int
    cursor: str | None


class Page[T](Struct):
    items: list[T]
    next: str | None


def build_filters(table: FromClause, **values: object) -> list[ColumnElement[bool]]:
    """Return an equality condition for each of `values` that is not None."""
    return [table.c[name] == value for name, value in values.items() if value is not None]


def get_hour_shift(utc_offset: int) -> int:
    """Return the milliseconds by which a local hour starts before the UTC hour, in whole quarter hours."""
    return utc_offset % 60 // 15 * 15 * timestamps.MINUTE_MS


def truncate_to_hour(time: ColumnElement[int], shift: int) -> ColumnElement[int]:
    # PostgreSQL can group by an expression only if it contains no bound parameter.
    shifted = time + literal_column(str(shift), BigInteger) if shift else time
    return shifted // literal_column(str(timestamps.HOUR_MS), BigInteger)


def fetch_page[T](
    connection: Connection,
    statement: Select[*tuple[Any, ...]],
    order: tuple[ColumnElement[int], ColumnElement[int]],
    query: PageRequest,
    convert_row: Callable[[AnyRow], T],
) -> Page[T]:
    """Return rows in descending `order`. The cursor is the last row's sort key, so new rows do not shift pages."""
    if query.cursor:
        sort_key = (literal(int(part), BigInteger) for part in query.cursor.split("."))
        statement = statement.where(tuple_(*order) < tuple_(*sort_key))
    statement = statement.add_columns(*(column.label(None) for column in order))
    rows = connection.execute(statement.order_by(*(column.desc() for column in order)).limit(query.limit + 1)).all()
    page_rows = rows[: query.limit]
    return Page(
        [convert_row(row) for row in page_rows],
        f"{page_rows[-1][-2]}.{page_rows[-1][-1]}" if len(rows) > len(page_rows) else None,
    )


def split_parameters[T](values: Sequence[T]) -> Iterator[tuple[T, ...]]:
    """Both databases limit the number of parameters in one statement."""
    return batched(values, MAX_STATEMENT_PARAMETERS, strict=False)
