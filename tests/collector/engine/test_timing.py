"""When spans go out and runs close, on a clock that the test moves. The defaults: grace 1s, max_hold 30s, idle 5m."""

from collector.records import RunClosed
from collector.testing import Timeline, agent, attributes_of, chat, request_of, spans_of, step, tool

FAILED = {"error": "timed out", "exception": "TimeoutError"}


def build_fetch(**options):
    return tool("fetch", {"q": 1}, None if "error" in options else "text", **options)


def list_exported(timeline):
    return [(span.name, attributes_of(span)) for span in timeline.spans]


def list_closed_verdicts(timeline):
    return [(event.run.verdict, event.run.guess) for event in timeline.events if isinstance(event, RunClosed)]


def test_healthy_spans_go_at_once_and_the_root_after_grace():
    *healthy, root = spans_of(agent(build_fetch(), chat("Done.")))
    timeline = Timeline().send([*healthy, root])
    assert timeline.spans == healthy

    assert timeline.wait(0.99).spans == healthy
    assert attributes_of(timeline.wait(0.02).spans[-1])["run.verdict"] == "ok"
    assert timeline.engine.open_traces == timeline.engine.estimated_bytes == 0


def test_a_request_of_healthy_spans_goes_on_byte_for_byte():
    request = request_of(spans_of(agent(build_fetch(), chat("Done."), sent=False)))

    timeline = Timeline()

    assert timeline.engine.accept_request(request, 0).passed == request


def test_failures_and_later_attempts_wait_for_the_close():
    first, second, reply, root = spans_of(agent(build_fetch(**FAILED), build_fetch(), chat("Done.")))
    timeline = Timeline().send([first]).wait(5).send([second, reply]).wait(5)
    assert timeline.spans == [reply]

    timeline.send([root]).wait(1)

    assert [attributes.get("retry.attempts") for _, attributes in list_exported(timeline)] == [None, 2, 2, None]
    assert list_exported(timeline)[1][1]["recovered"] is True


def test_a_failure_leaves_at_max_hold_and_claims_nothing_that_is_not_known():
    first, second, root = spans_of(agent(build_fetch(**FAILED), build_fetch()))
    timeline = Timeline().send([first]).wait(29.9)
    assert timeline.spans == []

    ((_, attributes),) = list_exported(timeline.wait(0.2))
    assert attributes["error.class"] == "timeout"
    assert "recovered" not in attributes

    timeline.send([second, root]).finish()
    assert len(timeline.spans) == 3
    assert list_closed_verdicts(timeline) == [("recovered", False)]


def test_a_sub_agent_that_leaves_early_carries_the_verdict_of_what_is_under_it():
    *early, reply, root = spans_of(
        agent(agent(build_fetch(**FAILED), build_fetch(), name="helper"), chat(error="no such model"))
    )
    timeline = Timeline().send(early).wait(31)
    assert dict(list_exported(timeline))["invoke_agent helper"]["run.verdict"] == "recovered"

    assert list_closed_verdicts(timeline.send([reply, root]).finish()) == [("failed", False)]


def test_the_wait_restarts_with_each_span():
    attempts = [build_fetch(at=(0, 1), **FAILED), build_fetch(at=(39, 40), **FAILED), build_fetch(at=(119, 120))]
    timeline = Timeline(runs={"idle": "90s"})
    for span, pause in zip(spans_of(agent(*attempts, at=(0, 125))), (40, 80, 5, 2), strict=True):
        timeline.send([span]).wait(pause)

    assert list_closed_verdicts(timeline) == [("recovered", False)]
    assert [retry.attempts for retry in timeline.records[0].retries] == [3]


