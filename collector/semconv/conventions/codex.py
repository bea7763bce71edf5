"""Codex, whose spans come from Rust's `tracing` crate and are named after functions."""

import re
from typing import Any

from collector.model import Failure, Span
from collector.semconv.convention import Convention, create_partial_span
from collector.semconv.values import ValuesByKey, coerce_count, map_values_by_key, read_optional_name, read_text
lazy from collector.semconv.tools import read_arguments, read_result

_SCOPE = "codex"
_TOOL_RESULT_EVENT = "codex.tool_result"
_OUTPUT_HEADER = re.compile(r"(?:(?:Chunk ID|Wall time): .*\n)*")
"""Lines that differ between identical results."""


def read_call_events(span: Span, _attributes: ValuesByKey, view: Any) -> None:
    """Only an event marks the span of a tool call, or of a failed model request."""
    if not span.source.library.startswith(_SCOPE):
        return
    span.anomaly = ""
    for event in view.events:
        fields = map_values_by_key(event.attributes)
        event_name = read_optional_name(fields, "event.name")
        span.conversation_id = span.conversation_id or read_optional_name(fields, "conversation.id")
        if event_name == _TOOL_RESULT_EVENT:
            span.kind, span.role = "tool", ""
            span.subject, span.call_id = read_optional_name(fields, "tool_name"), read_optional_name(fields, "call_id")
            if read_optional_name(fields, "success") == "false":
                span.failure = Failure(False)
        elif event_name == "codex.api_request" and read_optional_name(fields, "endpoint") == "/responses":
            http_status = coerce_count(read_optional_name(fields, "http.response.status_code"))
            message = read_optional_name(fields, "error.message") or ""
            error_type = read_optional_name(fields, "error.type") or ""
            if message or error_type or (http_status or 0) >= 400:
                span.kind, span.role, span.subject = "model", "", read_optional_name(fields, "model")
                span.failure = Failure(True, message, error_type=error_type, http_status=http_status)


def read_tool_result_log(_record: Any, attributes: dict[str, Any]) -> list[tuple[bytes, Span]]:
    call, call_id = create_partial_span("tool"), read_optional_name(attributes, "call_id")
    if "arguments" in attributes:
        read_arguments(call, read_text(attributes["arguments"]))
    if "output" in attributes:
        read_result(call, _OUTPUT_HEADER.sub("", read_text(attributes["output"]), count=1))
    return [(call_id.encode(), call)] if call_id else []


CONVENTION = Convention(
    name="Codex",
    identifying_keys={"codex.usage.total_tokens": 64},
    implied_kinds={"codex.usage.total_tokens": (100, ("model", ""))},
    named_spans={"session_task.turn": (_SCOPE, ("agent", ""))},
    fact_keys={
        "input_tokens": {"codex.turn.token_usage.input_tokens": 70},
        "output_tokens": {"codex.turn.token_usage.output_tokens": 70},
        "cache_read_tokens": {"codex.turn.token_usage.cached_input_tokens": 80},
    },
    adapters={"target": read_call_events},
    log_readers={_TOOL_RESULT_EVENT: read_tool_result_log},
    non_content_patterns=[r"codex\.(?:usage|turn\.token_usage)\..*"],
)
