"""Queues and batches notices for the `json` format, which posts every revision in order."""

from collections import Counter

import msgspec

from exporters.notifications.group_schedule import GroupSchedule
from exporters.notifications.message import Message, create_message
from exporters.notifications.notice_queue import NoticeQueue
from exporters.notifications.notices import Notice
from exporters.notifications.notification_log import LogEntry, NotificationLog
from exporters.notifications.options import WebhookOptions

MAX_MESSAGE_BYTES = 20_000
"""The body size limit that Standard Webhooks recommends."""


class RecordBatcher:
    """The caller owns the transaction."""

    def __init__(
        self, options: WebhookOptions, queue: NoticeQueue, schedule: GroupSchedule, log: NotificationLog
    ) -> None:
        self._options = options
        self._queue = queue
        self._schedule = schedule
        self._log = log

    def add_notice(self, notice: Notice, now: float, outcomes: Counter[str]) -> None:
        if self._log.is_new(notice):
            self._log.save_entry(notice, LogEntry(notice.level, None, is_sent=False), now)
            outcomes["queued"] += self._queue.insert_notice(notice, notice.stream, f"{notice.subject} {notice.level}")
            self._schedule.schedule_group(notice.stream, now + self._options.group_wait, None, None)

    def take_message(self, group: str, now: float) -> Message:
        """Dequeue the oldest notices of `group` that have one kind, up to `MAX_MESSAGE_BYTES`."""
        notices: list[Notice] = []
        body_bytes = last_position = 0
        for position, notice in self._queue.iter_oldest(group):
            body_bytes += len(msgspec.json.encode(notice.entry)) + 1
            if notices and (body_bytes > MAX_MESSAGE_BYTES or notice.kind != notices[0].kind):
                break
            notices.append(notice)
            last_position = position
        count = self._queue.remove_group(group, last_position)
        # Round robin: the rest of this group is sent after the other groups that are due.
        self._schedule.reschedule_group(group, now)
        return create_message(group, notices, count, now)

    def complete_message(self, message: Message, now: float) -> None:
        """`group_interval` does not apply."""
