"""Writes a protobuf message as OTLP/JSON: hex ids, integer enums, and 64-bit integers as strings."""

from collections.abc import Callable
from typing import Any

import msgspec

from collector.otlp.schema import ID_SIZES

_FIELD_CONVERTERS: dict[Any, tuple[str, Callable[[Any], Any] | None]] = {}


class _StringValue(msgspec.Struct, rename="camel", gc=False):
    string_value: str


class _StringAttribute(msgspec.Struct, gc=False):
    key: str
    value: _StringValue


def message_to_json(message: Any) -> bytes:
    return msgspec.json.encode(_to_builtins(message))


def _to_builtins(message: Any) -> dict[str, Any]:
    builtins = {}
    for field, value in message.ListFields():
        key, convert = _FIELD_CONVERTERS.get(field) or _FIELD_CONVERTERS.setdefault(
            field, (field.json_name, _create_field_converter(field))
        )
        builtins[key] = convert(value) if convert else value
    return builtins


def _create_field_converter(field: Any) -> Callable[[Any], Any] | None:
    """Return None if msgspec's encoding is already correct: strings, booleans, 32-bit integers, enums and bytes."""
    convert: Callable[[Any], Any] | None = None
    if field.message_type:
        if field.message_type.name == "KeyValue":
            return _convert_attributes
        convert = _to_builtins
    elif field.name in ID_SIZES:
        convert = bytes.hex
    elif field.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64):
        convert = str
    elif field.cpp_type == field.CPPTYPE_DOUBLE:
        convert = _convert_double
    if not field.is_repeated:
        return convert
    return (lambda values: list(map(convert, values[:]))) if convert else list


def _convert_attributes(attributes: Any) -> list[Any]:
    """Attributes make up most of a request, and most of them are strings."""
    return [
        _StringAttribute(key, _StringValue(text))
        if (text := attribute.value.string_value) and (key := attribute.key)
        else _to_builtins(attribute)
        for attribute in attributes[:]
    ]


def _convert_double(value: float) -> float | str:
    return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(repr(value), value)
