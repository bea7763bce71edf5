"""Reads the stored spans and log records of traces, as OTLP requests."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import Connection, select

from collector.otlp.wire import Envelope, encode_request
from exporters.triage.store import blocks
from exporters.triage.store.list_parameter import match_trace_ids
from exporters.triage.store.schema import span_blocks, trace_blocks

_SELECT_BLOCKS = (
    select(*span_blocks.c["received", "id", "has_logs"])
    .join(trace_blocks)
    .where(match_trace_ids(trace_blocks.c.trace_id))
    .distinct()
)
_SELECT_TRACE_BLOCKS = (
    select(trace_blocks.c.trace_id, *span_blocks.c["id", "has_logs"])
    .join_from(trace_blocks, span_blocks)
    .where(match_trace_ids(trace_blocks.c.trace_id))
)
_ID_FIELDS_BYTES = 2 + 16 + 2 + 8

type SpanKey = tuple[str, str]
"""A trace id and a span id."""


class StoredItem(NamedTuple):
    span_id: bytes
    envelope: Envelope
    encoded: bytes


class TraceData(NamedTuple):
    """In order of arrival, with duplicates."""

    spans: list[StoredItem]
    logs: list[StoredItem]


def load_traces(connection: Connection, trace_ids: Collection[str]) -> dict[str, TraceData]:
    """Read each block once, however many of `trace_ids` it contains."""
    traces = {trace_id: TraceData([], []) for trace_id in trace_ids}
    traces_by_id = {bytes.fromhex(trace_id): traces[trace_id] for trace_id in trace_ids}
    for _, block_id, has_logs in sorted(connection.execute(_SELECT_BLOCKS, {"trace_ids": trace_ids})):
        for envelope, items in blocks.read_block(connection, block_id):
            for (trace_id, span_id), encoded in zip(blocks.read_ids(items, has_logs=has_logs), items, strict=True):
                if (trace := traces_by_id.get(trace_id)) is not None:
                    (trace.logs if has_logs else trace.spans).append(StoredItem(span_id, envelope, encoded))
    return traces


def find_spans(
    connection: Connection, trace_ids: Collection[str], keys: Collection[SpanKey]
) -> tuple[dict[SpanKey, StoredItem], set[str]]:
    """Return the newest copy of each span in `keys`, and those of `trace_ids` that have log records.

    No span is parsed, so one whose encoding does not start with its trace id and span id is not found.
    """
    trace_ids_with_logs = set()
    trace_ids_by_block = defaultdict(list)
    for trace_id, block_id, has_logs in connection.execute(_SELECT_TRACE_BLOCKS, {"trace_ids": trace_ids}).all():
        if has_logs:
            trace_ids_with_logs.add(trace_id)
        else:
            trace_ids_by_block[block_id].append(trace_id)
    missing_keys = {bytes.fromhex(f"0a10{key[0]}1208{key[1]}"): key for key in keys}
    missing_counts = Counter(trace_id for trace_id, _ in keys)
    spans: dict[SpanKey, StoredItem] = {}
    for block_id in sorted(trace_ids_by_block, reverse=True):
        if any(map(missing_counts.get, trace_ids_by_block[block_id])):
            for envelope, items in reversed(list(blocks.read_block(connection, block_id))):
                for encoded in reversed(items):
                    if key := missing_keys.pop(encoded[:_ID_FIELDS_BYTES], None):
                        spans[key] = StoredItem(bytes.fromhex(key[1]), envelope, encoded)
                        missing_counts[key[0]] -= 1
    return spans, trace_ids_with_logs


def load_payloads(connection: Connection, trace_id: str) -> tuple[bytes, bytes]:
    """Return the trace's spans and its log records, each as one protobuf request."""
    trace = load_traces(connection, [trace_id])[trace_id]
    return encode_items(trace.spans), encode_items(trace.logs)


def encode_items(items: Iterable[StoredItem]) -> bytes:
    groups = groupby(items, attrgetter("envelope"))
    return encode_request((envelope, [item.encoded for item in group]) for envelope, group in groups)
