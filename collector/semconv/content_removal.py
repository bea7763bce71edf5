"""The rules of `content: remove`: which attributes are metadata, and which other fields hold content."""

import re
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from collector.semconv.registry import is_content
from collector.support.cache import BoundedCache
from collector.support.masking import MASK

_TEXT_KEY = re.compile(
    r"(?i)(?:content|messages?|description|stacktrace|failure_reason|instructions?|stop_sequences|schema"
    r"|text|body|args|arguments?|command_line|query|value)\Z"
)
"""Keys that hold text even in a namespace that a convention lists as free of content."""
_CONTENT_WORD = re.compile(r"(?i)prompt|completion|input|output|result|response|answer|question")
_IDENTIFIER = re.compile(r"[\w.:/@+-]{0,128}")
_MAX_METADATA_LENGTH = 512
_ERROR_CODE_KEYS = frozenset({"error.type", "exception.type", "triage.error.code"})
"""Some instrumentations write the error's message to these."""
_IS_CONTENT_KEY = BoundedCache[str, bool](
    lambda key: key != "event.name" and (is_content(key) or bool(_TEXT_KEY.search(key))), 4096
)


def is_metadata(key: str, attribute: KeyValue, is_label: bool) -> bool:
    """With `is_label`, an unknown key with a one-word value is metadata too, because it identifies a series."""
    if key in _ERROR_CODE_KEYS:
        return is_error_code(attribute.value.string_value)
    if not _IS_CONTENT_KEY[key]:
        if key.startswith("triage."):
            return True
        value = attribute.value
        if text := value.string_value:
            return len(text.encode()) <= _MAX_METADATA_LENGTH and "\n" not in text
        return value.ByteSize() <= _MAX_METADATA_LENGTH
    return (
        is_label
        and attribute.value.WhichOneof("value") in ("string_value", "int_value", "double_value", "bool_value")
        and bool(_IDENTIFIER.fullmatch(attribute.value.string_value))
        and not (_TEXT_KEY.search(key) or _CONTENT_WORD.search(key))
    )


def is_error_code(text: str) -> bool:
    return len(text) <= _MAX_METADATA_LENGTH and len(text.split()) <= 1


def remove_text_fields(message: Any) -> None:
    """Remove the content that is outside the attributes of a span or a log record."""
    match message:
        case Span():
            if message.status.message:
                message.status.message = ""
            for event in message.events:
                event.name = _filter_event_name(event.name)
        case LogRecord():
            message.ClearField("body")
            message.event_name = _filter_event_name(message.event_name)


def _filter_event_name(name: str) -> str:
    """Logging bridges use the log message as the event's name."""
    return name if _IDENTIFIER.fullmatch(name) else MASK
