"""Evaluators beside the store, and `spantriage export`."""

import json

import pytest

from collector.exporter import ExporterContext
from collector.support.option_parser import parse_options
from collector.testing import Timeline
from evaluators.llm_judge import LlmJudge
from exporters.triage.evaluation.queue import LEASE_SECONDS, EvaluationQueue, build_task_name
from exporters.triage.evaluation.worker import EvaluationWorker
from exporters.triage.options import TriageOptions
from exporters.triage.store import timestamps
from exporters.triage.store.ingest import Ingester
from tests.exporters.triage.harness import USERS, Api
from tests.support.backends import GrpcBackend, WebhookSink
from tests.support.judge import FAULT_MARKER, REASON, JudgeEndpoint, build_refund_request, judge_by_marker
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, run_spantriage, wait_until


class WorkerHarness:
    """Each batch is processed by a new worker, as after a restart."""

    def __init__(self, triage, endpoint, directory, monkeypatch):
        self.triage, self.endpoint, self._directory = triage, endpoint, directory
        self._offset_seconds = 0
        self.redactor = Ingester(triage.database, TriageOptions()).redactor
        get_current_time = timestamps.get_current_time
        monkeypatch.setattr(
            timestamps, "get_current_time", lambda: get_current_time() + int(self._offset_seconds * 1000)
        )

    def store_runs(self, *traces, note=FAULT_MARKER):
        for trace in traces:
            payload = build_refund_request(trace, note)
            self.triage.ingest_batch(
                payload, Timeline().send(payload).finish().events, task_names=[build_task_name("llm_judge")]
            )

    def advance_time(self, seconds):
        self._offset_seconds += seconds

    async def process_batch(self, *, after_seconds=5, **options):
        self.advance_time(after_seconds)
        judge = LlmJudge(parse_options(LlmJudge.Options, self.endpoint.options | options))
        context = ExporterContext("triage", self._directory, self._directory, 0, evaluators={"llm_judge": judge})
        self.registry = context.registry
        await judge.start("llm_judge", context.registry)
        try:
            return await EvaluationWorker("llm_judge", context, self.triage.database, self.redactor).process_batch()
        finally:
            await judge.shutdown()

    def get_outcome_count(self, outcome):
        return self.registry.get_sample_value(
            "spantriage_evaluator_runs_total", {"evaluator": "llm_judge", "outcome": outcome}
        )

    def list_suspect_traces(self):
        return sorted(int(run["trace_id"], 16) for run in self.triage.list_items("/runs", verdict="suspect"))


@pytest.fixture
def harness(triage, tmp_path, monkeypatch):
    with JudgeEndpoint() as endpoint:
        yield WorkerHarness(triage, endpoint, tmp_path, monkeypatch)


async def test_runs_stay_queued_during_an_outage(harness):
    harness.store_runs(1, 2, 3)
    harness.endpoint.respond = lambda _: (429, {"Retry-After": 40}, b"")

    assert await harness.process_batch(concurrency=1) == 40
    assert (len(harness.endpoint.requests), harness.list_suspect_traces()) == (1, [])

    harness.endpoint.respond = judge_by_marker
    await harness.process_batch()
    await harness.process_batch(after_seconds=60)
    assert (len(harness.endpoint.requests), harness.list_suspect_traces()) == (4, [1, 2, 3])


async def test_claim_of_a_crashed_worker_expires(harness):
    harness.store_runs(1)
    harness.advance_time(5)
    assert EvaluationQueue(harness.triage.database, "llm_judge", harness.redactor).claim_tasks()

    await harness.process_batch(after_seconds=LEASE_SECONDS)

    assert harness.list_suspect_traces() == [1]


async def test_malformed_response_is_not_retried(harness):
    harness.store_runs(1)
    harness.endpoint.respond = lambda _: (200, {}, b"{}")

    await harness.process_batch()
    await harness.process_batch(after_seconds=7200)

    assert (len(harness.endpoint.requests), harness.list_suspect_traces()) == (1, [])


