"""Feeds an engine interleaved traces under random order, batching, delays, duplicates, memory limits and crashes."""

import random
from collections import Counter
from contextlib import closing
from math import inf

from msgspec import structs
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from collector.commands.offline import OfflineAnalyzer
from collector.config import load_processing
from collector.engine import Engine
from collector.journal import Step
from collector.otlp.files import FileRequest
from collector.semconv.logs import read_log_attributes
from collector.service.replay import replay_steps
from collector.service.run_metrics import RunMetrics
from collector.service.steps import CONGESTED, build_record, encode_step_input, run_step
from collector.state_store import SqliteStateStore
from collector.testing import Timeline, request_of
from tests.support.generated_traces import build_long_trace, build_multi_run_trace
from tests.support.recordings import load_recordings
from tests.support.scenarios import build_payload, load_scenarios

DELAYS_SECONDS = [0] * 12 + [0.3] * 4 + [1.1, 1.1, 3, 7, 31, 301, 600]
MEMORY_LIMITS = [0, 20_000, 300_000, inf]
SETUPS_WITH_LOGS = ["openai_v2_logs", "openai_v2_details", "adk_logs"]


def split_into_single_spans(payload):
    for resource in ExportTraceServiceRequest.FromString(payload).resource_spans:
        for scope in resource.scope_spans:
            for span in scope.spans:
                single = {"resource": resource.resource, "scope_spans": [{"scope": scope.scope, "spans": [span]}]}
                yield "traces", ExportTraceServiceRequest(resource_spans=[single]).SerializeToString()


def build_inputs(rng, recording_count, multi_run_count, long_count):
    """For each trace, its signals and payloads, one span or logs request at a time."""
    recordings = rng.sample(list(load_recordings().values()), recording_count)
    inputs = [list(split_into_single_spans(b"".join(recording.decode_payloads()))) for recording in recordings]
    for setup in SETUPS_WITH_LOGS if recording_count else ():
        scenario = rng.choice(sorted(load_scenarios(setup)))
        logs = ("logs", build_payload(setup, scenario, "logs"))
        inputs.append([*split_into_single_spans(build_payload(setup, scenario, "traces")), logs])
    for trace, build in enumerate([build_multi_run_trace] * multi_run_count + [build_long_trace] * long_count, 1):
        inputs.append(list(split_into_single_spans(request_of(build(rng, trace)))))
    return inputs


def interleave_inputs(rng, inputs):
    """Each trace arrives in order, slightly out of order or shuffled, with some duplicates."""
    timed_items = []
    for items in inputs:
        start, jitter = rng.random(), rng.choice([0, 0.05, 1])
        for index, item in enumerate(items):
            for _ in range(1 + (rng.random() < 0.05)):
                timed_items.append((start + index / len(items) * 0.5 + rng.random() * jitter, item))
    return [item for _, item in sorted(timed_items, key=lambda timed: timed[0])]


class Simulation:
    """A pipeline whose journal is a list. `output` collects what the exporters would get."""

    def __init__(self, rng, path):
        self.output, self.metrics, self.now = Timeline(), RunMetrics(), 0.0
        self._rng, self._path, self._records = rng, path, []
        self._processing = load_processing(None)
        self._start_engine()

    def run_step(self, step, payload=b""):
        result = run_step(self.engine, step, self.now, payload)
        self._records.append(build_record(step, self.now, payload, result, self.engine.faults, with_events=True))
        assert not self.engine.faults.counts
        self.output.collect(result)
        for update in result.run_updates:
            self.metrics.count_update(update)

    def send_items(self, items):
        if traces := b"".join(payload for signal, payload in items if signal == "traces"):
            self.run_step(Step.ACCEPT_REQUEST, traces)
        for payload in (payload for signal, payload in items if signal == "logs"):
            self.run_step(Step.ADD_LOG_ATTRIBUTES, encode_step_input(read_log_attributes(payload)))

    def advance_time(self, seconds, *, is_congested=False):
        until = self.now + seconds
        while self.engine.next_deadline <= until:
            self.now = max(self.now, self.engine.next_deadline)
            self.run_step(Step.PROCESS_TIMERS, CONGESTED if is_congested else b"")
        self.now = until

    def write_checkpoint(self):
        self.engine.save_states()
        self.store.commit_checkpoint(0, self.now)
        self._records = []

    def crash_and_restart(self):
        self.store.close()
        self._start_engine()
        pending = replay_steps(self.engine, self._records, self.now, with_events=True)
        assert (pending.item_count, pending.event_count) == (0, 0)

    def stop_and_restart(self):
        self.run_step(Step.RELEASE_HELD_SPANS, encode_step_input(self.engine.list_holding_state_ids()))
        self.write_checkpoint()
        self.crash_and_restart()

    def close(self):
        self.store.close()

    def _start_engine(self):
        self.store = SqliteStateStore(self._path, fsync=False)
        processing = self._processing
        self.engine = Engine(
            processing.processors, processing.runs, self.store, max_bytes=self._rng.choice(MEMORY_LIMITS)
        )


def strip_history(records):
    """Revision numbers tell how a run arrived, as does a finding's id, which is fixed when it is first reported."""
    return {
        (record.trace_id, record.run_id): structs.replace(
            record, revision=0, findings=[structs.replace(finding, id="", revision=0) for finding in record.findings]
        )
        for record in records
    }


def analyze_items(items):
    output = Timeline()
    for result in OfflineAnalyzer(load_processing(None)).analyze_requests(FileRequest(*item, "-") for item in items):
        output.collect(result)
    return output.records


def check_seed(seed, path, *, recording_count=12, multi_run_count=4, long_count=1):
    """Assert that the timing changes nothing, and return the number of runs."""
    rng = random.Random(seed)
    inputs = build_inputs(rng, recording_count, multi_run_count, long_count)
    expected = analyze_items([*items for items in inputs])
    items = interleave_inputs(rng, inputs)
    span_count = sum(signal == "traces" for signal, _ in items)
    with closing(Simulation(rng, path)) as simulation:
        while items:
            batch_size = rng.choice([1, 2, 5, 20, 60])
            simulation.send_items(items[:batch_size])
            del items[:batch_size]
            simulation.advance_time(rng.choice(DELAYS_SECONDS), is_congested=rng.random() < 0.1)
            actions = [simulation.write_checkpoint, simulation.crash_and_restart, simulation.stop_and_restart, None]
            if action := rng.choices(actions, [20, 6, 2, 72])[0]:
                action()
        simulation.advance_time(1000)
        simulation.write_checkpoint()
        assert (simulation.engine.open_traces, simulation.engine.held_spans, simulation.engine.estimated_bytes) == (
            0,
            0,
            0,
        )

    output, metrics = simulation.output, simulation.metrics
    assert strip_history(output.records) == strip_history(expected)
    assert sum(span.name != "triage.revision" for span in output.spans) == span_count
    open_findings = {change.finding.id: change.state for change in output.findings}
    assert {finding_id for finding_id, state in open_findings.items() if state != "retracted"} == {
        finding.id for record in output.records for finding in record.findings
    }
    verdict_counts = Counter()
    for (_, verdict, _), run_count in metrics.runs.items():
        verdict_counts[verdict] += run_count
    for (_, previous, current), run_count in metrics.revisions.items():
        verdict_counts[previous] -= run_count
        verdict_counts[current] += run_count
    del verdict_counts["merged"]
    assert verdict_counts == Counter(record.verdict for record in expected)
    return len(expected)
