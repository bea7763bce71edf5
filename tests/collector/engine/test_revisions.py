"""Late spans, memory pressure and lost facts. The defaults: grace 1s, max_hold 30s, idle 5m."""

import pytest

from collector.config import load_processing
from collector.engine import Engine, assembly, partitioning, request
from collector.records import RunClosed, RunWithdrawn, StrayError
from collector.service.run_metrics import RunMetrics
from collector.testing import Timeline, agent, attributes_of, chat, request_of, spans_of, step, tool
from tests.support.scenarios import build_payload, send_logs

FAILED_FETCH = tool("fetch", {"q": 1}, error="timed out")
FETCH = tool("fetch", {"q": 1}, "text")


def create_timeline(max_bytes):
    timeline, processing = Timeline(), load_processing(None)
    timeline.original_engine = timeline.engine  # Its finalizer closes the store.
    timeline.engine = Engine(processing.processors, processing.runs, timeline.store, max_bytes=max_bytes)
    return timeline


def list_closes(timeline):
    return [(event.run.verdict, event.run.revision) for event in timeline.events if isinstance(event, RunClosed)]


def list_exported_verdicts(timeline):
    return [(span.name, verdict) for span in timeline.spans if (verdict := attributes_of(span).get("run.verdict"))]


def record_assembled_counts(monkeypatch):
    """Return a list that receives the span count of each later evaluation."""
    counts, sort_spans = [], assembly._sort_parents_first
    monkeypatch.setattr(assembly, "_sort_parents_first", lambda spans: counts.append(len(spans)) or sort_spans(spans))
    return counts


def send_gateway_run(timeline, trace, delay):
    """The gateway falls back to a second model, and flushes `delay` seconds after the agent."""
    gateway = step("POST /chat", chat(error="429 rate limited"), chat("Hi.", model="gpt-4o-mini"))
    *gateway_spans, reply, root = spans_of(agent(chat("Hi.", gateway)), trace=trace)
    gateway_spans[-1].flags = 0x300
    return timeline.send([reply, root]).wait(delay).send(request_of(gateway_spans, "gateway")).wait(10)


def test_late_spans_revise_the_record_and_add_a_revision_span():
    timeline = send_gateway_run(Timeline(), 1, delay=3)

    assert list_closes(timeline) == [("ok", 1), ("recovered", 2)]
    assert list_exported_verdicts(timeline) == [("invoke_agent support", "ok"), ("triage.revision", "recovered")]
    root, revision = (span for span in timeline.spans if attributes_of(span).get("run.verdict"))
    assert (revision.parent_span_id, revision.start_time_unix_nano) == (root.span_id, revision.end_time_unix_nano)
    assert Timeline().send(timeline.spans).finish().records[0].span_count == timeline.records[0].span_count == 5


def test_roots_of_a_service_with_late_spans_wait_longer():
    timeline = send_gateway_run(Timeline(), 1, delay=3)
    del timeline.spans[:]
    for trace, delay in enumerate([0, 2, 4.9], 2):
        send_gateway_run(timeline, trace, delay)

    assert list_exported_verdicts(timeline) == [("invoke_agent support", "recovered")] * 3
    other_service_run = request_of(spans_of(agent(chat("Hi.")), trace=9), "other")
    assert list_exported_verdicts(timeline.send(other_service_run).wait(1))[-1] == ("invoke_agent support", "ok")


def test_a_root_that_waits_is_assembled_again_only_after_a_new_span(monkeypatch):
    timeline = send_gateway_run(Timeline(), 1, delay=3)
    assembled_counts = record_assembled_counts(monkeypatch)
    failure, root = spans_of(agent(FAILED_FETCH), trace=3)

    timeline.send(spans_of(agent(FETCH, FETCH), trace=2)).finish()
    timeline.send([root]).wait(2).send([failure]).finish()

    assert assembled_counts == [3, 1, 2]
    assert list_closes(timeline)[-2:] == [("ok", 1), ("unrecovered", 1)]


