import pytest

from collector.testing import Timeline, agent, attributes_of, chat, judge, spans_of, step, tool

ORDER_A, ORDER_B = {"order": "A"}, {"order": "B"}
MODEL_CALL = chat(requests=["refund"])
ANSWER = chat("That is all sorted.", finish="stop")
GIVE_UP_ANSWER = chat("I couldn't complete the refund.", finish="stop")


def build_failed_call(name="refund", arguments=ORDER_A, error="timed out", **options):
    return tool(name, arguments, error=error, **options)


def build_successful_call(name="refund", arguments=ORDER_A, *children):
    return tool(name, arguments, "ok", *children)


RECOVERY_CASES = {
    "nothing follows": ([build_failed_call()], False),
    "the same call succeeds": ([build_failed_call(), MODEL_CALL, build_successful_call()], True),
    "it had succeeded before": ([build_successful_call(), MODEL_CALL, build_failed_call()], False),
    "it succeeds at the same time": ([build_failed_call(at=(0, 2)), tool("refund", ORDER_A, "ok", at=(1, 3))], False),
    "another agent makes the call": (
        [agent(build_failed_call(), name="first"), agent(build_successful_call(), name="second")],
        True,
    ),
    "corrected arguments": (
        [build_failed_call(error="order not found"), MODEL_CALL, build_successful_call(arguments=ORDER_B)],
        True,
    ),
    "another order, after a timeout": (
        [build_failed_call(), MODEL_CALL, build_successful_call(arguments=ORDER_B)],
        False,
    ),
    "another order, after a decline": (
        [build_failed_call(error="refund declined"), MODEL_CALL, build_successful_call(arguments=ORDER_B)],
        False,
    ),
    "uncaptured arguments": (
        [build_failed_call(arguments=None), MODEL_CALL, build_successful_call(arguments=None)],
        True,
    ),
    "any other command in a shell": (
        [build_failed_call("bash", "make"), MODEL_CALL, build_successful_call("bash", "make -j1")],
        True,
    ),
    "any other code": (
        [build_failed_call("run_python", "f()", "boom"), MODEL_CALL, build_successful_call("run_python", "g()")],
        True,
    ),
    "the retry is cancelled": (
        [build_failed_call(), MODEL_CALL, tool("refund", ORDER_A, exception="CancelledError")],
        False,
    ),
    "a model answers on retry": ([chat(error="overloaded")], True),
    "a fallback": ([chat(model="claude-sonnet-4", error="overloaded")], True),
    "a step succeeds on retry": ([step("load", error="boom"), step("load")], True),
    "another step succeeds": ([step("load", error="boom"), step("save")], False),
    "the enclosing tool succeeded": ([build_successful_call("search", ORDER_A, step("GET", error="boom"))], True),
    "the enclosing model call succeeded": ([chat("Hi", step("POST", error="boom"))], True),
    "the enclosing step succeeded": ([step("act", build_failed_call())], False),
    "the enclosing agent succeeded": ([agent(build_failed_call(), name="helper")], False),
    "a tool that ran inside the span of its request": ([chat(None, build_failed_call(), requests=["refund"])], False),
    "another tool with the same arguments": (
        [build_failed_call("get_rate"), MODEL_CALL, build_successful_call("backup_rate")],
        True,
    ),
    "another tool with other arguments": (
        [build_failed_call("get_rate"), MODEL_CALL, build_successful_call("backup_rate", ORDER_B)],
        False,
    ),
    "two tools that take no arguments": (
        [build_failed_call("get_rate", {}), MODEL_CALL, build_successful_call("get_time", {})],
        False,
    ),
    "a tool after an unknown one": (
        [build_failed_call("refnd", error="Unknown tool refnd"), MODEL_CALL, build_successful_call(arguments=ORDER_B)],
        True,
    ),
    "a search after not found": (
        [
            build_failed_call("read_file", error="no such file"),
            MODEL_CALL,
            build_successful_call("search_files", ORDER_B),
        ],
        True,
    ),
    "an email for a refund": (
        [build_failed_call(), MODEL_CALL, build_successful_call("send_email", {"to": "a@example.com"})],
        False,
    ),
    "an email with the refund's arguments": (
        [build_failed_call(), MODEL_CALL, build_successful_call("send_email")],
        False,
    ),
    "an email after not found": (
        [build_failed_call(error="order not found"), MODEL_CALL, build_successful_call("send_email", ORDER_B)],
        False,
    ),
    "a read after a failure to change": ([build_failed_call(), MODEL_CALL, build_successful_call("get_order")], False),
    "a read after a failure to roll back": (
        [build_failed_call("rollback_release"), MODEL_CALL, build_successful_call("get_release")],
        False,
    ),
    "a read after a failure to scale": (
        [build_failed_call("scalePool"), MODEL_CALL, build_successful_call("describePool")],
        False,
    ),
    "a read substitutes for a tool named by a noun": (
        [build_failed_call("shipping_rate"), MODEL_CALL, build_successful_call("get_rate")],
        True,
    ),
    "a final answer": (
        [build_failed_call("get_rate", error="not found"), MODEL_CALL, build_successful_call("final_answer")],
        False,
    ),
}


