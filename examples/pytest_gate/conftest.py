"""Fails a test when spantriage finds a problem in the agent runs that the test traced."""

import subprocess

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


@pytest.fixture(scope="session")
def span_exporter():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


@pytest.fixture
def check_runs(span_exporter):
    span_exporter.clear()

    def analyze_spans(fail_on="medium"):
        request = encode_spans(span_exporter.get_finished_spans()).SerializeToString()
        result = subprocess.run(
            ["spantriage", "analyze", "-", "--fail-on", fail_on], input=request, capture_output=True
        )
        if result.returncode:
            pytest.fail((result.stdout + result.stderr).decode(errors="replace"), pytrace=False)

    return analyze_spans