def test_a_revision_retracts_a_finding_and_counts_each_run_and_call_once():
    failure, success, reply, root = spans_of(agent(FAILED_FETCH, FETCH, chat("Here it is.")))
    timeline, metrics = Timeline(), RunMetrics()
    for now, spans in [(0, [failure, reply, root]), (60, [success]), (120, [failure, success])]:
        timeline.collect(timeline.engine.accept_request(request_of(spans), now))
        timeline.collect(result := timeline.engine.process_timers(now + 1))
        for update in result.run_updates:
            metrics.count_update(update)

    assert list_closes(timeline) == [("unrecovered", 1), ("recovered", 2)]
    assert ("silent_failure", "retracted") in [(change.finding.detector, change.state) for change in timeline.findings]
    assert metrics.runs == {("support", "unrecovered", "failed"): 1}
    assert metrics.revisions == {("support", "unrecovered", "recovered"): 1}
    assert (metrics.calls["support", "tool"], metrics.errors.total()) == (2, 1)


def test_a_late_log_record_revises_the_run():
    traces, logs = (build_payload("openai_v2_logs", "healthy", signal) for signal in ("traces", "logs"))
    timeline = Timeline().send(traces).wait(60)
    assert "model_output" in timeline.records[0].blind

    (record,) = send_logs(timeline, logs).finish().records

    assert (record.revision, "model_output" in record.blind) == (2, False)


@pytest.mark.parametrize("order", [1, -1])
def test_the_complete_copy_of_a_span_counts(order):
    failure, root = spans_of(agent(FAILED_FETCH))
    (started,) = spans_of(agent(tool("fetch", {"q": 1}), sent=False))
    started.end_time_unix_nano = 0
    first, second = [started, failure][::order]

    (record,) = Timeline().send([first, root]).wait(60).send([second]).finish().records

    assert (record.verdict, record.span_count) == ("unrecovered", 2)


def test_roots_wait_while_senders_are_congested():
    failure, root = spans_of(agent(FAILED_FETCH))
    timeline = Timeline().send([root])
    for now in range(1, 12):
        timeline.collect(timeline.engine.process_timers(now, is_congested=True))
    timeline.now = 12

    assert list_closes(timeline.send([failure]).finish()) == [("unrecovered", 1)]
    assert list_exported_verdicts(timeline) == [("invoke_agent support", "unrecovered")]


def test_congestion_without_grace_leaves_no_timer_due():
    timeline = Timeline(runs={"grace": "0s"}).send(spans_of(agent(FETCH)))

    timeline.engine.process_timers(0, is_congested=True)

    assert timeline.engine.next_deadline > 0


def test_congestion_holds_a_root_no_longer_than_max_hold():
    timeline = Timeline().send(spans_of(agent(FETCH)))
    for now in range(1, 31):
        assert list_closes(timeline) == []
        timeline.collect(timeline.engine.process_timers(now, is_congested=True))

    assert list_exported_verdicts(timeline) == [("invoke_agent support", "ok")]


@pytest.mark.parametrize(("last_call", "verdict"), [(tool("log", {}, "x" * 4000), "unrecovered"), (FETCH, "recovered")])
def test_memory_pressure_closes_no_run_and_releases_no_span(last_call, verdict):
    runs = [spans_of(agent(FAILED_FETCH, last_call, chat("Here it is.")), trace=trace) for trace in range(1, 201)]
    timeline = create_timeline(max_bytes=50_000)
    for index in range(4):
        timeline.send([spans[index] for spans in runs]).wait(2)
        assert timeline.engine.estimated_bytes <= 50_000

    assert list_closes(timeline) == [(verdict, 1)] * 200
    recovered = [
        attributes["recovered"] for span in timeline.spans if "error.class" in (attributes := attributes_of(span))
    ]
    assert recovered == [verdict == "recovered"] * 200


def test_a_run_larger_than_the_memory_limit_keeps_its_facts():
    failures = [
        tool("upload", {"part": part}, error="refused", attributes={"body": "x" * 50_000}) for part in range(17)
    ]
    spans = spans_of(agent(*failures, *[tool("read", {"page": page}, f"page {page}") for page in range(2000)]))
    timeline = create_timeline(max_bytes=50_000)
    for first in range(0, len(spans), 100):
        timeline.send(spans[first : first + 100]).wait(1)

    (record,) = timeline.finish().records
    assert (record.verdict, record.guess, record.span_count, len(record.errors)) == ("unrecovered", False, 2018, 17)


def test_two_long_runs_under_one_remote_parent_are_both_judged():
    calls = [tool("read", {"page": page}, f"page {page}") for page in range(150)]
    spans = spans_of(*[agent(*calls, chat("Done."), name=name, remote=True, at=(0, 20)) for name in "ab"])
    timeline = Timeline().send(spans[:-2]).wait(2).send(spans[-2:-1]).wait(0.5).send(spans[-1:]).finish()

    assert [(record.agent, record.span_count) for record in timeline.records] == [("a", 152), ("b", 152)]


