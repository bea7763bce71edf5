"""Converts a config section to an options dataclass, according to the types of its fields."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints
lazy from difflib import get_close_matches

from collector.options import ConfigError, ConfigErrors
from collector.support.option_values import SCALAR_PARSERS, create_type_error, parse_choice

_COLLECTIONS: dict[Any, Callable[[list[Any]], object]] = {
    list: list,
    tuple: tuple,
    Sequence: tuple,
    set: set,
    frozenset: frozenset,
}


class UnknownKeyError(ConfigError):
    """The last key of `path` is not an option. The loader ignores such keys if only a Collector needs them."""


def parse_options[T](cls: type[T], raw: object, base: T | None = None) -> T:
    """Build `cls` from a mapping, or raise `ConfigErrors` with every error, with paths relative to the mapping.

    A key missing from `raw` takes its value from `base`, else the field's default. A null section uses all defaults.
    A field with `metadata={"key": "class"}` is read from that key.
    """
    errors: list[ConfigError] = []
    with collect_errors(errors):
        return _build_dataclass(cls, raw, base)
    raise ConfigErrors(errors)


@contextmanager
def collect_errors(errors: list[ConfigError], *prefix: str | int) -> Iterator[None]:
    """Suppress the config errors that the block raises, and append them to `errors` with `prefix` on their paths."""
    try:
        yield
    except (ConfigError, ConfigErrors) as raised:
        for error in raised.errors if isinstance(raised, ConfigErrors) else [raised]:
            error.path = (*prefix, *error.path)
            errors.append(error)


def suggest_name(name: str, valid: Iterable[str], label: str = "valid options") -> str:
    """Return a hint for an unknown name: the closest valid name, or else the list of valid names."""
    names = list(valid)
    matches = get_close_matches(re.split(r"[:=\s]", name.lower())[0], names, n=1, cutoff=0.7)
    return f'did you mean "{matches[0]}"?' if matches else f"{label}: {', '.join(names) or 'none'}"


def require_mapping(raw: object) -> Mapping[str, Any]:
    if raw is None:
        return {}
    if not isinstance(raw, Mapping):
        raise create_type_error("a mapping of keys to values", raw)
    return raw


@cache
def _get_fields_by_key(cls: Any) -> dict[str, tuple[dataclasses.Field[Any], Any]]:
    hints = get_type_hints(cls)
    fields = [field for field in dataclasses.fields(cls) if field.init]
    return {field.metadata.get("key", field.name): (field, hints[field.name]) for field in fields}


def _build_dataclass[T](cls: type[T], raw: object, base: object) -> T:
    section = require_mapping(raw)
    fields = _get_fields_by_key(cls)  # type: ignore[arg-type]
    unknown_key_errors = [
        UnknownKeyError(key, f"unknown option; {suggest_name(str(key), fields)}")
        for key in section
        if key not in fields
    ]
    errors: list[ConfigError] = []
    values = {}
    for key, (field, hint) in fields.items():
        fallback = getattr(base, field.name) if hasattr(base, field.name) else _get_default(field)
        with collect_errors(errors, key):
            if key in section and (section[key] is not None or NoneType in get_args(hint) or _is_section(hint)):
                values[field.name] = _convert_value(hint, section[key], fallback)
            elif fallback is not dataclasses.MISSING:
                values[field.name] = fallback
            elif not any(f'"{key}"' in error.message for error in unknown_key_errors):
                raise ConfigError((), "is required")
    if len(values) == len(fields):
        with collect_errors(errors):
            options = cls(**values)
    if unknown_key_errors or errors:
        raise ConfigErrors([*unknown_key_errors, *errors])
    return options


def _get_default(field: dataclasses.Field[Any]) -> object:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def _is_section(hint: Any) -> bool:
    return dataclasses.is_dataclass(hint) and hint not in SCALAR_PARSERS


def _convert_value(hint: Any, raw: object, base: object = None) -> object:
    if isinstance(hint, TypeAliasType):
        return _convert_value(hint.__value__, raw, base)
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in (Any, object):
        return raw
    if origin in SCALAR_PARSERS:
        return SCALAR_PARSERS[origin](raw)
    if origin is Literal:
        return parse_choice(arguments, raw)
    if origin is Union:
        return _convert_union(arguments, raw, base)
    if _is_section(origin):
        return _build_dataclass(origin, raw, base if isinstance(base, origin) else None)
    if origin in (dict, Mapping):
        key_hint, value_hint = arguments or (str, Any)
        mapping = require_mapping(raw)
        keys = _convert_items(key_hint, ((key, key) for key in mapping))
        return dict(zip(keys, _convert_items(value_hint, mapping.items()), strict=True))
    if origin in _COLLECTIONS:
        if not isinstance(raw, list | tuple):
            raise create_type_error("a list, such as [a, b]", raw)
        return _COLLECTIONS[origin](_convert_items(arguments[0] if arguments else Any, enumerate(raw)))
    raise TypeError(f"an option cannot have the type {hint}")


def _convert_items(hint: Any, items: Iterable[tuple[str | int, object]]) -> list[Any]:
    errors: list[ConfigError] = []
    values = []
    for key, raw in items:
        with collect_errors(errors, key):
            values.append(_convert_value(hint, raw))
    if errors:
        raise ConfigErrors(errors)
    return values


def _convert_union(hints: tuple[Any, ...], raw: object, base: object) -> object:
    choices = [hint for hint in hints if hint is not NoneType]
    # A key with no value enables an optional section, and sets any other optional value to None.
    if raw is None and NoneType in hints and not any(map(_is_section, choices)):
        return None
    failures: list[list[ConfigError]] = []
    for hint in choices:
        failures.append([])
        with collect_errors(failures[-1]):
            return _convert_value(hint, raw, base)
    if len(failures) > 1 and all(errors[0].path == () for errors in failures):
        raise ConfigError((), ", or ".join(errors[0].message.split(", got ")[0] for errors in failures))
    raise ConfigErrors(max(failures, key=lambda errors: len(errors[0].path)))
