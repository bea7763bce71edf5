"""A finding is reported while its run is open, then updated or retracted."""

import pytest

from collector.testing import Timeline, agent, attributes_of, chat, spans_of, tool

PENDING_CALL = tool("job_status", {"id": 7}, "pending")
FAILED_CALL = tool("fetch", {"url": "a"}, error="timed out")


def send_in_two_batches(tree, first_batch_size, **detectors):
    """Send the first `first_batch_size` spans, then the rest 5 seconds later."""
    spans = spans_of(tree)
    return Timeline(detectors=detectors).send(spans[:first_batch_size]).wait(5).send(spans[first_batch_size:]).finish()


def get_finding_history(timeline, detector):
    changes = [change for change in timeline.findings if change.finding.detector == detector]
    assert len({change.finding.id for change in changes}) <= 1
    assert [change.finding.revision for change in changes] == list(range(1, len(changes) + 1))
    return [(change.state, change.finding.severity, change.finding.live) for change in changes]


def test_loop_is_reported_after_grace_period():
    timeline = Timeline().send(spans_of(agent(PENDING_CALL, PENDING_CALL, PENDING_CALL, sent=False)))

    assert timeline.wait(0.9).findings == []
    assert get_finding_history(timeline.wait(0.2), "stuck_loop") == [("opened", "high", True)]
    assert timeline.findings[0].finding.run_id is None


def test_closing_run_sets_final_severity_and_run_id():
    timeline = send_in_two_batches(agent(PENDING_CALL, PENDING_CALL, PENDING_CALL, chat("Still pending.")), 3)

    assert get_finding_history(timeline, "stuck_loop") == [("opened", "high", True), ("updated", "medium", False)]
    assert timeline.records[0].findings == [timeline.findings[-1].finding]
    assert timeline.findings[-1].finding.run_id == timeline.records[0].run_id


def test_new_evidence_updates_finding():
    spans = spans_of(agent(*[PENDING_CALL] * 6, sent=False))

    timeline = Timeline().send(spans[:3]).wait(5).send(spans[3:]).wait(5)

    assert get_finding_history(timeline, "stuck_loop") == [("opened", "high", True), ("updated", "high", True)]
    assert timeline.findings[-1].finding.evidence["repeats"] == 6


@pytest.mark.parametrize(("repeat_count", "pages"), [(3, False), (4, False), (5, True)])
def test_live_loop_pages_from_five_repeats(repeat_count, pages):
    timeline = Timeline().send(spans_of(agent(*[PENDING_CALL] * repeat_count, sent=False))).wait(5)

    assert [change.pages for change in timeline.findings] == [pages]


def test_completed_polling_retracts_finding():
    timeline = send_in_two_batches(
        agent(PENDING_CALL, PENDING_CALL, PENDING_CALL, tool("job_status", {"id": 7}, "done"), chat("Done.")), 3
    )

    assert get_finding_history(timeline, "stuck_loop") == [("opened", "high", True), ("retracted", "high", False)]
    assert (timeline.records[0].findings, timeline.records[0].status) == ([], "success")


def test_recovered_retry_lowers_severity_and_retracts_loop():
    timeline = send_in_two_batches(
        agent(FAILED_CALL, FAILED_CALL, FAILED_CALL, tool("fetch", {"url": "a"}, "ok"), chat("Here.")), 3
    )

    assert get_finding_history(timeline, "faulty_tool") == [("opened", "medium", True), ("updated", "low", False)]
    assert get_finding_history(timeline, "stuck_loop")[-1][0] == "retracted"


def test_exhausted_retry_raises_severity():
    timeline = send_in_two_batches(agent(FAILED_CALL, FAILED_CALL, FAILED_CALL, chat("Sorry.")), 3)

    assert get_finding_history(timeline, "faulty_tool") == [("opened", "medium", True), ("updated", "high", False)]


def test_a_budget_is_reported_before_the_run_ends():
    timeline = send_in_two_batches(agent(*[tool("fetch")] * 5), 3, runaway={"max_calls": 2})

    assert get_finding_history(timeline, "runaway") == [("opened", "high", True), ("updated", "high", False)]


def test_silent_failure_is_not_evaluated_while_live():
    assert send_in_two_batches(agent(chat("Let me check."), chat("It ships on Monday.")), 1).findings == []


def test_run_closed_within_grace_period_reports_once_with_same_id():
    tree = agent(PENDING_CALL, PENDING_CALL, PENDING_CALL, chat("Still pending."))

    timeline = Timeline().send(spans_of(tree)).finish()

    assert get_finding_history(timeline, "stuck_loop") == [("opened", "medium", False)]
    assert timeline.findings[0].finding.id == send_in_two_batches(tree, 3).findings[0].finding.id


def test_root_span_has_finding_attributes_and_events():
    timeline = Timeline().send(spans_of(agent(FAILED_CALL, FAILED_CALL, FAILED_CALL, chat("Sorry.")))).finish()

    root, findings = timeline.spans[-1], timeline.records[0].findings
    assert sorted(attributes_of(root)["run.findings"]) == ["faulty_tool", "silent_failure", "stuck_loop"]
    assert attributes_of(root)["run.severity"] == "high"
    assert [(event.name, attributes_of(event)["finding.id"]) for event in root.events] == [
        ("triage.finding", finding.id) for finding in findings
    ]
