"""The MessagePack encoding of `Record.events`.

A span or a plugin can put a value in an event that its type does not allow. Only that event is then dropped, and it is
counted as a fault.
"""

from collections.abc import Sequence

import msgspec

from collector.records import Event
from collector.state_store.encoding import ENCODING_ERRORS
from collector.support.faults import FaultCounter

_encode = msgspec.msgpack.Encoder(enc_hook=str).encode
_decode = msgspec.msgpack.Decoder(list[Event]).decode
_split_events = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def encode_events(events: Sequence[Event], faults: FaultCounter) -> tuple[bytes, int]:
    """Return the encoding and the number of events in it."""
    try:
        return _encode(events) if events else b"", len(events)
    except ENCODING_ERRORS:
        valid_events = _filter_valid_events(events, faults)
        return _encode(valid_events), len(valid_events)


def decode_events(encoded: bytes, faults: FaultCounter) -> list[Event]:
    try:
        return _decode(encoded) if encoded else []
    except msgspec.ValidationError:
        return _filter_valid_events(_split_events(encoded), faults)


def _filter_valid_events(events: Sequence[Event | msgspec.Raw], faults: FaultCounter) -> list[Event]:
    valid_events = []
    for event in events:
        try:
            valid_events += _decode(_encode([event]))
        except (msgspec.ValidationError, *ENCODING_ERRORS) as error:
            faults.record_fault("engine", error)
    return valid_events
