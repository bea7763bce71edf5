"""A model call's names, finish reason and reply."""

import re
from typing import Any

import msgspec

from collector.model import SELF_HOSTED, Failure, Span
from collector.semconv.attribute_index import AttributeIndex
from collector.semconv.content import excerpt_reply
from collector.semconv.finish_reasons import FINISH_BY_REASON
from collector.semconv.hosting import is_open_weight_model, is_private_address
from collector.semconv.reply_parser import ReplyParser, ToolRequest
from collector.semconv.tokens import read_tokens
from collector.semconv.tools import compute_arguments_digest, get_tool_role
from collector.semconv.values import (
    convert_any_value,
    is_placeholder,
    is_truncated_json,
    parse_content,
    read_name,
    read_text,
)

_RAW_FINISH = re.compile(
    r"""finish_reason(?:(?<="finish_reason)": ?"|(?<=Choice\(finish_reason)='|(?<=, 'finish_reason)': ')(\w+)"""
)
"""Matches in a provider's raw response, as JSON or as a Python repr."""
_OBJECT_START = re.compile(r"\s*(?:[{\[<]|[\w.]+[(=]|(?:None|null)?$)")
"""Matches JSON, a Python repr and an absent value."""
_UNKNOWN_MODEL_NAMES = {"none", "None", "null", "unknown", "undefined", "N/A"}


def read_model_names(span: Span, index: AttributeIndex, values: Any) -> None:
    if index.requested_model is not None:
        name = read_name(values[index.requested_model])
        span.subject = span.requested_model = None if name in _UNKNOWN_MODEL_NAMES else name
    if index.model is not None and (name := read_name(values[index.model])) and name not in _UNKNOWN_MODEL_NAMES:
        span.subject = name
    if span.subject is None and index.parameters is not None:
        # A failed call has no response model, so use the request parameters.
        parameters = parse_content(read_text(values[index.parameters]))
        if type(parameters) is dict and type(model := parameters.get("model")) is str:
            span.subject = span.requested_model = model[:256] or None
    if index.provider is not None:
        span.provider = read_name(values[index.provider])
    if (
        index.server_address is not None
        and is_open_weight_model(span.subject)
        and is_private_address(values[index.server_address].string_value[:256])
    ):
        span.provider = SELF_HOSTED


def read_model(span: Span, index: AttributeIndex, values: Any) -> None:
    read_model_names(span, index, values)
    read_tokens(span, index, values)
    if span.role == "embedding":
        return
    read_reply(span, index, values)
    if index.raw_output is not None and (span.finish is None or (span.text is None and not span.requests)):
        _read_raw_response(span, values[index.raw_output].string_value)
    if span.finish == "abnormal" and not span.text:
        # The turn is unfinished, so its text is not an empty answer.
        span.text = None
    elif span.output_tokens == 0 and span.text is None and index.prompt is not None and span.finish in (None, "stop"):
        # Content capture is on, but LangChain's instrumentations omit an empty reply.
        span.text = ""


def _read_raw_response(span: Span, response: str) -> None:
    """The raw response is the provider's object, except in a text completion, where it is the reply."""
    if span.finish is None and "finish_reason" in response and (reasons := _RAW_FINISH.findall(response)):
        read_finish_reason(span, reasons[-1])
    if span.text is None and span.output_tokens and not span.requests and not _OBJECT_START.match(response):
        _set_reply(span, [response], [])


def read_reply(span: Span, index: AttributeIndex, values: Any) -> None:
    if index.finish is not None:
        value = values[index.finish]
        if reason := value.string_value:
            read_finish_reason(span, reason)
        elif reasons := value.array_value.values:
            read_finish_reason(span, reasons[-1].string_value)
    if index.flat_texts is not None:
        texts = [values[value_index].string_value for value_index in index.flat_texts]
        requests = [
            (values[name_index].string_value, None if arguments_index is None else values[arguments_index].string_value)
            for name_index, arguments_index in index.flat_requests
        ]
        _set_reply(span, texts, requests)
    elif index.text is not None or index.requests is not None:
        reply = ReplyParser()
        if index.requests is not None:
            reply.read_requests(parse_content(read_text(values[index.requests])))
        _set_reply(span, [] if index.text is None else [read_text(values[index.text])], reply.requests)
    elif index.messages is not None:
        value = values[index.messages]
        if content := value.string_value:
            if content != "{}":
                read_messages(span, parse_content(content), content)
        elif (output := convert_any_value(value, json_compatible=True)) not in (None, "", {}):
            read_messages(span, output, None)


def read_finish_reason(span: Span, reason: str) -> None:
    if (finish := FINISH_BY_REASON.get(reason)) is None:
        if reason.startswith("["):
            # The list of reasons, written as JSON.
            reason = reason.rpartition(",")[2].strip("[]\"' ")
        if not reason:
            return
        finish = FINISH_BY_REASON.get(reason.lower().rpartition(".")[2], "stop")
    span.finish = finish
    if finish == "filter" and span.kind == "model":
        span.failure = Failure(False, error_type=reason[:64])


def read_messages(span: Span, output: Any, content: str | None) -> None:
    """Read a reply in any provider's message format. `output` in an unknown format is the reply text.

    `content` is the text that `output` was parsed from, if any.
    """
    reply = ReplyParser()
    if type(output) is list:
        for item in output:
            reply.read_item(item)
        is_recognized = reply.is_recognized or not output
    else:
        reply.read_item(output)
        is_recognized = reply.is_recognized
    if not is_recognized:
        if not (type(output) is str and is_truncated_json(output)):
            _set_reply(span, [output if type(output) is str else content or msgspec.json.encode(output).decode()], [])
        return
    if reply.finish and span.finish in (None, "stop"):
        read_finish_reason(span, reply.finish)
    if reply.awaits_approval:
        span.finish = "pause"
    if reply.has_content or span.finish == "stop" or not output:
        _set_reply(span, reply.texts, reply.requests)
    if reply.has_media and not span.text:
        span.text = None


def _set_reply(span: Span, texts: list[str], requests: list[ToolRequest]) -> None:
    if not (reply_text := "\n".join(texts)):
        span.text = ""
    elif not is_placeholder(reply_text):
        span.text = excerpt_reply(reply_text)
    if not requests:
        return
    tools = []
    digests: dict[str, int | None] = {}
    for name, arguments in requests:
        if get_tool_role(tool := name[:256]) != "answer":
            tools.append(tool)
            digest = compute_arguments_digest(parse_content(arguments) if type(arguments) is str else arguments)
            if digests.setdefault(tool, digest) != digest:
                digests[tool] = None
    span.requests, span.requested_arguments = tuple(tools), digests or None
    if not tools:
        # The reply is the argument of an answer tool, so it is neither empty nor waiting for a tool.
        span.text = span.text or None
        if span.finish == "tool_call":
            span.finish = "stop"
