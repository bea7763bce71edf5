"""Divides an OTLP request into blocks. A block is compressed, and has metadata that lets a search skip it."""

from collections.abc import Iterable, Iterator
from compression import zstd

from collector.otlp.wire import decode_varint, encode_request
from exporters.triage.store import blocks, terms
from exporters.triage.store.block_views import SpanColumnsView
from exporters.triage.store.blocks import Block, ScopeGroup

BLOCK_BYTES = 384 * 1024
"""Larger blocks compress better and need fewer rows, but reading one span decompresses its whole block."""
_RESOURCE_TAG = 0x0A


def split_request(payload: bytes) -> Iterator[list[bytes]]:
    """Yield the requests of each block, which concatenate to one. A cut between resources needs no parsing."""
    requests: list[bytes] = []
    start = block_start = 0
    while start < len(payload):
        end = _find_resource_end(payload, start)
        if end - start > BLOCK_BYTES:
            if requests:
                yield requests
            yield from ([request] for request in pack_groups(blocks.parse_groups(payload[start:end])))
            requests, block_start = [], end
        else:
            if end - block_start > BLOCK_BYTES:
                yield requests
                requests, block_start = [], start
            requests.append(payload[start:end])
        start = end
    if requests:
        yield requests


def pack_groups(groups: Iterable[ScopeGroup]) -> Iterator[bytes]:
    """Encode `groups` as requests of about `BLOCK_BYTES`."""
    block_groups: list[ScopeGroup] = []
    byte_count = 0
    for envelope, items in groups:
        start_index = 0
        for end_index, item in enumerate(items, 1):
            byte_count += len(item)
            if byte_count >= BLOCK_BYTES:
                yield encode_request([*block_groups, (envelope, items[start_index:end_index])])
                block_groups, byte_count, start_index = [], 0, end_index
        if start_index < len(items):
            block_groups.append((envelope, items[start_index:]))
    if block_groups:
        yield encode_request(block_groups)


def build_blocks(requests: Iterable[bytes], received: int, *, has_logs: bool) -> list[Block]:
    """Return a block for each of `requests` that has an item."""
    compressor = zstd.ZstdCompressor(level=1)
    build_block = _build_log_block if has_logs else _build_span_block
    new_blocks = (
        build_block(request, compressor.compress(request, compressor.FLUSH_FRAME), received) for request in requests
    )
    return [block for block in new_blocks if block.trace_ids]


def _find_resource_end(payload: bytes, start: int) -> int:
    """Return the end of the resource at `start`, or of `payload` if another field is there."""
    if payload[start] != _RESOURCE_TAG:
        return len(payload)
    size, content_start = decode_varint(payload, start + 1)
    return content_start + size


def _build_log_block(request: bytes, body: bytes, received: int) -> Block:
    groups = blocks.parse_groups(request)
    trace_ids = {trace_id for _, items in groups for trace_id, _ in blocks.read_ids(items, has_logs=True)}
    return Block(body, b"", trace_ids, received, oldest=0, newest=0, has_logs=True)


def _build_span_block(request: bytes, body: bytes, received: int) -> Block:
    resources = SpanColumnsView.FromString(request).resources
    columns = resources.scopes.spans
    starts, trace_ids = columns.starts[:], columns.trace_ids[:]
    if not starts or len(starts) < len(trace_ids):
        starts.append(0)  # Protobuf omits a zero value.
    if blocks.clamp_start_time(max(starts), received) != max(starts):
        starts = [blocks.clamp_start_time(start, received) for start in starts]
    attributes = {*columns.attributes[:], *resources.header.attributes[:]}
    block_terms = terms.build_block_terms(attributes, set(columns.statuses[:]))
    return Block(body, block_terms, set(trace_ids), received, oldest=min(starts), newest=max(starts))
