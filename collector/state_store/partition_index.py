"""The links and time intervals by which the states of a partitioned trace are found."""

import sqlite3
from collections.abc import Iterable, Sequence

from collector.engine.run_state import RunState
from collector.engine.state_store import Interval
from collector.model import CLOCK_TOLERANCE
from collector.state_store.queries import select_matching
from collector.state_store.schema import DURATION_DIGITS, MAX_DURATION_DIGITS, MIN_DURATION_DIGITS

_TOLERANCE_US = 2 * CLOCK_TOLERANCE // 1000

_IN_OTHER_TREE = "trace_id = ?1 AND tree_key != ?2 AND rule = ?5"
_ORPHANS_INSIDE = f"""SELECT state_id FROM intervals
    WHERE {_IN_OTHER_TREE} AND is_host = 0 AND end_us BETWEEN ?3 AND ?4 AND start_us >= ?3"""
_DURATION_BOUNDS = ", ".join(
    f"({digits}, {10**digits if digits < MAX_DURATION_DIGITS else 2**62})"
    for digits in range(MIN_DURATION_DIGITS, MAX_DURATION_DIGITS + 1)
)
# Each order of magnitude of duration is searched separately, since that bounds the end time of a host that starts by
# ?3. Otherwise the search would read every later run of the trace.
_HOSTS_AROUND = f"""WITH bounds (digits, max_duration_us) AS (VALUES {_DURATION_BOUNDS})
    SELECT state_id FROM bounds CROSS JOIN intervals INDEXED BY hosts_by_duration
    WHERE max_duration_us > ?4 - ?3 AND {DURATION_DIGITS} = digits
    AND {_IN_OTHER_TREE} AND is_host = 1 AND end_us BETWEEN ?4 AND ?3 + max_duration_us AND start_us <= ?3"""


class SqlitePartitionIndex:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def find_linked_states(self, keys: Sequence[int]) -> set[int]:
        rows = select_matching(self._database, "SELECT state_id FROM links WHERE key IN (...)", keys)
        return {state_id for (state_id,) in rows}

    def add_links(self, state_id: int, keys: Iterable[int]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO links VALUES (?, ?)", [(key, state_id) for key in keys])

    def remove_links(self, state_id: int, keys: Iterable[int]) -> None:
        self._database.executemany(
            "DELETE FROM links WHERE key = ? AND state_id = ?", [(key, state_id) for key in keys]
        )

    def move_links(self, source_id: int, target_id: int) -> None:
        for table in ("links", "intervals"):
            self._database.execute(
                f"UPDATE OR IGNORE {table} SET state_id = ? WHERE state_id = ?", (target_id, source_id)
            )

    def replace_intervals(self, state: RunState, intervals: Iterable[Interval]) -> None:
        self._database.execute("DELETE FROM intervals WHERE state_id = ?", (state.id,))
        rows = [
            (state.trace_id, rule, is_host, start // 1000, end // 1000, key, state.id)
            for rule, is_host, start, end, key in intervals
        ]
        self._database.executemany("INSERT INTO intervals VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def find_adoption_candidates(self, trace_id: bytes, interval: Interval) -> set[int]:
        start, end = interval.start // 1000, interval.end // 1000
        if interval.is_host:
            query, bounds = _ORPHANS_INSIDE, (start - _TOLERANCE_US, end + _TOLERANCE_US)
        else:
            query, bounds = _HOSTS_AROUND, (start + _TOLERANCE_US, end - _TOLERANCE_US)
        return {
            state_id
            for (state_id,) in self._database.execute(query, (trace_id, interval.tree_key, *bounds, interval.rule))
        }
