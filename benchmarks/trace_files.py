"""Writes protobuf requests in each file format that the commands read."""

import gzip
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from collector.otlp.json_codec import encode_json_request

_JAEGER_TYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}


def _iter_spans(payloads: list[bytes]) -> Iterator[tuple[Any, Span]]:
    """Yield each span with its resource."""
    for payload in payloads:
        for batch in ExportTraceServiceRequest.FromString(payload).resource_spans:
            yield from ((batch.resource, span) for scope in batch.scope_spans for span in scope.spans)


def _decode_value(value: Any) -> Any:
    kind = value.WhichOneof("value")
    return [*map(_decode_value, value.array_value.values)] if kind == "array_value" else kind and getattr(value, kind)


def _decode_attributes(owner: Any) -> dict[str, Any]:
    return {attribute.key: _decode_value(attribute.value) for attribute in owner.attributes}


def _convert_to_otlp(payload: bytes) -> Any:
    return json.loads(encode_json_request("traces", payload))


def _convert_to_tags(attributes: dict[str, Any]) -> list[Any]:
    return [
        {"key": key, "type": _JAEGER_TYPES[type(value)], "value": value}
        if type(value) in _JAEGER_TYPES
        else {"key": key, "type": "string", "value": json.dumps(value)}
        for key, value in attributes.items()
    ]


def _convert_to_jaeger_span(span: Span) -> dict[str, Any]:
    trace_id, is_error = span.trace_id.hex(), span.status.code == Status.STATUS_CODE_ERROR
    parent = {"refType": "CHILD_OF", "traceID": trace_id, "spanID": span.parent_span_id.hex()}
    status = {"error": True, "otel.status_description": span.status.message} if is_error else {}
    return {
        "traceID": trace_id,
        "spanID": span.span_id.hex(),
        "operationName": span.name,
        "references": [parent] if span.parent_span_id else [],
        "startTime": span.start_time_unix_nano // 1000,
        "duration": (span.end_time_unix_nano - span.start_time_unix_nano) // 1000,
        "tags": _convert_to_tags(_decode_attributes(span) | status),
        "logs": [
            {
                "timestamp": event.time_unix_nano // 1000,
                "fields": _convert_to_tags({"event": event.name} | _decode_attributes(event)),
            }
            for event in span.events
        ],
        "processID": "p1",
    }


def _convert_to_jaeger(payloads: list[bytes]) -> dict[str, Any]:
    traces: defaultdict[str, dict[str, Any]] = defaultdict(lambda: {"spans": []})
    for resource, span in _iter_spans(payloads):
        trace, attributes = traces[span.trace_id.hex()], _decode_attributes(resource)
        process = {"serviceName": attributes.pop("service.name", ""), "tags": _convert_to_tags(attributes)}
        trace["processes"] = {"p1": process}
        trace["spans"].append(_convert_to_jaeger_span(span))
    return {"data": [{"traceID": trace_id, **trace} for trace_id, trace in traces.items()]}


def _format_time(unix_ns: int) -> str:
    return datetime.fromtimestamp(unix_ns / 1e9, UTC).isoformat()


def _convert_to_console(resource: Any, span: Span) -> dict[str, Any]:
    return {
        "name": span.name,
        "context": {"trace_id": f"0x{span.trace_id.hex()}", "span_id": f"0x{span.span_id.hex()}"},
        "kind": Span.SpanKind.Name(span.kind).replace("SPAN_KIND_", "SpanKind."),
        "parent_id": f"0x{span.parent_span_id.hex()}" if span.parent_span_id else None,
        "start_time": _format_time(span.start_time_unix_nano),
        "end_time": _format_time(span.end_time_unix_nano),
        "status": {
            "status_code": Status.StatusCode.Name(span.status.code).removeprefix("STATUS_CODE_"),
            "description": span.status.message,
        },
        "attributes": _decode_attributes(span),
        "events": [
            {
                "name": event.name,
                "timestamp": _format_time(event.time_unix_nano),
                "attributes": _decode_attributes(event),
            }
            for event in span.events
        ],
        "resource": {"attributes": _decode_attributes(resource)},
    }


def encode_documents(documents: Iterable[Any], indent: int | None = None) -> bytes:
    return "".join(json.dumps(document, indent=indent) + "\n" for document in documents).encode()


ENCODERS: dict[str, Callable[[list[bytes]], bytes]] = {
    "otlp_lines": lambda payloads: encode_documents(map(_convert_to_otlp, payloads)),
    "otlp_gzip": lambda payloads: gzip.compress(ENCODERS["otlp_lines"](payloads), 1),
    "otlp_array": lambda payloads: encode_documents([[*map(_convert_to_otlp, payloads)]]),
    "otlp_indented": lambda payloads: encode_documents([_convert_to_otlp(b"".join(payloads))], 2),
    "protobuf": b"".join,
    "jaeger": lambda payloads: encode_documents([_convert_to_jaeger(payloads)]),
    "tempo": lambda payloads: encode_documents([{"batches": _convert_to_otlp(b"".join(payloads))["resourceSpans"]}]),
    "console": lambda payloads: encode_documents((_convert_to_console(*pair) for pair in _iter_spans(payloads)), 4),
}
