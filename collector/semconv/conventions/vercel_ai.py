"""The Vercel AI SDK's `ai.*` attributes."""

from collector.semconv.convention import Convention, build_kind_table

CONVENTION = Convention(
    name="Vercel AI",
    identifying_keys={"ai.operationId": 40},
    kind_keys={
        "ai.operationId": (
            70,
            build_kind_table(
                agent="ai.generateText ai.streamText ai.generateObject ai.streamObject",
                model="ai.generateText.doGenerate ai.streamText.doStream "
                "ai.generateObject.doGenerate ai.streamObject.doStream",
                model_embedding="ai.embed.doEmbed ai.embedMany.doEmbed",
                tool="ai.toolCall",
                step="ai.embed ai.embedMany ai.rerank",
            ),
        )
    },
    fact_keys={
        "agent": {"ai.telemetry.functionId": 50},
        "conversation": {"ai.telemetry.metadata.sessionId": 60},
        "user": {"ai.telemetry.metadata.userId": 60},
        "tool": {"ai.toolCall.name": 30},
        "call_id": {"ai.toolCall.id": 40},
        "arguments": {"ai.toolCall.args": 20},
        "result": {"ai.toolCall.result": 20},
        "requested_model": {"ai.model.id": 30},
        "model": {"ai.response.model": 30},
        "provider": {"ai.model.provider": 30},
        "input_tokens": {"ai.usage.inputTokens": 40, "ai.usage.promptTokens": 50, "ai.usage.tokens": 60},
        "output_tokens": {"ai.usage.outputTokens": 40, "ai.usage.completionTokens": 50},
        "cache_read_tokens": {"ai.usage.cachedInputTokens": 40, "ai.usage.inputTokenDetails.cacheReadTokens": 50},
        "cache_write_tokens": {"ai.usage.inputTokenDetails.cacheWriteTokens": 60},
        "total_tokens": {"ai.usage.totalTokens": 40},
        "reasoning_tokens": {"ai.usage.reasoningTokens": 40},
        "history": {"ai.prompt.messages": 20},
        "user_prompt": {"ai.prompt": 20},
        "finish": {"ai.response.finishReason": 20},
        "text": {"ai.response.text": 10, "ai.response.object": 20},
        "requests": {"ai.response.toolCalls": 10},
    },
    non_content_patterns=[
        r"ai\.(?:usage\..*|model\..*|operationId|toolCall\.(?:name|id)|telemetry\.functionId)",
        r"ai\.response\.(?:id|model|finishReason)",
    ],
)