def test_each_run_under_a_parent_that_never_ends_closes_after_its_own_idle():
    spans = spans_of(step("worker", *[agent(FETCH, chat("Done."))] * 100, sent=False))
    timeline = Timeline(runs={"idle": "60s"})
    for first in range(0, len(spans), 3):
        timeline.send(spans[first : first + 3]).wait(1)

    assert list_closes(timeline) == [("ok", 1)] * 41


@pytest.mark.parametrize("parent", ["missing", "present", "remote", "none"])
def test_the_work_per_run_does_not_grow_with_the_runs_of_its_trace(parent, monkeypatch):
    runs = [agent(FETCH, chat("Done."), remote=parent == "remote")] * 300
    job = step("job", *runs, at=(0, 0.001), sent=parent == "present")
    spans = spans_of(job) if parent in ("missing", "present") else spans_of(*runs)
    assembled_counts = record_assembled_counts(monkeypatch)
    timeline = Timeline()
    for first in range(0, len(spans), 3):
        timeline.send(spans[first : first + 3]).wait(1)

    assert len(timeline.finish().records) == 300
    assert max(assembled_counts) < 120


def test_the_work_per_entry_span_does_not_grow_with_a_trace_that_has_no_run(monkeypatch):
    """A tool server sees only its own spans of a long-lived trace."""
    spans = spans_of(*[tool("fetch", {"q": 1}, "text", remote=True)] * 900)
    assembled_counts, timeline = record_assembled_counts(monkeypatch), Timeline()
    for first in range(0, len(spans), 10):
        timeline.send(spans[first : first + 10]).wait(0.4)

    assert sum(count > 300 for count in assembled_counts) <= 3
    assert len(timeline.wait(1).spans) == 900


def test_each_burst_of_entry_spans_in_a_long_trace_is_released_after_grace():
    spans = spans_of(*[tool("fetch", {"q": 1}, "text", remote=True)] * 1600)
    timeline = Timeline().send(spans[:1200]).wait(0.5).send(spans[1200:1400]).wait(0.25).send(spans[1400:])

    assert [len(timeline.wait(seconds).spans) for seconds in (0.25, 0.5, 0.25)] == [1200, 1400, 1600]


def test_an_agent_above_a_partitioned_step_takes_over_all_its_runs():
    *spans, root = spans_of(agent(step("batch", *[agent(FETCH, name="helper")] * 20)))

    (record,) = Timeline().send(spans).finish().send([root]).finish().records

    assert (record.agent, record.span_count) == ("support", 42)


@pytest.mark.parametrize("server_first", [False, True])
def test_an_exception_that_reaches_the_server_span_counts_once(server_first):
    raised = {"error": "card declined", "exception": "ValueError"}
    *run, server = spans_of(step("POST /chat", agent(tool("refund", **raised), **raised), **raised))
    first, second = ([server], run) if server_first else (run, [server])

    timeline = Timeline().send(first).wait(40).send(second).finish()

    stray_count = sum(-1 if event.retracted else 1 for event in timeline.events if isinstance(event, StrayError))
    assert stray_count + sum(len(record.errors) for record in timeline.records) == 1


def test_a_run_that_turns_out_to_be_a_fragment_is_withdrawn():
    call, server = spans_of(step("POST /mcp", FAILED_FETCH, remote=True))
    timeline = Timeline().send([call]).wait(301)
    assert len(timeline.records) == 1

    assert timeline.send([server]).finish().records == []
    assert sum(isinstance(event, RunWithdrawn) for event in timeline.events) == 1
    assert timeline.findings[-1].state == "retracted"


def evict_closed_states(timeline, max_bytes, unix_offset=0):
    """Return whether the remaining states fit."""
    timeline.engine.save_states()
    list(timeline.store.evict_closed_states(max_bytes, unix_offset))
    return not timeline.store.exceeds_size(max_bytes)


def test_a_run_whose_facts_were_evicted_is_a_guess():
    failure, reply, root = spans_of(agent(FAILED_FETCH, chat("Here it is.")))
    timeline = Timeline().send([failure])
    for trace in range(2, 400):
        timeline.send(spans_of(agent(*[chat("word " * 200)] * 3), trace=trace)).wait(1)
    assert evict_closed_states(timeline, 500_000)

    timeline.send([reply, root]).finish()

    record = [event.run for event in timeline.events if isinstance(event, RunClosed)][-1]
    assert (record.guess, record.status, "spans" in record.blind) == (True, "warning", True)
    assert attributes_of(timeline.spans[-1])["run.guess"] is True


