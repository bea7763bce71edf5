"""Deletes the closed states that are too old or do not fit. A state that does not fit leaves a tombstone."""

import sqlite3
from math import inf

from collector.engine.run_state import StateRole
from collector.state_store.schema import CHUNK_INDEX_BITS

_NOT_EVICTED, _EVICTED_FINAL, _EVICTED_PROVISIONAL = _EVICTIONS = range(3)
_BATCH_SIZE = 500
_TOMBSTONE_BYTES = 96
_LINK_BYTES = 64
_TOMBSTONE_FRACTION = 0.25
_OLDEST_CLOSED = """SELECT id, role, last_arrival FROM states
    WHERE deadline IS NULL AND eviction = ? AND last_arrival < ? ORDER BY last_arrival LIMIT ?"""
_DELETE_FOR_TOMBSTONES = """DELETE FROM states WHERE id IN (SELECT value FROM json_each(?))
    RETURNING id, trace_id, role, last_arrival, is_provisional"""


def measure_fact_bytes(database: sqlite3.Connection) -> int:
    """The used pages, apart from held spans, which are released within `max_hold` and never evicted."""
    query = """SELECT (page_count - freelist_count) * page_size
        - (SELECT total(length(span)) FROM held_spans) - (SELECT total(length(content)) FROM envelope_parts)
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    return int(database.execute(query).fetchone()[0])


def delete_expired_states(database: sqlite3.Connection, before: float) -> None:
    for eviction in _EVICTIONS:
        while rows := database.execute(_OLDEST_CLOSED, (eviction, before, _BATCH_SIZE)).fetchall():
            _delete_states(database, rows)


def evict_oldest_states(database: sqlite3.Connection, max_bytes: int) -> bool:
    """Evict one batch of closed states, which is small relative to `max_bytes`. Return false if there is none."""
    batch_size = max(1, min(_BATCH_SIZE, max_bytes >> 16))
    state_ids = [state_id for state_id, *_ in database.execute(_OLDEST_CLOSED, (_NOT_EVICTED, inf, batch_size))]
    delete_chunks(database, state_ids)
    # Deleting and inserting frees the row's page, where an update would leave it nearly empty.
    tombstones = database.execute(_DELETE_FOR_TOMBSTONES, (str(state_ids),)).fetchall()
    database.executemany("INSERT INTO states VALUES (?1, ?2, ?3, NULL, ?4, 0, ?5, 1 + ?5, NULL)", tombstones)
    return bool(state_ids)


def delete_excess_tombstones(database: sqlite3.Connection, max_bytes: int) -> float | None:
    """Return the last arrival of any provisional run whose tombstone was deleted."""
    forgotten_time: float | None = None
    excess_count = _count_excess_tombstones(database, max_bytes * _TOMBSTONE_FRACTION)
    for eviction in (_EVICTED_FINAL, _EVICTED_PROVISIONAL):
        rows = database.execute(_OLDEST_CLOSED, (eviction, inf, max(excess_count, 0))).fetchall()
        _delete_states(database, rows)
        excess_count -= len(rows)
        if rows and eviction == _EVICTED_PROVISIONAL:
            forgotten_time = rows[-1][2]
    return forgotten_time


def delete_chunks(database: sqlite3.Connection, state_ids: list[int]) -> None:
    ranges = [(state_id << CHUNK_INDEX_BITS, state_id + 1 << CHUNK_INDEX_BITS) for state_id in state_ids]
    database.executemany("DELETE FROM chunks WHERE id >= ? AND id < ?", ranges)


def delete_links(database: sqlite3.Connection, state_ids: list[int]) -> None:
    for table in ("links", "intervals"):
        database.executemany(f"DELETE FROM {table} WHERE state_id = ?", [(state_id,) for state_id in state_ids])


def _count_excess_tombstones(database: sqlite3.Connection, max_bytes: float) -> int:
    """A partition's tombstone keeps its links, by which a late span finds it, so their size counts too."""
    tombstones = "FROM states WHERE deadline IS NULL AND eviction > 0"
    (tombstone_count,) = database.execute(f"SELECT count(*) {tombstones}").fetchone()
    link_count = 0
    if database.execute("SELECT 1 FROM links LIMIT 1").fetchall():
        query = f"SELECT total((SELECT count(*) FROM links WHERE state_id = id)) {tombstones}"
        (link_count,) = database.execute(query).fetchone()
    mean_bytes = _TOMBSTONE_BYTES + _LINK_BYTES * link_count / max(tombstone_count, 1)
    return int(tombstone_count - max_bytes // mean_bytes)


def _delete_states(database: sqlite3.Connection, rows: list[tuple[int, int, float]]) -> None:
    delete_chunks(database, [state_id for state_id, *_ in rows])
    delete_links(database, [state_id for state_id, role, _ in rows if role == StateRole.PARTITION])
    database.executemany("DELETE FROM states WHERE id = ?", [(state_id,) for state_id, *_ in rows])
