"""Jaeger JSON, as its UI and `/api/traces` return it. This reverses Jaeger's translation from OTLP."""

from collections import defaultdict
from typing import Any

import msgspec

from collector.otlp.file_formats.attributes import (
    JsonObject,
    convert_attributes,
    convert_span_kind,
    convert_status,
    convert_value,
)

_NANOSECONDS_PER_MICROSECOND = 1000
_VALUE_FIELDS = {"int64": "intValue", "float64": "doubleValue", "bool": "boolValue", "binary": "bytesValue"}


class _Tag(msgspec.Struct):
    key: str
    value: Any = None
    type: str = ""


class _Process(msgspec.Struct, rename="camel"):
    service_name: str = "unknown_service"
    tags: list[_Tag] | None = None


class _Reference(msgspec.Struct, rename={"ref_type": "refType", "trace_id": "traceID", "span_id": "spanID"}):
    ref_type: str
    trace_id: str
    span_id: str


class _Log(msgspec.Struct):
    timestamp: int
    fields: list[_Tag] | None = None


class _Span(msgspec.Struct, rename="camel"):
    trace_id: str = msgspec.field(name="traceID")
    span_id: str = msgspec.field(name="spanID")
    start_time: int
    duration: int = 0
    operation_name: str = ""
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    process_id: str = msgspec.field(name="processID", default="")


class _Trace(msgspec.Struct):
    spans: list[Any]
    processes: dict[str, _Process] | None = None


def get_traces(document: JsonObject) -> list[Any] | None:
    """Return the traces of a response, or `document` itself if it is one trace."""
    traces = document.get("data", [document])
    if not isinstance(traces, list):
        return None
    is_jaeger = not traces or any(isinstance(trace, dict) and trace.keys() >= {"traceID", "spans"} for trace in traces)
    return traces if is_jaeger else None


def convert_trace(raw_trace: object, errors: list[str]) -> JsonObject:
    """Return an OTLP/JSON request with the valid spans, and append a message to `errors` for each invalid one."""
    try:
        trace = msgspec.convert(raw_trace, _Trace)
    except msgspec.ValidationError as error:
        errors.append(f"invalid Jaeger trace: {error}")
        return {}
    spans_by_process: defaultdict[str, defaultdict[tuple[str, str], list[JsonObject]]]
    spans_by_process = defaultdict(lambda: defaultdict(list))
    for index, raw_span in enumerate(trace.spans):
        try:
            span = msgspec.convert(raw_span, _Span, strict=False)
        except msgspec.ValidationError as error:
            errors.append(f"invalid Jaeger span at index {index}: {error}")
            continue
        tags = _index_tags(span.tags)
        scope = (
            _pop_text(tags, "otel.scope.name", "otel.library.name"),
            _pop_text(tags, "otel.scope.version", "otel.library.version"),
        )
        spans_by_process[span.process_id][scope].append(_convert_span(span, tags))
    return {
        "resourceSpans": [
            {
                "resource": _convert_process((trace.processes or {}).get(process_id, _Process())),
                "scopeSpans": [
                    {"scope": {"name": name, "version": version}, "spans": spans}
                    for (name, version), spans in spans_by_scope.items()
                ],
            }
            for process_id, spans_by_scope in spans_by_process.items()
        ]
    }


def _convert_process(process: _Process) -> JsonObject:
    tags = _index_tags(process.tags)
    tags.pop("service.name", None)
    return {"attributes": convert_attributes({"service.name": process.service_name}) + _convert_tags(tags)}


def _convert_span(span: _Span, tags: dict[str, _Tag]) -> JsonObject:
    references = span.references or []
    # As in Jaeger, FOLLOWS_FROM identifies the parent if no CHILD_OF reference is in the same trace.
    parent = min(
        (reference for reference in references if reference.trace_id.zfill(32) == span.trace_id.zfill(32)),
        key=lambda reference: reference.ref_type != "CHILD_OF",
        default=None,
    )
    status_code = _pop_text(tags, "otel.status_code")
    if "error" in tags and str(tags["error"].value).lower() == "true":
        del tags["error"]
        status_code = "error"
    return {
        **_convert_ids(span),
        "parentSpanId": parent.span_id.zfill(16) if parent else None,
        "name": span.operation_name,
        "kind": convert_span_kind(_pop_text(tags, "span.kind")),
        "traceState": _pop_text(tags, "w3c.tracestate"),
        "status": convert_status(status_code, _pop_text(tags, "otel.status_description")),
        "startTimeUnixNano": span.start_time * _NANOSECONDS_PER_MICROSECOND,
        "endTimeUnixNano": (span.start_time + span.duration) * _NANOSECONDS_PER_MICROSECOND,
        "attributes": _convert_tags(tags),
        "events": [_convert_log(log) for log in span.logs or ()],
        "links": [_convert_ids(reference) for reference in references if reference is not parent],
    }


def _convert_ids(source: _Span | _Reference) -> JsonObject:
    """Jaeger omits leading zeros, such as the high half of a 64-bit trace id."""
    return {"traceId": source.trace_id.zfill(32), "spanId": source.span_id.zfill(16)}


def _convert_log(log: _Log) -> JsonObject:
    fields = _index_tags(log.fields)
    # Older translators store the event's name under `message`.
    name = _pop_text(fields, "event" if "event" in fields else "message")
    return {
        "timeUnixNano": log.timestamp * _NANOSECONDS_PER_MICROSECOND,
        "name": name,
        "attributes": _convert_tags(fields),
    }


def _index_tags(tags: list[_Tag] | None) -> dict[str, _Tag]:
    return {tag.key: tag for tag in tags or ()}


def _pop_text(tags: dict[str, _Tag], *keys: str) -> str:
    """Remove all of `keys` from `tags`, and return the first one's value."""
    values = [str(tags.pop(key).value) for key in keys if key in tags]
    return values[0] if values else ""


def _convert_tags(tags: dict[str, _Tag]) -> list[JsonObject]:
    """Use the declared type, because a float64 can be written as `1` and a large int64 as a string."""
    return [
        {
            "key": key,
            "value": {field: tag.value} if (field := _VALUE_FIELDS.get(tag.type)) else convert_value(tag.value),
        }
        for key, tag in tags.items()
    ]
