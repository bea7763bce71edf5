import base64
import io
import json
import tracemalloc

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import ConsoleLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from collector.errors import UserError
from collector.otlp.files import read_requests
from collector.testing import attributes_of

TRACE_ID, SPAN_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "00f067aa0ba902b7", "b7ad6b7169203331"
START_NS = 1_800_000_000_000_000_000


@pytest.fixture
def read_text(tmp_path):
    """Return a function that reads its argument from a file, and returns the requests and the error message."""

    def read_content(content):
        (path := tmp_path / "spans.json").write_text(content if isinstance(content, str) else json.dumps(content))
        requests = []
        try:
            requests.extend(read_requests([str(path)]))
        except UserError as error:
            return requests, str(error)
        return requests, None

    return read_content


def parse_resource_spans(requests):
    payload = b"".join(request.payload for request in requests if request.signal == "traces")
    return ExportTraceServiceRequest.FromString(payload).resource_spans


def list_spans(resource_spans):
    return [*scope.spans for resource in resource_spans for scope in resource.scope_spans]


def list_names(requests):
    return [span.name for span in list_spans(parse_resource_spans(requests))]


def build_tag(key, value, value_type="string"):
    return {"key": key, "type": value_type, "value": value}


def build_jaeger_trace(*names, **fields):
    ids = {"traceID": TRACE_ID, "spanID": SPAN_ID, "processID": "p1"}
    spans = [{**ids, "operationName": name, "startTime": START_NS // 1000, "duration": 5, **fields} for name in names]
    process = {"serviceName": "shop", "tags": [build_tag("service.version", "2")]}
    return {"traceID": TRACE_ID, "spans": spans, "processes": {"p1": process}, "warnings": None}


def test_jaeger_span_is_converted(read_text):
    tags = [
        build_tag("otel.scope.name", "library"),
        build_tag("span.kind", "client"),
        build_tag("error", True, "bool"),
        build_tag("otel.status_description", "timed out"),
        build_tag("tokens", "9007199254740993", "int64"),
        build_tag("ratio", 1, "float64"),
    ]
    references = [
        {"refType": "FOLLOWS_FROM", "traceID": "abc", "spanID": "1"},
        {"refType": "CHILD_OF", "traceID": TRACE_ID, "spanID": PARENT_ID},
    ]
    logs = [{"timestamp": 7, "fields": [build_tag("event", "exception"), build_tag("exception.type", "Timeout")]}]
    jaeger_trace = build_jaeger_trace("fetch", spanID=SPAN_ID.lstrip("0"), tags=tags, references=references, logs=logs)

    requests, error = read_text({"data": [jaeger_trace], "total": 0, "errors": None})

    (resource,) = parse_resource_spans(requests)
    (span,) = list_spans([resource])
    assert error is None
    assert attributes_of(resource.resource, "") == {"service.name": "shop", "service.version": "2"}
    assert resource.scope_spans[0].scope.name == "library"
    assert (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()) == (TRACE_ID, SPAN_ID, PARENT_ID)
    assert (span.start_time_unix_nano, span.end_time_unix_nano) == (START_NS, START_NS + 5000)
    assert (span.kind, span.status.code, span.status.message) == (span.SPAN_KIND_CLIENT, 2, "timed out")
    assert repr(attributes_of(span, "")) == repr({"tokens": 9007199254740993, "ratio": 1.0})
    assert [(event.name, attributes_of(event, "")) for event in span.events] == [
        ("exception", {"exception.type": "Timeout"})
    ]
    assert [int.from_bytes(link.trace_id) for link in span.links] == [0xABC]


def test_jaeger_error_tag_of_false_is_no_error(read_text):
    requests, _ = read_text(build_jaeger_trace("fetch", tags=[build_tag("error", False, "bool")]))

    assert [span.status.code for span in list_spans(parse_resource_spans(requests))] == [0]


JAEGER_TRACES = [build_jaeger_trace("a"), build_jaeger_trace("b")]
JAEGER_LAYOUTS = {
    "a response": json.dumps({"data": JAEGER_TRACES}),
    "pretty-printed": json.dumps({"data": JAEGER_TRACES, "total": 0}, indent=4),
    "another key first": json.dumps({"total": 0, "data": JAEGER_TRACES}),
    "an array of traces": json.dumps(JAEGER_TRACES),
    "a trace per line": "\n".join(map(json.dumps, JAEGER_TRACES)),
    "concatenated responses": "".join(json.dumps({"data": [item]}) for item in JAEGER_TRACES),
}


@pytest.mark.parametrize("content", JAEGER_LAYOUTS.values(), ids=JAEGER_LAYOUTS)
def test_jaeger_layouts(read_text, content):
    requests, error = read_text(content)

    assert (list_names(requests), error) == (["a", "b"], None)


def test_invalid_jaeger_span_is_reported_and_the_others_are_read(read_text):
    jaeger_trace = build_jaeger_trace("a", "b", "c")
    jaeger_trace["spans"][1]["startTime"] = "yesterday"

    requests, error = read_text({"data": [jaeger_trace]})

    assert list_names(requests) == ["a", "c"]
    assert "line 1: invalid Jaeger span at index 1" in error
    assert "startTime" in error


def test_lone_surrogate_in_a_converted_format_is_replaced(read_text):
    trace = build_jaeger_trace("a\ud800", **{"\udc00": 1})

    requests, error = read_text({"data": [trace | {"\ud800": 1}]})

    assert (list_names(requests), error) == (["a\ufffd"], None)


def test_truncated_download_keeps_its_complete_traces(read_text):
    content = JAEGER_LAYOUTS["pretty-printed"][:-150].rstrip()

    requests, error = read_text(content)

    assert list_names(requests) == ["a"]
    assert f"line {len(content.splitlines())}: not valid JSON" in error


def test_jaeger_memory_is_independent_of_file_size(tmp_path):
    (path := tmp_path / "spans.json").write_text(json.dumps({"data": [build_jaeger_trace("a" * 100_000)] * 300}))
    tracemalloc.start()
    try:
        request_count = sum(1 for _ in read_requests([str(path)]))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert request_count == 300
    assert peak_bytes < 6_000_000


def encode_base64(hex_id):
    return base64.b64encode(bytes.fromhex(hex_id)).decode()


TEMPO_SPAN = {
    "traceId": encode_base64(TRACE_ID),
    "spanId": encode_base64(SPAN_ID),
    "kind": "SPAN_KIND_SERVER",
    "startTimeUnixNano": START_NS,
    "status": {"code": "STATUS_CODE_ERROR"},
    "events": [{"name": "", "attributes": [{"key": "exception.type", "value": {"stringValue": "Timeout"}}]}, {}],
}
BATCHES = [{"scopeSpans": [{"scope": {"name": "library"}, "spans": [TEMPO_SPAN]}]}]
LEGACY_BATCHES = [
    {"instrumentationLibrarySpans": [{"spans": [TEMPO_SPAN], "instrumentationLibrary": {"name": "library"}}]}
]
TEMPO_LAYOUTS = {
    "a Grafana download": {"batches": LEGACY_BATCHES},
    "the legacy scope field in OTLP": {"resourceSpans": LEGACY_BATCHES},
    "the v1 API": {"batches": BATCHES},
    "the v2 API": {"trace": {"resourceSpans": BATCHES}, "metrics": {}},
}


@pytest.mark.parametrize("document", TEMPO_LAYOUTS.values(), ids=TEMPO_LAYOUTS)
def test_tempo_layouts(read_text, document):
    requests, error = read_text(document)

    (resource,) = parse_resource_spans(requests)
    (span,) = list_spans([resource])
    assert (error, resource.scope_spans[0].scope.name) == (None, "library")
    assert (span.trace_id.hex(), span.span_id.hex(), span.start_time_unix_nano) == (TRACE_ID, SPAN_ID, START_NS)
    assert (span.kind, span.status.code) == (span.SPAN_KIND_SERVER, 2)
    assert [event.name for event in span.events] == ["exception", ""]


@pytest.fixture(scope="module")
def console_export():
    """Return the console exporter's text for each of two spans, and the same spans in OTLP."""
    output, memory_exporter = io.StringIO(), InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=output)))
    provider.add_span_processor(SimpleSpanProcessor(memory_exporter))
    tracer = provider.get_tracer("library")
    attributes = {"text": 'é "{', "count": 3, "ratio": float("inf"), "flag": False, "reasons": ["stop"]}
    root = tracer.start_span("root", start_time=START_NS)
    child = tracer.start_span(
        "child", trace.set_span_in_context(root), trace.SpanKind.CLIENT, attributes, start_time=START_NS + 123_000
    )
    child.add_event("exception", {"exception.type": "Timeout"}, START_NS + 500_000)
    child.set_status(trace.StatusCode.ERROR, "timed out")
    child.end(START_NS + 900_000)
    child_text = output.getvalue()
    root.end(START_NS + 10**9)
    provider.shutdown()
    return child_text, output.getvalue().removeprefix(child_text), encode_spans(memory_exporter.get_finished_spans())


