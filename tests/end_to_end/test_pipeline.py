"""Requests through the real command, from receiver to exporter."""

import base64
from collections import Counter
from contextlib import suppress

import pytest
from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.logs import LogRecord
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from standardwebhooks import Webhook

from collector.testing import agent, attributes_of, request_of, spans_of, tool
from tests.support.backends import REQUESTS, GrpcBackend, HttpBackend, WebhookSink
from tests.support.invalid_requests import build_invalid_requests
from tests.support.recordings import load_recordings
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, wait_until
from tests.support.traffic import build_looping_run, create_sdk_tracer
from tests.support.wire import build_request_bytes, build_span_bytes

SECRET = "whsec_" + base64.b64encode(b"a key of thirty-two bytes, no less").decode()


@pytest.fixture(scope="module", params=["grpc", "http"])
def pipeline(request, tmp_path_factory):
    """`spantriage run --forward URL --webhook URL`, with one protocol both in and out."""
    with (GrpcBackend if request.param == "grpc" else HttpBackend)() as backend, WebhookSink() as sink:
        arguments = ["--forward", backend.url, "--webhook", sink.url]
        with Sidecar(tmp_path_factory.mktemp("run"), arguments=arguments, env={"WEBHOOK_SECRET": SECRET}) as sidecar:
            yield sidecar, create_sdk_tracer(sidecar, request.param), backend, sink


def wait_for_trace(root, backend, span_count):
    def list_trace_spans():
        return [span for span in backend.list_spans() if int.from_bytes(span.trace_id) == root.context.trace_id]

    wait_until(lambda: len(list_trace_spans()) >= span_count)
    return sorted(list_trace_spans(), key=lambda span: span.end_time_unix_nano)


def test_a_plain_span_that_times_out_twice_is_a_recovered_retry(pipeline):
    _, tracer, backend, _ = pipeline
    with tracer.start_as_current_span("summarise") as root:
        for attempt in range(3):
            with suppress(TimeoutError), tracer.start_as_current_span("fetch_article"):
                if attempt < 2:
                    raise TimeoutError("the request timed out")

    *attempts, root_attributes = map(attributes_of, wait_for_trace(root, backend, 4))
    actual = [(attempt["retry.attempt"], attempt["retry.attempts"], attempt.get("error.class")) for attempt in attempts]
    assert actual == [(1, 3, "timeout"), (2, 3, "timeout"), (3, 3, None)]
    assert root_attributes["run.verdict"] == "recovered"


def test_a_stuck_loop_is_on_the_root_and_at_the_webhook_signed_and_without_its_arguments(pipeline):
    sidecar, tracer, backend, sink = pipeline
    call = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "gen_ai.tool.call.arguments": '{"query": "private words"}',
        "gen_ai.tool.call.result": "private result",
    }
    with tracer.start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}) as root:
        for _ in range(6):
            tracer.start_span("execute_tool search", attributes=call).end()

    root_attributes = attributes_of(wait_for_trace(root, backend, 7)[-1])
    assert (list(root_attributes["run.findings"]), root_attributes["run.severity"]) == (["stuck_loop"], "high")
    wait_until(lambda: any(not finding["live"] for finding in sink.list_entries("findings")))
    findings = sink.list_entries("findings")
    assert len({finding["id"] for finding in findings}) == 1
    assert (findings[-1]["detector"], findings[-1]["severity"]) == ("stuck_loop", "high")
    for request in sink.requests:
        assert Webhook(SECRET).verify(request.body, request.headers)["type"] == "findings"
        assert b"private" not in request.body
    assert "private" not in sidecar.log + sidecar.output


def test_logs_and_metrics_pass_through(pipeline):
    sidecar, _, backend, _ = pipeline
    loggers = LoggerProvider(shutdown_on_exit=False)
    loggers.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter(f"{sidecar.http_url}/v1/logs")))
    loggers.get_logger("test").emit(LogRecord(body="hello"))
    meters = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter(sidecar.grpc_endpoint, insecure=True))])
    meters.get_meter("test").create_counter("orders").add(7)
    meters.shutdown()

    (logs,), (metrics,) = (
        wait_until(lambda signal=signal: backend.list_messages(signal)) for signal in ("logs", "metrics")
    )
    assert logs.resource_logs[0].scope_logs[0].log_records[0].body.string_value == "hello"
    (metric,) = metrics.resource_metrics[0].scope_metrics[0].metrics
    assert (metric.name, metric.sum.data_points[0].as_int) == ("orders", 7)


