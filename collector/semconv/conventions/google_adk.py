"""Google ADK, in addition to the GenAI conventions."""

from collector.semconv.convention import Convention

CONVENTION = Convention(
    name="Google ADK",
    fact_keys={
        "arguments": {"gcp.vertex.agent.tool_call_args": 30},
        "result": {"gcp.vertex.agent.tool_response": 30},
        "history": {"gcp.vertex.agent.llm_request": 30},
        "messages": {"gcp.vertex.agent.llm_response": 30},
    },
    named_spans=dict.fromkeys(("invocation", "agent_run"), ("gcp.vertex.agent", ("agent", ""))),
)
