"""A minimal instrumented agent and its tests. Replace `run_agent` with a call to your own agent."""

import json

import pytest
from opentelemetry import trace

tracer = trace.get_tracer("order_agent")


def run_agent(get_order_status):
    agent_attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "orders"}
    tool_attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "get_order_status",
        "gen_ai.tool.call.arguments": json.dumps({"order_id": 7}),
    }
    with tracer.start_as_current_span("invoke_agent orders", attributes=agent_attributes):
        try:
            with tracer.start_as_current_span("execute_tool get_order_status", attributes=tool_attributes):
                return f"Your order is {get_order_status(7)}."
        except TimeoutError:
            return "Your order is being processed."


def test_agent_reports_the_order_status(check_runs):
    assert "order" in run_agent(lambda order_id: "shipped")
    check_runs()


def test_gate_detects_a_failure_that_the_answer_hides(check_runs):
    def raise_timeout(order_id):
        raise TimeoutError(f"lookup of order {order_id} timed out")

    assert "order" in run_agent(raise_timeout)
    with pytest.raises(pytest.fail.Exception, match="unrecovered: timeout in get_order_status"):
        check_runs()


def test_gate_fails_if_no_run_was_traced(check_runs):
    with pytest.raises(pytest.fail.Exception, match="requires at least 1 run"):
        check_runs()
