"""OpenLIT, in addition to the GenAI conventions."""

from collector.semconv.convention import Convention

CONVENTION = Convention(
    name="OpenLIT",
    fact_keys={
        "user": {"gen_ai.request.user": 80},
        "arguments": {"gen_ai.tool.input": 110, "gen_ai.tool.args": 120},
        "result": {"gen_ai.tool.output": 110, "gen_ai.tool.result": 120},
        "cache_read_tokens": {"gen_ai.usage.prompt_tokens_details.cached_tokens": 60},
        "cache_write_tokens": {"gen_ai.usage.prompt_tokens_details.cache_creation_tokens": 70},
        "reasoning_tokens": {"gen_ai.usage.completion_tokens_details.reasoning_tokens": 50},
        "output_audio_tokens": {"gen_ai.usage.completion_tokens_details.audio_tokens": 40},
    },
)
