"""Builds the request body for each format. Names come from spans, so they are truncated and escaped."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from collector.records import Severity, rfc3339
from collector.support.terminal import escape_unprintable
from exporters.notifications.message import Message
from exporters.notifications.notices import Notice, NoticeKind
from exporters.notifications.options import Format, WebhookOptions

MAX_NAME_CHARS = 100
MAX_TITLE_CHARS = 300
MAX_SUMMARY_CHARS = 400
MAX_SLACK_HEADER_CHARS = 150
MAX_SLACK_SECTION_CHARS = 3000
PAGERDUTY_SEVERITY: dict[Severity, str] = {"low": "info", "medium": "warning", "high": "error", "critical": "critical"}
ALERT_NAMES: dict[NoticeKind, str] = {
    "findings": "SpantriageFinding",
    "runs": "SpantriageRun",
    "incidents": "SpantriageIncident",
}
ALERT_LABELS = {
    **{name: name for name in ("agent", "detector", "verdict", "incident")},
    # Prefixed, because users set `severity` and `environment` in `labels` for their own routes.
    **{name: f"triage_{name}" for name in ("severity", "environment")},
}
ALERT_TTL_SECONDS = 900.0
"""How long an alert fires beyond `group_interval`, unless it is retracted. The next message extends it."""


@dataclass(frozen=True, slots=True)
class MessageFormat:
    build_body: Callable[[Message, WebhookOptions, float], object]
    """Takes the message, the options and the Unix time of the attempt."""
    min_interval_seconds: float = 0.0
    """The minimum interval between messages that the service's rate limiting allows."""


def _build_json_body(message: Message, options: WebhookOptions, now: float) -> object:
    kind = message.notices[0].kind
    entries = [notice.entry for notice in message.notices]
    return {"type": kind, "timestamp": _format_time(message.time), "data": {kind: entries}}


def _build_slack_body(message: Message, options: WebhookOptions, now: float) -> object:
    """Names appear only in `plain_text` objects, in which Slack parses neither markup nor URLs."""
    fields = " · ".join(f"{name}: {value}" for name, value in _collect_fields(message).items())
    blocks: list[dict[str, Any]] = [
        {"type": "header", "text": _build_plain_text(_format_headline(message), MAX_SLACK_HEADER_CHARS)}
    ]
    for notice in message.notices:
        blocks.append(_build_slack_section(_format_title(notice)))
        if notice.trace_id:
            blocks.append({"type": "context", "elements": [_build_slack_trace_element(notice.trace_id, notice.link)]})
    blocks += [_build_slack_section(_format_summary(merged)) for merged in message.merged]
    blocks.append({"type": "context", "elements": [_build_plain_text(fields, MAX_SLACK_SECTION_CHARS)]})
    return {
        "text": _escape_slack_text(_format_summary(message), MAX_SLACK_SECTION_CHARS),
        "mrkdwn": False,
        "blocks": blocks,
    }


def _build_slack_section(text: str) -> dict[str, Any]:
    return {"type": "section", "text": _build_plain_text(text, MAX_SLACK_SECTION_CHARS)}


def _build_slack_trace_element(trace_id: str, link: str | None) -> dict[str, Any]:
    markup = f"<{html.escape(link, quote=False)}|trace {trace_id}>" if link else ""
    if markup and len(markup) <= MAX_SLACK_SECTION_CHARS:
        return {"type": "mrkdwn", "text": markup, "verbatim": True}
    return _build_plain_text(f"trace {trace_id}", MAX_SLACK_SECTION_CHARS)


def _build_plain_text(text: str, max_chars: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escape_slack_text(text, max_chars), "emoji": False}


def _escape_slack_text(text: str, max_chars: int) -> str:
    """Escape, then truncate: Slack's length limits apply to the escaped text."""
    escaped = html.escape(text, quote=False)
    return escaped if len(escaped) <= max_chars else re.sub(r"&\w*$", "", escaped[: max_chars - 1]) + "…"


