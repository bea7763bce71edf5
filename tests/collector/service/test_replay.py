"""Steps are recorded in a list instead of a journal, and replayed on a new engine."""

import random
from contextlib import ExitStack, closing

import pytest

from collector.config import load_processing
from collector.engine import Engine
from collector.engine.hold_policy import HoldPolicy
from collector.journal import Step
from collector.records import FindingChanged, RunClosed
from collector.service.event_codec import decode_events
from collector.service.replay import replay_steps
from collector.service.steps import build_record, encode_step_input, run_step
from collector.state_store import SqliteStateStore
from collector.testing import agent, chat, request_of, spans_of, tool
from tests.support.recordings import load_recordings
from tests.support.wire import parse_span_names, parse_spans

RETRY_SPANS = spans_of(
    agent(tool("fetch", {"a": 1}, error="timed out"), tool("fetch", {"a": 1}, "fine"), chat("Done."))
)


class ReplayHarness:
    def __init__(self, path=None, max_bytes=float("inf")):
        self.records, self.now = [], 0.0
        self._path, self._max_bytes = path, max_bytes
        self.store = SqliteStateStore(path, fsync=False)
        self.engine = self._create_engine()

    def _create_engine(self, **processors):
        processing = load_processing({"processors": processors})
        return Engine(processing.processors, processing.runs, self.store, max_bytes=self._max_bytes)

    def record_step(self, step, payload=b""):
        result = run_step(self.engine, step, self.now, payload)
        self.records.append(build_record(step, self.now, payload, result, self.engine.faults, with_events=True))
        return self.records[-1]

    def send_request(self, payload):
        self.record_step(Step.ACCEPT_REQUEST, payload)

    def advance_time(self, seconds):
        self.now += seconds
        while self.engine.next_deadline <= self.now:
            self.record_step(Step.PROCESS_TIMERS)

    def write_checkpoint(self):
        self.engine.save_states()
        self.store.commit_checkpoint(len(self.records), self.now)

    def crash_and_replay(self, *, start_index=None, **processors):
        """Return the record of the pending output."""
        self.store.close()
        self.store = SqliteStateStore(self._path, fsync=False)
        self.engine = self._create_engine(**processors)
        position, time = self.store.read_checkpoint()
        self.records.append(replay_steps(self.engine, self.records[start_index or position :], time, with_events=True))
        return self.records[-1]

    def list_exported_spans(self):
        exported = b"".join(record.passed + record.released for record in self.records)
        return sorted(span.SerializeToString() for span in parse_spans(exported))

    def list_events(self):
        return [*decode_events(record.events, self.engine.faults) for record in self.records]

    def close(self):
        self.store.close()


@pytest.fixture
def create_harness():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(closing(ReplayHarness(*arguments, **options)))


def test_crashes_do_not_change_the_output_of_any_recording(create_harness, tmp_path):
    payloads = [payload for recording in load_recordings().values() for payload in recording.decode_payloads()]

    def run_recordings(path, crash_rate):
        harness, rng = create_harness(path), random.Random(1)
        for payload in payloads:
            harness.send_request(payload)
            harness.advance_time(rng.choice([0, 0.3, 2]))
            if rng.random() < 0.05:
                harness.write_checkpoint()
            if rng.random() < crash_rate:
                pending_output = harness.crash_and_replay()
                assert (pending_output.item_count, pending_output.event_count) == (0, 0)
        harness.advance_time(1000)
        return harness.list_exported_spans(), harness.list_events()

    assert run_recordings(tmp_path / "crashing", 0.03) == run_recordings(tmp_path / "steady", 0)


def test_a_replay_closes_the_same_runs_early(create_harness, tmp_path):
    harness = create_harness(tmp_path / "runs", max_bytes=100_000)
    tree = agent(tool("fetch", error="timed out"), sent=False)
    for first_trace in range(1, 200, 20):
        harness.send_request(
            request_of(span for trace in range(first_trace, first_trace + 20) for span in spans_of(tree, trace=trace))
        )
        harness.advance_time(0.1)
        if first_trace == 101:
            harness.write_checkpoint()
    assert harness.record_step(Step.EVICT_TRACES, encode_step_input(list(range(100, 150)))).item_count == 50

    assert harness.crash_and_replay().item_count == 0
    harness.advance_time(1000)
    assert len(harness.list_exported_spans()) == len(set(harness.list_exported_spans())) == 200