def test_the_links_of_evicted_partitions_do_not_fill_the_store():
    """Otherwise each checkpoint would close the open runs early."""
    timeline = Timeline()
    for trace in range(1, 6):
        timeline.send(spans_of(*[agent(*[FETCH] * 40, remote=True)] * 20, trace=trace)).wait(2)

    assert evict_closed_states(timeline, 192_000)


def test_a_run_is_a_guess_if_even_its_id_was_evicted():
    runs = [spans_of(agent(FAILED_FETCH, chat("Here it is.")), trace=trace) for trace in range(1, 601)]
    timeline = Timeline().send([spans[0] for spans in runs]).finish()
    evict_closed_states(timeline, 64_000, runs[0][0].end_time_unix_nano / 1e9)
    later_run = spans_of(agent(chat("Here it is."), at=(1000, 1001)), trace=601)

    timeline.send([*(*spans[1:] for spans in runs), *later_run]).finish()

    assert [record.guess for record in timeline.records if record.root_status == "ok"] == [True] * 600 + [False]


def raise_for_name(function, name):
    def call_or_raise(subject, *arguments):
        if any(span.name == name for span in getattr(subject, "spans", [subject])):
            raise ValueError(name)
        return function(subject, *arguments)

    return call_or_raise


@pytest.mark.parametrize(("module", "name"), [(assembly, "assign_calls"), (request, "read_span")])
def test_an_engine_exception_costs_one_verdict_and_no_record(module, name, monkeypatch):
    monkeypatch.setattr(module, name, raise_for_name(getattr(module, name), "execute_tool poison"))
    engine = Timeline().engine
    spans = spans_of(agent(tool("poison"))) + spans_of(agent(FAILED_FETCH), trace=2)

    results = [engine.accept_request(request_of(spans), 0), engine.process_timers(1)]

    records = [event.run for event in results[1].events if isinstance(event, RunClosed)]
    assert [(record.guess, "spans" in record.blind) for record in records] == [(True, True), (False, False)]
    assert (records[1].verdict, engine.faults.counts) == ("unrecovered", {"engine": 1})
    assert results[0].passed_count + results[1].released_count == 4


@pytest.mark.parametrize(
    ("name", "is_guess"), [("_list_components", True), ("_assign_pieces", False), ("_build_fact_keys", True)]
)
def test_a_partitioning_exception_is_counted_and_every_span_is_exported(name, is_guess, monkeypatch, caplog):
    """The functions belong to routing, to the planning of a split, and to both routing and indexing."""
    spans = spans_of(*[agent(FAILED_FETCH, remote=True)] * 21)
    engine = Timeline().engine
    monkeypatch.setattr(partitioning, name, lambda *_: 1 / 0)

    results = [engine.accept_request(request_of(spans[:-2]), 0), engine.process_timers(1)]
    results += [engine.accept_request(request_of(spans[-2:]), 2), engine.process_timers(3)]

    assert sum(result.passed_count + result.released_count for result in results) == 42
    assert (engine.held_spans, engine.open_traces) == (0, 0)
    assert [event.run.guess for event in results[-1].events if isinstance(event, RunClosed)] == [is_guess]
    assert engine.faults.counts["engine"] > 0
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("max_bytes", [0, 10**9])
def test_large_held_spans_are_released_in_bounded_steps(max_bytes):
    upload = tool("upload", {"part": 1}, error="refused", attributes={"body": "x" * 1_500_000})
    timeline = create_timeline(max_bytes)
    for trace in (1, 2):
        timeline.send(spans_of(agent(*[upload] * 7), trace=trace))

    step_sizes = []
    while timeline.engine.next_deadline <= 1:
        timeline.collect(result := timeline.engine.process_timers(1))
        step_sizes.append(len(result.encode_released_spans()))

    assert max(step_sizes) < 7_000_000
    assert (len(timeline.spans), timeline.engine.held_spans, timeline.engine.open_traces) == (16, 0, 0)
    attempts = [attributes_of(span).get("retry.attempt") for span in timeline.spans if "upload" in span.name]
    assert sorted(attempts) == sorted([*range(1, 8)] * 2)
    assert list_closes(timeline) == [("unrecovered", 1)] * 2
    assert list_exported_verdicts(timeline) == [("invoke_agent support", "unrecovered")] * 2
