"""Updates and reads rollups: tables of aggregates per time bucket, which spare a report from reading every row."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import add, call
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, or_

from exporters.triage.store.bulk import execute_for_rows
from exporters.triage.store.sql import build_upsert

type _Merge = Callable[[Any, Any], Any]
_MERGE_FUNCTIONS: dict[str, _Merge] = {"sum": add, "min": min, "max": max}


class RollupDelta:
    """Changes to one rollup, merged in memory. Keys and aggregates are in the order of the table's columns."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._merge_functions = _list_merge_functions(table)
        self._rows: dict[tuple[Any, ...], Sequence[Any]] = {}

    def add_row(self, key: tuple[Any, ...], aggregates: Sequence[Any]) -> None:
        if (previous := self._rows.get(key)) is not None:
            aggregates = list(map(call, self._merge_functions, previous, aggregates, strict=True))
        self._rows[key] = aggregates

    def add_to_buckets(self, widths: Iterable[int], time: int, key: Sequence[Any], aggregates: Sequence[Any]) -> None:
        for width in widths:
            self.add_row((width, time - time % width, *key), aggregates)

    def save_rows(self, connection: Connection) -> None:
        names = self._table.columns.keys()
        rows = [dict(zip(names, (*key, *aggregates), strict=True)) for key, aggregates in self._rows.items()]
        execute_for_rows(connection, build_upsert(connection, self._table, "merge"), rows)


def get_whole_buckets(start: int, end: int, width: int) -> tuple[int, int]:
    """Return the part of [`start`, `end`) that consists of whole buckets. It may be empty."""
    first = min(start + -start % width, end)
    return first, max(end - end % width, first)


def filter_buckets(table: Table, start: int, end: int, narrow_width: int, wide_width: int) -> ColumnElement[bool]:
    """Cover [`start`, `end`) with wide buckets, and both edges with narrow ones. `start` is rounded down to one."""
    start -= start % narrow_width
    first, last = get_whole_buckets(start, end, wide_width)
    intervals = [(narrow_width, start, first), (wide_width, first, last), (narrow_width, last, end)]
    columns = table.c
    return or_(
        *(
            and_(columns.width == width, columns.time >= lower, columns.time < upper)
            for width, lower, upper in intervals
        )
    )


@cache
def _list_merge_functions(table: Table) -> list[_Merge]:
    return [_MERGE_FUNCTIONS[column.info["aggregate"]] for column in table.columns if column.info]
