"""Regression tests for bugs in other tracing tools, each reproduced from its public report.

Clock overlap, polling and prompt caching are covered by the retry collapser and detector tests.
"""

import pytest

from collector.testing import Timeline, agent, chat, judge, spans_of, step, tool


def get_detector_names(record):
    return [finding.detector for finding in record.findings]


def test_tool_failure_with_ok_status():
    """https://github.com/strands-agents/harness-sdk/issues/2016"""
    spans = spans_of(
        agent(
            tool("a", attributes={"gen_ai.tool.status": "error"}),
            tool("b", attributes={"error.type": "tool_error"}),
            tool("c", result={"isError": True, "content": [{"type": "text", "text": "no such order"}]}),
            tool("d", result={"error": None, "rows": ["0 errors found"]}),
        )
    )
    for span in spans:
        span.status.code = span.status.STATUS_CODE_OK

    (record,) = Timeline().send(spans).finish().records

    assert [(error.tool, error.error_class) for error in record.errors] == [(name, "tool_error") for name in "abc"]
    assert get_detector_names(record).count("faulty_tool") == 1
    assert record.verdict != "ok"


CONTROL_FLOW = {
    "an interrupt": (step("review", exception="langgraph.errors.GraphInterrupt"), "paused"),
    "an interrupt as text": (step("review", error="GraphInterrupt((Interrupt(value='ok?'),))"), "paused"),
    "approval": (tool("refund", exception="pydantic_ai.exceptions.ApprovalRequired"), "paused"),
    "a deferred call": (tool("refund", exception="CallDeferred"), "paused"),
    "a command to the parent": (step("route", exception="langgraph.errors.ParentCommand"), "ok"),
    "a configured exception type": (tool("refund", exception="acme.NeedsSignOff"), "paused"),
}


@pytest.mark.parametrize(("span", "verdict"), CONTROL_FLOW.values(), ids=CONTROL_FLOW.keys())
def test_approval_pause_is_not_failure(span, verdict):
    """https://github.com/langfuse/langfuse/issues/14034"""
    options = {"control_flow": {"NeedsSignOff": "pause"}}

    record = judge(agent(chat(finish="tool_calls"), span), error_classifier=options)

    assert (record.verdict, record.errors, record.findings) == (verdict, [], [])


@pytest.mark.parametrize(
    ("exception", "message", "error_class", "cause"),
    [
        ("ThrottlingException", "Too many tokens per day, please wait.", "rate_limit", "rate_limit"),
        ("RateLimitError", "429 ... 'code': 'insufficient_quota'", "rate_limit", "quota"),
        ("BadRequestError", "prompt is too long: 214290 tokens > 200000 maximum", "other", "context_length"),
    ],
)
def test_misleading_error_text(exception, message, error_class, cause):
    """https://github.com/anomalyco/opencode/issues/13015"""
    record = judge(agent(chat(exception=exception, error=message)))

    assert [(error.error_class, error.cause) for error in record.errors] == [(error_class, cause)]
    assert ("context_degradation" in get_detector_names(record)) == (cause == "context_length")


def test_agent_span_token_total_is_not_double_counted():
    """https://github.com/pydantic/pydantic-ai/issues/3995"""
    total = {"gen_ai.usage.input_tokens": 42_000, "gen_ai.request.model": "m"}

    record = judge(agent(*(chat(tokens=count) for count in (9000, 10_000, 11_000, 12_000)), attributes=total))

    assert (record.model_calls, record.input_tokens, record.findings) == (4, 42_000, [])


def test_duplicate_model_span_and_merged_tool_span_are_not_counted():
    """https://github.com/Arize-ai/openinference/issues/3338"""
    outer = {"openinference.span.kind": "LLM", "llm.token_count.prompt": 900}
    call = step("call_llm", chat(tokens=900, finish="max_tokens", at=(0, 2)), attributes=outer, at=(0, 2))
    merged = step("execute_tool (merged)", attributes={"gen_ai.operation.name": "execute_tool"}, at=(3, 3))

    record = judge(agent(call, tool("a", at=(2, 3)), tool("b", at=(2, 3)), merged))

    assert (record.model_calls, record.tool_calls, record.input_tokens) == (1, 2, 900)
    assert "context_degradation" not in get_detector_names(record)


@pytest.mark.parametrize(("error", "verdict"), [(None, "ok"), ("boom", "recovered")])
def test_missing_root_span(error, verdict):
    """https://github.com/vercel/ai/issues/20586"""
    spans = spans_of(agent(step("step", chat(finish="tool_calls"), tool("a", error=error)), sent=False))
    timeline = Timeline().send(spans)

    assert timeline.wait(299).records == []
    (record,) = timeline.wait(2).records
    assert (record.verdict, record.guess, record.status) == (verdict, True, "warning")
    assert "silent_failure" not in get_detector_names(record)
    assert len(timeline.spans) == len(spans)


def test_a_loop_with_other_steps_in_between():
    """https://github.com/anomalyco/opencode/issues/25254"""
    edits = ('{"path":"a","old":"x"}', '{"old": "x", "path": "a"}', '{"path":"a","old":"x"}')
    turns = [step(f"step {n}", chat(), tool("edit", edit, error="no match")) for n, edit in enumerate(edits)]
    spans, timeline = spans_of(agent(*turns, sent=False)), Timeline()

    for start_index in range(0, len(spans), 3):
        timeline.send(spans[start_index : start_index + 3]).wait(3)

    loops = [change.finding for change in timeline.findings if change.finding.detector == "stuck_loop"]
    assert [(finding.severity, finding.live) for finding in loops] == [("high", True)]


def build_adk_attributes(arguments, result):
    return {"gcp.vertex.agent.tool_call_args": arguments, "gcp.vertex.agent.tool_response": result}


HIDDEN = {
    "empty objects": build_adk_attributes("{}", "{}"),
    "N/A": build_adk_attributes("N/A", "N/A"),
    "absent": {},
    "redacted": {"input.value": "__REDACTED__", "output.value": "__REDACTED__"},
}


@pytest.mark.parametrize("attributes", HIDDEN.values(), ids=HIDDEN.keys())
def test_redacted_arguments_are_not_equal(attributes):
    """https://github.com/google/adk-docs/pull/2168"""
    record = judge(agent(*[tool("read_file", attributes=attributes)] * 5))

    assert (record.findings, record.blind) == ([], ["tool_arguments", "tool_results", "model_output"])


def test_empty_arguments_with_captured_result_are_compared():
    assert get_detector_names(
        judge(agent(*[tool("list_jobs", attributes=build_adk_attributes("{}", '{"jobs": 0}'))] * 5))
    ) == ["stuck_loop"]