def test_a_span_that_was_held_and_passes_in_the_replay_is_pending(create_harness):
    """This happens when the checkpoint that contained the preceding failure is lost."""
    harness = create_harness()
    harness.send_request(request_of(RETRY_SPANS[:1]))
    harness.send_request(request_of(RETRY_SPANS[1:3]))

    pending_output = harness.crash_and_replay(start_index=1)
    assert parse_spans(pending_output.released) == [RETRY_SPANS[1]]
    assert harness.crash_and_replay(start_index=1).item_count == 0


def test_an_exported_span_is_not_repeated_after_a_config_change(create_harness):
    harness = create_harness()
    harness.send_request(request_of(RETRY_SPANS))
    harness.advance_time(5)

    assert harness.crash_and_replay(recovered_marker={"slow_threshold": "1ms"}).item_count == 0
    assert len(harness.list_exported_spans()) == len(RETRY_SPANS)


def test_an_exported_record_stands_and_gains_no_finding_after_a_config_change(create_harness):
    tree = agent(*[tool("fetch", {"page": page}, "Read.") for page in range(3)], chat("Done."))
    harness = create_harness()
    harness.send_request(request_of(spans_of(tree)))
    harness.advance_time(5)
    harness.send_request(request_of(spans_of(tree, trace=2)))

    harness.crash_and_replay(detectors={"runaway": {"max_calls": 2}})
    harness.advance_time(5)

    runs = [event.run for event in harness.list_events() if isinstance(event, RunClosed)]
    assert [(int(run.trace_id, 16), len(run.findings)) for run in runs] == [(1, 0), (2, 1)]
    assert [event.finding for event in harness.list_events() if isinstance(event, FindingChanged)] == runs[1].findings


def test_a_version_with_shorter_timer_steps_repeats_no_output(create_harness, monkeypatch):
    harness = create_harness()
    harness.send_request(request_of([*spans_of(agent(chat("Done.")), trace=trace) for trace in range(1, 101)]))
    with monkeypatch.context() as patch:
        patch.setattr("collector.engine.engine._STATES_PER_STEP", 1000)
        harness.advance_time(5)

    harness.crash_and_replay()
    harness.advance_time(1000)

    assert (len(harness.list_exported_spans()), len(harness.list_events())) == (200, 100)


@pytest.mark.parametrize("tokens", [2**63 - 1, "9" * 30, 1e30])
def test_token_counts_over_64_bits_lose_no_span_and_no_other_event(create_harness, tmp_path, tokens):
    model_calls = [chat("Hi.", attributes={"gen_ai.usage.input_tokens": tokens}) for _ in range(3)]
    spans = spans_of(agent(*model_calls)) + spans_of(agent(*[tool("a", {}, "same") for _ in range(6)]), trace=2)
    harness = create_harness(tmp_path / "runs")
    harness.send_request(request_of(spans))
    harness.write_checkpoint()
    harness.crash_and_replay()
    harness.advance_time(1000)

    assert len(harness.list_exported_spans()) == len(spans)
    assert any(isinstance(event, FindingChanged) for event in harness.list_events())


def test_a_request_is_passed_through_when_the_engine_raises(create_harness, monkeypatch):
    harness = create_harness()
    monkeypatch.setattr(harness.engine, "accept_request", lambda *_: 1 / 0)

    assert parse_span_names(harness.record_step(Step.ACCEPT_REQUEST, request_of(RETRY_SPANS)).passed) == [
        span.name for span in RETRY_SPANS
    ]
    assert harness.engine.faults.counts["engine"] == 1


def test_an_exception_in_the_hold_policy_duplicates_no_span_and_loses_no_record(create_harness, monkeypatch):
    spans = spans_of(agent(chat("Done.")), trace=2) + RETRY_SPANS
    harness = create_harness()
    monkeypatch.setattr(HoldPolicy, "_select_attempts", lambda *_: 1 / 0)

    harness.send_request(request_of(spans))
    harness.advance_time(5)

    assert len(harness.list_exported_spans()) == len(spans)
    records = [event.run for event in harness.list_events() if isinstance(event, RunClosed)]
    assert sorted((int(record.trace_id, 16), record.verdict) for record in records) == [(1, "recovered"), (2, "ok")]
    assert harness.engine.faults.counts["engine"] == 1
