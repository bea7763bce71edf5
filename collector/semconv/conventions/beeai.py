"""OpenInference's event-based BeeAI instrumentation, which writes one span for each event of a call."""

from typing import Any

from collector.model import Span
from collector.semconv.convention import Convention
from collector.semconv.values import ValuesByKey, read_optional_name

_SCOPE_SUFFIXES = ("instrumentation.beeai", "instrumentation-beeai")


def reclassify_event_span(span: Span, attributes: ValuesByKey, _view: Any) -> None:
    """Only the `start` event of a model or tool is a call. The root span has no `target`."""
    target = read_optional_name(attributes, "target")
    if not target or not span.source.library.endswith(_SCOPE_SUFFIXES):
        return
    if target.startswith("agent.") or not target.endswith(".start"):
        span.kind, span.role, span.subject, span.agent = "step", "", None, None
    elif span.kind == "tool":
        span.subject = target.removesuffix(".start").rpartition(".")[2]


CONVENTION = Convention(name="BeeAI", adapters={"traceId": reclassify_event_span})