@pytest.mark.parametrize(("spans", "recovered"), RECOVERY_CASES.values(), ids=RECOVERY_CASES.keys())
def test_error_recovery(spans, recovered):
    record = judge(agent(*spans, ANSWER))

    assert [error.recovered for error in record.errors] == [recovered]
    assert record.verdict == ("recovered" if recovered else "unrecovered")


def test_substitute_does_not_recover_if_answer_gives_up():
    assert (
        judge(
            agent(build_failed_call("get_rate"), MODEL_CALL, build_successful_call("backup_rate"), GIVE_UP_ANSWER)
        ).verdict
        == "unrecovered"
    )


def test_successful_retry_recovers_regardless_of_answer():
    record = judge(agent(build_failed_call(), MODEL_CALL, build_successful_call(), GIVE_UP_ANSWER))

    assert ([error.recovered for error in record.errors], record.verdict) == ([True], "suspect")


def test_corrected_arguments_recover_with_same_input_matching():
    tree = agent(
        build_failed_call(error="order not found"), MODEL_CALL, build_successful_call(arguments=ORDER_B), ANSWER
    )

    assert judge(tree, retry_collapser={"match": "same_input"}).verdict == "recovered"


def test_blind_field_lists_uncaptured_arguments():
    assert (
        "tool_arguments"
        in judge(
            agent(build_failed_call(arguments=None), MODEL_CALL, build_successful_call(arguments=None), ANSWER)
        ).blind
    )


PAUSE = tool("refund", ORDER_A, exception="ApprovalRequired")
EMPTY = chat("", finish="stop")

VERDICTS = {
    "nothing failed": (agent(build_successful_call(), ANSWER), "ok", "success"),
    "nothing failed, with an empty answer": (agent(build_successful_call(), EMPTY), "suspect", "failed"),
    "each failure recovered": (agent(build_failed_call(), build_successful_call(), ANSWER), "recovered", "warning"),
    "one of two recovered": (
        agent(build_failed_call(), build_successful_call(), build_failed_call("notify"), ANSWER),
        "unrecovered",
        "failed",
    ),
    "the root failed": (agent(ANSWER, error="boom"), "failed", "failed"),
    "it failed after a recovery": (
        agent(build_failed_call(), build_successful_call(), ANSWER, error="boom"),
        "failed",
        "failed",
    ),
    "the last model call raised": (agent(build_successful_call(), chat(error="overloaded")), "failed", "failed"),
    "the last step raised": (agent(ANSWER, step("save", error="boom")), "failed", "failed"),
    "an earlier step raised": (agent(step("load", error="boom"), ANSWER), "unrecovered", "failed"),
    "the last tool failed": (agent(MODEL_CALL, build_failed_call()), "unrecovered", "failed"),
    "the last reply was filtered": (agent(chat("", finish="content_filter")), "unrecovered", "failed"),
    "an earlier reply was filtered": (agent(chat("", finish="content_filter"), ANSWER), "recovered", "warning"),
    "a root model call raised": (chat(error="overloaded"), "failed", "failed"),
    "it waits for approval": (agent(MODEL_CALL, PAUSE), "paused", "success"),
    "continued after approval": (agent(MODEL_CALL, PAUSE, build_successful_call(), ANSWER), "ok", "success"),
    "a result asks to confirm": (
        agent(MODEL_CALL, tool("refund", ORDER_A, {"error": "needs approval"})),
        "paused",
        "success",
    ),
    "its caller stopped it": (agent(MODEL_CALL, exception="CancelledError"), "cancelled", "warning"),
    "continued after a cancelled call": (agent(tool("race", exception="CancelledError"), ANSWER), "ok", "success"),
    "it handed off": (agent(step("route", exception="ParentCommand"), ANSWER), "ok", "success"),
}