def test_console_output_equals_the_otlp_export(read_text, console_export):
    child_text, root_text, otlp_request = console_export
    expected_spans = list_spans(otlp_request.resource_spans)
    for span in expected_spans:
        span.ClearField("flags")

    requests, error = read_text(child_text + root_text)

    resource_spans = parse_resource_spans(requests)
    assert (list_spans(resource_spans), error) == (expected_spans, None)
    assert resource_spans[0].resource == otlp_request.resource_spans[0].resource


PROGRAM_OUTPUTS = [
    "Answer: 42\n",
    "\n\x1b[32mINFO\x1b[0m ready\n",
    "[step 1\n",
    "{'a': 1}\n",
    '{"a": 1}\n',
    "no line end",
]


@pytest.mark.parametrize("program_output", PROGRAM_OUTPUTS)
def test_program_output_between_console_spans_is_skipped(read_text, console_export, program_output):
    child_text, root_text, _ = console_export

    requests, error = read_text(program_output.join(["", child_text, root_text, ""]))

    assert (list_names(requests), error) == (["child", "root"], None)


def test_truncated_console_span_is_reported(read_text, console_export):
    child_text, root_text, _ = console_export

    requests, error = read_text(child_text[:200] + "\n" + root_text)

    assert list_names(requests) == ["root"]
    assert "not valid JSON" in error


