"""The persistent queue of notices, in one SQLite file.

- A notice is queued from the commit of `add_notices` until it is sealed into a message, evicted or withdrawn.
- At most one message is sealed at a time. It keeps its id and content until `complete_message`, also across restarts.
  During an outage the queued notices therefore accumulate into a few messages, not one per `group_interval`.

Every method blocks, and all must be called from one thread. `now` is in Unix seconds.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from collector.exporter import RetryLater
from exporters.notifications.alert_grouper import AlertGrouper
from exporters.notifications.alert_log import AlertLog
from exporters.notifications.group_schedule import GroupSchedule
from exporters.notifications.message import Message
from exporters.notifications.notice_queue import NoticeQueue
from exporters.notifications.notices import Notice
from exporters.notifications.notification_log import NotificationLog
from exporters.notifications.options import WebhookOptions
from exporters.notifications.outbox_schema import initialize_database
from exporters.notifications.record_batcher import RecordBatcher


class Outbox:
    def __init__(self, path: Path, options: WebhookOptions, max_bytes: int, *, fsync: bool = True) -> None:
        self._options = options
        self._max_queued_bytes = max_bytes // 2
        path.touch(0o600)
        self._database = sqlite3.connect(path)
        self._log = NotificationLog(self._database, max_bytes // 4)
        self._schedule = GroupSchedule(self._database)
        try:
            initialize_database(self._database, path, fsync=fsync)
            with self._database:
                self._database.execute(
                    "INSERT INTO shape SELECT ? WHERE NOT EXISTS (SELECT 1 FROM shape)", (options.grouped,)
                )
            self._queue = NoticeQueue(self._database, self._schedule)
        except BaseException:
            self._database.close()
            raise
        self._batcher = (
            AlertGrouper(options, self._queue, self._schedule, self._log, AlertLog(self._database, max_bytes // 8))
            if options.grouped
            else RecordBatcher(options, self._queue, self._schedule, self._log)
        )

    def close(self) -> None:
        self._database.close()

    def count_notices(self) -> int:
        """Return the number of undelivered notices, including those in the sealed message."""
        message = self._read_sealed_message()
        return self._queue.count_notices() + (message.total_count if message else 0)

    def discard_incompatible_notices(self) -> int:
        """Clear the outbox if `format` changed between `json` and a grouped format. Return the discarded count."""
        if self._database.execute("SELECT grouped FROM shape").fetchone() == (self._options.grouped,):
            return 0
        discarded_count = self.count_notices()
        with self._begin_transaction():
            for table in ("waiting", "groupings", "sealed", "told", "alerts", "shape"):
                self._database.execute(f"DELETE FROM {table}")
            self._database.execute("INSERT INTO shape VALUES (?)", (self._options.grouped,))
            self._queue.size_bytes = 0
        return discarded_count

    def add_notices(self, notices: Iterable[Notice], now: float) -> Counter[str]:
        """Store `notices` atomically. Return the counts of the outcomes `queued`, `withdrawn` and `shed`."""
        outcomes: Counter[str] = Counter()
        with self._begin_transaction():
            if self._options.required and self._queue.size_bytes > self._max_queued_bytes:
                raise RetryLater(f"outbox full: {self._queue.size_bytes} of {self._max_queued_bytes} bytes")
            self._schedule.remove_idle_groups(now)
            for notice in notices:
                self._batcher.add_notice(notice, now, outcomes)
            while not self._options.required and self._queue.size_bytes > self._max_queued_bytes:
                outcomes["shed"] += self._queue.remove_oldest()
            self._log.evict_oldest_entries()
        return +outcomes

    def get_next_due_time(self) -> float | None:
        next_group = self._schedule.get_next_group()
        return next_group[1] if next_group else None

    def claim_message(self, now: float, *, ignore_timers: bool = False) -> Message | None:
        """Return the sealed message. If there is none, seal one from the next group that is due."""
        if message := self._read_sealed_message():
            return message
        if (next_group := self._schedule.get_next_group()) is None:
            return None
        group, due_time = next_group
        if due_time > now and not ignore_timers:
            return None
        with self._begin_transaction():
            message = self._batcher.take_message(group, now)
            self._database.execute("INSERT INTO sealed VALUES (?)", (msgspec.json.encode(message),))
        return message

    def complete_message(self, message: Message, now: float) -> None:
        with self._begin_transaction():
            self._database.execute("DELETE FROM sealed")
            self._batcher.complete_message(message, now)
            self._schedule.remove_idle_groups(now)

    def _read_sealed_message(self) -> Message | None:
        row = self._database.execute("SELECT message FROM sealed").fetchone()
        return msgspec.json.decode(row[0], type=Message) if row else None

    @contextmanager
    def _begin_transaction(self) -> Iterator[None]:
        """A rollback also restores the queue's `size_bytes`."""
        queued_bytes = self._queue.size_bytes
        try:
            with self._database:
                yield
        except BaseException:
            self._queue.size_bytes = queued_bytes
            raise
