"""The earlier turns of a conversation, from the input messages of a model call."""

import re
from typing import Any

from collector.model import Span
from collector.otlp.views import serialize_message
from collector.semconv.attribute_index import AttributeIndex
from collector.semconv.tool_errors import is_error_result
from collector.semconv.values import filter_dicts, get_first_value, parse_content, read_text

_MAX_TOOL_COUNT = 32
_USER_ROLES = ("user", "human")
_ENCODED_USER_ROLE = b"\n\x04user"
"""The string value `user` in an encoded `AnyValue`."""
_FLATTENED_KEY = re.compile(
    r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d{1,9})\.(?:message\.)?"
    r"(role|content|tool_call_id|tool_calls\.\d+\.)(?:(?<=\.)(?:tool_call\.)?(?:function\.)?(id|name))?"
)
_REQUEST_TYPES = ("tool_call", "tool_use", "tool-call", "function", "function_call")
_RESULT_TYPES = ("tool_call_response", "tool_result", "tool-result", "function_call_output")
_REQUEST_KEYS = ("functionCall", "function_call", "toolUse", "toolRequest")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult", "toolResponse")
_WRAPPER_KEYS = {*_REQUEST_KEYS, *_RESULT_KEYS}
_CALL_ID_KEYS = ("tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "call_id", "id")

type _Message = dict[str, Any]


def read_history(span: Span, index: AttributeIndex, values: Any, view: Any) -> None:
    """Set `has_earlier_turns` and `earlier_tools`. Called for final replies only, since the input can be large."""
    if index.flat_history_marker is not None:
        messages = _read_flattened_messages(index, values, view)
    else:
        messages = _read_messages(values[index.history])
    if messages is None:
        span.earlier_tools = ()
        return
    turn_starts = [message_index for message_index, message in enumerate(messages) if is_user_turn(message)]
    if len(turn_starts) == 1:
        span.earlier_tools = ()
    elif turn_starts:
        earlier_messages = messages[turn_starts[0] : turn_starts[-1]]
        span.has_earlier_turns = not all(map(is_user_turn, earlier_messages))
        span.earlier_tools = tuple(_list_successful_tools(earlier_messages))[-_MAX_TOOL_COUNT:]


def _read_messages(value: Any) -> list[_Message] | None:
    """Return None, without parsing the messages, if only one has the user's role."""
    if content := value.string_value:
        user_count = content.count('"user"') or content.count('"human"')
    else:
        user_count = serialize_message(value).count(_ENCODED_USER_ROLE)
    return None if user_count == 1 else extract_messages(parse_content(content or read_text(value)))


def _read_flattened_messages(index: AttributeIndex, values: Any, view: Any) -> list[_Message] | None:
    """Return the messages up to the last user turn, or None if there is only one such turn."""
    if index.flat_history is None:
        matches = (_FLATTENED_KEY.fullmatch(key.decode()) for key in view.attributes.keys)
        index.flat_history = sorted(
            (int(match[1]), match[2], match[3] or "", value_index) for value_index, match in enumerate(matches) if match
        )
        tool_messages = {number for number, key, _, _ in index.flat_history if key.startswith("tool_call")}
        index.flat_roles = tuple(
            (number, value_index)
            for number, key, _, value_index in index.flat_history
            if key == "role" and number not in tool_messages
        )
    turn_starts = [number for number, role_index in index.flat_roles if values[role_index].string_value in _USER_ROLES]
    if len(turn_starts) < 2:
        return None if turn_starts else []
    messages: dict[int, _Message] = {}
    for number, key, call_key, value_index in index.flat_history:
        if number > turn_starts[-1]:
            break
        message, value = messages.setdefault(number, {"calls": {}}), values[value_index].string_value
        if call_key:
            message["calls"].setdefault(key, {"type": "tool_call"})[call_key] = value
        else:
            message[key] = value
    return [{**message, "tool_calls": list(message["calls"].values())} for message in messages.values()]


def extract_messages(data: Any) -> list[_Message]:
    if type(data) is dict:
        data = data.get("messages") or data.get("contents") or data.get("input")
    return filter_dicts(data)


def is_user_turn(message: _Message) -> bool:
    """Anthropic, Bedrock and Gemini also give tool results the role `user`."""
    if message.get("role") not in _USER_ROLES or "tool_call_id" in message:
        return False
    parts = message.get("parts") or message.get("content")
    for part in parts if type(parts) is list and parts else (message,):
        if type(part) is dict and (part.get("type") in _RESULT_TYPES or any(map(part.get, _RESULT_KEYS))):
            return False
    return True


def _list_successful_tools(messages: list[_Message]) -> dict[str, None]:
    names_by_id: dict[str, Any] = {}
    tools: dict[str, None] = {}
    for message in messages:
        requests, results = _split_tool_parts(message)
        for request in requests:
            function = request["function"] if type(request.get("function")) is dict else request
            names_by_id[_get_call_id(request)] = function.get("name") or function.get("toolName")
        for result in results:
            name = result.get("name") or result.get("toolName") or names_by_id.get(_get_call_id(result))
            if type(name) is str and name not in tools and not _is_failed(result):
                tools[name[:256]] = None
    return tools


def _split_tool_parts(message: _Message) -> tuple[list[_Message], list[_Message]]:
    """Return the tool requests and the tool results in `message`."""
    requests: list[_Message] = []
    results: list[_Message] = []
    parts = filter_dicts(message.get("parts") or message.get("content"))
    if calls := message.get("tool_calls"):
        parts += filter_dicts(calls)
    for part in parts or (message,):
        has_wrapper = not _WRAPPER_KEYS.isdisjoint(part)
        if (part_type := part.get("type")) in _REQUEST_TYPES:
            requests.append(part)
        elif has_wrapper:
            requests += filter_dicts([part.get(key) for key in _REQUEST_KEYS])
        if part_type in _RESULT_TYPES:
            results.append(part)
        elif has_wrapper:
            results += filter_dicts([part.get(key) for key in _RESULT_KEYS])
    is_result = "tool_call_id" in message or message.get("type") in _RESULT_TYPES
    return requests, [message] if is_result else results


def _get_call_id(part: _Message) -> str:
    return str(get_first_value(part, _CALL_ID_KEYS, ""))


def _is_failed(result: _Message) -> bool:
    output = get_first_value(result, ("response", "result", "output", "content"), "")
    return result.get("is_error") is True or result.get("status") == "error" or is_error_result(output)
