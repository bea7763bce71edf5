"""The Langfuse SDK."""

from collector.semconv.convention import Convention, build_kind_table

CONVENTION = Convention(
    name="Langfuse",
    identifying_keys={"langfuse.observation.type": 50},
    kind_keys={
        # The default type, `span`, is absent so that the span's other keys decide.
        "langfuse.observation.type": (
            80,
            build_kind_table(
                agent="agent",
                model="generation",
                model_embedding="embedding",
                tool="tool",
                step_retrieval="retriever",
                step_chain="chain",
                step_guardrail="guardrail",
                step_evaluator="evaluator",
                step_note="event",
            ),
        )
    },
    fact_keys={
        "conversation": {"langfuse.session.id": 30},
        "user": {"langfuse.user.id": 40},
        "app_root": {"langfuse.internal.is_app_root": 10},
        "arguments": {"langfuse.observation.input": 90},
        "result": {"langfuse.observation.output": 90},
        "model": {"langfuse.observation.model.name": 60},
        "usage": {"langfuse.observation.usage_details": 10},
        "history": {"langfuse.observation.input": 40},
        "finish": {"langfuse.observation.metadata.finish_reason": 90},
        "messages": {"langfuse.observation.output": 40},
        "error_message": {"langfuse.observation.status_message": 20},
    },
    marker_keys={"langfuse.observation.level": (60, "status")},
    non_content_patterns=[r"langfuse\.observation\.(?:type|level|model\.name|usage_details)"],
)
