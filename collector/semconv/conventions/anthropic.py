"""The Anthropic SDK, in addition to the GenAI conventions."""

from collector.semconv.convention import Convention

CONVENTION = Convention(
    name="Anthropic SDK",
    fact_keys={
        "finish": {"anthropic.message.stop_reason": 80},
    },
)
