"""Reads one trace: its runs, findings and spans, merged across all sidecars that received a part of it."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from sqlalchemy import Connection

from exporters.triage.store import findings, runs, trace_data
from exporters.triage.store.exceptions import NotFoundError
from exporters.triage.store.findings import Finding
from exporters.triage.store.queries import Input, TraceId
from exporters.triage.store.runs import RunRecord, StoredRun
from exporters.triage.store.span_records import SpanRecord, StoredSpan, build_span_record

SpanId = Annotated[str, Meta(pattern="^[0-9a-fA-F]{16}$")]


class TraceQuery(Input, kw_only=True):
    attributes: Annotated[bool, Meta(description="False omits attributes, events and stack traces.")] = True
    limit: Annotated[int, Meta(ge=1, le=20_000, description="The maximum number of spans per page.")] = 10_000
    cursor: Annotated[str, Meta(pattern="^[0-9]{1,9}$")] | None = None


class Trace(Struct):
    trace_id: str
    runs: list[RunRecord]
    findings: list[Finding]
    span_count: int
    spans: list[SpanRecord]
    next: str | None


def get_trace(connection: Connection, trace_id: TraceId, query: TraceQuery) -> Trace:
    trace_id = trace_id.lower()
    closed_runs = runs.load_stored_runs(connection, [trace_id])
    trace_findings = findings.list_trace_findings(connection, trace_id)
    spans = _load_spans(connection, trace_id)
    if not (spans or closed_runs or trace_findings):
        raise NotFoundError("trace")
    start_index = int(query.cursor or 0)
    end_index = start_index + query.limit
    sorted_spans = sorted(spans.values(), key=lambda stored: (stored.span.start_time_unix_nano, stored.span.span_id))
    return Trace(
        trace_id=trace_id,
        runs=runs.list_trace_runs(connection, trace_id),
        findings=trace_findings,
        span_count=len(spans),
        spans=_build_records_with_costs(
            sorted_spans[start_index:end_index], closed_runs, with_attributes=query.attributes
        ),
        next=str(end_index) if end_index < len(spans) else None,
    )


def get_span(connection: Connection, trace_id: TraceId, span_id: SpanId) -> SpanRecord:
    trace_id, span_id_bytes = trace_id.lower(), bytes.fromhex(span_id)
    stored = _load_spans(connection, trace_id, span_id_bytes).get(span_id_bytes)
    if stored is None:
        raise NotFoundError("span")
    return _build_records_with_costs([stored], runs.load_stored_runs(connection, [trace_id]), with_attributes=True)[0]


def _load_spans(connection: Connection, trace_id: str, span_id: bytes | None = None) -> dict[bytes, StoredSpan]:
    spans: dict[bytes, StoredSpan] = {}
    for item in trace_data.load_traces(connection, [trace_id])[trace_id].spans:
        if span_id in (None, item.span_id):
            stored = StoredSpan(item.envelope.resource, item.encoded, Span.FromString(item.encoded))
            keep_largest_copy(spans, item.span_id, stored)
    return spans


def keep_largest_copy(spans: dict[bytes, StoredSpan], key: bytes, copy: StoredSpan) -> None:
    """Keep the larger copy of a span; copies differ only in the attributes that processors added."""
    if key not in spans or len(copy.encoded) > len(spans[key].encoded):
        spans[key] = copy


def _build_records_with_costs(
    spans: Iterable[StoredSpan], closed_runs: list[StoredRun], *, with_attributes: bool
) -> list[SpanRecord]:
    costs = {call.span_id: call.cost_usd for run in closed_runs for call in run.event.model_calls}
    records = [build_span_record(stored, with_attributes=with_attributes) for stored in spans]
    for record in records:
        if record.model:
            record.model.cost_usd = costs.get(record.span_id)
    return records
