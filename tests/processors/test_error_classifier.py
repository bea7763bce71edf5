"""Failure detection, error classes and origins. `test_diagnosis` covers the classification of messages."""

import pytest

from collector.testing import Timeline, agent, attributes_of, chat, judge, judge_all, spans_of, step, tool

TYPE, STATUS = "error.type", "http.response.status_code"


def get_error_classes(*spans, **processors):
    return [error.error_class for error in judge(agent(*spans), **processors).errors]


def build_call_with_result(result):
    return tool("lookup", {"id": 1}, result)


def build_call_with_attributes(**attributes):
    return tool("lookup", attributes=attributes)


FAILED = {
    "an error status": (tool("lookup", error="boom"), True),
    "an error status with no message": (tool("lookup", error=""), True),
    "an error type": (build_call_with_attributes(**{TYPE: "tool_error"}), True),
    "an error code": (build_call_with_attributes(error_code="E42"), True),
    "an error code that says there is none": (build_call_with_attributes(error_code="0"), False),
    "a status of rate_limited": (build_call_with_attributes(status="rate_limited"), True),
    "any other status": (build_call_with_attributes(status="pending"), False),
    "a tool status of error": (build_call_with_attributes(**{"gen_ai.tool.status": "error"}), True),
    "a tool status of success": (build_call_with_attributes(**{"gen_ai.tool.status": "success"}), False),
    "a filtered reply": (chat("", finish="content_filter"), True),
    "a truncated reply": (chat("So far", finish="length"), False),
    "isError": (
        build_call_with_result({"isError": True, "content": [{"type": "text", "text": "no such order"}]}),
        True,
    ),
    "isError false": (
        build_call_with_result({"isError": False, "content": [{"type": "text", "text": "error log"}]}),
        False,
    ),
    "an error object": (build_call_with_result({"error": "no such order"}), True),
    "a nested error object": (build_call_with_result({"error": {"code": 500, "message": "boom"}}), True),
    "a null error": (build_call_with_result({"error": None, "rows": ["0 errors found"]}), False),
    "data about an error": (
        build_call_with_result({"id": 7, "job": "etl", "host": "a", "at": "noon", "error": "disk"}),
        False,
    ),
    "prose about an error": (build_call_with_result("Error rates fell last week."), False),
    "an exit code in the result": (build_call_with_result({"exit_code": 1, "error": "2 tests failed"}), False),
    "an exit code alone": (tool("bash", error="exit code 1", attributes={"process.exit.code": 1}), False),
    "an exit code with a cause": (tool("bash", error="timed out", attributes={"process.exit.code": 124}), True),
    "an interrupt": (step("review", exception="langgraph.errors.GraphInterrupt"), False),
    "a handoff": (step("route", exception="langgraph.errors.ParentCommand"), False),
    "a cancellation": (tool("lookup", exception="asyncio.exceptions.CancelledError"), False),
    "an interrupted system call": (tool("lookup", exception="InterruptedError"), True),
    "a request for confirmation": (build_call_with_result({"error": "This tool call requires confirmation."}), False),
}


@pytest.mark.parametrize(("span", "failed"), FAILED.values(), ids=FAILED.keys())
def test_detects_failure(span, failed):
    assert len(get_error_classes(span)) == failed


CODES = {
    "timeout": ["timeout", "TIMEOUT", "408", 408],
    "rate_limit": ["rate_limited", "rate_limit", "rate_limit_exceeded", "429", 429],
    "content_filter": ["content_filter", "content_policy"],
    "guardrail_blocked": ["guardrail_blocked"],
    "tool_error": ["tool_timeout", "tool_http_429", "tool_not_found", "validation_error"],
}


@pytest.mark.parametrize("key", ["error_code", TYPE])
@pytest.mark.parametrize("build", [tool, step, chat])
@pytest.mark.parametrize(("code", "error_class"), [(code, name) for name, codes in CODES.items() for code in codes])
def test_a_code_decides_on_any_kind_of_span(key, build, code, error_class):
    (error,) = judge(agent(build("work", attributes={key: code}))).errors

    assert (error.error_class, error.code) == (error_class, str(code))


def build_failed_span(build, error="", exception=None, **attributes):
    return build("work", error=error, exception=exception, attributes=attributes)


