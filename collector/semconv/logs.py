"""Message content that an instrumentation sends as log records, joined to its spans by id."""

from typing import Any

import msgspec
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from collector.model import SHARED_FACTS, Span
from collector.semconv.attribute_index import get_attribute_index
from collector.semconv.convention import create_partial_span
from collector.semconv.evaluations import EVALUATION_EVENT, read_evaluation
from collector.semconv.events import (
    CHOICE_EVENT,
    SPAN_ATTRIBUTE_EVENTS,
    TOOL_MESSAGE_EVENT,
    USER_MESSAGE_EVENT,
    get_log_event_name,
)
from collector.semconv.models import read_finish_reason, read_messages, read_model
from collector.semconv.registry import LOG_READERS
from collector.semconv.tools import read_arguments, read_result
from collector.semconv.values import convert_any_value, filter_dicts, is_placeholder, parse_content
from collector.support.digests import compute_stable_digest

LogAttributes = dict[bytes, dict[bytes, Span]]
"""Partial facts by trace id, then by span id or, for a tool call, by call id."""

_EVENT_PREFIXES = (b"gen_ai.", b"claude_code.", b"codex.tool_result", b"gemini_cli.tool_call")
_AMBIGUOUS = create_partial_span("step")
"""Replaces conflicting partial spans: kind `step`, with no facts."""


def read_log_attributes(payload: bytes) -> LogAttributes:
    """Read the partial spans in `payload`, a valid logs request."""
    partial_spans: LogAttributes = {}
    if not any(prefix in payload for prefix in _EVENT_PREFIXES):
        return partial_spans
    captured_span_ids: set[bytes] = set()
    for resource in ExportLogsServiceRequest.FromString(payload).resource_logs:
        for scope in resource.scope_logs:
            for record in scope.log_records:
                if len(record.trace_id) == 16:
                    for key, partial_span in _read_record(record, captured_span_ids):
                        by_id = partial_spans.setdefault(record.trace_id, {})
                        by_id[key] = merge_log_attributes(by_id.get(key), partial_span)
    return partial_spans


def merge_log_attributes(existing: Span | None, partial_span: Span) -> Span:
    """Merge two partial spans with one key. The result is independent of their order and of duplicates."""
    if existing is None:
        return partial_span
    # Some providers reuse a call id in each turn, which makes it ambiguous.
    if "step" in (existing.kind, partial_span.kind) or _describes_different_calls(existing, partial_span):
        return _AMBIGUOUS
    merged = existing.joined(partial_span)
    for name in (*SHARED_FACTS, "failure"):
        setattr(merged, name, max(getattr(existing, name), getattr(partial_span, name), key=_rank_value))
    latest = max(existing, partial_span, key=lambda span: (span.end, _rank_value(span.text)))
    merged.end, merged.text = latest.end, latest.text
    return merged


def apply_log_attributes(span: Span, partial_span: Span) -> Span:
    """Return `span` with the facts that only `partial_span` has. A step takes only evaluation results."""
    if span.kind == "step":
        partial_span = msgspec.structs.replace(_AMBIGUOUS, failed_evaluations=partial_span.failed_evaluations)
    return span.joined(partial_span)


def _describes_different_calls(first: Span, second: Span) -> bool:
    """Results are compared by digest, since the state store replaces a result with its digest."""
    if len({first.arguments, second.arguments} - {None}) > 1:
        return True
    if len(results := {first.result, second.result} - {None}) < 2:
        return False
    return len({compute_stable_digest(result) if isinstance(result, str) else result for result in results}) > 1


def _rank_value(value: Any) -> tuple[bool, bool, str]:
    """A total order in which unknown values come first, then defaults."""
    return value is not None, value not in ((), "", "stop"), repr(value)


def _read_record(record: Any, captured_span_ids: set[bytes]) -> list[tuple[bytes, Span]]:
    """Adds to `captured_span_ids` the span of a prompt that was logged with its content."""
    attributes = {item.key: item.value for item in record.attributes}
    event = get_log_event_name(record, attributes)
    if read_event := LOG_READERS.get(event):
        return read_event(record, attributes)
    if event == EVALUATION_EVENT:
        result = create_partial_span("model")
        read_evaluation(result, attributes)
        return [(record.span_id, result)]
    if event in SPAN_ATTRIBUTE_EVENTS:
        return _read_details(record.span_id, attributes)
    body = _read_data(record.body) if event in (CHOICE_EVENT, TOOL_MESSAGE_EVENT, USER_MESSAGE_EVENT) else None
    if type(body) is not dict:
        return []
    if event == CHOICE_EVENT:
        return _read_choice(record.span_id, body, with_content=record.span_id in captured_span_ids)
    if event == TOOL_MESSAGE_EVENT:
        return _read_tool_parts([{"id": body.get("id"), "response": body.get("content")}])
    if (content := body.get("content")) and not is_placeholder(_format_as_text(content)):
        captured_span_ids.add(record.span_id)
    return []


def _read_details(span_id: bytes, attributes: dict[str, Any]) -> list[tuple[bytes, Span]]:
    reply = create_partial_span("model")
    read_model(reply, get_attribute_index([key.encode() for key in attributes]), list(attributes.values()))
    parts = [
        part
        for key in ("gen_ai.input.messages", "gen_ai.output.messages")
        if key in attributes
        for message in filter_dicts(_read_data(attributes[key]))
        for part in filter_dicts(message.get("parts"))
    ]
    return [(span_id, reply), *_read_tool_parts(parts)]


def _read_choice(span_id: bytes, body: dict[str, Any], *, with_content: bool) -> list[tuple[bytes, Span]]:
    reply = create_partial_span("model")
    read_finish_reason(reply, str(body.get("finish_reason") or ""))
    message = body.get("message")
    if type(message) is not dict:
        message = {"content": body.get("content")}
    if isinstance(message.get("content"), str | list | dict) or message.get("tool_calls"):
        read_messages(reply, {"role": "assistant", **message}, "")
    elif with_content and reply.finish == "stop":
        reply.text = ""
    calls = [
        {"id": call.get("id"), **function}
        for call in filter_dicts(message.get("tool_calls"))
        for function in filter_dicts([call.get("function")])
    ]
    return [(span_id, reply), *_read_tool_parts(calls)]


def _read_tool_parts(parts: list[dict[str, Any]]) -> list[tuple[bytes, Span]]:
    partial_spans = []
    for part in parts:
        partial_span = create_partial_span("tool")
        if (arguments := part.get("arguments")) is not None:
            read_arguments(partial_span, _format_as_text(arguments))
        elif (result := part.get("response")) is not None:
            read_result(partial_span, _format_as_text(result))
        else:
            continue
        if type(call_id := part.get("id")) is str:
            partial_spans.append((call_id.encode(), partial_span))
    return partial_spans


def _read_data(value: Any) -> Any:
    data = convert_any_value(value)
    return parse_content(data) if type(data) is str else data


def _format_as_text(data: Any) -> str:
    return data if type(data) is str else msgspec.json.encode(data).decode()
