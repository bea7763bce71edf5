"""Small OTLP requests, valid or malformed."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from collector.otlp.wire import encode_field

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
SPAN_ID = "b7ad6b7169203331"


def build_span_bytes(name="a", **fields):
    ids = {"trace_id": bytes.fromhex(TRACE_ID), "span_id": bytes.fromhex(SPAN_ID)}
    return Span(name=name, **ids | fields).SerializeToString()


def build_request_bytes(*items, resource=b"", scope=b""):
    """A request of any signal around encoded items, which need not be valid."""
    entry = (encode_field(1, scope) if scope else b"") + b"".join(encode_field(2, item) for item in items)
    return encode_field(1, (encode_field(1, resource) if resource else b"") + encode_field(2, entry))


def build_span_json(name="a", **fields):
    return {"traceId": TRACE_ID, "spanId": SPAN_ID, "name": name} | fields


def build_request_json(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def parse_spans(payload):
    request = ExportTraceServiceRequest.FromString(payload)
    return [span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans]


def parse_span_names(payload):
    return [span.name for span in parse_spans(payload)]
