"""Operations on the spans and log records of a request, by trace."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import (
    SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK,
    SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK,
    Span,
)

from collector.exporter import Signal
from collector.otlp.enrich import encode_span_attributes
from collector.otlp.views import RequestView, SpansView, SpanView
from collector.otlp.wire import Envelope, encode_request

NO_TRACE_ID = b""

_TRACE_ID_PREFIX = b"\x0a\x10"
"""The tag and length of `Span.trace_id`, which serializers write first."""
_ENTRY_SPAN_KINDS = (Span.SPAN_KIND_SERVER, Span.SPAN_KIND_CONSUMER)
_VERDICT_KEY = b"triage.run.verdict"


def group_by_trace(signal: Signal, payload: bytes) -> dict[Envelope, dict[bytes, list[bytes]]]:
    """Return the encoded items by envelope and trace id. `NO_TRACE_ID` has the log records without a trace id."""
    get_trace_id = _get_span_trace_id if signal == "traces" else _get_log_trace_id
    groups: dict[Envelope, dict[bytes, list[bytes]]] = {}
    for envelope, items in _iter_item_groups(payload):
        group = groups.setdefault(envelope, defaultdict(list))
        for item in items:
            group[get_trace_id(item)].append(item)
    return groups


def list_finished_traces_without_runs(payload: bytes) -> list[bytes]:
    """The ids of the traces in which no span has a verdict, and every span's parent is present or remote."""
    span_ids: set[tuple[bytes, bytes]] = set()
    parent_ids: set[tuple[bytes, bytes]] = set()
    excluded_ids: set[bytes] = set()
    for span in SpansView.FromString(payload).resources.scopes.spans:
        span_ids.add((span.trace_id, span.span_id))
        if not _is_local_root(span):
            parent_ids.add((span.trace_id, span.parent_span_id))
        if _VERDICT_KEY in span.attributes.keys:
            excluded_ids.add(span.trace_id)
    excluded_ids.update(trace_id for trace_id, _ in parent_ids - span_ids)
    return list({trace_id for trace_id, _ in span_ids} - excluded_ids)


def add_sample_rate(payload: bytes, rate: float) -> bytes:
    """Add `triage.sample.rate` to each local root, and to each span that carries a run's verdict."""
    attribute = encode_span_attributes({"triage.sample.rate": rate})
    return encode_request(
        (envelope, [item + attribute if _takes_sample_rate(SpanView.FromString(item)) else item for item in items])
        for envelope, items in _iter_item_groups(payload)
    )


def _iter_item_groups(payload: bytes) -> Iterator[tuple[Envelope, list[bytes]]]:
    for resource in RequestView.FromString(payload).resources:
        scopes = resource.scopes[:]
        resource.ClearField("scopes")
        resource_fields = resource.SerializeToString()
        for scope in scopes:
            items = scope.items[:]
            scope.ClearField("items")
            yield Envelope(resource_fields, scope.SerializeToString()), items


def _takes_sample_rate(span: Any) -> bool:
    return _is_local_root(span) or _VERDICT_KEY in span.attributes.keys


def _is_local_root(span: Any) -> bool:
    if not any(span.parent_span_id):
        return True
    if span.flags & SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK:
        return bool(span.flags & SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK)
    return span.kind in _ENTRY_SPAN_KINDS


def _get_span_trace_id(item: bytes) -> bytes:
    return item[2:18] if item.startswith(_TRACE_ID_PREFIX) else SpanView.FromString(item).trace_id


def _get_log_trace_id(item: bytes) -> bytes:
    trace_id = LogRecord.FromString(item).trace_id
    return trace_id if any(trace_id) else NO_TRACE_ID
