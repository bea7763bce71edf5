"""A stored trace as OTLP/JSON."""

from typing import Annotated, Any

from msgspec import Meta, Struct, json
from sqlalchemy import Connection

from collector.otlp.json_codec import encode_json_request
from exporters.triage.store import runs, trace_data
from exporters.triage.store.exceptions import NotFoundError
from exporters.triage.store.queries import TraceId


class TraceExport(Struct):
    traces: Annotated[dict[str, Any] | None, Meta(description="An OTLP/JSON request. Null if no span is retained.")]
    logs: Annotated[dict[str, Any] | None, Meta(description="An OTLP/JSON request. Null if there is no log record.")]


def export_trace(connection: Connection, trace_id: TraceId) -> TraceExport:
    spans, logs = trace_data.load_payloads(connection, trace_id.lower())
    if not (spans or runs.load_stored_runs(connection, [trace_id.lower()])):
        raise NotFoundError("trace")
    return TraceExport(
        json.decode(encode_json_request("traces", spans)) if spans else None,
        json.decode(encode_json_request("logs", logs)) if logs else None,
    )
