"""Strands Agents, in addition to the GenAI conventions."""

from collector.semconv.convention import Convention

CONVENTION = Convention(
    name="Strands Agents",
    marker_keys={"gen_ai.tool.status": (50, "status"), "strands.cancellation.type": (70, "cancelled")},
)
