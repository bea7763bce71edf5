"""Searches spans across all traces, newest first."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span
from sqlalchemy import ColumnElement, Connection, or_, select

from collector.model import Kind
from collector.semconv import read_encoded_span
from exporters.triage.store import blocks, terms
from exporters.triage.store.queries import Limit, Page, Ranged
from exporters.triage.store.schema import span_blocks
from exporters.triage.store.span_records import SpanRecord, SpanStatus, StoredSpan, build_span_record, get_span_status
from exporters.triage.store.sql import contains_bytes
from exporters.triage.store.traces import keep_largest_copy

MAX_BLOCKS_READ = 120
MAX_SPANS_CLASSIFIED = 5000
"""At either limit a page ends early with a `next` cursor, so that an unindexed filter cannot block other requests."""
_MAX_START_NANOS = 2**63 - 1


class SpanQuery(Ranged, kw_only=True):
    kind: Kind | None = None
    status: SpanStatus | None = None
    attribute: Annotated[
        list[Annotated[str, Meta(pattern="^[^=]+=")]],
        Meta(max_length=10, description="KEY=VALUE, on the span or its resource. Repeat it to require several."),
    ] = []  # noqa: RUF012
    attributes: Annotated[bool, Meta(description="False omits attributes, events and stack traces.")] = True
    limit: Limit = 50
    cursor: Annotated[str, Meta(pattern="^[0-7][0-9a-f]{63}$")] | None = None


def search_spans(connection: Connection, query: SpanQuery) -> Page[SpanRecord]:
    """A span's sort key is its start time, trace id and span id as bytes. A page has the keys just below the cursor."""
    search = _SpanSearch(query)
    resume_key = None
    for block_count, (block_id, received, newest) in enumerate(search.iter_candidate_blocks(connection)):
        block_upper_bound = (newest + 1).to_bytes(8) + bytes(24)
        if block_upper_bound <= search.lower_bound:
            break
        if (
            block_count >= MAX_BLOCKS_READ or search.classified_count >= MAX_SPANS_CLASSIFIED
        ) and block_upper_bound < search.upper_bound:
            resume_key = block_upper_bound
            break
        search.scan_block(blocks.read_block(connection, block_id), received)

    final_keys = [
        sort_key for sort_key in sorted(search.matches_by_key, reverse=True) if sort_key >= (resume_key or b"")
    ]
    page_keys = final_keys[: query.limit]
    next_key = page_keys[-1] if len(final_keys) > len(page_keys) else resume_key
    items = [
        build_span_record(search.matches_by_key[sort_key], with_attributes=query.attributes) for sort_key in page_keys
    ]
    return Page(items, next_key.hex() if next_key else None)


def _encode_time(timestamp: int) -> bytes:
    """Return the lowest sort key of the spans that start at `timestamp`."""
    return min(timestamp * blocks.NANOS_PER_MS, _MAX_START_NANOS).to_bytes(8)


class _SpanSearch:
    def __init__(self, query: SpanQuery) -> None:
        self._query = query
        self._filters = [terms.AttributeFilter.parse_text(text) for text in query.attribute]
        self.matches_by_key: dict[bytes, StoredSpan] = {}
        self.classified_count = 0
        self.upper_bound = bytes.fromhex(query.cursor) if query.cursor else _encode_time(query.until)
        self.lower_bound = _encode_time(query.since)
        """The lowest sort key that can be on the page. It increases once the page is full."""

    def iter_candidate_blocks(self, connection: Connection) -> Iterator[tuple[int, int, int]]:
        """Yield the blocks that may contain a match, newest first. The rest is queried only past `MAX_BLOCKS_READ`."""
        columns = span_blocks.c
        statement = select(columns.id, columns.received, columns.newest).where(
            columns.newest >= int.from_bytes(self.lower_bound[:8]),
            columns.oldest <= int.from_bytes(self.upper_bound[:8]),
            ~columns.has_logs,
            *self._build_index_conditions(connection),
        )
        statement = statement.order_by(columns.newest.desc(), columns.id.desc())
        first_rows = connection.execute(statement.limit(MAX_BLOCKS_READ + 1)).all()
        yield from first_rows
        if len(first_rows) > MAX_BLOCKS_READ:
            yield from connection.execute(statement.offset(len(first_rows))).all()

    def scan_block(self, groups: Iterator[blocks.ScopeGroup], received: int) -> None:
        for envelope, items in groups:
            resource = ResourceSpans.FromString(envelope.resource).resource
            span_filters = [
                attribute_filter
                for attribute_filter in self._filters
                if not any(map(attribute_filter.matches_attribute, resource.attributes))
            ]
            for attribute_filter in span_filters:
                needles = attribute_filter.get_needles()
                items = [encoded for encoded in items if any(needle in encoded for needle in needles)]
            if self._query.status == "error":
                items = [encoded for encoded in items if terms.may_have_failed(encoded)]
            for encoded in reversed(items):
                span = Span.FromString(encoded)
                start = blocks.clamp_start_time(span.start_time_unix_nano, received)
                sort_key = start.to_bytes(8) + span.trace_id + span.span_id
                if self.lower_bound <= sort_key < self.upper_bound:
                    stored = StoredSpan(envelope.resource, encoded, span)
                    if self._matches_span(stored, span_filters):
                        keep_largest_copy(self.matches_by_key, sort_key, stored)
        if len(self.matches_by_key) > self._query.limit:
            top_keys = sorted(self.matches_by_key, reverse=True)[: self._query.limit + 1]
            self.matches_by_key, self.lower_bound = (
                {sort_key: self.matches_by_key[sort_key] for sort_key in top_keys},
                top_keys[-1],
            )

    def _matches_span(self, stored: StoredSpan, filters: list[terms.AttributeFilter]) -> bool:
        if self._query.status and get_span_status(stored) != self._query.status:
            return False
        if not all(
            any(map(attribute_filter.matches_attribute, stored.span.attributes)) for attribute_filter in filters
        ):
            return False
        if self._query.kind is None:
            return True
        self.classified_count += 1
        return read_encoded_span(stored.encoded).kind == self._query.kind

    def _build_index_conditions(self, connection: Connection) -> list[ColumnElement[bool]]:
        term_groups = [attribute_filter.get_terms() for attribute_filter in self._filters]
        if self._query.status == "error":
            term_groups.append([terms.FAILED_TERM])
        return [
            or_(*(contains_bytes(connection, span_blocks.c.terms, term) for term in term_group))
            for term_group in term_groups
            if term_group
        ]
