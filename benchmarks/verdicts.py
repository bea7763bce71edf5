"""Reads the verdicts that a backend has received."""

from collections.abc import Iterable
from typing import Any


def read_root_verdicts(spans: Iterable[Any]) -> dict[bytes, str]:
    """Return the verdict on each trace's root span, by trace id. Later `triage.revision` spans are ignored."""
    return {
        span.trace_id: attribute.value.string_value
        for span in spans
        if not span.parent_span_id
        for attribute in span.attributes
        if attribute.key == "triage.run.verdict"
    }
