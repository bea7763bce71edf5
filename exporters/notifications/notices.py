"""Filters events by the webhook options and converts them to notices."""

import hashlib
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from collector.records import (
    SEVERITY_RANK,
    Event,
    FindingChanged,
    FindingRecord,
    RunClosed,
    RunRecord,
    RunWithdrawn,
    Severity,
    Verdict,
)
from exporters.notifications.options import WebhookOptions
lazy from collector.support.masking import mask_credentials

type NoticeKind = Literal["findings", "runs", "withdrawn_runs", "incidents"]
type NoticeRole = Literal["news", "follow_up", "withdrawal"]

RUN_SEVERITY: dict[str | None, Severity] = {"failed": "high", "unrecovered": "medium", "suspect": "medium"}
"""The verdicts whose status is `failed`, unless the application declares another."""
MAX_CALL_KEYS = 5
FINAL_LEVEL = -1
"""The level of a `json` notice that ends its subject. Any other level can follow it."""


class IncidentChanged(Struct, kw_only=True):
    """An incident opened, grew worse or was resolved. Duplicates are ignored: one notice per incident and severity."""

    id: str
    state: Literal["opened", "worsened", "resolved"]
    title: str
    agent: str | None
    detector: str | None
    severity: Severity
    time: str
    trace_id: str | None = None
    """The trace of the finding that caused the change, for `trace_url`."""
    environment: str | None = None
    summary: str | None = None
    """One sentence of detail, such as the shares and causes of a `failure_surge`. It holds no error text."""


class Notice(Struct, kw_only=True):
    """One notification item. The outbox stores its field names and `role` values: a change needs a new version."""

    kind: NoticeKind
    subject: str
    """The deduplication key. A notice is queued only if its `level` exceeds every earlier one for this subject."""
    level: int
    role: NoticeRole = "news"
    """`follow_up` is queued only if its subject was queued before. `withdrawal` retracts its subject."""
    alert_key: str
    """Identifies the alert that the notice belongs to. Identical on every replica."""
    title: str
    severity: Severity
    agent: str | None
    topic: str | None
    """The detector, or a run's verdict."""
    service: str | None = None
    environment: str | None = None
    trace_id: str | None
    link: str | None
    time: str
    entry: dict[str, Any] = {}
    """The complete record, for the `json` format."""
    summary: str | None = None
    replaces: list[str] = []
    """Earlier subjects that this one continues."""
    call_keys: list[str] = []
    """For chat, identifies the first tool calls in a finding's evidence."""
    is_overflow: bool = False
    """It shares the alert of many agents, and `agent` names that set."""

    @property
    def stream(self) -> NoticeKind:
        """Notices of one stream share their subjects, and `json` posts them in order."""
        return "runs" if self.kind == "withdrawn_runs" else self.kind


def create_notices(event: Event | IncidentChanged, options: WebhookOptions) -> list[Notice]:
    notices: list[Notice | None] = []
    match event:
        case FindingChanged():
            notices = [_create_finding_notice(event, options)]
        case IncidentChanged():
            notices = [_create_incident_notice(event, options)]
        case RunClosed() if options.runs:
            return _create_run_notices(event, options)
        case RunWithdrawn() if options.runs:
            return _create_withdrawn_run_notices(event, options)
    return [notice for notice in notices if notice]


def compute_alert_key(kind: NoticeKind, agent: str | None, topic: str | None, environment: str | None) -> str:
    return compute_digest(kind, agent, topic, *([environment] if environment else []))


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def _create_finding_notice(event: FindingChanged, options: WebhookOptions) -> Notice | None:
    finding = event.finding
    if not _is_detector_selected(finding.detector, options):
        return None
    role: NoticeRole = "news"
    if not options.grouped:
        role = "news" if _meets_min_severity(finding.severity, options) else "follow_up"
    elif event.state == "retracted":
        role = "withdrawal"
    elif not _meets_min_severity(finding.severity, options):
        if event.state == "opened":
            return None
        role = "withdrawal"
    elif not event.pages:
        return None
    span_ids = finding.evidence.get("span_ids") or []
    link = _render_link(finding, next(iter(span_ids), None), options)
    call_ids = span_ids[:MAX_CALL_KEYS] if options.is_chat and finding.tool else []
    return Notice(
        kind="findings",
        subject=finding.id,
        level=SEVERITY_RANK[finding.severity] if options.grouped else finding.revision,
        role=role,
        alert_key=compute_alert_key("findings", finding.agent, finding.detector, finding.environment),
        title=finding.title,
        severity=finding.severity,
        agent=finding.agent,
        topic=finding.detector,
        service=finding.service,
        environment=finding.environment,
        trace_id=finding.trace_id,
        link=link,
        time=finding.time,
        entry=_build_entry(finding, link, options, state=event.state),
        call_keys=[f"{finding.trace_id}-{span_id}" for span_id in call_ids],
        summary=f"Its severity is now {finding.severity}."
        if role == "withdrawal" and event.state == "updated"
        else None,
    )


