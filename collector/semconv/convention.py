"""The declaration of one attribute convention.

A span can follow several conventions at once, so every key has a priority. Among the keys that a span has for one
purpose, the lowest number takes precedence. Priorities are spaced by 10 to leave room for new keys.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from collector.model import Kind, Role, Source, Span
from collector.semconv.values import ValuesByKey

type KindTable = dict[str, tuple[Kind, Role]]
type Adapter = Callable[[Span, ValuesByKey, Any], None]
"""Completes a span's facts, given its attribute values by key and its `SpanView`."""
type LogReader = Callable[[Any, dict[str, Any]], list[tuple[bytes, Span]]]
"""Returns partial spans with their span ids or call ids, given a log record and its attribute values by key."""
type Marker = Literal["error", "status", "cancelled", "deferred", "compacted", "declared"]


class Convention(NamedTuple):
    name: str
    identifying_keys: Mapping[str, int] = frozendict()
    """Keys whose presence makes `doctor` report this convention, with their priorities."""
    kind_keys: Mapping[str, tuple[int, KindTable]] = frozendict()
    """Keys whose value gives the span's kind. A value that is not in the table defers to the next key."""
    implied_kinds: Mapping[str, tuple[int, tuple[Kind, Role]]] = frozendict()
    """Keys whose presence gives the span's kind when no kind key does."""
    fact_keys: Mapping[str, Mapping[str, int]] = frozendict()
    """For each optional field of `AttributeIndex`, the keys that hold it."""
    marker_keys: Mapping[str, tuple[int, Marker]] = frozendict()
    """Rare keys that change how a span is evaluated. All are applied, in order of priority."""
    non_content_patterns: Sequence[str] = ()
    """Regular expressions for the keys that never hold a prompt, arguments or a result."""
    named_spans: Mapping[str, tuple[str, tuple[Kind, Role]]] = frozendict()
    """For span names whose kind no attribute gives: the prefix of the instrumentation scope, and the kind.

    A name also matches with a suffix in brackets, and in a span with no scope name, as from the console exporter.
    """
    adapters: Mapping[str, Adapter] = frozendict()
    """Functions that run last on a span that has the key, for facts that are not the value of one attribute."""
    log_readers: Mapping[str, LogReader] = frozendict()
    """By event name."""


_KINDS: dict[str, Kind] = {"agent": "agent", "model": "model", "tool": "tool", "step": "step"}
_ROLES: dict[str, Role] = {role: role for role in get_args(Role)}


def create_partial_span(kind: Kind) -> Span:
    """Return a span with no identity, to hold the facts of a log record."""
    return Span(b"", b"", "", 0, 0, Source(), kind=kind)


def build_kind_table(**values_by_label: str) -> KindTable:
    """`tool="a b"` maps the values `a` and `b` to the kind `tool`; `step_chain="c"` also sets the role `chain`."""
    table: KindTable = {}
    for label, values in values_by_label.items():
        kind, _, role = label.partition("_")
        table.update(dict.fromkeys(values.split(), (_KINDS[kind], _ROLES[role])))
    return table
