"""The telemetry extension of the pi coding agent. Its model name has the same key as Claude Code's."""

from collector.semconv.convention import Convention

CONVENTION = Convention(
    name="pi",
    implied_kinds={"llmGenerationId": (110, ("model", "")), "toolCallId": (120, ("tool", ""))},
    fact_keys={
        "tool": {"toolName": 70},
        "call_id": {"toolCallId": 120},
        "uncached_input_tokens": {"usage.input": 20},
        "output_tokens": {"usage.output": 80},
        "cache_read_tokens": {"usage.cache_read": 90},
        "cache_write_tokens": {"usage.cache_write": 90},
        "finish": {"stopReason": 110},
    },
)
