"""What the sidecar reports. One JSON shape serves `analyze`, the webhook, the API and MCP.

Ids are lower-case hex and times are RFC 3339 in UTC.
"""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct, field

from collector.support.cache import BoundedCache

Severity = Literal["low", "medium", "high", "critical"]
Verdict = Literal["ok", "recovered", "suspect", "unrecovered", "failed", "paused", "cancelled"]
Status = Literal["success", "warning", "failed"]

SEVERITY_RANK: dict[str, int] = {"low": 0, "medium": 1, "high": 2, "critical": 3}

_SECONDS = BoundedCache[int, str](lambda seconds: datetime.fromtimestamp(seconds, UTC).isoformat()[:19], 4096)
_MILLISECONDS = BoundedCache[int, str](".{:03}Z".format, 1000)


def rfc3339(unix_nano: int) -> str:
    seconds, milliseconds = divmod(unix_nano // 1_000_000, 1000)
    return _SECONDS[seconds] + _MILLISECONDS[milliseconds]


class ErrorRecord(Struct, kw_only=True):
    """A failure at its origin."""

    span_id: str
    error_class: str = field(name="class")
    cause: str
    code: str
    message: str
    agent: str
    tool: str | None
    model: str | None
    recovered: bool | None
    time: str


class RetryRecord(Struct, kw_only=True):
    kind: Literal["tool", "model", "step"]
    name: str | None
    attempts: int
    outcome: Literal["recovered", "exhausted"]
    span_ids: list[str]


class FallbackRecord(Struct, kw_only=True):
    failed_model: str | None = field(name="from")
    to: str | None
    span_ids: list[str]


class FindingRecord(Struct, kw_only=True):
    """Names, counts and ids only: never a prompt, argument, result or error text."""

    id: str
    revision: int
    detector: str
    signals: list[str]
    severity: Severity
    title: str
    trace_id: str
    run_id: str | None
    agent: str
    service: str
    environment: str | None
    tool: str | None
    live: bool
    time: str
    evidence: dict[str, Any]


class RunRecord(Struct):
    trace_id: str
    run_id: str
    name: str
    agent: str
    service: str
    service_version: str | None
    environment: str | None
    conversation_id: str | None
    start: str
    duration_ms: float
    verdict: Verdict | None
    """None, like `status`, in a pipeline without `recovered_marker`."""
    guess: bool
    status: Status | None
    root_status: Literal["ok", "error", "missing"]
    failure_reason: str | None
    slow: bool
    span_count: int
    model_calls: int
    tool_calls: int
    retry_count: int
    repeated_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    errors: list[ErrorRecord]
    retries: list[RetryRecord]
    fallbacks: list[FallbackRecord]
    findings: list[FindingRecord]
    blind: list[str]
    revision: int = 1
    """Rises each time a late span or log record changes a closed run."""
    user_id: str | None = None


class ModelCallRecord(Struct, array_like=True):
    """One model call, however many spans describe it."""

    span_id: str
    agent: str
    model: str | None
    time: str
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    requested_model: str | None = None


class TextSources(Struct, array_like=True):
    """The spans that hold a run's request and answer. An event never has the text itself."""

    request_span_ids: list[str]
    """Candidates, in order of precedence."""
    answer_span_id: str | None


class RunClosed(Struct, tag="run"):
    """A run was evaluated. It comes again, with a higher `revision`, when the run is resumed or revised."""

    run: RunRecord
    model_calls: list[ModelCallRecord] = []
    replaces: list[str] = []
    """Run ids of earlier records of this trace whose spans now belong to this run."""
    text_sources: TextSources | None = None


class FindingChanged(Struct, tag="finding"):
    """Each change raises the finding's `revision`, so (id, revision) names one event."""

    finding: FindingRecord
    state: Literal["opened", "updated", "retracted"]
    counted: bool = True
    pages: bool = True
    """These two are copied from `collector.run.Finding`."""


class StrayError(Struct, tag="error"):
    """A failure that is in no run record: one in infrastructure spans, or in a fragment of another service's run."""

    trace_id: str
    service: str
    environment: str | None
    error: ErrorRecord
    retracted: bool = False
    """Later spans showed that it belongs to a run, or is not the origin of its error."""


class RunWithdrawn(Struct, tag="run_withdrawn"):
    """Later spans showed that the spans of a reported run are no run."""

    trace_id: str
    run_id: str


Event = RunClosed | RunWithdrawn | FindingChanged | StrayError
