"""The notices that wait for a message."""

import sqlite3
from collections.abc import Iterator

import msgspec

from collector.records import SEVERITY_RANK
from exporters.notifications.group_schedule import GroupSchedule
from exporters.notifications.notices import Notice

ROW_OVERHEAD_BYTES = 400
"""The size of a queued notice's keys and index entries."""


class NoticeQueue:
    """A notice has a group, and a slot that no other notice has. The caller owns the transaction."""

    def __init__(self, database: sqlite3.Connection, schedule: GroupSchedule) -> None:
        self._database = database
        self._schedule = schedule
        query = f"SELECT coalesce(sum(length(notice) + {ROW_OVERHEAD_BYTES}), 0) FROM waiting"
        self.size_bytes: int = database.execute(query).fetchone()[0]

    def count_notices(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM waiting").fetchone()[0])

    def insert_notice(self, notice: Notice, group: str, slot: str) -> bool:
        """Return False if `notice` replaced another in its slot. The caller schedules `group`."""
        encoded = msgspec.json.encode(notice)
        replaced_groups = self._delete_rows("grouping = ? AND slot = ?", group, slot)
        # The role keeps a retraction from being merged with a report about the same trace.
        trace_key = notice.trace_id and f"{notice.role}:{notice.trace_id}"
        self._database.execute(
            "INSERT INTO waiting (grouping, slot, rank, notice, trace_id) VALUES (?, ?, ?, ?, ?)",
            (group, slot, SEVERITY_RANK[notice.severity], encoded, trace_key),
        )
        self.size_bytes += len(encoded) + ROW_OVERHEAD_BYTES
        return not replaced_groups

    def read_most_severe(self, group: str, limit: int) -> list[Notice]:
        query = "SELECT notice FROM waiting WHERE grouping = ? ORDER BY rank DESC, position DESC LIMIT ?"
        return [msgspec.json.decode(row[0], type=Notice) for row in self._database.execute(query, (group, limit))]

    def iter_oldest(self, group: str) -> Iterator[tuple[int, Notice]]:
        """Yield each notice of `group` with its position."""
        query = "SELECT position, notice FROM waiting WHERE grouping = ? ORDER BY position"
        for position, encoded in self._database.execute(query, (group,)):
            yield position, msgspec.json.decode(encoded, type=Notice)

    def list_related_groups(self, group: str, limit: int) -> list[str]:
        """Return the other groups that report a trace of `group`."""
        query = (
            "SELECT DISTINCT grouping FROM waiting WHERE grouping != :group"
            " AND trace_id IN (SELECT trace_id FROM waiting WHERE grouping = :group) LIMIT :limit"
        )
        return [name for (name,) in self._database.execute(query, {"group": group, "limit": limit})]

    def rename_slot(self, slot: str, new_slot: str) -> None:
        self._database.execute("UPDATE waiting SET slot = ? WHERE slot = ?", (new_slot, slot))

    def remove_slot(self, slot: str) -> int:
        return self._remove_notices("slot = ?", slot)

    def remove_group(self, group: str, last_position: int = 2**63 - 1) -> int:
        return self._remove_notices("grouping = ? AND position <= ?", group, last_position)

    def remove_oldest(self) -> int:
        return self._remove_notices("position = (SELECT min(position) FROM waiting)")

    def _remove_notices(self, condition: str, *parameters: object) -> int:
        """Delete the notices that match `condition`, and unschedule the groups that become empty."""
        groups = self._delete_rows(condition, *parameters)
        for group in set(groups):
            if not self._database.execute("SELECT 1 FROM waiting WHERE grouping = ?", (group,)).fetchone():
                self._schedule.unschedule_group(group)
        return len(groups)

    def _delete_rows(self, condition: str, *parameters: object) -> list[str]:
        """Return the group of each deleted row."""
        query = f"DELETE FROM waiting WHERE {condition} RETURNING grouping, length(notice)"
        rows = self._database.execute(query, parameters).fetchall()
        self.size_bytes -= sum(notice_bytes + ROW_OVERHEAD_BYTES for _, notice_bytes in rows)
        return [group for group, _ in rows]
