import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.model import Failure
from processors.error_classifier.diagnosis import diagnose_failure, get_control_flow

DATA = Path(__file__).parents[1] / "data"
KNOWN_MISSES = {
    "more-238": "'could not read timeout' has the words of a read timeout",
    "more-240": "a declined card shares its 402 with exhausted credit",
}


def load_labelled_errors():
    for name in ("errors.jsonl", "more_errors.jsonl"):
        for line in (DATA / name).read_text().splitlines():
            case = json.loads(line)
            marks = [pytest.mark.xfail(reason=reason, strict=True)] if (reason := KNOWN_MISSES.get(case["id"])) else []
            yield pytest.param(case, id=case["id"], marks=marks)


def build_raised_failure(exception_type="", message="", **facts):
    return Failure(True, message, exception_type, **facts)


def build_returned_failure(message="", **facts):
    return Failure(False, message, **facts)


@pytest.mark.parametrize("case", list(load_labelled_errors()))
def test_labelled_error(case):
    failure = build_raised_failure(
        case["exception_type"] or "",
        case["message"] or "",
        error_type=case["error_type"] or "",
        http_status=case["http_status"],
    )

    diagnosis = diagnose_failure(failure, case["span_kind"].replace("other", "step"), "")

    assert (diagnosis.error_class, None if diagnosis.control else diagnosis.cause) == (case["expected"], case["cause"])


PRECEDENCE = {
    "a code overrides error.type": (
        build_raised_failure(code="timeout", error_type="rate_limited"),
        "model",
        "timeout",
    ),
    "a code overrides the message": (
        build_raised_failure(message="timed out", code="content_policy"),
        "model",
        "content_filter",
    ),
    "a code overrides a cancellation": (build_raised_failure("CancelledError", code="timeout"), "model", "timeout"),
    "an unknown code is ignored": (build_raised_failure("ReadTimeout", code="E42"), "model", "timeout"),
    "error.type overrides the status": (
        build_raised_failure(error_type="timeout", http_status=429),
        "model",
        "timeout",
    ),
    "a status overrides the exception": (build_raised_failure("TimeoutError", http_status=429), "model", "rate_limit"),
    "a generic 500 does not override the exception": (
        build_raised_failure("APITimeoutError", http_status=500),
        "model",
        "timeout",
    ),
    "a gRPC status": (build_raised_failure(grpc_status="DEADLINE_EXCEEDED"), "tool", "timeout"),
    "a status attribute": (build_returned_failure(throttled=True), "tool", "rate_limit"),
    "tool_timeout stays a tool error": (build_raised_failure(code="tool_timeout"), "model", "tool_error"),
    "tool_error as a code decides": (
        build_raised_failure(message="timed out", code="tool_error"),
        "tool",
        "tool_error",
    ),
    "the message overrides error.type TOOL_ERROR": (
        build_raised_failure(message="timed out", error_type="TOOL_ERROR"),
        "tool",
        "timeout",
    ),
    "validation_error on any span": (build_raised_failure(code="validation_error"), "step", "tool_error"),
    **{
        f"the finish reason {reason}": (build_returned_failure(error_type=reason), "model", "content_filter")
        for reason in ("content_filter", "content-filter", "content_filtered", "SAFETY", "refusal", "RECITATION")
    },
}


@pytest.mark.parametrize(("failure", "kind", "error_class"), PRECEDENCE.values(), ids=PRECEDENCE.keys())
def test_precedence(failure, kind, error_class):
    assert diagnose_failure(failure, kind, "").error_class == error_class


CODES = {
    "error_code first": (build_raised_failure(code="E42", error_type="ValueError"), "E42"),
    "then error.type": (build_raised_failure(error_type="ValueError"), "ValueError"),
    "throttled status only": (build_returned_failure(throttled=True), "rate_limited"),
    "an exception is no code": (build_raised_failure("RateLimitError"), "unknown"),
}


@pytest.mark.parametrize(("failure", "code"), CODES.values(), ids=CODES.keys())
def test_code(failure, code):
    assert diagnose_failure(failure, "model", "").code == code


GUARDRAIL_SPANS = {
    "no cause": (build_raised_failure(), "guardrail_blocked"),
    "a broken rule": (build_raised_failure("ValueError", "the text must be in English"), "guardrail_blocked"),
    "its service timed out": (build_raised_failure("ReadTimeout"), "timeout"),
    "its service is unreachable": (build_raised_failure("ConnectError"), "other"),
}


@pytest.mark.parametrize(("failure", "error_class"), GUARDRAIL_SPANS.values(), ids=GUARDRAIL_SPANS.keys())
def test_failed_guardrail_span(failure, error_class):
    assert diagnose_failure(failure, "step", "guardrail").error_class == error_class


CONTROL = {
    "an interrupt": (build_raised_failure("langgraph.errors.GraphInterrupt"), "pause"),
    "a result that asks for confirmation": (build_returned_failure("Deleting a user requires confirmation."), "pause"),
    "a confirmation request marked as an error": (
        build_raised_failure(message="This tool call requires confirmation."),
        "pause",
    ),
    "a tool that refuses without approval": (
        build_raised_failure("RuntimeError", "A refund this large needs approval"),
        None,
    ),
    "a parent command": (build_raised_failure("ParentCommand"), "handoff"),
    "a cancelled task": (build_raised_failure("asyncio.CancelledError"), "cancel"),
    "a cancellation in words": (build_raised_failure(message="Function span cancelled"), "cancel"),
    "a cancelled order": (build_raised_failure(message="Cancelled: the order is closed"), None),
    "an abort by a timer": (build_raised_failure("AbortError", "The operation was aborted due to timeout"), None),
}


