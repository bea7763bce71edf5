"""Haystack's built-in tracing."""

from collector.semconv.convention import Convention

CONVENTION = Convention(
    name="Haystack",
    implied_kinds={"haystack.tool.description": (50, ("tool", "")), "haystack.agent.max_steps": (70, ("agent", ""))},
    fact_keys={
        "tool": {"haystack.tool.name": 40},
        "arguments": {"haystack.agent.step.tool.input": 60},
        "result": {"haystack.agent.step.tool.output": 60},
    },
    marker_keys={"haystack.tool.error": (30, "error")},
)
