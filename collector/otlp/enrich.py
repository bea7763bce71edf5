"""Enriches an encoded span by appending fields: protobuf extends repeated fields, and keeps the last singular value."""

import struct

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from collector.otlp.wire import encode_field
from collector.run import Attributes, AttributeValue
from collector.support.cache import BoundedCache

_TRIAGE_PREFIX = "triage."
_DECLARED_PREFIX = "triage.declared."

_MAX_CACHED_KEYS = 128
_MAX_CACHED_VALUES = 64
"""For each key, so that one with unique values, such as a cost, does not evict the values of the others."""

type _ValueCache = BoundedCache[AttributeValue, bytes]

_pack_double, _pack_fixed64 = struct.Struct("<d").pack, struct.Struct("<Q").pack


class _AttributeEncoder:
    """Encodes the attributes of one message type."""

    def __init__(self, field_number: int) -> None:
        self._field_number = field_number
        # By type first, because `1`, `1.0` and `True` are equal as dict keys.
        self._cache = BoundedCache[type, BoundedCache[str, _ValueCache]](
            lambda _: BoundedCache(self._create_value_cache, _MAX_CACHED_KEYS), 16
        )

    def encode_attributes(self, attributes: Attributes) -> bytes:
        cache = self._cache
        return b"".join([cache[type(value)][key][value] for key, value in attributes.items()])

    def _create_value_cache(self, key: str) -> _ValueCache:
        encoded_key = encode_field(1, key.encode())
        return BoundedCache(
            lambda value: encode_field(self._field_number, encoded_key + encode_field(2, _encode_any_value(value))),
            _MAX_CACHED_VALUES,
        )


encode_span_attributes = _AttributeEncoder(Span.ATTRIBUTES_FIELD_NUMBER).encode_attributes
_encode_event_attributes = _AttributeEncoder(Span.Event.ATTRIBUTES_FIELD_NUMBER).encode_attributes


def encode_span_event(name: str, time: int, attributes: Attributes) -> bytes:
    time_and_name = b"\x09" + _pack_fixed64(time) + encode_field(Span.Event.NAME_FIELD_NUMBER, name.encode())
    return encode_field(Span.EVENTS_FIELD_NUMBER, time_and_name + _encode_event_attributes(attributes))


def encode_parent_id(parent_id: bytes) -> bytes:
    return encode_field(Span.PARENT_SPAN_ID_FIELD_NUMBER, parent_id)


def strip_triage_attributes(encoded: bytes) -> bytes:
    """Remove the attributes and events that an upstream spantriage instance added."""
    span = Span.FromString(encoded)
    for index in reversed(range(len(span.attributes))):
        if is_added_key(span.attributes[index].key):
            del span.attributes[index]
    for index in reversed(range(len(span.events))):
        if span.events[index].name.startswith(_TRIAGE_PREFIX):
            del span.events[index]
    return span.SerializeToString()


def is_added_key(key: str) -> bool:
    return key.startswith(_TRIAGE_PREFIX) and not key.startswith(_DECLARED_PREFIX)


def _encode_any_value(value: AttributeValue) -> bytes:
    """Strings and floats are often unique, and framing them directly is several times cheaper than a message."""
    match value:
        case str():
            return encode_field(AnyValue.STRING_VALUE_FIELD_NUMBER, value.encode(errors="replace"))
        case float():
            return b"\x21" + _pack_double(value)
        case bool():
            return AnyValue(bool_value=value).SerializeToString()
        case int():
            return AnyValue(int_value=value).SerializeToString()
        case _:
            items = [encode_field(ArrayValue.VALUES_FIELD_NUMBER, _encode_any_value(item)) for item in value]
            return encode_field(AnyValue.ARRAY_VALUE_FIELD_NUMBER, b"".join(items))
