"""Span and log record storage. A block is a small compressed OTLP request, with metadata that lets a search skip it.

A duplicate span is stored again, which is cheaper than a lookup; readers deduplicate by trace id and span id.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from compression import zstd
from dataclasses import dataclass
from operator import attrgetter

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from sqlalchemy import Connection, bindparam, select

from collector.otlp.views import RequestView
from collector.otlp.wire import Envelope, encode_field
from collector.support.cache import BoundedCache
from exporters.triage.store import timestamps
from exporters.triage.store.block_views import ConcatenatedSpansView
from exporters.triage.store.bulk import insert_rows, insert_rows_returning_ids
from exporters.triage.store.schema import span_blocks, span_bodies, trace_blocks

ROW_BYTES = 200
TRACE_ROW_BYTES = 140
NANOS_PER_MS = 1_000_000

ScopeGroup = tuple[Envelope, list[bytes]]
type _Headers = tuple[bytes, bytes]
"""An encoded resource and an encoded scope."""

_SELECT_BODY = select(span_bodies.c.body).where(span_bodies.c.block_id == bindparam("block_id"))


@dataclass(slots=True)
class Block:
    body: bytes
    terms: bytes
    trace_ids: set[bytes]
    received: int
    oldest: int
    newest: int
    has_logs: bool = False

    @property
    def size(self) -> int:
        return len(self.body) + len(self.terms) + ROW_BYTES + TRACE_ROW_BYTES * len(self.trace_ids)


def parse_groups(payload: bytes) -> Iterator[ScopeGroup]:
    envelopes = BoundedCache(_build_envelope, 256)
    for resource in RequestView.FromString(payload).resources[:]:
        for scope in resource.scopes[:]:
            yield envelopes[resource.header, scope.header], scope.items[:]


def read_ids(items: list[bytes], *, has_logs: bool) -> Iterable[tuple[bytes, bytes]]:
    """Return the trace id and span id of each span or log record."""
    if not has_logs:
        columns = ConcatenatedSpansView.FromString(b"".join(items))
        # The columns are aligned unless a span omits or repeats a field.
        if len(columns.trace_ids) == len(columns.span_ids) == len(items):
            return zip(columns.trace_ids[:], columns.span_ids[:], strict=True)
    return map(attrgetter("trace_id", "span_id"), map((LogRecord if has_logs else Span).FromString, items))


def filter_groups(
    groups: Iterable[ScopeGroup], accepts_trace_id: Callable[[bytes], bool], *, has_logs: bool
) -> Iterator[ScopeGroup]:
    for envelope, items in groups:
        ids = read_ids(items, has_logs=has_logs)
        yield envelope, [item for item, (trace_id, _) in zip(items, ids, strict=True) if accepts_trace_id(trace_id)]


def save_blocks(connection: Connection, blocks: Sequence[Block], *, problems_only: bool = False) -> None:
    rows = [
        {
            "received": block.received,
            "oldest": block.oldest,
            "newest": block.newest,
            "size": block.size,
            "terms": block.terms,
            "has_logs": block.has_logs,
            "problems_only": problems_only,
        }
        for block in blocks
    ]
    saved = list(zip(insert_rows_returning_ids(connection, span_blocks, rows), blocks, strict=True))
    insert_rows(connection, span_bodies, [{"block_id": block_id, "body": block.body} for block_id, block in saved])
    trace_rows = [
        {"trace_id": trace_id.hex(), "block_id": block_id} for block_id, block in saved for trace_id in block.trace_ids
    ]
    insert_rows(connection, trace_blocks, trace_rows)


def read_block(connection: Connection, block_id: int) -> Iterator[ScopeGroup]:
    return parse_groups(zstd.decompress(connection.execute(_SELECT_BODY, {"block_id": block_id}).scalar_one()))


def clamp_start_time(start: int, received: int) -> int:
    """Like `timestamps.clamp_timestamp`, for a span's `start` in nanoseconds. `received` is in milliseconds."""
    return start if start <= (received + timestamps.HOUR_MS) * NANOS_PER_MS else received * NANOS_PER_MS


def _build_envelope(headers: _Headers) -> Envelope:
    return Envelope(encode_field(1, headers[0]), encode_field(1, headers[1]))