@pytest.mark.parametrize(("failure", "control"), CONTROL.values(), ids=CONTROL.keys())
def test_control_flow(failure, control):
    diagnosis = diagnose_failure(failure, "tool", "")

    assert (diagnosis.control, diagnosis.error_class == "none") == (control, control is not None)


@pytest.mark.parametrize(
    ("exception_type", "control"),
    [("a.b.ApprovalRequired", "pause"), ("GeneratorExit", "cancel"), ("InterruptedError", None), ("", None)],
)
def test_control_flow_from_exception_type(exception_type, control):
    assert get_control_flow(exception_type) == control


CORRECTABLE = {
    "a validation error": (build_raised_failure("ValidationError", "1 validation error for Args"), True),
    "a value error": (build_raised_failure("ValueError", "nope"), True),
    "a missing record": (build_raised_failure("RuntimeError", "customer 7 was not found"), True),
    "a request to retry": (build_raised_failure("ModelRetry", "Pick one of the two."), True),
    "hidden text": (build_raised_failure("ToolFailedError"), True),
    "hidden text of an outage": (build_raised_failure("ConnectionError"), False),
    "a request to retry an outage": (
        build_raised_failure("ToolRetryError", "stock service unavailable (HTTP 503)"),
        False,
    ),
    "a decline raised as a value error": (build_raised_failure("ValueError", "The card was declined"), False),
    "a timeout": (build_raised_failure(message="timed out"), False),
    "a throttle": (build_raised_failure(http_status=429), False),
    "a bad key": (build_raised_failure(message="invalid API key"), False),
    "an unexplained crash": (build_raised_failure("RuntimeError", "boom"), False),
    "a generic apology": (build_raised_failure(message="Something went wrong on our end"), False),
    "a code for a message": (build_raised_failure(message="ORDER_NOT_FOUND"), True),
    "a code in a reply's body": (
        build_raised_failure(message="It said: {'ok': False, 'error': 'channel_not_found'}"),
        True,
    ),
    "a code for an invalid value": (build_raised_failure(message="invalid_date_format"), True),
    "a code for an invalid state": (build_raised_failure(message="invalid_state"), False),
    "a format rule with no type": (build_raised_failure(message="postcodes begin with two letters"), True),
    "a remark on the service": (build_raised_failure(message="it looks like the printer is jammed"), False),
    "a schedule": (build_raised_failure(message="the next batch starts in 5 minutes"), False),
    "a value out of bounds": (build_raised_failure(message="quantity exceeds the maximum of 10"), True),
    "a value that cannot be read": (build_raised_failure(message='could not parse date "next tuesday"'), True),
    "a value that is not unique": (build_raised_failure(message="the text to replace is not unique"), True),
    "a directory for a file": (build_raised_failure("IsADirectoryError", "[Errno 21] Is a directory: '/tmp'"), True),
    "out of stock": (build_raised_failure(message="Out of stock"), False),
    "a login": (build_raised_failure(message="Login required"), False),
    "an expired certificate": (
        build_raised_failure(message="x509: certificate has expired or is not yet valid"),
        False,
    ),
    "an unknown error": (build_raised_failure("Error", "Unknown error"), False),
}


@pytest.mark.parametrize(("failure", "correctable"), CORRECTABLE.values(), ids=CORRECTABLE.keys())
def test_correctable_by_other_arguments(failure, correctable):
    assert diagnose_failure(failure, "tool", "").correctable is correctable


def test_a_long_traceback_is_read_from_its_end():
    frames = '\n  File "a.py", line 429, in call\n    rate_limited = True' * 50_000

    diagnosis = diagnose_failure(
        build_raised_failure(message=f"Traceback (most recent call last):{frames}\nhttpx.ReadTimeout"), "tool", ""
    )

    assert diagnosis.cause == "timeout"


@settings(derandomize=True, deadline=None)
@given(st.text(), st.text(), st.text(), st.none() | st.integers())
def test_any_text_gets_a_class(message, exception_type, code, status):
    diagnosis = diagnose_failure(
        build_raised_failure(exception_type, message, code=code, http_status=status), "tool", ""
    )

    assert diagnosis.error_class in {
        "timeout",
        "rate_limit",
        "content_filter",
        "guardrail_blocked",
        "tool_error",
        "none",
    }


UNRELATED_MESSAGES = [
    "the offer was withdrawn with the trial period elapsing",
    "order rejected: below safety stock",
    "no credit card on file",
]


@pytest.mark.parametrize("message", UNRELATED_MESSAGES)
def test_keyword_in_unrelated_text_gives_no_cause(message):
    diagnosis = diagnose_failure(build_raised_failure(message=message), "tool", "")

    assert (diagnosis.error_class, diagnosis.cause) == ("tool_error", "unknown")
