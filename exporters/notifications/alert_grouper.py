"""Groups notices into alerts, and retracts them, for Slack, PagerDuty and Alertmanager."""

import re
from collections import Counter

from msgspec.structs import replace

from collector.records import SEVERITY_RANK
from exporters.notifications.alert_log import AlertLog
from exporters.notifications.group_schedule import GroupSchedule
from exporters.notifications.message import Message, create_message
from exporters.notifications.notice_queue import NoticeQueue
from exporters.notifications.notices import Notice, compute_alert_key
from exporters.notifications.notification_log import LogEntry, NotificationLog
from exporters.notifications.options import WebhookOptions

SAMPLE_SIZE = 3
"""The number of notices included in a message."""
MAX_MERGED_GROUPS = 12
MAX_GROUPS_PER_PATTERN = 5
"""Beyond this many, agents whose names differ only in their ids share one alert."""
MAX_GROUPS = 50
"""Beyond this many of the same or a higher severity, all further agents share one alert."""
OTHER_AGENTS = "(other agents)"
ALERT_LIFETIME_SECONDS = 24 * 3600.0
"""An older subject no longer keeps its alert from being resolved."""

_RETRACTED = "retracted:"
"""The prefix of the group, and of the slots, that hold an alert's retractions."""
_ID_PATTERN = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![^\W_])[^\W\d_]*+\d[^\W_]*+")