def count_spans_with_context(messages):
    """Count each span, without `triage.*`, with its resource and scope."""
    span_counts = Counter()
    for resource in (*message.resource_spans for message in messages):
        for scope in resource.scope_spans:
            context = (resource.resource.SerializeToString(), resource.schema_url)
            context += (scope.scope.SerializeToString(), scope.schema_url)
            for span in scope.spans:
                for items, name in ((span.attributes, "key"), (span.events, "name")):
                    while items and is_annotation(getattr(items[-1], name)):
                        del items[-1]
                span_counts[*context, span.SerializeToString()] += 1
    return span_counts


def is_annotation(name):
    return name.startswith("triage.") and not name.startswith("triage.declared.")


def test_every_recorded_span_is_exported_once_under_its_own_resource_and_scope(tmp_path, backend, http_backend):
    exporters = {"otlp_grpc": build_grpc_exporter_config(backend), "otlp_http": {"endpoint": http_backend.url}}
    with Sidecar(tmp_path, exporters, service={"shutdown_timeout": "50s"}) as sidecar:
        payloads = [*recording.decode_payloads() for recording in load_recordings().values()]
        assert {sidecar.post(b"".join(payloads[start : start + 7])) for start in range(0, len(payloads), 7)} == {200}
        assert sidecar.stop() == 0

    sent = count_spans_with_context(map(REQUESTS["traces"].FromString, payloads))
    assert any(attributes_of(span) for span in backend.list_spans())
    assert count_spans_with_context(backend.list_messages()) == sent
    assert count_spans_with_context(http_backend.list_messages()) == sent
    assert "Traceback" not in sidecar.log


def test_a_large_request_is_evaluated_whole_and_repaired_like_a_small_one(tmp_path, backend):
    padding = {"padding": "x" * 900_000}
    calls = [tool("search", {}, "nothing", attributes=padding) for _ in range(6)]
    complete, truncated = (request_of(reversed(spans_of(agent(*calls), trace=trace))) for trace in (1, 2))
    with Sidecar(
        tmp_path, {"otlp_grpc": build_grpc_exporter_config(backend)}, service={"runs": {"grace": "0s"}}
    ) as sidecar:
        assert sidecar.post(complete + build_request_bytes(build_span_bytes(span_id=b"short"))) == 200
        assert sidecar.post(truncated[:-9]) == 200
        assert sidecar.post(b"\xff" * 5_000_000) == 400

        roots = [attributes_of(span) for span in backend.wait_for_spans(13) if not span.parent_span_id]
        assert [list(root["run.findings"]) for root in roots] == [["stuck_loop"]] * 2
        assert sidecar.get_metric("spantriage_pipeline_received_items_total") == 15
        assert sidecar.get_metric("spantriage_pipeline_unreadable_items_total") == 2


def test_invalid_requests_get_the_expected_status_and_valid_spans_are_forwarded(tmp_path, backend):
    expected = []
    with Sidecar(tmp_path, {"otlp_grpc": build_grpc_exporter_config(backend)}) as sidecar:
        for trace, (name, (body, headers, status, forwarded_names)) in enumerate(build_invalid_requests().items(), 1):
            assert sidecar.post(body, headers=headers) == status, name
            assert sidecar.post(request_of(build_looping_run(trace))) == 200
            expected += forwarded_names + [span.name for span in build_looping_run()]
        assert sidecar.get_metric("spantriage_pipeline_unreadable_items_total") == 2
        assert sidecar.post(b"", "metrics") == 404
        backend.wait_for_spans(len(expected))
        assert sidecar.stop() == 0

    assert Counter(span.name for span in backend.list_spans()) == Counter(expected)
    assert "Traceback" not in sidecar.log
