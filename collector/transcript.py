"""A run as a reader needs it, the same for every convention. None means not captured, or redacted."""

from typing import Literal

from msgspec import Struct


class Step(Struct, kw_only=True):
    kind: Literal["request", "reply", "tool_call"]
    span_id: str
    agent: str | None = None
    text: str | None = None
    """Of a request or a reply."""
    tool: str | None = None
    arguments: str | None = None
    """JSON, unless the tool takes plain text."""
    result: str | None = None
    error: str | None = None
    """Not None if the model or tool call failed."""


class Transcript(Struct, kw_only=True):
    trace_id: str
    run_id: str
    agent: str
    request: str | None
    answer: str | None
    steps: list[Step]
    """In order of start time. A model call that only requests tools has no step."""
