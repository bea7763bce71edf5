import shutil
import subprocess

import pytest

from collector.testing import agent, attributes_of, chat, request_of, spans_of, tool
from tests.support.backends import GrpcBackend, HttpBackend, Reply
from tests.support.notification_services import run_alertmanager
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, wait_until
from tests.support.traffic import build_looping_run
from tests.support.wire import build_request_bytes, build_span_bytes

NAME_WITH_ESCAPES = 'say "hi"\\\n{}'


@pytest.fixture(scope="module")
def used_sidecar(tmp_path_factory):
    """A sidecar that has forwarded, held, added, rejected and failed to deliver some spans."""
    failed = {"arguments": {}, "error": "timed out"}
    retry = agent(tool("fetch", **failed), tool("fetch", {}, "fine"), chat("Done."), name=NAME_WITH_ESCAPES)
    with GrpcBackend() as backend, HttpBackend() as failing_backend:
        backend.queue_replies(Reply(rejected=1), Reply(403))
        failing_backend.always = Reply(503)
        with Sidecar(
            tmp_path_factory.mktemp("busy"),
            {"otlp_grpc": build_grpc_exporter_config(backend), "otlp_http": {"endpoint": failing_backend.url}},
            processors={"retry_collapser": {"group": True}},
            service={"runs": {"max_hold": "1h", "idle": "1h"}},
        ) as sidecar:
            assert sidecar.post(request_of(spans_of(retry) + build_looping_run(2))) == 200
            wait_until(lambda: sidecar.get_metric("spantriage_runs_total") == 2)
            assert sidecar.post(request_of(spans_of(agent(tool("fetch", **failed), sent=False), trace=3))) == 200
            assert sidecar.post(build_request_bytes(build_span_bytes(span_id=b"short"))) == 200
            assert sidecar.post(b"\xff") == 400
            spans = [*spans_of(agent(chat("Hi."), name=f"a{index}"), trace=9 + index) for index in range(150)]
            assert sidecar.post(request_of(spans)) == 200
            wait_until(lambda: sidecar.get_metric("spantriage_runs_total") == 152)
            wait_until(lambda: not sidecar.get_metric("spantriage_exporter_backlog_items", exporter="otlp_grpc"))
            yield sidecar, backend


def test_the_item_counts_balance(used_sidecar):
    sidecar, backend = used_sidecar
    names = ("pipeline_received_items_total", "pipeline_unreadable_items_total", "pipeline_added_spans_total")
    received, unreadable, added, held = (sidecar.get_metric(f"spantriage_{name}") for name in (*names, "held_spans"))
    assert (received, unreadable, added, held) == (314, 1, 1, 1)

    def get_exporter_counts(exporter):
        names = ("sent_items_total", "dropped_items_total", "backlog_items")
        return [sidecar.get_metric(f"spantriage_exporter_{name}", exporter=exporter, signal="traces") for name in names]

    output_count, sent = received - unreadable + added - held, len(backend.list_spans()) - 1
    assert get_exporter_counts("otlp_grpc") == [sent, output_count - sent, 0]
    assert get_exporter_counts("otlp_http") == [0, 0, output_count]
    assert sidecar.get_metric("spantriage_receiver_refused_requests_total", reason="malformed") == 1


def test_runs_are_counted_by_agent_up_to_the_cardinality_limit(used_sidecar):
    sidecar, _ = used_sidecar

    assert sidecar.get_metric("spantriage_runs_total", agent=NAME_WITH_ESCAPES, verdict="recovered") == 1
    assert sidecar.get_metric("spantriage_errors_total", **{"agent": NAME_WITH_ESCAPES, "class": "timeout"}) == 1
    assert sidecar.get_metric("spantriage_calls_total", agent="support", kind="tool") == 6
    assert sidecar.get_metric("spantriage_findings_total", agent="support", detector="stuck_loop") == 1
    assert sidecar.get_metric("spantriage_runs_total", agent="(other)") == 52


