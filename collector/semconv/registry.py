"""The modules of `conventions`, merged once at import into lookup tables in order of priority."""

import re
from collections.abc import Collection, Iterable, Mapping
from importlib import import_module
from pkgutil import iter_modules

from collector.semconv import conventions
from collector.semconv.convention import Convention

CONVENTIONS: list[Convention] = [
    import_module(f"{conventions.__name__}.{module.name}").CONVENTION for module in iter_modules(conventions.__path__)
]


def merge_by_priority[Value](tables: Iterable[Mapping[str, tuple[int, Value]]]) -> dict[str, Value]:
    """Merge tables of `key: (priority, value)`. Raise `ValueError` if two keys have the same priority."""
    entries: dict[int, tuple[str, Value]] = {}
    for table in tables:
        for key, (priority, value) in table.items():
            if priority in entries:
                raise ValueError(f"keys {entries[priority][0]!r} and {key!r} both have priority {priority}")
            entries[priority] = key, value
    return dict(entries[priority] for priority in sorted(entries))


def _list_fact_keys(fact: str) -> tuple[str, ...]:
    tables = (convention.fact_keys.get(fact, {}) for convention in CONVENTIONS)
    return tuple(merge_by_priority({key: (priority, None) for key, priority in table.items()} for table in tables))


KIND_KEYS = merge_by_priority(convention.kind_keys for convention in CONVENTIONS)
IMPLIED_KINDS = merge_by_priority(convention.implied_kinds for convention in CONVENTIONS)
MARKER_KEYS = merge_by_priority(convention.marker_keys for convention in CONVENTIONS)
FACT_KEYS = {fact: _list_fact_keys(fact) for fact in sorted({*convention.fact_keys for convention in CONVENTIONS})}
NAMED_SPANS = {**convention.named_spans for convention in CONVENTIONS}
LOG_READERS = {**convention.log_readers for convention in CONVENTIONS}
ADAPTERS = {**convention.adapters for convention in CONVENTIONS}

_CONVENTION_NAMES = merge_by_priority(
    {key: (priority, convention.name) for key, priority in convention.identifying_keys.items()}
    for convention in CONVENTIONS
)
_NON_CONTENT_KEY = re.compile("|".join([*convention.non_content_patterns for convention in CONVENTIONS]))


def identify_convention(keys: Collection[str]) -> str | None:
    return next((name for key, name in _CONVENTION_NAMES.items() if key in keys), None)


def is_content(key: str) -> bool:
    """Whether an attribute may hold a prompt, arguments or a result. True for every unknown `key`."""
    return _NON_CONTENT_KEY.fullmatch(key) is None