async def test_budget_survives_a_restart(harness):
    harness.store_runs(1, 2)
    await harness.process_batch(max_calls_per_hour=3)
    harness.store_runs(3, 4, 5)

    await harness.process_batch(max_calls_per_hour=3)

    assert (len(harness.endpoint.requests), harness.get_outcome_count("over_budget")) == (3, 2)


async def test_labelled_and_expired_runs_are_not_judged(harness):
    harness.store_runs(1, 2)
    harness.triage.put(f"/runs/{1:032x}/label", label="succeeded")

    await harness.process_batch(after_seconds=25 * 3600)

    assert (harness.endpoint.requests, harness.get_outcome_count("expired")) == ([], 1)


def test_sidecar_judges_after_a_crash_and_exports(tmp_path):
    with JudgeEndpoint() as endpoint, GrpcBackend() as backend, WebhookSink() as sink:
        triage_options = {"endpoint": "127.0.0.1:0", "users": USERS, "notify": {"endpoint": sink.url}}
        exporters = {"otlp": build_grpc_exporter_config(backend), "triage": triage_options}
        endpoint.respond = lambda _: (503, {}, b"")
        with Sidecar(tmp_path, exporters, evaluators={"llm_judge": endpoint.options}) as sidecar:
            assert sidecar.post(build_refund_request(1, FAULT_MARKER)) == 200
            wait_until(lambda: sidecar.get_metric("spantriage_evaluator_failures_total", reason="error_status"))
            sidecar.kill()

            endpoint.respond = judge_by_marker
            api = Api(sidecar.start().console_url)
            assert sidecar.post(build_refund_request(2)) == 200
            (finding,) = wait_until(lambda: api.list_items("/findings"))
            assert (finding["detector"], finding["reason"]) == ("llm_judge", REASON)
            wait_until(lambda: sidecar.get_metric("spantriage_evaluator_tokens_total", type="input") == 600)
            assert sidecar.get_metric("spantriage_evaluator_calls_total") == 2
            notifications = json.dumps(wait_until(sink.list_bodies))
            assert "llm_judge" in notifications
            assert REASON not in notifications

            # A reload applies new options, and a call that hangs delays neither forwarding, storage nor shutdown.
            endpoint.respond = endpoint.never_respond
            sidecar.config["evaluators"]["llm_judge"] |= {"model": "judge-2", "timeout": "1h"}
            assert sidecar.reload()
            api = Api(sidecar.console_url)
            assert sidecar.post(build_refund_request(3)) == 200
            wait_until(lambda: endpoint.requests[-1].body["model"] == "judge-2")
            assert sidecar.post(build_refund_request(4)) == 200
            wait_until(lambda: len(api.list_items("/runs")) == 4)
            wait_until(lambda: any(int.from_bytes(span.trace_id) == 4 for span in backend.list_spans()))

            api.put(f"/runs/{2:032x}/label", label="failed")
            check_export(sidecar, tmp_path / "export")
            assert sidecar.stop() == 0
            assert "Traceback" not in sidecar.log


def check_export(sidecar, directory):
    command = [
        "export",
        "--config",
        sidecar.directory / "config.yaml",
        "--endpoint",
        sidecar.console_url,
        "--output",
        directory,
    ]

    assert run_spantriage(*command, "--status", "unknown").returncode == 2
    assert "2 runs and 1 labels" in run_spantriage(*command, "--status", "failed").stderr
    assert "File exists" in run_spantriage(*command).stderr

    transcripts = [json.loads(line) for line in (directory / "transcripts.jsonl").read_text().splitlines()]
    assert [(int(item["trace_id"], 16), item["request"]) for item in transcripts] == [
        (2, "Refund order 7."),
        (1, "Refund order 7."),
    ]
    result = run_spantriage("evaluate", directory, "--labels", directory / "labels.jsonl", "--format", "json")
    assert json.loads(result.stdout)["labels"] == {"failed": 1, "succeeded": 0}
