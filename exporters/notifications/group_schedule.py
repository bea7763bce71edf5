"""Decides when each group of notices is sent."""

import sqlite3


class GroupSchedule:
    """The timers of each group, in Unix seconds. The caller owns the transaction.

    `due` is the time of a group's next message, or NULL if it has no notices. It is never before `quiet_until`.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get_next_group(self) -> tuple[str, float] | None:
        """Return the name and due time of the group that is due first."""
        query = "SELECT name, due FROM groupings WHERE due NOT NULL ORDER BY due LIMIT 1"
        row: tuple[str, float] | None = self._database.execute(query).fetchone()
        return row

    def has_group(self, group: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM groupings WHERE name = ?", (group,)).fetchone())

    def count_groups(self, pattern_key: str, min_rank: int) -> tuple[int, int]:
        """Return the numbers of scheduled or throttled groups with `pattern_key`, and of `min_rank` or more."""
        query = "SELECT count(*) FILTER (WHERE pattern_key = ?), count(*) FILTER (WHERE rank >= ?) FROM groupings"
        counts: tuple[int, int] = self._database.execute(query, (pattern_key, min_rank)).fetchone()
        return counts

    def schedule_group(self, group: str, due_time: float, pattern_key: str | None, rank: int | None) -> None:
        """Has no effect if `group` is already scheduled."""
        self._database.execute(
            "INSERT INTO groupings (name, due, pattern_key, rank) VALUES (:name, :due, :pattern_key, :rank)"
            " ON CONFLICT DO UPDATE SET due = max(:due, quiet_until) WHERE due IS NULL",
            {"name": group, "due": due_time, "pattern_key": pattern_key, "rank": rank},
        )

    def reschedule_group(self, group: str, due_time: float) -> None:
        """Has no effect unless `group` is scheduled."""
        self._database.execute("UPDATE groupings SET due = ? WHERE name = ? AND due NOT NULL", (due_time, group))

    def unschedule_group(self, group: str) -> None:
        self._database.execute("UPDATE groupings SET due = NULL WHERE name = ?", (group,))
        self._database.execute("DELETE FROM groupings WHERE name = ? AND quiet_until = 0", (group,))

    def throttle_group(self, group: str, end_time: float) -> None:
        """Delay the next message of `group` until `end_time`."""
        self._database.execute(
            "INSERT INTO groupings (name, quiet_until) VALUES (:name, :until)"
            " ON CONFLICT DO UPDATE SET quiet_until = :until, due = max(due, :until)",
            {"name": group, "until": end_time},
        )

    def remove_idle_groups(self, now: float) -> None:
        self._database.execute("DELETE FROM groupings WHERE due IS NULL AND quiet_until <= ?", (now,))