def test_promtool_accepts_the_metrics(used_sidecar):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool (Debian: prometheus)")
    result = subprocess.run(
        ["promtool", "check", "metrics"], input=used_sidecar[0].get("/metrics")[1], capture_output=True, text=True
    )

    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_a_sidecar_that_is_draining_is_alive_and_not_ready(tmp_path, backend):
    backend.always = Reply(503)
    with Sidecar(
        tmp_path, {"otlp_grpc": build_grpc_exporter_config(backend)}, service={"shutdown_timeout": "1h"}
    ) as sidecar:
        assert sidecar.post(request_of(build_looping_run())) == 200
        assert sidecar.get("/readyz")[0] == 200
        sidecar.process.terminate()
        wait_until(lambda: sidecar.get("/readyz")[0] == 503)
        assert sidecar.get("/healthz")[0] == 200

        backend.always = None
        assert sidecar.process.wait(60) == 0
    assert len(backend.list_spans()) == len(build_looping_run())


def test_a_thousand_looping_runs_make_one_alert_in_a_real_alertmanager(tmp_path):
    with run_alertmanager(tmp_path) as server:
        webhook = {"format": "alertmanager", "endpoint": server.url, "group_wait": "1h"}
        with Sidecar(tmp_path, {"webhook": webhook}, service={"shutdown_timeout": "50s"}) as sidecar:
            assert (
                sidecar.post(request_of(span for trace in range(1, 1001) for span in build_looping_run(trace))) == 200
            )
            assert sidecar.stop() == 0
        (alert,) = server.list_alerts()

    assert (alert["labels"]["detector"], alert["annotations"]["count"]) == ("stuck_loop", "1000")


PLUGIN = """
from collector.exporter import Exporter
from collector.processor import Detector, Processor
from collector.run import Finding

class Raises(Processor):
    def process(self, run):
        raise RuntimeError("a bug")

class ReturnsInvalidFinding(Detector):
    def detect(self, run):
        if run.agent == "invalid":
            return Finding(title=7, signals=None, severity="high", spans=run.spans, evidence={"n": 10**40})

class Crashes(Exporter):
    async def export(self, batch):
        raise RuntimeError("a bug")
"""
ENTRY_POINTS = """
[spantriage.processors]
raises = faulty:Raises
[spantriage.detectors]
returns_invalid_finding = faulty:ReturnsInvalidFinding
[spantriage.exporters]
crashes = faulty:Crashes
"""


def test_plugins_that_raise_or_return_invalid_findings_are_counted_and_spans_are_still_exported(tmp_path, backend):
    (tmp_path / "faulty.py").write_text(PLUGIN)
    (package := tmp_path / "faulty-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (package / "entry_points.txt").write_text(ENTRY_POINTS)
    sidecar = Sidecar(
        tmp_path,
        {"otlp_grpc": build_grpc_exporter_config(backend), "crashes": None, "debug": None},
        processors={"raises": None, "detectors": {"returns_invalid_finding": None}},
        env={"PYTHONPATH": str(tmp_path)},
    )
    sidecar.config["service"]["pipelines"]["traces"]["processors"].insert(0, "raises")
    with sidecar:
        assert (
            sidecar.post(request_of(build_looping_run() + spans_of(agent(chat("Hi."), name="invalid"), trace=2))) == 200
        )
        spans = backend.wait_for_spans(10)
        assert [list(attributes["run.findings"]) for attributes in map(attributes_of, spans) if attributes] == [
            ["stuck_loop"]
        ]
        assert sidecar.get_metric("spantriage_processor_faults_total", component="raises") >= 2
        assert sidecar.get_metric("spantriage_processor_faults_total", component="engine") == 1
        assert "raises raised" in sidecar.log
        wait_until(lambda: "the exporter raised RuntimeError" in sidecar.log)