PRECEDENCE = {
    "error_code before error.type": (
        build_failed_span(chat, error_code="rate_limit", **{TYPE: "timeout"}),
        "rate_limit",
    ),
    "error_code before an exception": (
        build_failed_span(tool, "", "TimeoutError", error_code="tool_error"),
        "tool_error",
    ),
    "error_code before a message": (build_failed_span(tool, "timed out", error_code="validation_error"), "tool_error"),
    "error_code before a cancellation": (
        build_failed_span(tool, "", "CancelledError", error_code="timeout"),
        "timeout",
    ),
    "a tool code that names a cancellation": (build_failed_span(tool, error_code="tool_cancelled"), "tool_error"),
    "an unrecognized code": (build_failed_span(chat, "", "TimeoutError", error_code="E42"), "timeout"),
    "error.type before a status": (build_failed_span(chat, **{TYPE: "timeout", STATUS: 429}), "timeout"),
    "a status before a message": (build_failed_span(chat, "timed out", **{STATUS: 429}), "rate_limit"),
    "a gRPC status": (build_failed_span(step, **{"rpc.grpc.status_code": 4}), "timeout"),
    "an exception before a message": (build_failed_span(chat, "timed out", "RateLimitError"), "rate_limit"),
    "a timeout on a tool": (build_failed_span(tool, "", "httpx.ReadTimeout"), "timeout"),
    "throttling on a tool": (build_failed_span(tool, "", "ThrottlingException"), "rate_limit"),
    "TOOL_ERROR with a message": (build_failed_span(tool, "timed out", **{TYPE: "TOOL_ERROR"}), "timeout"),
    "TOOL_ERROR with a result": (
        tool("work", {}, "429 Too Many Requests", attributes={TYPE: "TOOL_ERROR"}),
        "rate_limit",
    ),
    "TOOL_ERROR without other evidence": (build_failed_span(step, "boom", **{TYPE: "TOOL_ERROR"}), "tool_error"),
    "a tripped guardrail": (build_failed_span(step, "", "InputGuardrailTripwireTriggered"), "guardrail_blocked"),
    "a failed guardrail span": (
        build_failed_span(step, "no", **{"openinference.span.kind": "GUARDRAIL"}),
        "guardrail_blocked",
    ),
    "a guardrail span with another cause": (
        build_failed_span(step, "timed out", **{"openinference.span.kind": "GUARDRAIL"}),
        "timeout",
    ),
    "any other tool failure": (build_failed_span(tool, "boom"), "tool_error"),
    "any other model failure": (build_failed_span(chat, "boom"), "other"),
}


@pytest.mark.parametrize(("span", "error_class"), PRECEDENCE.values(), ids=PRECEDENCE.keys())
def test_evidence_precedence(span, error_class):
    assert get_error_classes(span) == [error_class]


@pytest.mark.parametrize(
    ("span", "code"),
    [
        (build_failed_span(chat, "429 Too Many Requests"), "unknown"),
        (build_failed_span(chat, "", "TimeoutError"), "unknown"),
        (chat(attributes={"status": "rate_limited"}), "rate_limited"),
        (chat(attributes={"status": "rate_limited", "error_code": "429"}), "429"),
    ],
)
def test_code_comes_only_from_attributes(span, code):
    assert judge(agent(span)).errors[0].code == code


def test_long_message_is_truncated():
    assert judge(agent(tool("lookup", error="x" * 5000))).errors[0].message == "x" * 200


class TestOrigin:
    def test_propagated_exception_counts_once(self):
        failure_options = {"exception": "TimeoutError", "error": "no reply"}
        timeline = (
            Timeline()
            .send(spans_of(agent(step("act", tool("fetch", **failure_options), **failure_options), **failure_options)))
            .finish()
        )

        assert [(error.tool, error.error_class) for error in timeline.records[0].errors] == [("fetch", "timeout")]
        assert {span.name: attributes_of(span, "triage.error.")["origin"] for span in timeline.spans} == {
            "execute_tool fetch": True,
            "act": False,
            "invoke_agent support": False,
        }

    def test_a_wrapped_exception_counts_once(self):
        record = judge(
            agent(tool("fetch", error="boom", exception="OSError"), error="Run failed", exception="RunError")
        )

        assert [error.tool for error in record.errors] == ["fetch"]

    def test_later_parent_failure_is_separate_error(self):
        record = judge(agent(tool("fetch", error="boom"), chat("Next."), error="Max turns exceeded"))

        assert {error.cause for error in record.errors} == {"unknown", "max_turns"}

    def test_raising_on_a_filtered_reply_is_the_same_failure(self):
        filtered = chat("", finish="content_filter")

        record = judge(agent(filtered, error="The reply was empty"))

        assert (record.verdict, [error.error_class for error in record.errors]) == ("failed", ["content_filter"])
        assert len(judge(agent(filtered, error="connection reset")).errors) == 2

    def test_identical_sibling_failures_count_separately(self):
        assert get_error_classes(tool("fetch", error="boom"), tool("parse", error="boom")) == ["tool_error"] * 2

    def test_empty_message_is_inherited_from_nearest_failed_ancestor(self):
        record = judge(agent(step("act", tool("fetch", error=""), error="timed out"), error="Run failed"))

        assert [(error.tool, error.error_class, error.message) for error in record.errors] == [
            ("fetch", "timeout", "timed out")
        ]

    def test_a_request_inside_a_tool_fails_as_the_tool(self):
        (error,) = judge(agent(tool("fetch", {}, None, step("GET", error="boom"), error="boom"))).errors

        assert (error.error_class, error.tool) == ("tool_error", "fetch")


