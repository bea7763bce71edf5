"""An agent and its MCP server in two processes. Only the server's spans, which arrive late, show the failed attempt."""

import subprocess
from collections import Counter

from collector.testing import attributes_of
from tests.exporters.triage.harness import USERS, Api
from tests.support.backends import HttpBackend
from tests.support.programs import create_environment
from tests.support.project import ROOT
from tests.support.sidecar import TIMEOUT_SECONDS, Sidecar, wait_until

PACKAGES = [
    "mcp",
    "openai",
    "opentelemetry-exporter-otlp-proto-http",
    "opentelemetry-instrumentation-genai-openai",
    "opentelemetry-sdk",
]
WARMUP_BATCH_SIZES = [1, 1, 1]
"""These runs show the sidecar that the service has late spans. Their roots may be exported without them."""
BATCH_SIZES = [*WARMUP_BATCH_SIZES, 23, 24]
RUN_COUNT = sum(BATCH_SIZES)
SPANS_PER_RUN = 8
"""The agent, 2 model calls, the tool call, the MCP client and server spans, and the server's 2 attempts."""

ROOT_NAME = "invoke_agent support"
SERVER_SPAN_NAME = "tools/call lookup_order"
VARYING_FIELDS = {"id", "trace_id", "run_id", "span_id", "span_ids", "start", "time", "duration_ms", "slow", "revision"}


def remove_varying_fields(value):
    if isinstance(value, dict):
        return {key: remove_varying_fields(item) for key, item in value.items() if key not in VARYING_FIELDS}
    return [*map(remove_varying_fields, value)] if isinstance(value, list) else value


def list_spans(backend, name):
    spans = [span for span in backend.list_spans() if span.name == name]
    return sorted(spans, key=lambda span: span.start_time_unix_nano)


def wait_for_span_count(backend, name, span_count):
    backend.wait_for(lambda: len(list_spans(backend, name)) >= span_count, TIMEOUT_SECONDS * 2)


def run_batches(python, endpoint, backend):
    """Start each batch just after the server's flush, so that the agent's flush is the next one."""
    command = [python, ROOT / "tests" / "frameworks" / "recorder" / "mcp_agent.py", endpoint]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as agent:
        started_count = 0
        for batch_size in BATCH_SIZES:
            agent.stdin.write(b"\n" * batch_size)
            started_count += batch_size
            wait_for_span_count(backend, SERVER_SPAN_NAME, started_count)
    assert agent.returncode == 0


def test_identical_runs_give_identical_records_and_root_verdicts(tmp_path):
    python = create_environment(tmp_path / "venv", *PACKAGES) / "bin" / "python"
    with HttpBackend() as backend:
        exporters = {"otlp_http": {"endpoint": backend.url}, "triage": {"endpoint": "127.0.0.1:0", "users": USERS}}
        with Sidecar(tmp_path, exporters, service={"runs": {"grace": "1s"}}) as sidecar:
            run_batches(python, sidecar.http_url, backend)
            wait_for_span_count(backend, ROOT_NAME, RUN_COUNT)
            roots = list_spans(backend, ROOT_NAME)
            verdicts = [attributes_of(root, "triage.run.")["verdict"] for root in roots]
            warmup_count = sum(WARMUP_BATCH_SIZES)
            assert Counter(verdicts[warmup_count:]) == {"recovered": RUN_COUNT - warmup_count}

            def list_complete_records():
                records = Api(sidecar.console_url).list_items("/runs")
                # The store adds the answer when it indexes the run for search, shortly after it is stored.
                span_counts = [record["span_count"] for record in records if record["answer"]]
                return span_counts == [SPANS_PER_RUN] * RUN_COUNT and records

            records = wait_until(list_complete_records)
            # A root that was exported with another verdict is corrected by a revision span.
            stale_trace_ids = {
                root.trace_id for root, verdict in zip(roots, verdicts, strict=True) if verdict != "recovered"
            }
            wait_for_span_count(backend, "triage.revision", len(stale_trace_ids))
            revised_verdicts = {
                span.trace_id: attributes_of(span, "triage.run.")["verdict"]
                for span in list_spans(backend, "triage.revision")
            }

    assert {record["trace_id"] for record in records} == {root.trace_id.hex() for root in roots}
    for record in records:
        assert remove_varying_fields(record) == remove_varying_fields(records[0])
    assert (records[0]["verdict"], records[0]["guess"], len(records[0]["errors"])) == ("recovered", False, 1)
    assert revised_verdicts == dict.fromkeys(stale_trace_ids, "recovered")
