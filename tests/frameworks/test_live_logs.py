"""A real instrumentation that sends content as log records, through the SDK's own exporters."""

from tests.support.backends import WebhookSink
from tests.support.programs import run_uv
from tests.support.project import ROOT
from tests.support.sidecar import TIMEOUT_SECONDS, Sidecar

PACKAGES = [
    "httpx",
    "openai",
    "opentelemetry-exporter-otlp-proto-http",
    "opentelemetry-instrumentation-openai-v2==2.4b0",
    "opentelemetry-sdk",
    "opentelemetry-util-genai==0.4b0",
]


def test_a_loop_is_detected_from_log_records(tmp_path):
    with WebhookSink() as sink, Sidecar(tmp_path, {"webhook": {"endpoint": sink.url, "group_wait": "0s"}}) as sidecar:
        recorder = ["record.py", "openai_v2_logs", "--scenario", "loop", "--endpoint", sidecar.http_url]
        directory = ROOT / "tests" / "frameworks" / "recorder"
        run_uv("run", "--isolated", "--no-project", "--with", ",".join(PACKAGES), *recorder, cwd=directory)

        (finding, *_) = sink.wait_for(
            lambda: [entry for entry in sink.list_entries("findings") if entry["detector"] == "stuck_loop"],
            TIMEOUT_SECONDS,
        )

    assert finding["title"] == "lookup_order called 5 times with the same arguments and result"
