"""The latest user message in the input of an agent or a model call. Only transcripts read it."""

import re
from collections.abc import Sequence
from typing import Any

from collector.semconv.attribute_index import get_attribute_index
from collector.semconv.events import SPAN_ATTRIBUTE_EVENTS, USER_MESSAGE_EVENT, get_log_event_name
from collector.semconv.history import extract_messages, is_user_turn
from collector.semconv.values import (
    convert_any_value,
    filter_dicts,
    is_placeholder,
    is_truncated_json,
    map_values_by_key,
    parse_content,
)

_PROMPT_KEYS = {"user_prompt": "prompt", "codex.user_prompt": "prompt", "gen_ai.content.prompt": "gen_ai.prompt"}
"""By event name, the attribute that holds the prompt."""
_REQUEST_FIELDS = ("prompt", "input", "question", "query", "task", "user_msg", "message")
_OBJECT_REPR = re.compile(r"\w+(?:\(\w+)?=|<")
_FLATTENED_PREFIXES = (b"llm.input_messages.", b"gen_ai.prompt.")
_FLATTENED_KEY = re.compile(
    r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d{1,9})\.(?:message\.)?"
    r"(role|content|tool_call_id|contents\.\d+\.message_content\.text)"
)


def read_span_prompt(view: Any) -> str | None:
    """`view` is a `SpanView`."""
    values = view.attributes.values
    if prompt := _read_attributes(view.attributes.keys[: len(values)], values):
        return prompt
    prompts = (_read_event(event.name, map_values_by_key(event.attributes)) for event in reversed(view.events))
    return next(filter(None, prompts), None)


def read_log_prompt(record: Any) -> str | None:
    attributes = {item.key: item.value for item in record.attributes}
    event_name = get_log_event_name(record, attributes)
    if event_name == USER_MESSAGE_EVENT and type(body := _read_data(record.body)) is dict:
        return _find_prompt([{"role": "user", **body}])
    return _read_event(event_name, attributes)


def _read_event(event_name: str, attributes: dict[str, Any]) -> str | None:
    if event_name == USER_MESSAGE_EVENT and "content" in attributes:
        content = _read_data(attributes["content"])
        return _find_prompt([{"role": "user", "content": content}])
    if (key := _PROMPT_KEYS.get(event_name)) in attributes:
        return _find_prompt(_read_data(attributes[key]))
    if event_name in SPAN_ATTRIBUTE_EVENTS:
        return _read_attributes([key.encode() for key in attributes], list(attributes.values()))
    return None


def _read_attributes(keys: list[bytes], values: Sequence[Any]) -> str | None:
    index = get_attribute_index(keys)
    if index.flat_history_marker is not None and (prompt := _find_prompt(_unflatten_messages(keys, values))):
        return prompt
    for value_index in (index.history, index.arguments, index.user_prompt):
        if value_index is not None and (prompt := _find_prompt(_read_data(values[value_index]))):
            return prompt
    return None


def _unflatten_messages(keys: list[bytes], values: Sequence[Any]) -> list[dict[str, Any]]:
    messages: dict[int, dict[str, Any]] = {}
    for value_index, key in enumerate(keys):
        if key.startswith(_FLATTENED_PREFIXES) and (match := _FLATTENED_KEY.fullmatch(key.decode())):
            message, text = messages.setdefault(int(match[1]), {}), values[value_index].string_value
            if match[2].startswith("contents."):
                message.setdefault("parts", []).append({"text": text})
            else:
                parts = filter_dicts(parse_content(text)) if text.lstrip().startswith("[") else None
                message[match[2]] = parts if parts and all("type" in part for part in parts) else text
    return [messages[number] for number in sorted(messages)]


def _read_data(value: Any) -> Any:
    """Text that only parses as a number, a boolean or null stays text."""
    data = value.string_value or convert_any_value(value)
    parsed = parse_content(data) if type(data) is str else data
    return parsed if isinstance(parsed, str | list | dict) else data


def _find_prompt(data: Any) -> str | None:
    if type(data) is str:
        return data if data.strip() and not is_placeholder(data) and not is_truncated_json(data) else None
    if type(data) is dict and type(messages := data.get("messages")) is list:
        data = [_normalize_message(message) for message in messages]
    for message in reversed(extract_messages(data)):
        if is_user_turn(message):
            return _find_prompt(_join_text_parts(message.get("parts") or message.get("content")))
    if type(data) is dict:
        return next((_find_prompt(data[key]) for key in _REQUEST_FIELDS if type(data.get(key)) is str), None)
    return None


def _normalize_message(message: Any) -> Any:
    """LangChain also takes a user message as a pair or a bare string, and serializes its role as `type`."""
    match message:
        case [str(role), content] | {"kwargs": {"type": "human" as role, "content": content}}:
            return {"role": role, "content": content}
        case {"type": "human"}:
            return {"role": "user", **message}
        case str() if not _OBJECT_REPR.match(message):
            return {"role": "user", "content": message}
    return message


def _join_text_parts(content: Any) -> str:
    if type(content) is str:
        return content
    texts = (part.get("text", part.get("content")) for part in filter_dicts(content) if part.get("type") != "blob")
    return "\n".join(text for text in texts if type(text) is str)