def test_console_log_records_are_read_and_metrics_are_skipped(read_text):
    output = io.StringIO()
    logger_provider = LoggerProvider()
    logger_provider.add_log_record_processor(SimpleLogRecordProcessor(ConsoleLogRecordExporter(out=output)))
    context = trace.set_span_in_context(trace.NonRecordingSpan(trace.SpanContext(1, 2, False)))
    logger_provider.get_logger("library").emit(event_name="gen_ai.choice", body={"index": 0}, context=context)
    logger_provider.shutdown()
    meter_provider = MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter(out=output))])
    meter_provider.get_meter("library").create_counter("calls").add(1)
    meter_provider.shutdown()

    (request,), error = read_text(output.getvalue())

    (record,) = ExportLogsServiceRequest.FromString(request.payload).resource_logs[0].scope_logs[0].log_records
    assert "resource_metrics" in output.getvalue()
    assert (error, request.signal, record.event_name) == (None, "logs", "gen_ai.choice")
    assert (int.from_bytes(record.trace_id), int.from_bytes(record.span_id)) == (1, 2)
    assert record.body.kvlist_value.values[0].key == "index"


UNSUPPORTED_FILES = {
    "Zipkin": json.dumps([{"traceId": TRACE_ID, "id": SPAN_ID, "localEndpoint": {}}], indent=2),
    "a vendor's records, one per line": '{"id": 1, "type": "GENERATION"}\n' * 50,
    "a vendor's page of records": json.dumps({"data": [{"id": 1}] * 50}),
    "CSV": "trace_id,name\n" + "1,a\n" * 50,
}


@pytest.mark.parametrize("content", UNSUPPORTED_FILES.values(), ids=UNSUPPORTED_FILES)
def test_unsupported_format_gives_one_message_with_the_supported_formats(read_text, content):
    requests, error = read_text(content)

    assert (requests, len(error.splitlines())) == ([], 1)
    assert "supported formats are OTLP/JSON, OTLP protobuf, Jaeger JSON, Grafana Tempo JSON and" in error
