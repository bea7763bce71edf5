"""The spans of one call count once."""

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from collector.testing import Timeline, agent, chat, judge, request_of, run_of, spans_of, step, tool

MCP_CALL = {"mcp.method.name": "tools/call"}
CALL_ID = {"gen_ai.tool.call.id": "c1"}


def build_mcp_span(name, **options):
    return step(f"tools/call {name}", attributes=MCP_CALL, **options)


NESTED_TOOLS = {
    # The outer name, the inner span, and the expected call count.
    "the same name": ("lookup", build_mcp_span("lookup"), 1),
    "a server prefix": ("mcp__shop__lookup", build_mcp_span("lookup"), 1),
    "a server suffix": ("lookup_mcp_shop", build_mcp_span("lookup"), 1),
    "replaced characters": ("shop_get_order", build_mcp_span("get-order"), 1),
    "an unnamed client span": ("lookup", step("tools/call", attributes=MCP_CALL), 1),
    "another tool": ("lookup", build_mcp_span("stock"), 2),
    "a name that only ends with the same letters": ("research", build_mcp_span("search"), 2),
}


@pytest.mark.parametrize(("name", "inner", "expected_count"), NESTED_TOOLS.values(), ids=NESTED_TOOLS.keys())
def test_nested_tool_spans(name, inner, expected_count):
    assert judge(agent(tool(name, {"id": 1}, None, inner))).tool_calls == expected_count


def test_an_inner_failure_is_retried_under_the_outer_name():
    failed = tool("shop_lookup", {"id": 1}, None, build_mcp_span("lookup", error="unavailable"))
    succeeded = tool("shop_lookup", {"id": 1}, "shipped", build_mcp_span("lookup"))

    assert judge(agent(failed)).verdict == "unrecovered"
    record = judge(agent(failed, succeeded))
    assert (record.verdict, record.tool_calls, record.retry_count) == ("recovered", 2, 1)


@pytest.mark.parametrize(("attributes", "expected_verdict"), [(CALL_ID, "unrecovered"), ({}, "recovered")])
def test_a_failed_step_with_the_call_id_is_the_execution(attributes, expected_verdict):
    execution = step("execution", attributes=attributes, error="unavailable")

    assert judge(agent(tool("lookup", {"id": 1}, None, execution, attributes=CALL_ID))).verdict == expected_verdict


CONCURRENT_CALLS = {
    # The spans of two instrumentations, and the expected model calls, tool calls and errors.
    "equal usage": (chat(tokens=7, at=(1, 2)), chat(tokens=7, at=(1.1, 1.5)), (1, 0, 0)),
    "different usage": (chat(tokens=7, at=(1, 2)), chat(tokens=8, at=(1.1, 1.9)), (2, 0, 0)),
    "one has no usage": (chat(at=(1, 2)), chat(tokens=7, at=(1.01, 1.99)), (1, 0, 0)),
    "one has no usage and is much longer": (chat(at=(1, 2)), chat(tokens=7, at=(1.1, 1.2)), (2, 0, 0)),
    "partial overlap": (chat(tokens=7, at=(1, 2)), chat(tokens=7, at=(1.5, 2.5)), (2, 0, 0)),
    "a dated model name": (chat(tokens=7, at=(1, 2)), chat(model="gpt-4o-2024-08-06", tokens=7, at=(1, 2)), (1, 0, 0)),
    "another model": (chat(tokens=7, at=(1, 2)), chat(model="gpt-4o-mini", tokens=7, at=(1, 2)), (2, 0, 0)),
    "both failed": (chat(error="429", at=(1, 2)), chat(error="429", at=(1.01, 1.99)), (1, 0, 1)),
    "equal arguments": (tool("a", {"id": 1}, at=(1, 2)), tool("a", {"id": 1}, error="down", at=(1, 2)), (0, 1, 1)),
    "different arguments": (tool("a", {"id": 1}, at=(1, 2)), tool("a", {"id": 2}, at=(1, 2)), (0, 2, 0)),
}


@pytest.mark.parametrize(("first", "second", "expected"), CONCURRENT_CALLS.values(), ids=CONCURRENT_CALLS.keys())
def test_spans_of_two_instrumentations(first, second, expected):
    spans = spans_of(agent(first, second, at=(0, 3)))
    request = ExportTraceServiceRequest.FromString(request_of([]))
    for number, span in enumerate(spans):
        request.resource_spans[0].scope_spans.add(scope={"name": f"library{number}"}, spans=[span])

    (record,) = Timeline().send(request.SerializeToString()).finish().records

    assert (record.model_calls, record.tool_calls, len(record.errors)) == expected


def test_parallel_calls_of_one_instrumentation_stay_separate():
    assert judge(agent(chat(tokens=7, at=(1, 2)), chat(tokens=7, at=(1, 2)), at=(0, 3))).model_calls == 2


def test_agent_usage_counts_only_where_no_span_under_it_has_any():
    usage = {"gen_ai.usage.input_tokens": 50}
    metered, unmetered = agent(chat(tokens=7), name="a", attributes=usage), agent(chat(), name="b", attributes=usage)

    assert [span.agent for span in run_of(agent(metered, unmetered, attributes=usage)).usage_spans] == ["b"]
    assert judge(agent(agent(name="b", attributes=usage), attributes=usage)).input_tokens == 50
