"""Passes a list as one parameter. With one per item, each list length is a new statement to compile and cache."""

from collections.abc import Iterable
from typing import Any

from msgspec import json
from sqlalchemy import ColumnElement, Dialect, TypeDecorator, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import NullType


def match_trace_ids(column: ColumnElement[str]) -> ColumnElement[bool]:
    """The condition that `column` is among the values of the parameter `trace_ids`, which can be any iterable."""
    return column.bool_op("IN")(_TextRows(bindparam("trace_ids", type_=_TextList)))


class _TextList(TypeDecorator[Iterable[str]]):
    impl = NullType
    cache_ok = True

    def process_bind_param(self, value: Iterable[str] | None, dialect: Dialect) -> str | list[str]:
        items = list(value or ())
        return json.encode(items).decode() if dialect.name == "sqlite" else items


class _TextRows(FunctionElement[str]):
    inherit_cache = True


@compiles(_TextRows)
def _compile_text_rows(element: _TextRows, compiler: SQLCompiler, **options: Any) -> str:
    parameter = compiler.process(element.clauses, **options)
    if compiler.dialect.name == "sqlite":
        return f"(SELECT value FROM json_each({parameter}))"
    return f"(SELECT unnest({parameter}::text[]))"