def test_a_quiet_run_closes_with_a_guess_that_its_root_replaces():
    failure, success, root = spans_of(agent(build_fetch(**FAILED), build_fetch()))
    timeline = Timeline().send([failure]).wait(299)
    assert list_closed_verdicts(timeline) == []

    assert list_closed_verdicts(timeline.wait(2)) == [("recovered", True)]
    assert timeline.engine.open_traces == 0

    (record,) = timeline.wait(3600).send([success, root]).finish().records
    assert (record.verdict, record.guess, record.span_count, record.retry_count) == ("recovered", False, 3, 1)


def test_a_run_is_not_resumed_after_the_window():
    failure, success, root = spans_of(agent(build_fetch(**FAILED), build_fetch()))
    timeline = Timeline(runs={"resume_window": "1h"}).send([failure]).wait(300 + 3601).send([success, root]).finish()

    assert list_closed_verdicts(timeline) == [("recovered", True), ("ok", False)]


def test_a_server_span_that_ends_before_its_agent_closes_nothing():
    work = agent(build_fetch(at=(1, 2), **FAILED), build_fetch(at=(8, 9)), at=(0.5, 10))
    failure, server, success, root = spans_of(step("POST /chat", work, at=(0, 3)))
    timeline = Timeline().send([failure, server]).wait(7)
    assert list_closed_verdicts(timeline) == []

    timeline.send([success, root]).finish()

    assert list_closed_verdicts(timeline) == [("recovered", False)]
    assert dict(list_exported(timeline))["POST /chat"]["run.verdict"] == "recovered"


def test_a_straggler_is_classified_at_once_and_revises_its_run():
    reply, root, late = spans_of(agent(chat("Done.", at=(0, 1.9)), build_fetch(at=(3, 60), **FAILED), at=(0, 2)))
    timeline = Timeline().send([reply, root]).wait(60).send([late]).wait(0)
    assert dict(list_exported(timeline))["execute_tool fetch"]["error.class"] == "timeout"

    timeline.finish()
    assert list_closed_verdicts(timeline) == [("ok", False), ("unrecovered", False)]
    assert [span.name for span in timeline.spans[2:]] == ["triage.revision", "execute_tool fetch"]
    assert [error.tool for error in timeline.records[0].errors] == ["fetch"]


def test_a_request_sent_again_goes_out_the_same_and_counts_once():
    spans = spans_of(agent(build_fetch(**FAILED)))
    timeline = Timeline().send(spans).send(spans).wait(2)
    events = list(timeline.events)

    timeline.send(spans).finish()

    assert timeline.spans == timeline.spans[:2] * 3
    assert timeline.events == events
    assert [(len(record.errors), record.retries) for record in timeline.records] == [(1, [])]


def test_twins_are_forwarded_and_are_no_retry():
    timeline = Timeline().send(spans_of(agent(*[build_fetch(at=(1, 2), **FAILED)] * 2, at=(0, 3)))).finish()

    assert len(timeline.spans) == 3
    assert timeline.records[0].retries == []


def test_a_stop_releases_every_span_and_leaves_the_run_open():
    failure, success, root = spans_of(agent(build_fetch(**FAILED), build_fetch()))
    timeline = Timeline().send([failure])

    timeline.collect(timeline.engine.release_held_spans(timeline.now, timeline.engine.list_holding_state_ids()))
    assert (len(timeline.spans), list_closed_verdicts(timeline)) == (1, [])

    assert list_closed_verdicts(timeline.send([success, root]).finish()) == [("recovered", False)]


def test_a_second_sidecar_replaces_what_the_first_added():
    declared = {"triage.declared.failure_reason": "partial"}
    once = Timeline().send(spans_of(agent(build_fetch(**FAILED), build_fetch(), attributes=declared))).finish().spans

    assert Timeline().send(once).finish().spans == once
    assert attributes_of(once[-1])["declared.failure_reason"] == "partial"


def test_plain_healthy_traces_pass_untouched():
    spans = spans_of(step("GET /orders", step("SELECT")))
    timeline = Timeline().send(spans).finish()

    assert (timeline.spans, timeline.events) == (spans, [])
