"""OpenInference (Arize)."""

from collector.semconv.convention import Convention, build_kind_table

CONVENTION = Convention(
    name="OpenInference",
    identifying_keys={"openinference.span.kind": 10},
    kind_keys={
        "openinference.span.kind": (
            20,
            build_kind_table(
                agent="AGENT",
                model="LLM",
                model_embedding="EMBEDDING",
                tool="TOOL",
                step_retrieval="RETRIEVER",
                step="RERANKER PROMPT DECISION",
                step_chain="CHAIN",
                step_guardrail="GUARDRAIL",
                step_evaluator="EVALUATOR",
            ),
        )
    },
    implied_kinds={"tool.name": (40, ("tool", "")), "llm.model_name": (90, ("model", ""))},
    fact_keys={
        "agent": {"agent.name": 20},
        "metadata": {"metadata": 10},
        "documents": {"retrieval.documents": 20},
        "tool": {"tool.name": 20},
        "call_id": {"tool.id": 20, "tool_call.id": 30},
        "arguments": {"input.value": 70},
        "result": {"output.value": 70},
        "requested_model": {"llm.request.model_name": 20},
        "model": {"llm.response.model_name": 20, "llm.model_name": 40, "embedding.model_name": 50},
        "parameters": {"llm.invocation_parameters": 10},
        "provider": {"llm.provider": 20, "llm.system": 50},
        "input_tokens": {"llm.token_count.prompt": 30},
        "output_tokens": {"llm.token_count.completion": 30},
        "cache_read_tokens": {"llm.token_count.prompt_details.cache_read": 30},
        "cache_write_tokens": {"llm.token_count.prompt_details.cache_write": 50},
        "total_tokens": {"llm.token_count.total": 20},
        "reasoning_tokens": {"llm.token_count.completion_details.reasoning": 30},
        "input_audio_tokens": {"llm.token_count.prompt_details.audio": 20},
        "output_audio_tokens": {"llm.token_count.completion_details.audio": 20},
        "flat_history_marker": {"llm.input_messages.0.message.role": 10},
        "finish": {"llm.finish_reason": 10},
        "raw_output": {"output.value": 10},
    },
    non_content_patterns=[
        r"openinference\.span\.kind",
        r"llm\.(?:token_count\..*|cost\..*|model_name|provider|system|finish_reason)",
        r"(?:tool|agent)\.(?:name|id)",
    ],
)
