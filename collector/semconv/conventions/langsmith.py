"""LangSmith's OpenTelemetry export."""

from collector.semconv.convention import Convention, build_kind_table

CONVENTION = Convention(
    name="LangSmith",
    identifying_keys={"langsmith.span.kind": 60},
    kind_keys={
        "langsmith.span.kind": (
            30,
            build_kind_table(
                model="llm",
                model_embedding="embedding",
                tool="tool",
                step="prompt parser",
                step_retrieval="retriever",
                step_chain="chain",
            ),
        )
    },
    fact_keys={
        "agent": {"langsmith.metadata.lc_agent_name": 70},
        "conversation": {"langsmith.metadata.thread_id": 70},
        "user": {"langsmith.metadata.user_id": 70},
        "token_details": {"gen_ai.usage.input_token_details": 10},
    },
    non_content_patterns=[r"langsmith\.span\.kind"],
)
