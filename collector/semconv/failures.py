"""A span's failure, and the marker attributes that change how the span is evaluated."""

import re
from typing import Any

from google.rpc import code_pb2

from collector.model import Declared, Failure, Span
from collector.semconv.attribute_index import AttributeIndex
from collector.semconv.registry import MARKER_KEYS
from collector.semconv.values import (
    convert_any_value,
    is_placeholder,
    read_count,
    read_name,
    read_text,
    truncate_middle,
)

_MESSAGE_EDGE_LENGTH = 1000
_NON_ERROR_CODES = {None, "0", "false", "none", "null", "None", "OK", "ok"}
_EXIT_CODE_ONLY = re.compile(
    r"(?:(?:command |process )?(?:exit(?:ed)?|failed)(?: with)?(?: exit)? \w+:? -?\d+\.?)?", re.I
)
_HANDOFF_WARNING = re.compile(r"Multiple handoffs requested|$")
"""The OpenAI Agents SDK gives an ERROR status to a completed handoff if the model requested more than one."""
_GRPC_STATUSES = {number: name for name, number in code_pb2.Code.items()}

type RecordedException = tuple[str | None, str]
"""The type and the message of an exception event."""


def read_exception(attributes: Any) -> RecordedException | None:
    """Read the `attributes` of an event view, without the stack trace. Return None if there are none."""
    values = attributes.values
    keys = attributes.keys[: len(values)]
    exception_type, message = None, ""
    for value_index, key in enumerate(keys):
        if key == "exception.type":
            exception_type = read_name(values[value_index])
        elif key == "exception.message":
            message = read_text(values[value_index])
    return (exception_type, message) if keys else None


def read_markers(span: Span, index: AttributeIndex, values: Any) -> None:
    for value_index, key in index.markers:
        value = values[value_index]
        match MARKER_KEYS.get(key, "enriched"):
            case "status":
                status = value.string_value.lower()
                if status == "rate_limited" or (status == "error" and key != "status"):
                    span.failure = span.failure or Failure(False)
                    span.failure.throttled = status == "rate_limited"
            case "error" if read_name(value) not in _NON_ERROR_CODES:
                span.failure = span.failure or Failure(False)
            case "cancelled":
                span.finish = "cancel"
            case "deferred" if "skip" not in read_text(value).lower():
                span.finish = "pause"
            case "compacted":
                span.compacted = convert_any_value(value) in (True, "true")
            case "enriched":
                span.enriched = True
            case "declared":
                fact = key.rpartition(".")[2]
                span.declared = span.declared or Declared()
                setattr(span.declared, fact, read_count(value) if fact.endswith("_count") else read_name(value))


def read_failure(
    span: Span, index: AttributeIndex, values: Any, status: Any, exception: RecordedException | None
) -> None:
    """Complete `span.failure` for a span whose status, markers, result or finish reason indicate a failure."""
    failure = span.failure = span.failure or Failure(False)
    failure.raised = failure.raised or status.code == 2
    if index.error_type is not None:
        failure.error_type = read_name(values[index.error_type]) or failure.error_type
    if index.error_code is not None and (code := read_name(values[index.error_code])) not in _NON_ERROR_CODES:
        failure.code = code or ""
    if index.http_status is not None:
        failure.http_status = read_count(values[index.http_status])
    if index.grpc_status is not None:
        value = values[index.grpc_status]
        status_name = value.string_value.upper()
        failure.grpc_status = status_name if status_name in _GRPC_STATUSES.values() else ""
        if value.int_value:
            failure.grpc_status = _GRPC_STATUSES.get(value.int_value, "")

    message = ""
    if exception:
        failure.exception_type, message = exception[0] or "", exception[1]
    message = (
        message or status.message or (index.error_message is not None and read_text(values[index.error_message])) or ""
    )
    if "details are redacted" in message:
        failure.message = ""
    elif not _is_uninformative(message, failure):
        failure.message = truncate_middle(message, _MESSAGE_EDGE_LENGTH)
    elif not failure.message and type(span.result) is str:
        failure.message = truncate_middle(span.result, _MESSAGE_EDGE_LENGTH)

    if exception:
        return
    is_nonzero_exit = index.exit_code is not None and not failure.code and values[index.exit_code].int_value > 0
    is_completed_handoff = span.role == "handoff" and status.code == 2 and not failure.error_type
    if (is_nonzero_exit and _EXIT_CODE_ONLY.fullmatch(message)) or (
        is_completed_handoff and _HANDOFF_WARNING.match(message)
    ):
        span.failure = None


def get_caught_exception_type(status: Any, exception: RecordedException) -> str | None:
    """Return the type of an exception that did not fail its span."""
    caught, _ = exception
    # Closing an exhausted stream raises these in a span whose status is already OK.
    is_cleanup = status.code == 1 and caught is not None and caught.endswith(("CancelledError", "GeneratorExit"))
    return None if is_cleanup else caught


def _is_uninformative(message: str, failure: Failure) -> bool:
    """Whether `message` is a placeholder or only repeats the error type."""
    if len(message) > 100:
        return False
    stripped_message = message.rstrip(": ()")
    return (
        failure.error_type.endswith(stripped_message)
        or failure.exception_type.endswith(stripped_message)
        or is_placeholder(message)
    )
