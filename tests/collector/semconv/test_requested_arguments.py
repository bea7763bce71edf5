"""A tool span without arguments takes them from the reply that requested the call."""

import json

import pytest

from collector.testing import agent, chat, judge, run_of, tool

A1, B2 = {"order": "A1", "full": True}, {"order": "B2", "full": True}


def build_request(*arguments, name="lookup"):
    parts = [{"type": "tool_call", "name": name, "arguments": each} for each in arguments]
    return chat(attributes={"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}])})


def build_flattened_request(arguments):
    prefix = "llm.output_messages.0.message.tool_calls.0.tool_call.function"
    return chat(attributes={f"{prefix}.name": "lookup", f"{prefix}.arguments": arguments})


def list_arguments(*children):
    return [call.arguments for call in run_of(agent(*children)).tool_calls]


@pytest.mark.parametrize(
    "reply",
    [
        build_request(A1),
        build_request('{"full": true,  "order": "A1"}'),
        build_flattened_request('{"order": "A1", "full": true}'),
        chat(attributes={"gen_ai.completion": json.dumps([{"type": "tool_use", "name": "lookup", "input": A1}])}),
    ],
    ids=["object", "JSON text", "flattened", "Anthropic"],
)
def test_digest_equals_that_of_a_tool_span(reply):
    requested, captured, other = list_arguments(reply, tool("lookup"), tool("lookup", A1), tool("lookup", B2))

    assert requested == captured != other


KNOWN_ARGUMENTS = {
    "one request covers one call": ([build_request(A1), tool("lookup"), tool("lookup")], [True, False]),
    "equal parallel requests": ([build_request(A1, A1), tool("lookup"), tool("lookup")], [True, True]),
    "different parallel requests are ambiguous": ([build_request(A1, B2, A1), tool("lookup")], [False]),
    "another tool": ([build_request(A1, name="refund"), tool("lookup")], [False]),
    "another agent": ([build_request(A1), agent(tool("lookup"), name="billing")], [False]),
    "a later request": ([tool("lookup"), build_request(A1)], [False]),
    "redacted": ([build_request({"order": "<redacted>"}), tool("lookup")], [False]),
    "truncated": ([build_flattened_request('{"order": "A'), tool("lookup")], [False]),
    "not captured": ([chat(requests=["lookup"]), tool("lookup")], [False]),
}


@pytest.mark.parametrize(("children", "expected"), KNOWN_ARGUMENTS.values(), ids=KNOWN_ARGUMENTS.keys())
def test_arguments_are_known(children, expected):
    assert [digest is not None for digest in list_arguments(*children)] == expected


def test_own_arguments_take_precedence():
    first, second = list_arguments(build_request(A1), tool("lookup", B2), tool("lookup", B2))

    assert first == second


@pytest.mark.parametrize(("requests", "expected_verdict"), [([A1, A1, A1], "suspect"), ([A1, B2, A1], "ok")])
def test_loop(requests, expected_verdict):
    children = [*(build_request(arguments), tool("lookup")) for arguments in requests]

    assert judge(agent(*children, chat("It has shipped."))).verdict == expected_verdict


@pytest.mark.parametrize(("second_request", "expected_recovered"), [(A1, True), (B2, False)])
def test_success_with_other_arguments_is_no_recovery(second_request, expected_recovered):
    failure = tool("lookup", error="timed out")

    record = judge(agent(build_request(A1), failure, build_request(second_request), tool("lookup"), chat("Shipped.")))

    assert [error.recovered for error in record.errors] == [expected_recovered]
