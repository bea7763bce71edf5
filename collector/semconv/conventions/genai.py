"""The OpenTelemetry GenAI conventions, with deprecated keys and common variants."""

from collector.semconv.convention import Convention, build_kind_table

CONVENTION = Convention(
    name="OpenTelemetry GenAI",
    identifying_keys={"gen_ai.operation.name": 80, "gen_ai.request.model": 90, "gen_ai.tool.name": 100},
    kind_keys={
        "gen_ai.operation.name": (
            40,
            build_kind_table(
                agent="invoke_agent invoke_workflow invoke_swarm invoke_graph",
                # After the standard values come those of LiteLLM, Gemini CLI and any-agent.
                model="chat text_completion generate_content "
                "completion acompletion atext_completion responses aresponses anthropic_messages llm_call call_llm",
                model_embedding="embeddings embedding aembedding",
                tool="execute_tool agent_handoff",
                step_retrieval="retrieval",
                step="rerank moderation create_agent fetch_response agent_step execute_task execute_event_loop_cycle",
            ),
        )
    },
    implied_kinds={"gen_ai.tool.name": (30, ("tool", "")), "gen_ai.request.model": (80, ("model", ""))},
    fact_keys={
        "operation": {"gen_ai.operation.name": 10},
        "agent": {"gen_ai.agent.name": 10, "gen_ai.workflow.name": 40},
        "conversation": {"gen_ai.conversation.id": 10},
        "documents": {"gen_ai.retrieval.documents": 10},
        "tool": {"gen_ai.tool.name": 10},
        "call_id": {"gen_ai.tool.call.id": 10},
        "execution_id": {"gen_ai.tool.call.id": 10},
        "arguments": {"gen_ai.tool.call.arguments": 10, "gen_ai.prompt": 100},
        "result": {"gen_ai.tool.call.result": 10, "gen_ai.completion": 100},
        "requested_model": {"gen_ai.request.model": 10},
        "model": {"gen_ai.response.model": 10},
        "provider": {"gen_ai.provider.name": 10, "gen_ai.system": 40},
        "input_tokens": {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.prompt_tokens": 20},
        "output_tokens": {"gen_ai.usage.output_tokens": 10, "gen_ai.usage.completion_tokens": 20},
        "cache_read_tokens": {"gen_ai.usage.cache_read.input_tokens": 10, "gen_ai.usage.cache_read_input_tokens": 20},
        "cache_write_tokens": {
            "gen_ai.usage.cache_write.input_tokens": 10,
            "gen_ai.usage.cache_creation.input_tokens": 20,
            "gen_ai.usage.cache_write_input_tokens": 30,
            "gen_ai.usage.cache_creation_input_tokens": 40,
        },
        "total_tokens": {"gen_ai.usage.total_tokens": 10},
        "reasoning_tokens": {"gen_ai.usage.reasoning.output_tokens": 10, "gen_ai.usage.reasoning_tokens": 20},
        "input_audio_tokens": {"gen_ai.usage.audio.input_tokens": 10},
        "output_audio_tokens": {"gen_ai.usage.audio.output_tokens": 10},
        "history": {"gen_ai.input.messages": 10},
        "finish": {"gen_ai.response.finish_reasons": 30, "gen_ai.response.finish_reason": 40},
        "prompt": {"gen_ai.input.messages": 10},
        "messages": {"gen_ai.output.messages": 10, "gen_ai.completion": 20},
    },
    marker_keys={"gen_ai.conversation.compacted": (90, "compacted")},
    non_content_patterns=[
        r"gen_ai\.(?:usage|aggregated_usage|request|provider|operation|conversation|event)\..*",
        r"gen_ai\.(?:system|(?:agent|workflow|tool)\.(?:name|id|type|status)|tool\.call\.id)",
        r"gen_ai\.response\.(?:id|model|finish_reasons?)",
    ],
)
