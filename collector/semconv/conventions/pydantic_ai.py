"""Pydantic AI and Logfire, in addition to the GenAI conventions."""

from collector.semconv.convention import Convention, build_kind_table

CONVENTION = Convention(
    name="Pydantic AI",
    kind_keys={"logfire.span_type": (10, build_kind_table(step_note="pending_span log"))},
    implied_kinds={"pydantic_ai.model_request.attempt": (20, ("model", "attempt")), "agent_name": (60, ("agent", ""))},
    fact_keys={
        "agent": {"agent_name": 30},
        "arguments": {"tool_arguments": 40},
        "result": {"tool_response": 40},
        "history_length": {"pydantic_ai.new_message_index": 10},
        "input_audio_tokens": {"gen_ai.usage.details.input_audio_tokens": 30},
        "output_audio_tokens": {"gen_ai.usage.details.output_audio_tokens": 30},
        "final_result": {"final_result": 10},
    },
    marker_keys={"pydantic_ai.control_flow": (80, "deferred")},
    non_content_patterns=[r"agent_name"],
)
