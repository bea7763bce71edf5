"""The format of a record, little-endian:

    magic (4)  checksum (8)  step (1)  time (8)  items (4)  events (4)  four lengths (4 each)  four parts

The checksum is XXH3-64 of the remainder of the record, seeded with the record's position.
A segment ends with `END_MARKER`, followed by zeros up to a block boundary or a later one.
"""

import struct
from enum import IntEnum
from typing import BinaryIO, NamedTuple

from msgspec import Struct
from xxhash import xxh3_64

FORMAT_VERSION = 1
MAGIC = b"\xf5STJ"
END_MARKER = b"\xf5END"

_PREFIX_FORMAT = struct.Struct("<4sQ")
_FIELDS_FORMAT = struct.Struct("<Bd6I")
_HEADER_SIZE = _PREFIX_FORMAT.size + _FIELDS_FORMAT.size


class Step(IntEnum):
    """The engine operation to replay after a crash. The values are stored."""

    NONE = 0
    ACCEPT_REQUEST = 1
    ADD_LOG_ATTRIBUTES = 2
    PROCESS_TIMERS = 3
    EVICT_TRACES = 4
    RELEASE_HELD_SPANS = 5


class Record(Struct, gc=False):
    step: int = Step.NONE
    time: float = 0.0
    item_count: int = 0
    """In `passed` and `released`."""
    event_count: int = 0
    passed: bytes = b""
    """An OTLP request of the received items that are exported unchanged."""
    taken: bytes = b""
    """The input of the step that only the engine reads."""
    released: bytes = b""
    """An OTLP request of the spans that the engine released."""
    events: bytes = b""

    @property
    def size(self) -> int:
        return _HEADER_SIZE + len(self.passed) + len(self.taken) + len(self.released) + len(self.events)


class JournalOffset(NamedTuple):
    """A byte position, with the cumulative counts of the records before it."""

    position: int = 0
    item_count: int = 0
    event_count: int = 0

    @property
    def totals(self) -> tuple[int, int]:
        """Equal for two offsets if the records between them contain nothing to export."""
        return self.item_count, self.event_count

    def skip_record(self, record: Record) -> JournalOffset:
        return JournalOffset(
            self.position + record.size, self.item_count + record.item_count, self.event_count + record.event_count
        )


def encode_record(record: Record, position: int) -> list[bytes]:
    parts = [record.passed, record.taken, record.released, record.events]
    fields = _FIELDS_FORMAT.pack(record.step, record.time, record.item_count, record.event_count, *map(len, parts))
    return [_PREFIX_FORMAT.pack(MAGIC, _compute_checksum(position, fields, parts)) + fields, *filter(None, parts)]


def read_record(file: BinaryIO, position: int, available_bytes: int) -> Record | None:
    """Read the next record from `file`. Return None if it is incomplete or corrupt."""
    header = file.read(_HEADER_SIZE)
    if len(header) < _HEADER_SIZE or not header.startswith(MAGIC):
        return None
    fields = header[_PREFIX_FORMAT.size :]
    step, time, item_count, event_count, *lengths = _FIELDS_FORMAT.unpack(fields)
    if _HEADER_SIZE + sum(lengths) > available_bytes:
        return None
    parts = [file.read(length) for length in lengths]
    if _compute_checksum(position, fields, parts) != _PREFIX_FORMAT.unpack_from(header)[1]:
        return None
    return Record(step, time, item_count, event_count, *parts)


def _compute_checksum(position: int, fields: bytes, parts: list[bytes]) -> int:
    checksum = xxh3_64(fields, seed=position)
    for part in parts:
        checksum.update(part)
    return checksum.intdigest()
