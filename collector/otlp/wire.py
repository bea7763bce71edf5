"""Protobuf framing for bytes that are already encoded, so that forwarding a span never re-encodes it."""

from collections.abc import Iterable
from typing import NamedTuple

from collector.support.cache import BoundedCache

MAX_CACHED_ENVELOPE_BYTES = 64 * 1024
"""The combined size of resource and scope above which repeated copies become significant."""


def encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def decode_varint(data: bytes | memoryview, start: int) -> tuple[int, int]:
    """Return the number at `start` and the offset after it."""
    number = 0
    for index, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise ValueError(f"the varint at offset {start} is truncated")


_VARINTS = BoundedCache(encode_varint, 16384)
_ITEM_PREFIXES = BoundedCache[int, bytes](lambda size: b"\x12" + encode_varint(size), 16384)
"""By the size of a span, log record or metric, its tag and length."""


def encode_field(number: int, content: bytes) -> bytes:
    """Encode a length-delimited field: a string, bytes or a message."""
    return _VARINTS[number << 3 | 2] + _VARINTS[len(content)] + content


class Envelope(NamedTuple):
    """The resource and scope of a group of items, as the encoded fields of their messages."""

    resource: bytes
    scope: bytes


def encode_request(groups: Iterable[tuple[Envelope, list[bytes]]]) -> bytes:
    """Encode a request of any signal. Items are copied once, which is many times faster than protobuf's serialiser."""
    parts: list[bytes] = []
    for (resource, scope), items in groups:
        framed: list[bytes] = []
        scope_size = len(scope)
        for item in items:
            prefix = _ITEM_PREFIXES[size := len(item)]
            scope_size += len(prefix) + size
            framed += prefix, item
        scope_length = _VARINTS[scope_size]
        resource_length = _VARINTS[len(resource) + 1 + len(scope_length) + scope_size]
        parts += (b"\x0a", resource_length, resource, b"\x12", scope_length, scope)
        parts += framed
    return b"".join(parts)