def test_failed_span_keeps_original_fields():
    sent = spans_of(agent(tool("fetch", {"url": "a"}, error="timed out", exception="TimeoutError")))

    exported = Timeline().send(sent).finish().spans[0]

    assert attributes_of(exported) == {
        "error.class": "timeout",
        "error.cause": "timeout",
        "error.code": "unknown",
        "error.origin": True,
        "recovered": False,
    }
    del exported.attributes[len(sent[0].attributes) :]
    assert exported == sent[0]


def test_tool_server_span_is_classified_without_run_record():
    timeline = Timeline().send(spans_of(tool("fetch", error="timed out", remote=True))).finish()

    assert attributes_of(timeline.spans[0])["error.class"] == "timeout"
    assert (timeline.records, timeline.findings) == ([], [])


def test_plain_steps_are_a_run_only_with_an_error():
    assert judge_all(step("job", step("load"))) == []
    assert judge_all(step("job", step("load", exception="CancelledError"))) == []
    assert judge(step("job", step("load", error="boom"))).errors[0].error_class == "other"


BUSY = tool("search", error="upstream is busy", exception="acme.errors.BusyError", attributes={STATUS: 503})

RULES = {
    "by exception type": ({"exception_type": "BusyError$"}, "rate_limit"),
    "by message": ({"message": "is busy"}, "rate_limit"),
    "by span name": ({"span_name": "search$"}, "rate_limit"),
    "by status code": ({"code": "^503$"}, "rate_limit"),
    "every pattern matches": ({"message": "busy", "span_name": "search"}, "rate_limit"),
    "one pattern does not match": ({"message": "busy", "span_name": "fetch"}, "tool_error"),
    "case matters": ({"message": "BUSY"}, "tool_error"),
}


def build_rule_options(*pairs):
    return {"error_classifier": {"rules": [{"match": match, "class": name} for match, name in pairs]}}


class TestUserRules:
    @pytest.mark.parametrize(("match", "error_class"), RULES.values(), ids=RULES.keys())
    def test_matching(self, match, error_class):
        assert get_error_classes(BUSY, **build_rule_options((match, "rate_limit"))) == [error_class]

    def test_first_matching_rule_applies(self):
        assert get_error_classes(
            BUSY, **build_rule_options(({"message": "busy"}, "timeout"), ({"message": "."}, "other"))
        ) == ["timeout"]

    def test_rule_overrides_explicit_code(self):
        assert get_error_classes(
            build_call_with_attributes(error_code="timeout"), **build_rule_options(({"code": "timeout"}, "other"))
        ) == ["other"]

    def test_rule_can_classify_control_flow_as_failure(self):
        cancelled_call = tool("fetch", exception="CancelledError")

        assert get_error_classes(
            cancelled_call, **build_rule_options(({"exception_type": "Cancelled"}, "timeout"))
        ) == ["timeout"]

    def test_rule_does_not_apply_to_successful_span(self):
        assert get_error_classes(tool("search"), **build_rule_options(({"span_name": "search"}, "other"))) == []

    def test_the_cause_follows_the_class(self):
        assert (
            judge(agent(BUSY), **build_rule_options(({"message": "busy"}, "rate_limit"))).errors[0].cause
            == "rate_limit"
        )

    def test_class_none_applies_to_propagated_failure(self):
        failure_options = {"error": "cache miss", "exception": "CacheMiss"}
        tree = agent(step("act", tool("cache", **failure_options), **failure_options), chat("Done."))

        record = judge(tree, **build_rule_options(({"span_name": "cache"}, "none")))

        assert (record.verdict, record.errors, record.findings) == ("ok", [], [])