def _build_pagerduty_body(message: Message, options: WebhookOptions, now: float) -> object:
    primary, fields = message.notices[0], _collect_fields(message)
    optional_fields = {"component": fields.get("agent"), "group": fields.get("environment"), "class": primary.topic}
    identity = {
        "routing_key": options.routing_key.value.strip() if options.routing_key else None,
        "dedup_key": f"spantriage-{primary.alert_key}",
    }
    if message.is_retraction:
        return {**identity, "event_action": "resolve"}
    return {
        **identity,
        "event_action": "trigger",
        "client": "spantriage",
        "payload": {
            "summary": _format_summary(message),
            "source": fields.get("service", "spantriage"),
            "severity": PAGERDUTY_SEVERITY[primary.severity],
            "timestamp": _format_time(message.time),
            **{name: escape_unprintable(value, MAX_NAME_CHARS) for name, value in optional_fields.items() if value},
            "custom_details": {**fields, "count": message.count, "trace_ids": _list_trace_ids(message)},
        },
        "links": [
            {"href": notice.link, "text": f"trace {notice.trace_id}"} for notice in message.notices if notice.link
        ],
    }


def _build_alertmanager_body(message: Message, options: WebhookOptions, now: float) -> object:
    if message.is_retraction:
        # It holds one notice for each severity that the alert was sent with.
        return [
            _build_alert(replace(message, notices=[notice], count=1), options, now, now) for notice in message.notices
        ]
    # Relative to `now`: after an outage, an end time based on `message.time` could already have passed.
    return [_build_alert(message, options, now, now + options.group_interval + ALERT_TTL_SECONDS)]


def _build_alert(message: Message, options: WebhookOptions, now: float, end_time: float) -> dict[str, Any]:
    """Alertmanager notifies only when the set of firing alerts changes, so the severity is among the labels."""
    primary, fields = message.notices[0], _collect_fields(message)
    identity_labels: dict[str, str] = {label: fields[name] for name, label in ALERT_LABELS.items() if name in fields}
    annotations = {**fields, "summary": _format_summary(message), "count": str(message.count)}
    alert = {
        "labels": {
            "alertname": ALERT_NAMES[primary.kind],
            **options.labels,
            **_replace_angle_brackets(identity_labels),
        },
        "annotations": {**_replace_angle_brackets(annotations), "trace_ids": " ".join(_list_trace_ids(message))},
        "startsAt": _format_time(min(message.time, now)),
        "endsAt": _format_time(end_time),
    }
    return {**alert, "generatorURL": primary.link} if primary.link else alert


def _replace_angle_brackets(values: dict[str, str]) -> dict[str, str]:
    """Alertmanager templates forward `values` to Slack unescaped, where `<!channel>` would be a mention."""
    return {name: value.replace("<", "‹").replace(">", "›") for name, value in values.items()}


def _collect_fields(message: Message) -> dict[str, str]:
    primary = message.notices[0]
    fields = {
        "severity": primary.severity,
        "agent": primary.agent,
        "verdict" if primary.kind == "runs" else "detector": primary.topic,
        "incident": primary.subject if primary.kind == "incidents" and not primary.is_overflow else None,
        "service": primary.service,
        "environment": primary.environment,
    }
    return {name: escape_unprintable(value, MAX_NAME_CHARS) for name, value in fields.items() if value}


def _format_headline(message: Message) -> str:
    """The count comes first, so that truncation cannot remove it."""
    primary = message.notices[0]
    plural = "s" * (message.count != 1)
    topic = escape_unprintable(primary.topic or "", MAX_NAME_CHARS)
    headline = {
        "findings": f"{message.count} {topic} finding{plural}",
        "runs": f"{message.count} {topic} run{plural}",
        "incidents": f"{message.count} incidents" if plural else f"{primary.severity.capitalize()} incident",
    }[primary.kind]
    if message.is_retraction:
        headline = f"{'Resolved' if primary.kind == 'incidents' else 'Retracted'}: {headline}"
    return f"{headline} in {escape_unprintable(primary.agent, MAX_NAME_CHARS)}" if primary.agent else headline


def _format_summary(message: Message) -> str:
    return f"{_format_headline(message)}: {_format_title(message.notices[0])}"


def _format_title(notice: Notice) -> str:
    title = escape_unprintable(notice.title, MAX_TITLE_CHARS) or "(no title)"
    return f"{title}. {escape_unprintable(notice.summary, MAX_SUMMARY_CHARS)}" if notice.summary else title


def _list_trace_ids(message: Message) -> list[str]:
    return [notice.trace_id for notice in message.notices if notice.trace_id]


def _format_time(seconds: float) -> str:
    return rfc3339(round(seconds * 1000) * 1_000_000)


MESSAGE_FORMATS: dict[Format, MessageFormat] = {
    "json": MessageFormat(_build_json_body),
    "slack": MessageFormat(_build_slack_body, min_interval_seconds=1.0),
    "pagerduty": MessageFormat(_build_pagerduty_body, min_interval_seconds=0.5),
    "alertmanager": MessageFormat(_build_alertmanager_body),
}
