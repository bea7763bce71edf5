"""OpenLLMetry (Traceloop)."""

from collector.semconv.convention import Convention, build_kind_table

CONVENTION = Convention(
    name="OpenLLMetry",
    identifying_keys={"traceloop.span.kind": 20, "llm.request.type": 30},
    kind_keys={
        "traceloop.span.kind": (50, build_kind_table(agent="agent workflow", tool="tool", step="task")),
        "llm.request.type": (60, build_kind_table(model="chat completion", model_embedding="embedding", step="rerank")),
    },
    fact_keys={
        "agent": {"traceloop.association.properties.lc_agent_name": 60},
        "entity": {"traceloop.entity.name": 10},
        "conversation": {
            "traceloop.association.properties.thread_id": 40,
            "traceloop.association.properties.session_id": 50,
        },
        "user": {"traceloop.association.properties.user_id": 50},
        "call_id": {"traceloop.association.properties.lc_tool_call_id": 50},
        "arguments": {"traceloop.entity.input": 80},
        "result": {"traceloop.entity.output": 80},
        "total_tokens": {"llm.usage.total_tokens": 30},
        "flat_history_marker": {"gen_ai.prompt.0.role": 20},
        "finish": {
            "llm.response.finish_reason": 50,
            "llm.response.stop_reason": 60,
            "gen_ai.completion.0.finish_reason": 70,
        },
    },
    non_content_patterns=[r"traceloop\.(?:span\.kind|(?:entity|workflow)\.name)", r"llm\.request\.type"],
)
