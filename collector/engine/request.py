"""A parsed trace request: each span's facts and its encoded bytes."""

from collections import defaultdict

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1 import trace_pb2

from collector.model import Source, Span
from collector.otlp.consumer import ExportResult
from collector.otlp.validation import repair_and_count
from collector.otlp.views import RequestView, SpansView, check_reference_ids, has_field
from collector.otlp.wire import MAX_CACHED_ENVELOPE_BYTES, Envelope, encode_field, encode_request
from collector.semconv import read_encoded_span, read_source, read_span
from collector.semconv.reader import UnevenAttributesError
from collector.support.cache import BoundedCache
from collector.support.faults import FaultCounter

_ZERO_SPAN_ID, _ZERO_TRACE_ID = bytes(8), bytes(16)

type _SortKey = tuple[int, bytes, int]
"""A span's end time, id and index."""


class TraceRequest:
    """Raises `MalformedRequestError` if no part of the payload can be read. Spans are addressed by index."""

    export_result = ExportResult()

    def __init__(self, payload: bytes, faults: FaultCounter) -> None:
        self._faults = faults
        try:
            self._read_spans(payload)
        except DecodeError, UnicodeDecodeError:
            payload, _, self.export_result = repair_and_count("traces", payload)
            self._read_spans(payload)

    def extract_span(self, index: int) -> tuple[Envelope, bytes]:
        """Remove a span from the request."""
        self._unmodified_payload = b""
        encoded, self._items[index] = self._items[index], b""
        return self._origins[index][1], encoded

    def encode_remaining_spans(self) -> bytes:
        """A request of the spans that were not extracted."""
        if self._unmodified_payload and self.spans:
            return self._unmodified_payload
        groups = [(envelope, list(filter(None, self._items[first:stop]))) for envelope, first, stop in self._scopes]
        return encode_request([group for group in groups if group[1]])

    def _read_spans(self, payload: bytes) -> None:
        self._unmodified_payload = payload
        self._split_payload(payload)
        self.spans: list[Span] = []
        self.unread_indexes: set[int] = set()
        """The spans on which the reader raised. Only their position in the tree is known."""
        spans, origins = self.spans, self._origins
        sort_keys: defaultdict[bytes, list[_SortKey]] = defaultdict(list)
        has_links = False
        for index, view in enumerate(SpansView.FromString(payload).resources.scopes.spans):
            try:
                try:
                    span = read_span(view, origins[index][0])
                except UnevenAttributesError:
                    span = read_encoded_span(self._items[index], origins[index][0])
            except DecodeError, UnicodeDecodeError:
                raise
            except Exception as error:
                self._faults.record_fault("engine", error)
                self.unread_indexes.add(index)
                span = _read_tree_position(self._items[index], origins[index][0])
            if len(span.id) != 8 or span.id == _ZERO_SPAN_ID or (span.parent_id and len(span.parent_id) != 8):
                raise DecodeError("invalid span id")
            spans.append(span)
            sort_keys[view.trace_id].append((span.end, span.id, index))
            has_links = has_links or has_field(view, "links")
        if has_links:
            check_reference_ids("traces", payload)
        self.by_trace = _order_traces(sort_keys)
        """The indexes of each trace's spans, by end time and id."""

    def _split_payload(self, payload: bytes) -> None:
        self._items: list[bytes] = []
        self._origins: list[tuple[Source, Envelope]] = []
        self._scopes: list[tuple[Envelope, int, int]] = []
        items, origins = self._items, self._origins
        for resource in RequestView.FromString(payload).resources[:]:
            header, schema_url = resource.header, resource.schema_url
            for scope in resource.scopes[:]:
                origin = _ORIGINS[header, schema_url, scope.header, scope.schema_url]
                first = len(items)
                items += scope.items[:]
                origins += [origin] * (len(items) - first)
                self._scopes.append((origin[1], first, len(items)))


def _order_traces(sort_keys: dict[bytes, list[_SortKey]]) -> dict[bytes, list[int]]:
    """A journal record has the held spans last, so a replay must not depend on the order within a request."""
    traces = []
    for trace_id, keys in sort_keys.items():
        if len(trace_id) != 16 or trace_id == _ZERO_TRACE_ID:
            raise DecodeError("invalid trace id")
        keys.sort()
        end, span_id, _ = keys[0]
        traces.append((end, span_id, trace_id, [key[2] for key in keys]))
    traces.sort()
    return {trace_id: indexes for _, _, trace_id, indexes in traces}


def _read_tree_position(encoded: bytes, source: Source) -> Span:
    span = trace_pb2.Span.FromString(encoded)
    start, end = span.start_time_unix_nano, span.end_time_unix_nano
    return Span(span.span_id, span.parent_span_id, span.name, start, end, source, not span.parent_span_id)


def _read_origin(headers: tuple[bytes, str, bytes, str]) -> tuple[Source, Envelope]:
    if sum(map(len, headers)) > MAX_CACHED_ENVELOPE_BYTES:
        _ORIGINS.clear()  # So that it keeps one such key at most.

    def encode_header(header: bytes, schema_url: str) -> bytes:
        return (encode_field(1, header) if header else b"") + (
            encode_field(3, schema_url.encode()) if schema_url else b""
        )

    resource, resource_schema, scope, scope_schema = headers
    return read_source(resource, scope), Envelope(
        encode_header(resource, resource_schema), encode_header(scope, scope_schema)
    )


_ORIGINS: BoundedCache[tuple[bytes, str, bytes, str], tuple[Source, Envelope]] = BoundedCache(_read_origin, 256)