@pytest.mark.parametrize(("tree", "verdict", "status"), VERDICTS.values(), ids=VERDICTS.keys())
def test_verdict_and_status(tree, verdict, status):
    timeline = Timeline().send(spans_of(tree)).finish()

    (record,), root = timeline.records, attributes_of(timeline.spans[-1], "triage.run.")
    assert (record.verdict, record.status, record.guess) == (verdict, status, False)
    assert (root["verdict"], root["status"], root["error_count"]) == (verdict, status, len(record.errors))


MISSING_ROOT_CASES = {
    "nothing failed": ([MODEL_CALL, build_successful_call()], "ok", "warning"),
    "a failure that may have been recovered": ([MODEL_CALL, build_failed_call()], "recovered", "warning"),
    "the last model call raised": ([build_successful_call(), chat(error="overloaded")], "failed", "failed"),
    "it waits for approval": ([MODEL_CALL, PAUSE], "paused", "warning"),
}


@pytest.mark.parametrize(("spans", "verdict", "status"), MISSING_ROOT_CASES.values(), ids=MISSING_ROOT_CASES.keys())
def test_with_no_root_the_verdict_is_a_guess(spans, verdict, status):
    record = judge(agent(*spans, sent=False))

    assert (record.verdict, record.status, record.guess, record.root_status) == (verdict, status, True, "missing")


DECLARED = {
    "failed, though nothing did": ([ANSWER], {"status": "failed"}, "ok", "failed"),
    "success, though a tool failed": ([build_failed_call(), ANSWER], {"status": "success"}, "unrecovered", "success"),
    "success, with a finding": ([EMPTY], {"status": "success"}, "suspect", "success"),
    "an invalid status": ([ANSWER], {"status": "great"}, "ok", "success"),
    "a reason": ([ANSWER], {"failure_reason": "stale data"}, "ok", "warning"),
    "a reason beside success": ([ANSWER], {"status": "success", "failure_reason": "stale data"}, "ok", "warning"),
    "a reason does not lower a failed status": (
        [build_failed_call(), ANSWER],
        {"failure_reason": "stale data"},
        "unrecovered",
        "failed",
    ),
}


@pytest.mark.parametrize(("spans", "declared", "verdict", "status"), DECLARED.values(), ids=DECLARED.keys())
def test_declared_status_and_failure_reason(spans, declared, verdict, status):
    record = judge(agent(*spans, attributes={f"triage.declared.{key}": value for key, value in declared.items()}))

    assert (record.verdict, record.status) == (verdict, status)
    assert record.failure_reason == declared.get("failure_reason", record.failure_reason)


def test_only_the_root_declares():
    assert (
        judge(agent(agent(ANSWER, name="helper", attributes={"triage.declared.status": "failed"}))).status == "success"
    )


def test_failure_reason_contains_no_error_text():
    assert judge(agent(build_failed_call(error="card 4111 timed out"), ANSWER)).failure_reason == "timeout in refund"


@pytest.mark.parametrize(
    ("seconds", "options", "slow"),
    [(1.499, {}, False), (1.5, {}, True), (1.5, {"slow_threshold": "2s"}, False), (2, {"slow_threshold": "2s"}, True)],
)
def test_slow_does_not_change_status(seconds, options, slow):
    record = judge(agent(ANSWER, at=(0, seconds)), recovered_marker=options)

    assert (record.slow, record.status, record.findings) == (slow, "success", [])


def test_a_recovered_error_stays_counted_and_keeps_its_status():
    timeline = Timeline().send(spans_of(agent(build_failed_call(), build_successful_call()))).finish()

    first, _, root = timeline.spans
    assert (first.status.code, attributes_of(first)["recovered"]) == (2, True)
    assert (root.status.code, attributes_of(root)["run.error_count"]) == (0, 1)


def test_server_span_has_most_severe_run_verdict():
    tree = step(
        "POST /chat",
        agent(ANSWER),
        agent(build_failed_call(), ANSWER),
        agent(build_failed_call(), build_successful_call(), ANSWER),
        remote=True,
    )

    timeline = Timeline().send(spans_of(tree)).finish()

    assert [record.verdict for record in timeline.records] == ["ok", "unrecovered", "recovered"]
    assert attributes_of(timeline.spans[-1])["run.verdict"] == "unrecovered"
