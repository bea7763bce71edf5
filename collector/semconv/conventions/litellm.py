"""LiteLLM, in addition to the GenAI conventions."""

from typing import Any

from collector.model import Span
from collector.semconv.convention import Convention
from collector.semconv.values import ValuesByKey


def mark_overwritten_span(span: Span, _attributes: ValuesByKey, _view: Any) -> None:
    """By default the SDK writes each call's attributes onto the application's active span."""
    if span.kind in ("agent", "model") and "litellm" not in span.source.library:
        span.anomaly = "overwritten"


CONVENTION = Convention(
    name="LiteLLM",
    named_spans={"Failed Proxy Server Request": ("litellm", ("step", "note"))},
    adapters={"litellm.call_id": mark_overwritten_span, "hidden_params": mark_overwritten_span},
)
