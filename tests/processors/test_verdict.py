import pytest

from collector.engine.run_records import build_run_closed
from collector.run import Finding
from collector.testing import Timeline, agent, attributes_of, chat, judge, run_of, spans_of, step, tool
from processors.verdict import update_verdict

ANSWER = chat("The order ships on Friday.", finish="stop")
EMPTY_ANSWER = chat("", finish="stop")
LOOKUP = tool("get_order", {"id": 7}, "paid")
FAILED_LOOKUP = tool("get_order", {"id": 7}, error="timed out")
HTTP_GET = {"http.request.method": "GET", "http.response.status_code": 405}
PROBE = step("GET", error="", attributes=HTTP_GET)
CANCELLED = {"exception": "asyncio.exceptions.CancelledError"}

VERDICT_CASES = {
    "a loop": (agent(LOOKUP, LOOKUP, LOOKUP, ANSWER), "suspect", "failed"),
    "one call short of a loop": (agent(LOOKUP, LOOKUP, ANSWER), "ok", "success"),
    "an empty answer after a recovery": (agent(FAILED_LOOKUP, LOOKUP, EMPTY_ANSWER), "suspect", "failed"),
    "an answer after a recovery": (agent(FAILED_LOOKUP, LOOKUP, ANSWER), "recovered", "warning"),
    "an empty answer after an unrecovered error": (agent(FAILED_LOOKUP, EMPTY_ANSWER), "unrecovered", "failed"),
    "a loop in a cancelled run": (agent(LOOKUP, LOOKUP, LOOKUP, **CANCELLED), "cancelled", "warning"),
    "context growth": (agent(chat("One.", tokens=100), chat("Ready.", tokens=90_000)), "ok", "warning"),
    "a probe before the work": (agent(PROBE, LOOKUP, ANSWER), "ok", "success"),
    "a probe after the answer": (agent(LOOKUP, ANSWER, PROBE), "ok", "success"),
    "a probe whose error reaches the agent": (agent(LOOKUP, PROBE, error="405"), "failed", "failed"),
    "a probe whose error reaches a step": (agent(step("load", PROBE, error="405"), ANSWER), "unrecovered", "failed"),
    "a request in a failed tool": (agent(tool("fetch", 1, None, PROBE, error="405"), ANSWER), "unrecovered", "failed"),
    "a failed request above a call": (agent(step("GET", LOOKUP, error="", attributes=HTTP_GET)), "failed", "failed"),
    "a failed step that is not infrastructure": (agent(step("load", error="boom"), ANSWER), "unrecovered", "failed"),
    "a failed request with no agent": (step("job", PROBE), "failed", "failed"),
    "a cancelled queue poll": (agent(ANSWER, step("dequeue_event", **CANCELLED)), "ok", "success"),
    "a cancellation that reaches the agent": (
        agent(ANSWER, step("dequeue_event", **CANCELLED), **CANCELLED),
        "cancelled",
        "warning",
    ),
    "a cancelled tool": (agent(chat(requests=["fetch"]), tool("fetch", **CANCELLED)), "cancelled", "warning"),
}


@pytest.mark.parametrize(("tree", "verdict", "status"), VERDICT_CASES.values(), ids=VERDICT_CASES)
def test_verdict_in_record_and_attributes(tree, verdict, status):
    timeline = Timeline().send(spans_of(tree)).finish()

    (record,) = timeline.records
    (root,) = (attributes_of(span, "triage.run.") for span in timeline.spans if not span.parent_span_id)
    assert (record.verdict, record.status) == (root["verdict"], root["status"]) == (verdict, status)
    assert root.get("failure_reason") == record.failure_reason


def test_suspect_reason_names_the_detector_and_signal():
    assert judge(agent(LOOKUP, EMPTY_ANSWER)).failure_reason == "silent_failure (empty_answer)"


def test_probe_error_is_counted_but_not_marked_unrecovered():
    assert [error.recovered for error in judge(agent(PROBE, ANSWER)).errors] == [None]


@pytest.mark.parametrize(("code", "error_class"), [("DEADLINE_EXCEEDED", "timeout"), ("INTERNAL", "tool_error")])
def test_rpc_status_code_determines_the_class(code, error_class):
    request = step("Orders/Get", error="", attributes={"rpc.status_code": code})

    (error,) = judge(agent(tool("get_order", {"id": 7}, None, request, error=""), ANSWER)).errors

    assert error.error_class == error_class


def add_finding(run, severity="medium", marks_suspect=True):
    finding = Finding(title="t", signals=["s"], severity=severity, spans=[run.root], marks_suspect=marks_suspect)
    finding.detector = "plugin"
    run.findings.append(finding)
    update_verdict(run)


@pytest.mark.parametrize(
    ("severity", "marks_suspect", "verdict"), [("medium", True, "suspect"), ("low", True, "ok"), ("high", False, "ok")]
)
def test_plugin_finding_declares_suspect(severity, marks_suspect, verdict):
    run = run_of(agent(ANSWER))

    add_finding(run, severity, marks_suspect)

    assert run.verdict == verdict


ASSIGNMENT_CASES = {
    "a verdict": ({"verdict": "cancelled"}, ("cancelled", "warning", None)),
    "a verdict and a reason": ({"verdict": "failed", "failure_reason": "audit"}, ("failed", "failed", "audit")),
    "a status": ({"status": "warning"}, ("suspect", "warning", "plugin (s)")),
}


@pytest.mark.parametrize(("assignments", "expected"), ASSIGNMENT_CASES.values(), ids=ASSIGNMENT_CASES)
def test_value_assigned_by_another_processor_is_kept(assignments, expected):
    run = run_of(agent(ANSWER))
    for name, value in assignments.items():
        setattr(run, name, value)

    add_finding(run)
    update_verdict(run)

    assert (run.verdict, run.status, run.failure_reason) == expected
    assert (run.attributes["triage.run.verdict"], run.attributes["triage.run.status"]) == expected[:2]


@pytest.mark.parametrize(
    ("tree", "verdict", "status"),
    [(agent(ANSWER), "ok", "warning"), (agent(FAILED_LOOKUP, ANSWER), "unrecovered", "failed")],
)
def test_incomplete_run_is_a_guess(tree, verdict, status):
    run = run_of(tree)
    run.is_incomplete = True

    update_verdict(run)

    record = build_run_closed(run, [], []).run
    assert (record.verdict, record.status, record.guess, "spans" in record.blind) == (verdict, status, True, True)


def test_detector_abstention_is_listed_in_blind():
    run = run_of(agent(chat("Done.", tokens=5)))
    run.blind.add("language")

    assert build_run_closed(run, [], []).run.blind == ["language"]


def test_user_id_comes_from_the_root_or_the_first_span_with_one():
    reply = chat("Done.", attributes={"user.id": "from-reply"})

    assert judge(agent(reply, attributes={"user.id": "from-root"})).user_id == "from-root"
    assert judge(agent(reply)).user_id == "from-reply"
    assert judge(agent(ANSWER)).user_id is None
