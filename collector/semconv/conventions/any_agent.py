"""any-agent, in addition to the GenAI conventions."""

from collector.semconv.convention import Convention

CONVENTION = Convention(
    name="any-agent",
    fact_keys={"result": {"gen_ai.output": 160}, "messages": {"gen_ai.output": 160}},
)
