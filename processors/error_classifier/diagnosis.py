"""Determines the error class and cause of a failure from its codes, status, exception type and message."""

from msgspec import Struct, structs

from collector.model import Failure, Kind, Role
from collector.run import Control
from processors.error_classifier.indicators import (
    MAX_NAME_LENGTH,
    OVERRIDDEN_BY,
    ErrorIndicator,
    classify_name,
    classify_status,
    refine_indicator,
)
from processors.error_classifier.messages import refine_by_message


class Diagnosis(Struct, frozen=True, gc=False):
    error_class: str
    cause: str
    code: str
    correctable: bool
    """Whether the call's arguments may have caused the error."""
    control: Control | None
    """Set if the exception is control flow and not a failure; `error_class` is then `none`."""


_CONTROL: dict[ErrorIndicator | None, Control] = {"pause": "pause", "cancel": "cancel", "handoff": "handoff"}

_CLASSES: dict[ErrorIndicator | None, str] = {
    "timeout": "timeout",
    "rate_limit": "rate_limit",
    "quota": "rate_limit",
    "content_filter": "content_filter",
    "guardrail": "guardrail_blocked",
}
_CAUSES: dict[ErrorIndicator | None, str] = {
    None: "unknown",
    "refused": "unknown",
    "bad_value": "unknown",
    "bad_reply": "invalid_output",
    "no_credit": "quota",
    "oversized": "invalid_request",
}
# The span kind determines which input was invalid.
_CAUSES_BY_KIND: dict[ErrorIndicator | None, dict[Kind, str]] = {
    "invalid": {
        "tool": "invalid_arguments",
        "model": "invalid_output",
        "agent": "invalid_output",
        "step": "invalid_output",
    },
    "bad_argument": {"tool": "invalid_arguments", "model": "invalid_request", "agent": "unknown", "step": "unknown"},
}
_CORRECTABLE: set[ErrorIndicator] = {
    "invalid",
    "invalid_arguments",
    "invalid_request",
    "oversized",
    "not_found",
    "bad_argument",
    "bad_value",
}
_NONSPECIFIC = (None, "bad_value", "bad_argument", "refused", "invalid")


def get_control_flow(exception_type: str) -> Control | None:
    return _CONTROL.get(classify_name(exception_type))


def diagnose_failure(failure: Failure, kind: Kind, role: Role) -> Diagnosis:
    code = (failure.code or failure.error_type)[:MAX_NAME_LENGTH]
    if not code:
        code = "rate_limited" if failure.throttled or failure.http_status == 429 else "unknown"
    indicator = _select_indicator(failure)
    if indicator == "confirmation":
        indicator = "pause" if kind == "tool" and not failure.raised else "refused"
    has_tool_code = _is_tool_code(failure.code.lower()) if failure.code else False
    if indicator in _CONTROL:
        if not has_tool_code:
            return Diagnosis("none", "unknown", code, False, _CONTROL[indicator])
        indicator = "refused"
    if role == "guardrail" and indicator in _NONSPECIFIC:
        indicator = "guardrail"

    # If `error_code` is not recognized, `error.type` determines the class.
    if failure.error_type and not has_tool_code and not (failure.code and classify_name(failure.code)):
        error_type = failure.error_type.lower()
        # A bare `tool_error` says only that a tool failed, so the indicator can still decide.
        is_tool_failure = kind == "tool" or error_type == "tool_error"
        has_tool_code = error_type != "tool_error" and _is_tool_code(error_type)
    else:
        is_tool_failure = kind == "tool"
    if has_tool_code:
        error_class = "tool_error"
    else:
        error_class = _CLASSES.get(indicator) or ("tool_error" if is_tool_failure else "other")

    if causes := _CAUSES_BY_KIND.get(indicator):
        cause = causes["tool" if error_class == "tool_error" else kind]
    else:
        cause = _CAUSES.get(indicator) or str(indicator)
    return Diagnosis(
        error_class, cause, code, indicator in _CORRECTABLE or (indicator is None and not failure.message), None
    )


def override_class(diagnosis: Diagnosis, error_class: str) -> Diagnosis:
    """Return `diagnosis` with the configured `error_class` and a cause that is consistent with it."""
    if error_class == "none":
        return structs.replace(diagnosis, error_class="none")
    causes = [str(indicator) for indicator, indicator_class in _CLASSES.items() if indicator_class == error_class]
    if causes and diagnosis.cause not in causes:
        diagnosis = structs.replace(diagnosis, cause=causes[0], correctable=False)
    return structs.replace(diagnosis, error_class=error_class, control=None)


def _is_tool_code(code: str) -> bool:
    return code.startswith("tool_") or code == "validation_error"


def _select_indicator(failure: Failure) -> ErrorIndicator | None:
    """Apply the fields of `failure` in descending priority."""
    indicator = _classify_code(failure.code) if failure.code else None
    if failure.error_type:
        indicator = refine_indicator(indicator, _classify_code(failure.error_type))
    if failure.throttled:
        indicator = refine_indicator(indicator, "rate_limit")
    status_indicator = classify_status(failure.http_status) if failure.http_status else None
    if failure.grpc_status and not status_indicator:
        status_indicator = classify_name(failure.grpc_status)
    # A generic 4xx or 5xx status has lower priority than the exception type.
    is_generic_status = status_indicator in {"invalid_request", "server_error"}
    if status_indicator and not is_generic_status:
        indicator = refine_indicator(indicator, status_indicator)
    if failure.exception_type:
        indicator = refine_indicator(indicator, classify_name(failure.exception_type))
    if is_generic_status:
        indicator = refine_indicator(indicator, status_indicator)
    if failure.message and indicator in OVERRIDDEN_BY:
        return refine_by_message(indicator, failure.message)
    return indicator


def _classify_code(code: str) -> ErrorIndicator | None:
    return classify_name(code[5:] if code[:5].lower() == "tool_" else code)
