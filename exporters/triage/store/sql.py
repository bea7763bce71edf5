"""SQL constructs that differ between SQLite and PostgreSQL."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Insert,
    Select,
    Table,
    UnaryExpression,
    func,
    select,
    sql,
)
from sqlalchemy.sql.operators import custom_op
lazy from sqlalchemy.dialects import postgresql, sqlite

from exporters.triage.store.schema import run_texts, runs

OnConflict = Literal["ignore", "replace", "merge"]


def build_upsert(connection: Connection, table: Table, on_conflict: OnConflict, key: str | None = None) -> Insert:
    """Build an INSERT that handles a conflict on `key`, or on the primary key if `key` is None."""
    return _build_dialect_upsert(connection.dialect.name, table, on_conflict, key)


@cache
def _build_dialect_upsert(dialect: str, table: Table, on_conflict: OnConflict, key: str | None) -> Insert:
    """Cached, because building the statement takes longer than executing it for a small batch."""
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    if on_conflict == "ignore":
        return insert.on_conflict_do_nothing()
    if on_conflict == "merge":
        columns = [target for target in table.columns if target.info]
        values = {target.name: _merge_aggregate(dialect, target, insert.excluded[target.name]) for target in columns}
    else:
        values = {target.name: insert.excluded[target.name] for target in table.columns if not target.primary_key}
    return insert.on_conflict_do_update(index_elements=[key] if key else table.primary_key, set_=values)


def _merge_aggregate(dialect: str, stored: Column[Any], new: ColumnElement[Any]) -> ColumnElement[Any]:
    match stored.info["aggregate"]:
        case "min":
            return func.min(stored, new) if dialect == "sqlite" else func.least(stored, new)
        case "max":
            return func.max(stored, new) if dialect == "sqlite" else func.greatest(stored, new)
    return stored + new


def select_word_matches(connection: Connection, prefixes: Sequence[str]) -> Select[Any]:
    """Select the row ids of the runs that have a word for each of `prefixes`, which must be alphanumeric."""
    if connection.dialect.name == "sqlite":
        index = sql.table("run_words", sql.column("rowid"), sql.column("run_words"))
        return select(index.c.rowid).where(index.c.run_words.match(" ".join(f'"{prefix}"*' for prefix in prefixes)))
    query = sql.cast(" & ".join(f"'{prefix}':*" for prefix in prefixes), postgresql.TSQUERY)
    return select(run_texts.c.run_row_id).where(run_texts.c.words.bool_op("@@")(query))


def filter_word_matches(connection: Connection, prefixes: Sequence[str]) -> ColumnElement[bool]:
    """A condition on `runs` for a word that many have. PostgreSQL would repeat an IN subquery that exceeds work_mem."""
    matches = select_word_matches(connection, prefixes)
    if connection.dialect.name == "sqlite":
        return disable_index(connection, runs.c.id).in_(matches)
    return matches.where(run_texts.c.run_row_id == runs.c.id).correlate(runs).exists()


def contains_bytes(connection: Connection, column: ColumnElement[bytes], needle: bytes) -> ColumnElement[bool]:
    position = func.instr if connection.dialect.name == "sqlite" else func.pg_catalog.position
    return position(column, needle) > 0


def disable_index[T](connection: Connection, column: ColumnElement[T]) -> ColumnElement[T]:
    """Exclude `column` from index selection. SQLite would otherwise read most of a table in random order."""
    if connection.dialect.name != "sqlite":
        return column
    return UnaryExpression(column, operator=custom_op("+"), type_=column.type)


def build_unindexed_filters(connection: Connection, table: Table, **values: object) -> list[ColumnElement[bool]]:
    """Return an equality condition, excluded from index selection, for each of `values` that is not None."""
    return [disable_index(connection, table.c[name]) == value for name, value in values.items() if value is not None]
