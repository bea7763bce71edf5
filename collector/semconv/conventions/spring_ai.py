"""Spring AI, in addition to the GenAI conventions."""

from collector.semconv.convention import Convention, build_kind_table

CONVENTION = Convention(
    name="Spring AI",
    identifying_keys={"spring.ai.kind": 61},
    kind_keys={
        "spring.ai.kind": (
            100,
            build_kind_table(agent="chat_client", tool="tool_call", step="advisor vector_store"),
        )
    },
    fact_keys={
        "conversation": {"spring.ai.chat.client.conversation.id": 80},
        "tool": {"spring.ai.tool.definition.name": 50},
        "call_id": {"spring.ai.tool.call.id": 60},
        "arguments": {"spring.ai.tool.call.arguments": 130},
        "result": {"spring.ai.tool.call.result": 130},
    },
    non_content_patterns=[r"spring\.ai\.(?:kind|advisor\.(?:name|order)|tool\.(?:definition\.name|call\.id|type))"],
)
