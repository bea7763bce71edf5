"""Recovers the valid items of a corrupt protobuf request. It parses in Python, so use it only after a failure."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from collector.exporter import Signal
from collector.otlp import wire
from collector.otlp.consumer import MalformedRequestError
from collector.otlp.schema import ID_SIZES, UNREADABLE_MARKER, get_schema, iter_message_types
from collector.otlp.wire import decode_varint

_MAX_FIELDS = 500_000
"""Fields parsed per request, which bounds the repair time."""
_MAX_DEPTH = 100
"""The recursion limit of protobuf's parsers."""
_MAX_REASONS = 3
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


@dataclass(frozen=True, slots=True)
class RepairedRequest:
    payload: bytes
    """A valid request; empty when every item was rejected."""
    rejected: int
    """Spans, log records or metrics that were dropped. Everything after a truncation counts as one."""
    message: str


def repair_request(signal: Signal, payload: bytes) -> RepairedRequest:
    """Replace invalid UTF-8 with U+FFFD and drop the items that cannot be read. Other items are unchanged.

    Raise `MalformedRequestError` if the framing is invalid and no valid item precedes the error.
    """
    return _RequestRepairer(signal).repair_payload(payload)


class _UnreadableError(Exception):
    pass


class _Field(NamedTuple):
    number: int
    encoded: memoryview
    content: memoryview | None
    """Set only for a length-delimited field."""
    is_truncated: bool = False


class _RequestRepairer:
    def __init__(self, signal: Signal) -> None:
        self._signal = signal
        self._schema = get_schema(signal)
        self._remaining_fields = _MAX_FIELDS
        self._kept_count = 0
        self._rejected_count = 0
        self._reasons: dict[str, None] = {}
        self._has_framing_error = False
        self._replaced_text = False

    def repair_payload(self, payload: bytes) -> RepairedRequest:
        repaired = self._repair_envelope(0, memoryview(payload))
        if self._has_framing_error and not self._kept_count:
            raise MalformedRequestError(f"not an OTLP {self._signal} request in protobuf, or a truncated one")
        messages = ["invalid UTF-8 was replaced with U+FFFD"] if self._replaced_text else []
        if self._rejected_count:
            items = f"{self._rejected_count} {self._schema.item_name}{'s were' if self._rejected_count > 1 else ' was'}"
            messages.insert(0, f"{items} rejected: {'; '.join(list(self._reasons)[:_MAX_REASONS])}")
        return RepairedRequest(repaired, self._rejected_count, "; ".join(messages))

    def _repair_envelope(self, level: int, data: memoryview, envelope_error: str | None = None) -> bytes:
        """Repair a request (level 0), resource entry (1) or scope entry (2). Return b"" if no item remains.

        `envelope_error` is why an enclosing entry is unreadable. Items are never forwarded without their resource.
        """
        child_field = self._schema.nesting[level]
        fields = self._list_readable_fields(data)
        is_child = [field.number == child_field.number and field.content is not None for field in fields]
        parts = [b""] * len(fields)
        for index, field in enumerate(fields):
            try:
                if field.is_truncated and not is_child[index]:
                    self._has_framing_error = True
                elif not is_child[index]:
                    parts[index] = self._repair_field(child_field.containing_type, field, level)
                    self._parse_in_request(level, parts[index])
            except _UnreadableError as error:
                envelope_error = (
                    envelope_error or f"its {'resource' if level == 1 else 'scope'} cannot be read, because {error}"
                )
        kept, rejected = self._kept_count, self._rejected_count
        for index, field in enumerate(fields):
            if not is_child[index]:
                continue
            assert field.content is not None
            if level == 2:
                parts[index] = self._repair_item(field, envelope_error)
            elif child := self._repair_envelope(level + 1, field.content, envelope_error):
                parts[index] = wire.encode_field(field.number, child)
        if fields and fields[-1].is_truncated:
            self._has_framing_error = True
            if level < 2 and self._rejected_count == rejected:
                self._reject_item("the request is truncated")
        return b"".join(parts) if self._kept_count > kept else b""

    def _list_readable_fields(self, data: memoryview) -> list[_Field]:
        fields: list[_Field] = []
        try:
            for field in self._iter_fields(data):
                fields.append(field)
        except _UnreadableError:
            self._has_framing_error = True
            self._reject_item("the request is truncated or corrupt")
        return fields

    def _repair_item(self, field: _Field, envelope_error: str | None) -> bytes:
        replaced_text = self._replaced_text
        try:
            if envelope_error:
                raise _UnreadableError(envelope_error)
            encoded = self._repair_field(self._schema.nesting[2].containing_type, field, 2)
            item = self._parse_in_request(2, encoded)
            for nested in self._schema.nesting:
                item = getattr(item, nested.name)[0]
            _check_ids(item, required=self._signal == "traces")
        except _UnreadableError as error:
            self._replaced_text = replaced_text
            self._reject_item(str(error))
            return b""
        self._kept_count += 1
        return encoded

    def _reject_item(self, reason: str) -> None:
        self._rejected_count += 1
        self._reasons[reason] = None

    def _parse_in_request(self, level: int, encoded: bytes) -> Any:
        """Parse a field of an entry wrapped in a request, so that it has the nesting depth that a backend sees."""
        for nested in reversed(self._schema.nesting[:level]):
            encoded = wire.encode_field(nested.number, encoded)
        try:
            return self._schema.request.FromString(encoded)
        except DecodeError:
            raise _UnreadableError("it is corrupt or nested too deeply") from None

    def _repair_field(self, message: Any, field: _Field, depth: int) -> bytes:
        """Return one field of `message` with valid UTF-8. Only submessages that fail to parse are traversed."""
        if field.is_truncated:
            raise _UnreadableError("it is truncated")
        descriptor = message.fields_by_number.get(field.number)
        if descriptor is None or field.content is None:
            return bytes(field.encoded)
        if descriptor.type == descriptor.TYPE_STRING:
            text = str(field.content, "utf-8", "replace").encode()
            if text != field.content:
                self._replaced_text = True
                return wire.encode_field(field.number, text)
        elif descriptor.message_type and not _is_parsable(descriptor.message_type, field.content):
            if field.content[:1] == UNREADABLE_MARKER:
                reason = bytes(field.content[1:100])
                raise _UnreadableError(
                    reason.decode() if reason.isascii() and reason.decode().isprintable() else "it is corrupt"
                )
            if depth >= _MAX_DEPTH:
                raise _UnreadableError(f"it is nested too deeply (limit: {_MAX_DEPTH} messages)")
            subfields = [
                self._repair_field(descriptor.message_type, part, depth + 1)
                for part in self._iter_fields(field.content)
            ]
            return wire.encode_field(field.number, b"".join(subfields))
        return bytes(field.encoded)

    def _iter_fields(self, data: memoryview) -> Iterator[_Field]:
        end = 0
        while end < len(data):
            self._remaining_fields -= 1
            if self._remaining_fields < 0:
                raise MalformedRequestError(
                    f"the request is corrupt and has too many fields to repair (limit: {_MAX_FIELDS:,})"
                )
            start = end
            tag, end = _decode_varint(data, end)
            number, wire_type, content = tag >> 3, tag & 7, None
            if not 0 < tag >> 3 < 2**29:
                raise _UnreadableError("it is corrupt")
            if wire_type == _DELIMITED:
                size, end = _decode_varint(data, end)
                content = data[end : end + size]
                end += size
            elif wire_type == _VARINT:
                _, end = _decode_varint(data, end)
            elif wire_type in _FIXED_SIZES:
                end += _FIXED_SIZES[wire_type]
            else:
                raise _UnreadableError("it is corrupt")
            yield _Field(number, data[start:end], content, is_truncated=end > len(data))