def _create_run_notices(event: RunClosed, options: WebhookOptions) -> list[Notice]:
    run = event.run
    is_selected = _is_run_selected(run, options)
    is_revised = run.revision > 1 or bool(event.replaces)
    if not (is_selected or is_revised):
        return []
    topic = "failed" if run.status == "failed" and run.verdict not in RUN_SEVERITY else run.verdict
    link = _render_link(run, run.run_id, options)
    entry = _build_entry(run, link, options, replaces=event.replaces)
    if entry:
        entry["failure_reason"] = _filter_error_text(run.failure_reason, options)
        for error in entry["errors"]:
            error.update(code=mask_credentials(error["code"]), message=_filter_error_text(error["message"], options))
    declared = f" (declared {run.status})" if (run.status == "failed") != (run.verdict in RUN_SEVERITY) else ""
    suffix = f"-{topic}" if options.grouped else ""
    notice = Notice(
        kind="runs",
        subject=f"{run.trace_id}-{run.run_id}{suffix}",
        replaces=[f"{run.trace_id}-{run_id}{suffix}" for run_id in event.replaces if run_id != run.run_id],
        level=0 if options.grouped else 2 * run.revision + (not run.guess),
        role="news" if is_selected else "follow_up",
        alert_key=compute_alert_key("runs", run.agent, topic, run.environment),
        title=f"{run.name}: {run.verdict}{'?' * run.guess}{declared}",
        severity=RUN_SEVERITY.get(topic, "low") if run.status == "failed" else "low",
        agent=run.agent,
        topic=topic,
        service=run.service,
        environment=run.environment,
        trace_id=run.trace_id,
        link=link,
        time=run.start,
        entry=entry,
    )
    if not (options.grouped and is_revised):
        return [notice]
    withdrawals = _create_run_withdrawals(notice, [run.run_id, *event.replaces], topic if is_selected else None)
    return [*withdrawals, notice] if is_selected else withdrawals


def _filter_error_text(text: str | None, options: WebhookOptions) -> str | None:
    return text and mask_credentials(text) if options.include_messages else None


def _create_withdrawn_run_notices(event: RunWithdrawn, options: WebhookOptions) -> list[Notice]:
    notice = Notice(
        kind="withdrawn_runs",
        subject=f"{event.trace_id}-{event.run_id}",
        level=FINAL_LEVEL,
        role="follow_up",
        alert_key="",
        title="Later spans showed that this is not a run",
        severity="low",
        agent=None,
        topic=None,
        trace_id=event.trace_id,
        link=None,
        time="",
        entry={"trace_id": event.trace_id, "run_id": event.run_id},
    )
    return _create_run_withdrawals(notice, [event.run_id], None) if options.grouped else [notice]


def _create_run_withdrawals(notice: Notice, run_ids: list[str], kept_topic: str | None) -> list[Notice]:
    """A revision does not carry the earlier verdict, so it withdraws the run from the alert of each other one."""
    return [
        replace(notice, kind="runs", role="withdrawal", subject=f"{notice.trace_id}-{run_id}-{topic}", replaces=[])
        for run_id in run_ids
        for topic in get_args(Verdict)
        if topic != kept_topic
    ]


def _is_run_selected(run: RunRecord, options: WebhookOptions) -> bool:
    """A declared status overrides a verdict of failure."""
    return run.status in options.runs or (
        run.verdict in options.runs and (run.status == "failed" or run.verdict not in RUN_SEVERITY)
    )


def _create_incident_notice(incident: IncidentChanged, options: WebhookOptions) -> Notice | None:
    if not (_is_detector_selected(incident.detector, options) and _meets_min_severity(incident.severity, options)):
        return None
    link = options.render_trace_url(trace_id=incident.trace_id, agent=incident.agent, environment=incident.environment)
    is_resolved = incident.state == "resolved"
    return Notice(
        kind="incidents",
        subject=incident.id,
        level=FINAL_LEVEL if is_resolved else SEVERITY_RANK[incident.severity],
        role="withdrawal" if is_resolved and options.grouped else "news",
        alert_key=compute_digest("incidents", incident.agent, incident.detector, incident.id),
        title=f"{incident.title} ({'grew worse' if incident.state == 'worsened' else incident.state})",
        severity=incident.severity,
        agent=incident.agent,
        topic=incident.detector,
        environment=incident.environment,
        summary=incident.summary,
        trace_id=incident.trace_id,
        link=link,
        time=incident.time,
        entry=_build_entry(incident, link, options),
    )


def _is_detector_selected(detector: str | None, options: WebhookOptions) -> bool:
    return options.detectors is None or detector in options.detectors


def _meets_min_severity(severity: Severity, options: WebhookOptions) -> bool:
    return SEVERITY_RANK[severity] >= SEVERITY_RANK[options.effective_min_severity]


def _render_link(record: FindingRecord | RunRecord, span_id: str | None, options: WebhookOptions) -> str | None:
    return options.render_trace_url(
        trace_id=record.trace_id,
        run_id=record.run_id,
        span_id=span_id,
        agent=record.agent,
        service=record.service,
        environment=record.environment,
    )


def _build_entry(record: Struct, link: str | None, options: WebhookOptions, **extra: object) -> dict[str, Any]:
    if options.grouped:
        return {}
    return {**msgspec.to_builtins(record), **extra, **({"trace_url": link} if link else {})}
