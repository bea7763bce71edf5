"""The search index of a block: a 4-byte hash of each encoded attribute.

A matching hash means only that the block may contain a match. The search then checks each span in it.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from xxhash import xxh32_digest

from collector.otlp.wire import encode_field

MAX_INDEXED_BYTES = 256
"""The encoded size of key and value. Longer attributes are prompts and results, which are not used as filters."""
FAILED_TERM = xxh32_digest(b"failed")
ERROR_CLASS_KEY = encode_field(1, b"triage.error.class")
_ERROR_CODE = Status(code=Status.STATUS_CODE_ERROR).SerializeToString()
_ARRAY_TAG = AnyValue(array_value=ArrayValue()).SerializeToString()[0]


def build_block_terms(attributes: set[bytes], statuses: set[bytes]) -> bytes:
    indexed = [attribute for attribute in attributes if len(attribute) <= MAX_INDEXED_BYTES]
    for attribute in _find_array_candidates(attributes):
        indexed += (
            _encode_elements(attribute) if len(attribute) > MAX_INDEXED_BYTES else _encode_elements_cached(attribute)
        )
    failed = ERROR_CLASS_KEY in b"".join(indexed) or any(
        Status.FromString(status).code == Status.STATUS_CODE_ERROR for status in statuses
    )
    return b"".join(map(xxh32_digest, indexed)) + FAILED_TERM * failed


def may_have_failed(span: bytes) -> bool:
    return _ERROR_CODE in span or ERROR_CLASS_KEY in span


@dataclass(frozen=True, slots=True)
class AttributeFilter:
    """`KEY=VALUE`, where the value is text, a number, a boolean, or one element of an array."""

    key: str
    values: list[AnyValue]

    @classmethod
    def parse_text(cls, text: str) -> AttributeFilter:
        key, _, value = text.partition("=")
        values = [AnyValue(string_value=value)]
        if value in ("true", "false"):
            values.append(AnyValue(bool_value=value == "true"))
        with suppress(ValueError):
            values.append(AnyValue(double_value=float(value)))
            values.append(AnyValue(int_value=int(value)))
        return cls(key, values)

    def get_terms(self) -> list[bytes] | None:
        """Return hashes of which a matching block has at least one, or None if the value is too long to be indexed."""
        encoded = [KeyValue(key=self.key, value=value).SerializeToString() for value in self.values]
        return (
            None if max(map(len, encoded)) > MAX_INDEXED_BYTES else [xxh32_digest(attribute) for attribute in encoded]
        )

    def get_needles(self) -> list[bytes]:
        """Return byte strings of which a matching encoded span or resource contains at least one."""
        return [value.SerializeToString() for value in self.values]

    def matches_attribute(self, attribute: KeyValue) -> bool:
        if attribute.key != self.key:
            return False
        return any(value in self.values for value in (attribute.value, *attribute.value.array_value.values))


def _find_array_candidates(attributes: set[bytes]) -> list[bytes]:
    """In an encoded attribute, the value's type tag follows the key, one tag and a length of 1 to 5 bytes."""
    return [
        encoded
        for encoded in attributes
        if encoded and ((key_length := encoded[1]) > 0x7F or _ARRAY_TAG in encoded[key_length + 4 : key_length + 9])
    ]


def _encode_elements(encoded: bytes) -> list[bytes]:
    """Encode each element of an array as a separate attribute."""
    attribute = KeyValue.FromString(encoded)
    return [
        KeyValue(key=attribute.key, value=element).SerializeToString() for element in attribute.value.array_value.values
    ]


_encode_elements_cached = lru_cache(maxsize=1024)(_encode_elements)
