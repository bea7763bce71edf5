"""The MessagePack encoding of state headers and of chunks of facts."""

from collections.abc import Iterable
from typing import Any

from msgspec import DecodeError, msgpack, structs

from collector.engine.hold_policy import HoldPolicy
from collector.engine.run_state import RunState
from collector.model import Span
from collector.state_store.schema import CHUNK_INDEX_BITS

_FACTS_PER_CHUNK = 128
DECODING_ERRORS = (DecodeError, UnicodeError, TypeError)
ENCODING_ERRORS = (OverflowError, UnicodeError)
"""Raised for an integer over 64 bits and for an unpaired surrogate."""

_encode = msgpack.Encoder(enc_hook=str).encode
decode_header = msgpack.Decoder(RunState).decode
_decode_chunk = msgpack.Decoder(tuple[list[Span], list[float]]).decode


def decode_chunk(encoded: bytes) -> tuple[list[Span], list[float]]:
    """Equal values in a chunk share one object, which saves a third of the memory of a long run."""
    facts, arrival_times = _decode_chunk(encoded)
    values: dict[Any, Any] = {}
    share = values.setdefault
    for span in facts:
        span.source = share(span.source, span.source)
        span.parent_id = share(span.parent_id, span.parent_id)
        span.name = share(span.name, span.name)
        span.subject = share(span.subject, span.subject)
        span.agent = share(span.agent, span.agent)
        span.conversation_id = share(span.conversation_id, span.conversation_id)
        if span.kind == "model":
            span.requested_model = share(span.requested_model, span.requested_model)
            span.provider = share(span.provider, span.provider)
            span.requests = share(span.requests, span.requests)
    return facts, [share(time, time) for time in arrival_times]


def encode_new_chunks(state: RunState, chunks: list[tuple[int, bytes]]) -> None:
    facts, arrival_times = state.get_unstored_facts()
    _digest_results(facts)
    chunk_count = state.chunk_count
    for first in range(0, len(facts), _FACTS_PER_CHUNK):
        try:
            encoded = _encode(
                (facts[first : first + _FACTS_PER_CHUNK], arrival_times[first : first + _FACTS_PER_CHUNK])
            )
        except ENCODING_ERRORS:
            state.mark_facts_lost()
        else:
            chunks.append(((state.id << CHUNK_INDEX_BITS) + chunk_count, encoded))
            chunk_count += 1
    state.mark_facts_stored(chunk_count)


def encode_header(state: RunState) -> bytes:
    if state.pending_logs:
        _digest_results(state.pending_logs.values())
    try:
        return _encode(state.get_header())
    except ENCODING_ERRORS:
        # A plugin wrote a value that cannot be encoded. The facts and held spans are enough to start again from.
        reduced = structs.replace(state, hold_policy=HoldPolicy(), reports={}, stray_errors={}, exported_verdicts={})
        return _encode(reduced.get_header())


def _digest_results(facts: Iterable[Span]) -> None:
    """Replace each tool result's text, which may contain a secret, with its digest."""
    for span in facts:
        if span.result is not None:
            span.result_digest()
