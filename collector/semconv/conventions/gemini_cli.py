"""Gemini CLI, in addition to the GenAI conventions."""

from typing import Any

import msgspec

from collector.model import Failure, Span
from collector.semconv.convention import Convention, create_partial_span
from collector.semconv.values import ValuesByKey, parse_content, read_optional_name, read_text
lazy from collector.semconv.tools import read_arguments, read_result


def read_tool_call(span: Span, attributes: ValuesByKey, _view: Any) -> None:
    """A tool span's output is the scheduler's record of the call: its status, request and response."""
    if span.kind != "tool" or "gen_ai.output.messages" not in attributes:
        return
    call = parse_content(read_text(attributes["gen_ai.output.messages"]))
    match call:
        case {"request": {"args": dict(arguments)}}:
            read_arguments(span, msgspec.json.encode(arguments).decode())
    match call:
        case {"response": {"responseParts": [{"functionResponse": {"response": dict(response)}}, *_]}}:
            read_result(span, msgspec.json.encode(response).decode())
    match call:
        case {"status": "error"}:
            span.failure = span.failure or Failure(False)
        case {"status": "cancelled"}:
            span.failure, span.finish = None, "cancel"


def read_tool_call_log(record: Any, attributes: dict[str, Any]) -> list[tuple[bytes, Span]]:
    """With content capture off, only this record on the scheduler's span reports a failed call."""
    if read_optional_name(attributes, "success") != "false":
        return []
    call = create_partial_span("tool")
    call.subject = read_optional_name(attributes, "function_name")
    call.failure = Failure(False, read_optional_name(attributes, "error") or "")
    return [(record.span_id, call)]


CONVENTION = Convention(
    name="Gemini CLI",
    fact_keys={"call_id": {"gen_ai.tool.call_id": 80}},
    named_spans={"schedule_tool_calls": ("gemini-cli", ("tool", ""))},
    log_readers={"gemini_cli.tool_call": read_tool_call_log},
    adapters={"gen_ai.tool.call_id": read_tool_call},
)
