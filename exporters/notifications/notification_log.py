"""Records the subjects that were queued, so that a redelivered event is not posted again."""

import sqlite3
from typing import NamedTuple

from exporters.notifications.notices import FINAL_LEVEL, Notice, compute_digest

ENTRY_BYTES = 160
MAX_ENTRIES = 500_000


class LogEntry(NamedTuple):
    level: int
    alert_key: str | None
    """None for `json`, and in an entry of format 1."""
    is_sent: bool


class NotificationLog:
    """The highest level queued for each recent subject. The caller owns the transaction."""

    def __init__(self, database: sqlite3.Connection, max_bytes: int) -> None:
        self._database = database
        self._max_entries = min(max_bytes // ENTRY_BYTES, MAX_ENTRIES)

    def is_new(self, notice: Notice) -> bool:
        """Return False for a duplicate, and for a follow-up whose subject was never recorded."""
        if entry := self.get_entry(notice, notice.subject):
            return notice.level > entry.level or (notice.level == FINAL_LEVEL != entry.level)
        return notice.role != "follow_up" or any(self.get_entry(notice, subject) for subject in notice.replaces)

    def get_entry(self, notice: Notice, subject: str) -> LogEntry | None:
        """`notice` gives the stream of `subject`."""
        query = "SELECT level, alert, sent FROM told WHERE subject = ?"
        row = self._database.execute(query, (_compute_subject_key(notice, subject),)).fetchone()
        return LogEntry(*row) if row else None

    def save_entry(self, notice: Notice, entry: LogEntry, now: float) -> None:
        self._database.execute(
            "REPLACE INTO told (subject, level, alert, sent, time) VALUES (?, ?, ?, ?, ?)",
            (_compute_subject_key(notice, notice.subject), *entry, now),
        )

    def pop_entry(self, notice: Notice, subject: str) -> LogEntry | None:
        query = "DELETE FROM told WHERE subject = ? RETURNING level, alert, sent"
        rows = self._database.execute(query, (_compute_subject_key(notice, subject),)).fetchall()
        return LogEntry(*rows[0]) if rows else None

    def mark_sent(self, alert_key: str) -> None:
        self._database.execute("UPDATE told SET sent = 1 WHERE alert = ? AND sent = 0", (alert_key,))

    def has_subjects(self, alert_key: str, min_time: float) -> bool:
        query = "SELECT 1 FROM told WHERE alert = ? AND sent IN (0, 1) AND time >= ?"
        return bool(self._database.execute(query, (alert_key, min_time)).fetchone())

    def evict_oldest_entries(self) -> None:
        self._database.execute(
            "DELETE FROM told WHERE position <= (SELECT max(position) FROM told) - ?", (self._max_entries,)
        )


def _compute_subject_key(notice: Notice, subject: str) -> int:
    return int(compute_digest(notice.stream, subject)[:15], 16)
