"""Facts in span events. Log records use the same event names."""

from typing import Any

from collector.model import Span
from collector.semconv.attribute_index import get_attribute_index
from collector.semconv.evaluations import EVALUATION_EVENT, read_evaluation
from collector.semconv.failures import RecordedException, read_exception
from collector.semconv.models import read_finish_reason, read_messages, read_reply
from collector.semconv.tools import read_arguments, read_result
from collector.semconv.values import map_values_by_key, parse_content, read_name, read_text

CHOICE_EVENT = "gen_ai.choice"
USER_MESSAGE_EVENT = "gen_ai.user.message"
TOOL_MESSAGE_EVENT = "gen_ai.tool.message"
SPAN_ATTRIBUTE_EVENTS = ("gen_ai.client.inference.operation.details", "gen_ai.content.completion")

_RELEVANT_EVENTS = {"exception", EVALUATION_EVENT, CHOICE_EVENT, TOOL_MESSAGE_EVENT, *SPAN_ATTRIBUTE_EVENTS}


def get_log_event_name(record: Any, attributes: dict[str, Any]) -> str:
    """The attribute takes precedence, since Rust's `tracing` crate puts a source location in `event_name`."""
    event_name: str = ("event.name" in attributes and attributes["event.name"].string_value) or record.event_name
    return event_name


def read_events(span: Span, events: list[Any]) -> RecordedException | None:
    """Add the facts in `events` to `span`, and return the last exception."""
    exception = None
    kind = span.kind
    for event in events:
        event_name = event.name
        if event_name not in _RELEVANT_EVENTS:
            continue
        if event_name == "exception":
            exception = event
        elif event_name == EVALUATION_EVENT:
            span.evaluations += 1
            read_evaluation(span, map_values_by_key(event.attributes))
        elif kind == "step":
            continue
        elif event_name == CHOICE_EVENT:
            _read_choice(span, map_values_by_key(event.attributes))
        elif event_name == TOOL_MESSAGE_EVENT:
            if kind == "tool" and (content := map_values_by_key(event.attributes).get("content")) is not None:
                read_arguments(span, read_text(content))
        elif kind != "tool":
            index, values = (
                get_attribute_index([key.encode() for key in event.attributes.keys]),
                event.attributes.values,
            )
            if index.attribute_count == len(values):
                read_reply(span, index, values)
    return None if exception is None else read_exception(exception.attributes)


def _read_choice(span: Span, attributes: dict[str, Any]) -> None:
    if span.kind != "tool" and span.finish is None and (reason := attributes.get("finish_reason")) is not None:
        read_finish_reason(span, read_name(reason) or "")
    message = attributes.get("message")
    if message is None or span.finish == "pause":
        return
    content = read_text(message)
    if span.kind == "tool":
        read_result(span, content)
    else:
        read_messages(span, parse_content(content) if span.kind == "model" else content, content)
