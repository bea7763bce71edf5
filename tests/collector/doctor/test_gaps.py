import pytest

from collector.doctor.gaps import find_gaps
from collector.doctor.libraries import get_remediation
from collector.testing import Timeline, agent, chat, run_of, spans_of, step, tool

TOOL_REQUEST = chat(requests=["fetch"], tokens=10, finish="tool_calls")
ANSWER = chat("Done.", tokens=10, finish="stop")
FETCH = tool("fetch", {"url": "a"}, "text")
CUSTOM_USAGE = {"acme.prompt_tokens": 10}

CASES = {
    "no fact is missing": (agent(TOOL_REQUEST, FETCH, ANSWER), []),
    "no model span": (agent(FETCH), ["model_spans"]),
    "a requested tool has no span": (agent(TOOL_REQUEST, ANSWER), ["tool_spans"]),
    "the last request is pending": (agent(TOOL_REQUEST), []),
    "no arguments": (agent(TOOL_REQUEST, tool("fetch", None, "text"), ANSWER), ["tool_arguments"]),
    "redacted arguments": (agent(TOOL_REQUEST, tool("fetch", "__REDACTED__", "text"), ANSWER), ["tool_arguments"]),
    "one call of two has arguments": (agent(TOOL_REQUEST, tool("fetch", None, "text"), FETCH, ANSWER), []),
    "no result": (agent(TOOL_REQUEST, tool("fetch", {"url": "a"}), ANSWER), ["tool_results"]),
    "a tool that raised has no result": (agent(TOOL_REQUEST, tool("fetch", {"url": "a"}, error="down"), ANSWER), []),
    "no answer": (agent(TOOL_REQUEST, FETCH, chat(tokens=10, finish="stop")), ["model_output"]),
    "an empty answer was captured": (agent(TOOL_REQUEST, FETCH, chat("", tokens=10, finish="stop")), []),
    "no finish reason": (agent(chat("Done.", tokens=10)), ["finish_reasons"]),
    "no tokens": (agent(chat("Done.", finish="stop")), ["tokens"]),
    "a model call that raised is ignored": (agent(chat(error="timed out")), []),
    "an unrecognized model call": (agent(step("ask", attributes=CUSTOM_USAGE), ANSWER), ["unrecognized_spans"]),
    "a wrapper repeats the usage": (agent(step("ask", ANSWER, attributes=CUSTOM_USAGE)), []),
    "a missing parent": (agent(step("queue", step("work"), sent=False), ANSWER), ["parent_spans"]),
    "an agent with no calls": (agent(), ["model_spans"]),
    "an overwritten agent": (
        agent(FETCH, ANSWER, attributes={"gen_ai.operation.name": "acompletion"}),
        ["overwritten_agent"],
    ),
    "no root": (agent(TOOL_REQUEST, FETCH, ANSWER, sent=False), ["root"]),
}


@pytest.mark.parametrize(("tree", "expected_gaps"), CASES.values(), ids=CASES.keys())
def test_gaps(tree, expected_gaps):
    assert [gap for gap, _ in find_gaps(run_of(tree))] == expected_gaps


@pytest.mark.parametrize(
    ("call", "expected_gaps"),
    [
        (agent(name="billing"), ["remote_agent_spans"]),
        (agent(ANSWER, name="billing"), []),
        (tool("fetch", {"url": "a"}, "text", attributes={"mcp.method.name": "tools/call"}), ["remote_tool_spans"]),
        (FETCH, []),
    ],
)
def test_client_span_without_remote_spans(call, expected_gaps):
    spans = spans_of(agent(call, ANSWER))
    for span in spans:
        span.kind = span.SPAN_KIND_CLIENT

    (run,) = Timeline().send(spans).finish().runs

    assert [gap for gap, _ in find_gaps(run)] == expected_gaps


def test_a_program_gets_no_advice_that_needs_a_code_change():
    assert get_remediation("model_output", "codex_exec") == "No setting of Codex changes this."
    assert "gen_ai.output.messages" in get_remediation("model_output", "app")
