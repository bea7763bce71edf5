"""Converts one OTLP/JSON message, such as a span or a resource, to protobuf.

The fast path runs entirely in C: msgspec decodes into dicts of the right types, and those initialise a copy of the
protobuf class whose fields have their JSON names. Input that the fast path rejects is normalised in Python:
snake_case keys, enum names, URL-safe base64 and numbers written as floats.
"""

import base64
import json
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any, TypedDict

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import EncodeError

from collector.otlp.json_limits import MAX_JSON_DEPTH, exceeds_max_depth
from collector.otlp.schema import ID_SIZES, UNREADABLE_MARKER, iter_message_types

_MAX_NORMALIZED_BYTES = 16 * 1024 * 1024
"""Normalising can take over ten times a message's size in memory."""
_INT_RANGES = {
    FieldDescriptor.CPPTYPE_ENUM: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}
_PYTHON_TYPES = {
    FieldDescriptor.TYPE_STRING: str,
    FieldDescriptor.TYPE_BYTES: bytes,
    FieldDescriptor.TYPE_BOOL: bool,
    FieldDescriptor.TYPE_DOUBLE: float,
}
_json_name_pool = descriptor_pool.DescriptorPool()


class _Id(bytes):
    """msgspec passes fields of this type to `_decode_id`."""


class _ConversionError(Exception):
    pass


@cache
def get_message_converter(descriptor: Any) -> Callable[[msgspec.Raw], bytes]:
    """Return a function that converts one JSON message to protobuf, or to `UNREADABLE_MARKER` and a reason."""
    _copy_with_json_names(descriptor.file)
    message = message_factory.GetMessageClass(_json_name_pool.FindMessageTypeByName(descriptor.full_name))
    decode = msgspec.json.Decoder(_build_decoded_type(descriptor), strict=False, dec_hook=_decode_id).decode

    def convert_message(text: msgspec.Raw) -> bytes:
        try:
            return message(**decode(text)).SerializeToString()
        except msgspec.DecodeError, ValueError, TypeError, RecursionError, EncodeError:
            pass
        if len(text) > _MAX_NORMALIZED_BYTES:
            return (
                UNREADABLE_MARKER
                + b"it is non-canonical OTLP/JSON and too large to normalise (limit: %d bytes)" % _MAX_NORMALIZED_BYTES
            )
        if exceeds_max_depth(text):
            return UNREADABLE_MARKER + b"it is nested too deeply (limit: %d JSON levels)" % MAX_JSON_DEPTH
        try:
            value = json.loads(str(text, "utf-8", "replace"), parse_float=Decimal, parse_int=Decimal)
            return message(**_normalize_message(descriptor, value)).SerializeToString()
        except _ConversionError as error:
            return UNREADABLE_MARKER + str(error).encode()
        except ArithmeticError:
            return UNREADABLE_MARKER + b"a number is out of range"
        except EncodeError:
            return UNREADABLE_MARKER + b"it is nested too deeply"

    return convert_message


def create_typed_dict(hints: dict[str, Any]) -> Any:
    """Create a type for which msgspec decodes the keys of `hints`, all optional, and skips other keys."""
    factory: Any = TypedDict
    return factory("Object", hints, total=False)


@cache
def _copy_with_json_names(file: Any) -> None:
    for dependency in file.dependencies:
        _copy_with_json_names(dependency)
    copy = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
    messages = [(message, file.message_types_by_name[message.name]) for message in copy.message_type]
    for message, original in messages:
        messages += [(nested, original.nested_types_by_name[nested.name]) for nested in message.nested_type]
        for field in message.field:
            field.name = original.fields_by_number[field.number].json_name
    _json_name_pool.Add(copy)


def _build_decoded_type(root: Any) -> Any:
    """The types are created first and annotated afterwards, because AnyValue is recursive."""
    types = {message: create_typed_dict({}) for message in iter_message_types(root)}
    for message, dict_type in types.items():
        hints: dict[str, Any] = {}
        for field in message.fields:
            hint: Any = _Id if field.name in ID_SIZES else _PYTHON_TYPES.get(field.type, int)
            hint = types.get(field.message_type, hint)
            # Typed as None, a snake_case key fails and selects the slow path; undeclared, it would be skipped.
            hints[field.name] = None
            hint = list[hint] if field.is_repeated else hint
            # msgspec would read the base64 text "null" as None, so a JSON null for bytes takes the slow path.
            hints[field.json_name] = hint if hint is bytes else hint | None
        dict_type.__annotations__ = hints
    return types[root]


def _decode_id(_: type, text: Any) -> _Id:
    """Decode hex, or the base64 of protobuf's standard JSON mapping, which is always padded for 8 and 16 bytes."""
    if not isinstance(text, str):
        raise TypeError
    return _Id(_decode_base64(text)) if text.endswith("=") else _Id.fromhex(text)


def _decode_base64(text: str) -> bytes:
    """Accept the standard and the URL-safe alphabet, with or without padding."""
    digits = text.rstrip("=").replace("-", "+").replace("_", "/")
    return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)


@cache
def _get_fields_by_key(descriptor: Any) -> dict[str, Any]:
    return {key: field for field in descriptor.fields for key in (field.name, field.json_name)}


def _normalize_message(descriptor: Any, value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise _ConversionError(f"a {descriptor.name} is not a JSON object")
    fields = _get_fields_by_key(descriptor)
    normalized: dict[str, object] = {}
    for key, raw_value in value.items():
        field = fields.get(key)
        if field is None or raw_value is None:
            continue
        try:
            if not field.is_repeated:
                normalized[field.json_name] = _normalize_value(field, raw_value)
            elif isinstance(raw_value, list):
                normalized[field.json_name] = [_normalize_value(field, item) for item in raw_value if item is not None]
            else:
                raise TypeError
        except ValueError, TypeError, ArithmeticError:
            # JavaScript sends every integer as an intValue, even 1e21.
            if field.name != "int_value" or not isinstance(raw_value, Decimal):
                raise _ConversionError(f"{field.json_name} has a value of the wrong type or range") from None
            normalized["doubleValue"] = float(raw_value)
    return normalized


def _normalize_value(field: Any, raw_value: Any) -> object:
    if field.message_type:
        return _normalize_message(field.message_type, raw_value)
    if field.name in ID_SIZES:
        return _decode_id(_Id, raw_value)
    if field.enum_type and isinstance(raw_value, str) and raw_value.isidentifier():
        enum_value = field.enum_type.values_by_name.get(raw_value)
        return enum_value.number if enum_value else 0
    if field.cpp_type in _INT_RANGES:
        return _parse_int(raw_value, _INT_RANGES[field.cpp_type])
    if field.type == FieldDescriptor.TYPE_DOUBLE and isinstance(raw_value, str | Decimal):
        return float(raw_value)
    if field.type == FieldDescriptor.TYPE_BYTES and isinstance(raw_value, str):
        return _decode_base64(raw_value)
    return msgspec.convert(raw_value, _PYTHON_TYPES[field.type], strict=False)


def _parse_int(raw_value: object, valid_range: range) -> int:
    """Uses Decimal, because a float would round nanosecond timestamps."""
    if not isinstance(raw_value, str | Decimal):
        raise TypeError
    number = Decimal(raw_value)
    if not valid_range.start <= number < valid_range.stop or number != number.to_integral_value():
        raise ValueError
    return int(number)
