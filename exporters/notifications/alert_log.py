"""Records what each alert was sent as, which a retraction has to repeat."""

import sqlite3

import msgspec

from collector.records import SEVERITY_RANK
from exporters.notifications.notices import Notice

ENTRY_BYTES = 1000


class AlertLog:
    """The last notice sent for each recent alert and severity. The caller owns the transaction."""

    def __init__(self, database: sqlite3.Connection, max_bytes: int) -> None:
        self._database = database
        self._max_entries = max(max_bytes // ENTRY_BYTES, 1)

    def save_notice(self, notice: Notice) -> None:
        position = self._database.execute(
            "REPLACE INTO alerts (alert, rank, notice) VALUES (?, ?, ?)",
            (notice.alert_key, SEVERITY_RANK[notice.severity], msgspec.json.encode(notice)),
        ).lastrowid
        self._database.execute("DELETE FROM alerts WHERE position <= ? - ?", (position, self._max_entries))

    def list_notices(self, alert_key: str) -> list[Notice]:
        """Return the notices of an alert, the most severe first."""
        rows = self._database.execute("SELECT notice FROM alerts WHERE alert = ? ORDER BY rank DESC", (alert_key,))
        return [msgspec.json.decode(encoded, type=Notice) for (encoded,) in rows]

    def remove_alert(self, alert_key: str) -> None:
        self._database.execute("DELETE FROM alerts WHERE alert = ?", (alert_key,))
