import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from collector.delivery.sampler import IDLE_SECONDS, RETENTION_SECONDS, Sampler
from collector.delivery.sampling_store import SamplingStore
from collector.exporter import Batch
from collector.records import RunWithdrawn
from collector.support.filter_options import SampleOptions
from collector.testing import attributes_of, request_of, spans_of, step
from tests.support.backends import REQUESTS
from tests.support.exporting import build_run_closed

MIB = 1 << 20


class Harness:
    def __init__(self, store, **options):
        self.store, self.sampler = store, Sampler(store, SampleOptions(**options))
        self.now, self.max_bytes = 1_800_000_000.0, 64 * MIB

    def add_spans(self, spans=(), *events):
        self.sampler.add_batch("traces", Batch("traces", request_of(spans), len(spans), events), self.now)
        self.sampler.enforce_size_limit(self.max_bytes, self.now)

    def advance_time(self, seconds):
        self.now += seconds
        while self.store.get_next_due_time() <= self.now:
            self.sampler.check_due_traces(self.now)
        self.sampler.enforce_size_limit(self.max_bytes, self.now)

    def take_spans(self):
        batch, chunk_ids = self.sampler.read_kept_items("traces", "traces", [], 64 * MIB)
        self.store.delete_chunks(chunk_ids)
        resources = REQUESTS["traces"].FromString(batch.payload).resource_spans
        spans = [*scope.spans for resource in resources for scope in resource.scope_spans]
        assert len(spans) == batch.count
        return spans

    def take_rates(self):
        """The sample rate of each released span, by name."""
        return {span.name: attributes_of(span).get("sample.rate") for span in self.take_spans()}


@pytest.fixture
def store(tmp_path):
    with closing(SamplingStore(tmp_path / "sampling.sqlite", fsync=False)) as store:
        yield store


def build_trace(trace=1, padding=0, **root_options):
    return spans_of(step("root", step("child", attributes={"text": "x" * padding}), **root_options), trace=trace)


def close_run(status, trace=1, **fields):
    return build_run_closed(trace_id=f"{trace:032x}", status=status, **fields)


KEPT = {"child": None, "root": 1.0}
DECISION_CASES = {
    "failed": ([close_run("failed")], KEPT),
    "warning": ([close_run("warning")], KEPT),
    "no status": ([close_run(None)], KEPT),
    "success": ([close_run("success")], {}),
    "a failed run before a successful one": ([close_run("failed"), close_run("success")], KEPT),
    "a failed run after a successful one": ([close_run("success"), close_run("failed")], KEPT),
    "a withdrawn run": ([close_run("success"), RunWithdrawn(f"{1:032x}", "00")], KEPT),
}


@pytest.mark.parametrize(("events", "expected_rates"), DECISION_CASES.values(), ids=DECISION_CASES.keys())
def test_runs_decide_their_trace_and_later_spans_follow(store, events, expected_rates):
    harness = Harness(store, healthy=0)
    child, root = build_trace()

    harness.add_spans([child])
    assert harness.take_spans() == []
    for event in events:
        harness.add_spans([], event)
    harness.add_spans([root])
    harness.advance_time(3600)

    assert harness.take_rates() == expected_rates


def test_the_healthy_share_is_kept_whole_and_carries_its_rate(store):
    harness, traces = Harness(store, healthy=0.1), range(1, 3001)

    harness.add_spans([*build_trace(trace) for trace in traces], *(close_run("success", trace) for trace in traces))

    spans = harness.take_spans()
    span_counts = Counter(span.trace_id for span in spans)
    assert (len(span_counts), set(span_counts.values())) == (pytest.approx(300, abs=50), {2})
    assert {attributes_of(span).get("sample.rate") for span in spans} == {None, 0.1}


@pytest.mark.parametrize(("other", "expected_rates"), [(0, {}), (1, KEPT)])
@pytest.mark.parametrize("remote", [False, True])
def test_a_finished_trace_without_runs_is_decided_by_the_other_share(store, other, expected_rates, remote):
    harness = Harness(store, other=other)
    harness.add_spans(build_trace(remote=remote))

    harness.advance_time(IDLE_SECONDS)
    assert harness.take_rates() == expected_rates
    harness.advance_time(3600)
    assert harness.take_spans() == []


UNDECIDED_CASES = {
    "no root": (build_trace(sent=False), []),
    "a successful guess": (build_trace(sent=False), [close_run("success", guess=True)]),
    "a root released before its run closed": (build_trace(attributes={"triage.run.verdict": "ok"}), []),
}


@pytest.mark.parametrize(("spans", "events"), UNDECIDED_CASES.values(), ids=UNDECIDED_CASES.keys())
def test_an_undecided_trace_is_kept_at_max_wait_and_stays_kept(store, spans, events):
    harness = Harness(store, healthy=0, other=0, max_wait=60)
    harness.add_spans(spans, *events)

    harness.advance_time(59)
    assert harness.take_spans() == []
    harness.advance_time(1)
    assert len(harness.take_spans()) == len(spans)
    harness.add_spans(spans_of(step("late")), close_run("success"))
    assert harness.take_rates() == {"late": 1.0}


def test_a_revision_sends_a_dropped_trace_whole_or_is_counted_once(store):
    harness = Harness(store, healthy=0)
    harness.max_bytes = MIB
    for trace in range(1, 201):
        harness.add_spans(build_trace(trace, padding=10_000), close_run("success", trace))
        harness.advance_time(1)
    assert store.get_used_bytes() <= MIB

    for trace in (1, 1, 200):
        harness.add_spans(spans_of(step("late"), trace=trace), close_run("failed", trace))

    assert [int.from_bytes(span.trace_id) for span in harness.take_spans()] == [200] * 3
    assert harness.sampler.revision_counts == {"sent": 1, "expired": 1}


def test_waiting_traces_above_the_size_limit_are_kept_early(store):
    harness, kept_spans = Harness(store, healthy=0), []
    harness.max_bytes = MIB
    for trace in range(1, 201):
        harness.add_spans(build_trace(trace, padding=10_000, sent=False))
        kept_spans += harness.take_spans()
        assert store.get_used_bytes() <= MIB

    assert 100 < len(kept_spans) == harness.sampler.early_keep_count < 200


def test_a_resource_is_stored_and_sent_once_for_all_of_its_traces(store):
    harness, traces = Harness(store), range(1, 101)
    payload = request_of([*build_trace(trace) for trace in traces], service="x" * MIB)
    events = [close_run("failed", trace) for trace in traces]

    harness.sampler.add_batch("traces", Batch("traces", payload, 200, events), harness.now)

    batch, _ = harness.sampler.read_kept_items("traces", "traces", [], MIB)
    (resource_spans,) = REQUESTS["traces"].FromString(batch.payload).resource_spans
    assert resource_spans.resource.attributes[0].value.string_value == "x" * MIB
    assert store.get_used_bytes() < 2 * MIB
    assert len(harness.take_spans()) == 200
    assert store.get_used_bytes() < MIB / 10


def test_dropped_spans_are_deleted_after_the_retention_period(store):
    harness = Harness(store, healthy=0)
    harness.add_spans(build_trace(padding=MIB), close_run("success"))

    harness.advance_time(RETENTION_SECONDS - 1)
    assert store.get_used_bytes() > MIB
    harness.advance_time(2)
    assert store.get_used_bytes() < MIB / 10


def test_store_of_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "sampling.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")

    with pytest.raises(sqlite3.NotSupportedError, match="has format 2, but this release reads format 1"):
        SamplingStore(tmp_path / "sampling.sqlite", fsync=False)
