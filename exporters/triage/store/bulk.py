"""Executes one statement for many rows. SQLAlchemy's parameter processing costs more per row than SQLite's insert."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec import json
from sqlalchemy import Connection, Delete, Insert, Select, Table, Update, bindparam, insert, select
from sqlalchemy.engine.default import DefaultDialect

from exporters.triage.store.column_types import SanitizedText, sanitize_text

type _Statement = Insert | Update | Delete


class _CompiledStatement(NamedTuple):
    sql: str
    parameter_names: Sequence[str]
    max_lengths: dict[int, int | None]
    """By index of each `SanitizedText` parameter."""


def insert_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    execute_for_rows(connection, _build_insert(table), rows)


def insert_rows_returning_ids(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> Sequence[int]:
    """Writers are serialized, so the highest ids are those of `rows`, in the same order."""
    if not rows:
        return []
    insert_rows(connection, table, rows)
    return connection.scalars(_build_newest_ids_query(table), {"row_count": len(rows)}).all()[::-1]


def insert_rows_in_one_statement(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """On SQLite, send `rows` as one JSON array. They have every column of `table`, and no binary values."""
    if rows and connection.dialect.name == "sqlite":
        _, values = _build_parameters(connection, _build_insert(table), rows)
        columns = ", ".join(f"json_extract(value, '$[{index}]')" for index in range(len(table.columns)))
        statement = f"INSERT INTO {table.name} ({', '.join(table.columns.keys())}) SELECT {columns} FROM json_each(?)"
        connection.exec_driver_sql(statement, (json.encode(values).decode(),))
    else:
        insert_rows(connection, table, rows)


def execute_for_rows(connection: Connection, statement: _Statement, rows: Sequence[Mapping[str, Any]]) -> None:
    """`rows` have the same keys, and supply every parameter. `statement` is the key of a cache, so reuse it."""
    if rows:
        connection.exec_driver_sql(*_build_parameters(connection, statement, rows))


def _build_parameters(
    connection: Connection, statement: _Statement, rows: Sequence[Mapping[str, Any]]
) -> tuple[str, list[tuple[Any, ...]]]:
    """Return the SQL of `statement`, and the positional parameters for each of `rows`."""
    dialect_type: Any = type(connection.dialect)
    compiled = _compile_statement(dialect_type, statement, tuple(rows[0]))
    columns = [list(map(itemgetter(name), rows)) for name in compiled.parameter_names]
    for index, max_length in compiled.max_lengths.items():
        texts = set(filter(None, columns[index]))
        if "\0" in "".join(texts) or (max_length and texts and max(map(len, texts)) > max_length):
            columns[index] = [text and sanitize_text(text, max_length) for text in columns[index]]
    return compiled.sql, list(zip(*columns, strict=True))


@cache
def _build_insert(table: Table) -> Insert:
    return insert(table)


@cache
def _build_newest_ids_query(table: Table) -> Select[int]:
    return select(table.c.id).order_by(table.c.id.desc()).limit(bindparam("row_count"))


@lru_cache(maxsize=128)
def _compile_statement(
    dialect_type: type[DefaultDialect], statement: _Statement, keys: tuple[str, ...]
) -> _CompiledStatement:
    dialect = dialect_type(paramstyle="qmark" if dialect_type.name == "sqlite" else "format")
    compiled: Any = statement.compile(dialect=dialect, column_keys=list(keys), for_executemany=True)
    types = enumerate(compiled.binds[name].type for name in compiled.positiontup)
    max_lengths = {index: item.max_length for index, item in types if isinstance(item, SanitizedText)}
    return _CompiledStatement(compiled.string, compiled.positiontup, max_lengths)