def _decode_varint(data: memoryview, start: int) -> tuple[int, int]:
    try:
        return decode_varint(data, start)
    except ValueError:
        raise _UnreadableError("it is truncated") from None


def _is_parsable(descriptor: Any, content: memoryview) -> bool:
    try:
        GetMessageClass(descriptor).FromString(content)  # type: ignore[arg-type]
    except DecodeError:
        return False
    return True


@cache
def _list_id_fields(descriptor: Any) -> list[Any]:
    """Return the fields that are ids or contain ids, such as a span's links and a metric's exemplars."""

    def contains_id(field: Any) -> bool:
        nested_messages = iter_message_types(field.message_type) if field.message_type else ()
        return field.name in ID_SIZES or any(
            ID_SIZES.keys() & set(message.fields_by_name) for message in nested_messages
        )

    return [field for field in descriptor.fields if contains_id(field)]


def _check_ids(message: Any, *, required: bool = False) -> None:
    """An id of the wrong size, even in a link, makes a Collector reject the whole request."""
    for field in _list_id_fields(message.DESCRIPTOR):
        value = getattr(message, field.name)
        if field.message_type:
            for child in value if field.is_repeated else (value,):
                _check_ids(child)
        elif value and len(value) != ID_SIZES[field.name]:
            raise _UnreadableError(f"a {field.name} has {len(value)} bytes, not {ID_SIZES[field.name]}")
        elif required and field.name != "parent_span_id" and not any(value):
            raise _UnreadableError(f"its {field.name} is missing or all zeros")
