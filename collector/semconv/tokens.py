"""Token counts, normalized: input includes cached tokens, and output includes reasoning tokens."""

from typing import Any

from collector.model import Span
from collector.semconv.attribute_index import AttributeIndex
from collector.semconv.values import coerce_count, parse_content, read_count, read_text

_UNCACHED_INPUT_SCOPES = ("opentelemetry.instrumentation.bedrock", "openlit.instrumentation.anthropic")
"""Instrumentations whose input count excludes cached tokens."""


def read_tokens(span: Span, index: AttributeIndex, values: Any) -> None:
    if index.input_tokens is not None:
        span.input_tokens = read_count(values[index.input_tokens])
    elif index.uncached_input_tokens is not None:
        span.input_tokens = read_count(values[index.uncached_input_tokens])
    elif index.usage is not None and type(usage := parse_content(read_text(values[index.usage]))) is dict:
        read_usage(span, usage)
    if index.output_tokens is not None:
        span.output_tokens = read_count(values[index.output_tokens])
    if index.cache_read_tokens is not None:
        span.cache_read_tokens = read_count(values[index.cache_read_tokens])
    elif (
        index.token_details is not None
        and type(details := parse_content(read_text(values[index.token_details]))) is dict
    ):
        span.cache_read_tokens = coerce_count(details.get("cache_read"))
        span.cache_write_tokens = coerce_count(details.get("cache_creation"))
        span.input_audio_tokens = coerce_count(details.get("audio"))
    if index.cache_write_tokens is not None:
        span.cache_write_tokens = read_count(values[index.cache_write_tokens])
    if index.input_audio_tokens is not None:
        span.input_audio_tokens = coerce_count(values[index.input_audio_tokens].int_value)
    if index.output_audio_tokens is not None:
        span.output_audio_tokens = coerce_count(values[index.output_audio_tokens].int_value)
    if span.input_tokens is None:
        return
    cached_count = (span.cache_read_tokens or 0) + (span.cache_write_tokens or 0)
    if cached_count and (
        cached_count > span.input_tokens
        or (index.input_tokens is None and index.uncached_input_tokens is not None)
        or span.source.library.startswith(_UNCACHED_INPUT_SCOPES)
        or _count_surplus_tokens(span, index, values) == cached_count
    ):
        # The input count excludes the cached tokens.
        span.input_tokens += cached_count
    if index.reasoning_tokens is not None or (index.total_tokens is not None and "gemini" in (span.subject or "")):
        _add_reasoning_tokens(span, index, values)


def read_usage(span: Span, usage: dict[str, Any]) -> None:
    """Read a usage object in the format of Langfuse, MLflow, Genkit or a provider."""
    if "input" in usage:
        # Langfuse's counts are disjoint: `input` and `output` exclude cached, reasoning and audio tokens.
        span.input_tokens, span.output_tokens = _sum_token_counts(usage, "input"), _sum_token_counts(usage, "output")
    else:
        span.input_tokens = _find_count(usage, "prompt_tokens", "input_tokens", "inputTokens")
        span.output_tokens = _find_count(usage, "output", "completion_tokens", "output_tokens", "outputTokens")
    if type(details := usage.get("prompt_tokens_details") or usage.get("input_tokens_details")) is dict:
        usage = usage | details
    span.cache_read_tokens = _find_count(
        usage,
        "cache_read_input_tokens",
        "input_cached_tokens",
        "input_cache_read",
        "cached_tokens",
        "cachedContentTokens",
    )
    span.cache_write_tokens = _find_count(usage, "cache_creation_input_tokens", "input_cache_creation")
    span.input_audio_tokens = _find_count(usage, "input_audio_tokens", "input_audio", "audio_tokens")
    span.output_audio_tokens = _find_count(usage, "output_audio_tokens", "output_audio")
    if thought_count := _find_count(usage, "thoughtsTokens"):
        span.output_tokens = (span.output_tokens or 0) + thought_count


def _count_surplus_tokens(span: Span, index: AttributeIndex, values: Any) -> int:
    """Return by how much the reported total exceeds input plus output."""
    if index.total_tokens is None or not (total := read_count(values[index.total_tokens])):
        return 0
    return max(total - (span.input_tokens or 0) - (span.output_tokens or 0), 0)


def _add_reasoning_tokens(span: Span, index: AttributeIndex, values: Any) -> None:
    """Gemini and Grok bill reasoning as output, but report it separately or only in the total."""
    if span.output_tokens is None:
        return
    if index.reasoning_tokens is None:
        span.output_tokens += _count_surplus_tokens(span, index, values)
    elif (reasoning_count := values[index.reasoning_tokens].int_value) > 0 and (
        reasoning_count > span.output_tokens or reasoning_count <= _count_surplus_tokens(span, index, values)
    ):
        span.output_tokens += coerce_count(reasoning_count) or 0


def _find_count(usage: dict[str, Any], *keys: str) -> int | None:
    for key in keys:
        if (count := usage.get(key)) is not None:
            return coerce_count(count)
    return None


def _sum_token_counts(usage: dict[str, Any], direction: str) -> int | None:
    """Sum the counts of one `direction`. Service tier counts (`priority`) duplicate the others."""
    counts = [coerce_count(value) for key, value in usage.items() if direction in key and "priority" not in key]
    return sum(filter(None, counts)) if any(count is not None for count in counts) else None
