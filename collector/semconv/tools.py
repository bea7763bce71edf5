"""A tool call's arguments and result, without the frameworks' wrappers."""

import re
from functools import lru_cache
from typing import Any

from xxhash import xxh3_64_intdigest

from collector.model import NO_ARGUMENTS, Failure, Role, Span
from collector.semconv.attribute_index import AttributeIndex
from collector.semconv.content import excerpt_reply, save_content
from collector.semconv.registry import NAMED_SPANS
from collector.semconv.tool_errors import detect_failure
from collector.semconv.values import (
    encode_canonical_json,
    format_canonical_text,
    is_placeholder,
    is_truncated_json,
    parse_content,
    read_name,
    read_text,
    truncate_middle,
)
from collector.support.digests import compute_digest

_RESULT_EDGE_LENGTH = 2048

_ANSWER_TOOL = re.compile(r"final_(?:answer|result|output)(?:_\w+)?|set_model_response|json_tool_call")
_HANDOFF_TOOL = re.compile(r"(?:handoff|transfer)[ _]to[ _]\S*agent\b|handoff to |agent_handoff\b")
_OPERATION_NAMES = ("execute_tool", "tools/call", "MCP send tools/call")
_CALL_WRAPPER_KEYS = {"args", "kwargs", "sanitize_inputs_outputs"}
_WRAPPED_RESULT = re.compile(
    r'\{"(?:type": ?"tool"|output": ?\{"(?:lc|content)"|lc": ?1|blocks": ?\[|result": ?"\{)|\[\{"text"'
)


def read_tool(span: Span, index: AttributeIndex, values: Any) -> None:
    name_index = index.tool if index.tool is not None else index.entity
    span.subject = tool = (name_index is not None and read_name(values[name_index])) or _extract_tool_name(span.name)
    span.role = get_tool_role(tool) if tool else ""
    if index.call_id is not None:
        span.call_id = read_name(values[index.call_id])
    if index.arguments is not None:
        read_arguments(span, read_text(values[index.arguments]))
    if index.result is not None:
        read_result(span, read_text(values[index.result]))


@lru_cache(maxsize=1024)
def get_tool_role(tool: str) -> Role:
    return "answer" if _ANSWER_TOOL.fullmatch(tool) else "handoff" if _HANDOFF_TOOL.match(tool) else ""


def read_arguments(span: Span, content: str) -> None:
    arguments = parse_content(content)
    if type(arguments) is dict and ("input_str" in arguments or "kwargs" in arguments):
        arguments = _unwrap_arguments(arguments)
    if span.role == "answer":
        span.text = _extract_answer(arguments)
    if (digest := compute_arguments_digest(arguments)) is not None:
        span.arguments = digest
    elif span.arguments is None:
        save_content(span.id, arguments)


def compute_arguments_digest(arguments: Any) -> int | None:
    """Return the digest of parsed `arguments`, or None if they are absent, redacted or truncated."""
    if type(arguments) is dict and arguments:
        for value in arguments.values():
            if type(value) is not str or not is_placeholder(value):
                break
        else:
            return None
        digest = xxh3_64_intdigest(encode_canonical_json(arguments))
    elif type(arguments) is str:
        normalized = " ".join(arguments.split())
        # Arguments truncated by a length limit may differ in the missing part.
        is_truncated = normalized.startswith(("{", "[")) and (
            not normalized.endswith(("}", "]")) or is_truncated_json(normalized)
        )
        if not normalized or is_truncated or is_placeholder(normalized):
            return None
        digest = compute_digest(normalized)
    elif arguments is None:
        return None
    else:
        digest = NO_ARGUMENTS if arguments in ({}, []) else xxh3_64_intdigest(encode_canonical_json(arguments))
    save_content(digest, arguments)
    return digest


def read_result(span: Span, content: str) -> None:
    marked_error = False
    if _WRAPPED_RESULT.match(content):
        content, marked_error = _unwrap_result(content)
    if is_placeholder(content):
        return
    if len(content) <= 2 * _RESULT_EDGE_LENGTH:
        span.result = content
    else:
        middle_digest = compute_digest(content[_RESULT_EDGE_LENGTH:-_RESULT_EDGE_LENGTH])
        span.result = f"{content[:_RESULT_EDGE_LENGTH]} ~{middle_digest}~ {content[-_RESULT_EDGE_LENGTH:]}"
        save_content(span.result, content)
    span.failure = detect_failure(content) or (Failure(False, truncate_middle(content, 1000)) if marked_error else None)


def clear_placeholder_content(span: Span) -> None:
    """With content capture off, ADK writes `{}` for both. With a real result, `{}` means no arguments."""
    if span.result is None or span.result == "{}":
        span.arguments = span.result = None


def _extract_tool_name(span_name: str) -> str | None:
    if span_name in NAMED_SPANS or span_name in _OPERATION_NAMES:
        return None
    return span_name.removeprefix("execute_tool ").rpartition("tools/call ")[2].removesuffix(".tool")


def _unwrap_arguments(arguments: dict[str, Any]) -> Any:
    if "input_str" in arguments:
        return arguments.get("inputs") or arguments["input_str"]
    if arguments.keys() <= _CALL_WRAPPER_KEYS:
        return [arguments["args"], arguments["kwargs"]] if arguments.get("args") else arguments["kwargs"]
    return arguments


def _extract_answer(arguments: Any) -> str | None:
    while isinstance(arguments, dict | list) and (
        values := [value for value in (arguments.values() if isinstance(arguments, dict) else arguments) if value != {}]
    ):
        if len(values) > 1:
            break
        arguments = values[0]
    answer = format_canonical_text(arguments)
    return None if is_placeholder(answer) else excerpt_reply(answer)


def _unwrap_result(content: str) -> tuple[str, bool]:
    """Return the unwrapped result, and whether the wrapper marks it as an error."""
    wrapper = parse_content(content)
    if type(wrapper) is dict:
        if type(output := wrapper.get("output")) is dict:
            wrapper = output
        message = wrapper if "tool_call_id" in wrapper else wrapper.get("data") or wrapper.get("kwargs")
        if type(message) is dict and "content" in message:
            return format_canonical_text(message["content"]), message.get("status") == "error"
        if wrapper.keys() == {"result"}:
            return format_canonical_text(wrapper["result"]), False
        if "raw_output" in wrapper:
            return format_canonical_text(wrapper["raw_output"]), wrapper.get("is_error") is True
    elif type(wrapper) is list and len(wrapper) == 1 and len(wrapper[0]) == 1:
        return format_canonical_text(wrapper[0]["text"]), False
    return content, False
