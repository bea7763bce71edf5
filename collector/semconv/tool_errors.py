"""Tool results that report a failure, although no exception was raised."""

import re
from typing import Any

from collector.model import Failure
from collector.semconv.values import format_canonical_text, parse_content, truncate_middle

_MAX_ERROR_OBJECT_LENGTH = 65536
_FRAMEWORK_ERROR = re.compile(r"Tool '[^']+' timed out after |An error occurred while running the tool")
_ERROR_NAME = re.compile(r"\w*(?:Error|Exception)\b")
_ENVELOPE_KEYS = {"error", "message", "msg", "code", "status", "ok", "success", "type", "detail", "details", "reason"}
_EXIT_CODE_KEYS = {"exit_code", "exitCode", "returncode", "return_code"}
_NO_ERROR = {"", "none", "null", "no", "false", "n/a", "0", "ok", "no error", "no errors"}


def is_error_result(result: Any) -> bool:
    """Whether a tool result in a message history reports a failure."""
    content = format_canonical_text(result)
    is_error_object = content.startswith("{") and '"type":"error-' in content.partition("\n")[0]
    return is_error_object or _ERROR_NAME.match(content) is not None or detect_failure(content) is not None


def detect_failure(content: str) -> Failure | None:
    """Return a failure if `content` is an error result, as opposed to data that mentions errors."""
    if not content.lstrip().startswith("{"):
        return Failure(False, content[:1000]) if _FRAMEWORK_ERROR.match(content) else None
    if len(content) > _MAX_ERROR_OBJECT_LENGTH or not (
        "rror" in content or ("alse" in content and "message" in content)
    ):
        return None
    result = parse_content(content)
    if type(result) is not dict or not _EXIT_CODE_KEYS.isdisjoint(result):
        return None
    error = result.get("error")
    if result.get("isError") is True or result.get("is_error") is True:
        return Failure(False, _describe_error(error or result.get("content") or ""))
    if result.get("ok") is True or result.get("success") is True or result.get("status") in ("ok", "success"):
        return None
    has_error = error is True or (type(error) is dict and error) or _is_error_text(error)
    message = result.get("message") or result.get("error_message") or result.get("errorMessage")
    has_failed_status = result.get("status") == "error" or (
        message and False in (result.get("ok"), result.get("success"))
    )
    data_field_count = sum(1 for key, value in result.items() if value and key not in _ENVELOPE_KEYS)
    if (has_error or has_failed_status) and data_field_count <= 3:
        return Failure(False, _describe_error(error if error and error is not True else message or result))
    return None


def _is_error_text(error: Any) -> bool:
    return type(error) is str and error.strip().lower() not in _NO_ERROR


def _describe_error(error: Any) -> str:
    if type(error) is list:
        error = " ".join(str(part.get("text", "")) if type(part) is dict else str(part) for part in error)
    elif type(error) is dict and type(error.get("message")) is str:
        error = f"{error['code']}: {error['message']}" if error.get("code") else error["message"]
    return truncate_middle(format_canonical_text(error), 1000)
