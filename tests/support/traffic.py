"""Requests and tracers for the end-to-end tests."""

import json
import random

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from collector.testing import agent, chat, request_of, spans_of, step, tool

FAST_RETRY_OPTIONS = {"retry_on_failure": {"initial_interval": "50ms", "max_interval": "100ms"}}


def create_sdk_tracer(sidecar, protocol):
    """The real SDK, which exports each span as it ends."""
    if protocol == "grpc":
        exporter = GrpcExporter(sidecar.grpc_endpoint, insecure=True, timeout=60)
    else:
        exporter = HttpExporter(f"{sidecar.http_url}/v1/traces", timeout=60)
    provider = TracerProvider(resource=Resource({"service.name": "shop"}), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider.get_tracer("test")


def build_looping_run(trace=1):
    calls = [tool("search", {"query": "private words"}, "nothing") for _ in range(6)]
    return spans_of(agent(*calls, chat("Here it is.")), trace=trace)


def build_large_request(trace, size=100_000):
    """One healthy span, which is forwarded immediately."""
    padding = {"padding": random.Random(trace).randbytes(size // 2).hex()}
    return request_of(spans_of(step("parent", step("work", attributes=padding), sent=False), trace=trace))


def list_trace_ids(backend):
    return [int.from_bytes(span.trace_id) for span in backend.list_spans()]


def build_log_request(text):
    return json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": text}}]}]}]}).encode()