class AlertGrouper:
    """A group's name is its alert key. The caller owns the transaction."""

    def __init__(
        self,
        options: WebhookOptions,
        queue: NoticeQueue,
        schedule: GroupSchedule,
        log: NotificationLog,
        alerts: AlertLog,
    ) -> None:
        self._options = options
        self._queue = queue
        self._schedule = schedule
        self._log = log
        self._alerts = alerts

    def add_notice(self, notice: Notice, now: float, outcomes: Counter[str]) -> None:
        if notice.role == "withdrawal":
            self._withdraw_subject(notice, now, outcomes)
            return
        for subject in notice.replaces:
            self._inherit_subject(notice, subject, now, outcomes)
        if not self._log.is_new(notice):
            return
        entry = self._log.get_entry(notice, notice.subject)
        if entry is None and self._is_call_reported(notice):
            return
        pattern_notice = _move_to_overflow(notice, _ID_PATTERN.sub("*", notice.agent or ""))
        notice = self._select_alert(notice, pattern_notice, entry)
        self._log.save_entry(notice, LogEntry(notice.level, notice.alert_key, bool(entry and entry.is_sent)), now)
        for call_key in notice.call_keys:
            self._log.save_entry(
                replace(notice, subject=call_key), LogEntry(notice.level, notice.alert_key, False), now
            )
        outcomes["withdrawn"] += (
            self._queue.remove_slot(_RETRACTED + notice.subject)
            if self._options.is_chat
            else self._queue.remove_group(_RETRACTED + notice.alert_key)
        )
        outcomes["queued"] += self._queue.insert_notice(notice, notice.alert_key, notice.subject)
        self._schedule.schedule_group(
            notice.alert_key, now + self._options.group_wait, pattern_notice.alert_key, SEVERITY_RANK[notice.severity]
        )

    def take_message(self, group: str, now: float) -> Message:
        """Dequeue `group`. In chat, the groups that report the same traces join it, so one failure is one message."""
        related_groups = self._queue.list_related_groups(group, MAX_MERGED_GROUPS) if self._options.is_chat else []
        primary, *merged = sorted(
            (self._take_group(name, now) for name in (group, *related_groups)),
            key=lambda message: -SEVERITY_RANK[message.notices[0].severity],
        )
        return replace(primary, merged=merged)

    def complete_message(self, message: Message, now: float) -> None:
        """Start `group_interval`. It does not apply to an incident's own alert, and a resolution ends it."""
        for part in (message, *message.merged):
            primary = part.notices[0]
            if part.is_retraction and not self._options.is_chat:
                self._schedule.throttle_group(primary.alert_key, 0)
            elif primary.kind != "incidents" or primary.is_overflow:
                self._schedule.throttle_group(part.grouping, now + self._options.group_interval)

    def _take_group(self, group: str, now: float) -> Message:
        is_resolution = group.startswith(_RETRACTED) and not self._options.is_chat
        notices = self._queue.read_most_severe(group, len(SEVERITY_RANK) if is_resolution else SAMPLE_SIZE)
        if is_resolution:
            self._alerts.remove_alert(notices[0].alert_key)
        elif not group.startswith(_RETRACTED):
            self._log.mark_sent(group)
            self._alerts.save_notice(notices[0])
        return create_message(group, notices, self._queue.remove_group(group), now)

    def _is_call_reported(self, notice: Notice) -> bool:
        """Whether `notice` is about a single tool call that another alert has reported at the same level or higher."""
        entry = self._log.get_entry(notice, notice.call_keys[0]) if len(notice.call_keys) == 1 else None
        return bool(entry and entry.is_sent and entry.level >= notice.level and entry.alert_key != notice.alert_key)

    def _select_alert(self, notice: Notice, pattern_notice: Notice, entry: LogEntry | None) -> Notice:
        """Bound the number of alerts, and so of messages, whatever the number of agent names."""
        other_notice = _move_to_overflow(notice, OTHER_AGENTS)
        if entry:
            candidates = (notice, pattern_notice, other_notice)
            return next((candidate for candidate in candidates if candidate.alert_key == entry.alert_key), notice)
        if self._schedule.has_group(notice.alert_key):
            return notice
        pattern_count, total_count = self._schedule.count_groups(
            pattern_notice.alert_key, SEVERITY_RANK[notice.severity]
        )
        if pattern_count >= MAX_GROUPS_PER_PATTERN:
            notice = pattern_notice
        return notice if total_count < MAX_GROUPS or self._schedule.has_group(notice.alert_key) else other_notice

    def _inherit_subject(self, notice: Notice, subject: str, now: float, outcomes: Counter[str]) -> None:
        """Count a run once, though a revision gave it a new id or merged it with another."""
        if (entry := self._log.pop_entry(notice, subject)) is None:
            return
        if self._log.get_entry(notice, notice.subject):
            outcomes["withdrawn"] += self._queue.remove_slot(subject)
        else:
            self._log.save_entry(notice, entry, now)
            self._queue.rename_slot(subject, notice.subject)

    def _withdraw_subject(self, notice: Notice, now: float, outcomes: Counter[str]) -> None:
        entry = self._log.pop_entry(notice, notice.subject)
        if entry is None and notice.kind != "incidents":
            return
        for call_key in notice.call_keys:
            self._log.pop_entry(notice, call_key)
        outcomes["withdrawn"] += self._queue.remove_slot(notice.subject)
        alert_key = (entry and entry.alert_key) or notice.alert_key
        sent_notices = self._alerts.list_notices(alert_key)
        # Another replica on the same database can have sent the incident.
        was_sent_elsewhere = notice.kind == "incidents" and not (entry and entry.alert_key)
        was_sent = was_sent_elsewhere or bool(entry and entry.is_sent)
        if was_sent and notice.kind == "incidents" and alert_key == notice.alert_key:
            sent_notices = [notice, *(sent for sent in sent_notices if sent.severity != notice.severity)]
        retractions = {}
        if not self._options.is_chat:
            if not self._log.has_subjects(alert_key, now - ALERT_LIFETIME_SECONDS):
                retractions = {f"{alert_key} {sent.severity}": sent for sent in sent_notices}
        elif was_sent and sent_notices:
            details = {name: getattr(notice, name) for name in ("subject", "title", "summary", "trace_id", "link")}
            retractions = {notice.subject: replace(sent_notices[0], **details)}
        for slot, retraction in retractions.items():
            group = _RETRACTED + alert_key
            outcomes["queued"] += self._queue.insert_notice(
                replace(retraction, role="withdrawal"), group, _RETRACTED + slot
            )
            self._schedule.schedule_group(group, now + self._options.group_wait, None, None)


def _move_to_overflow(notice: Notice, agents: str) -> Notice:
    return replace(
        notice,
        agent=agents,
        alert_key=compute_alert_key(notice.kind, agents, notice.topic, notice.environment),
        title=f"{notice.agent}: {notice.title}" if notice.agent else notice.title,
        is_overflow=True,
    )
