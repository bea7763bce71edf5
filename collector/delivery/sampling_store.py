"""The SQLite file of one sampled exporter: each trace's decision, and the items that wait for it or follow from it.

Each method takes a few statements and rows regardless of the trace count, with lists passed as JSON: `sqlite3`
releases the GIL at every row, and reacquiring it from a busy thread takes milliseconds.
"""

import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from itertools import accumulate
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import json
from xxhash import xxh3_64_intdigest

from collector.otlp.wire import Envelope, encode_field, encode_request

_FORMAT_VERSION = 1
_MAX_SELECTED_ROWS = 4096
_ITEMS_FIELD_NUMBER = 2
"""Of `ScopeSpans.spans` and `ScopeLogs.log_records`."""


class State(IntEnum):
    """The values are stored."""

    WAITING = 0
    KEPT = 1
    DROPPED = 2
    """Its items are retained in case of a revision."""
    EXPIRED = 3
    """Dropped, and its items are deleted."""
    MISSED = 4
    """Expired, and then revised to a trace that would be kept."""


class TraceRow(NamedTuple):
    state: int
    rate: float
    first_time: float
    time: float
    """While waiting, the time of its next check. Otherwise the time of its last item or decision."""


class Totals(NamedTuple):
    item_count: int = 0
    size: int = 0
    cumulative_item_count: int = 0
    """Of all chunks that ever entered the state."""
    cumulative_size: int = 0


_ADD_TOTALS = """INSERT INTO totals VALUES (new.pipeline, new.state, new.item_count, new.size, new.item_count, new.size)
    ON CONFLICT DO UPDATE SET item_count = item_count + new.item_count, size = size + new.size,
    cumulative_item_count = cumulative_item_count + new.item_count, cumulative_size = cumulative_size + new.size;"""
_SUBTRACT_TOTALS = """UPDATE totals SET item_count = item_count - old.item_count, size = size - old.size
    WHERE pipeline = old.pipeline AND state = old.state;"""

# A chunk is some items of one trace with one envelope, and has the state of that trace. Payloads have their own table,
# because an update rewrites the whole row. Envelopes are shared, because they can be far larger than the items.
_SCHEMA = f"""
BEGIN;
CREATE TABLE traces (key INTEGER PRIMARY KEY, state INTEGER, rate REAL, first_time REAL, time REAL);
CREATE INDEX waiting_traces ON traces (time) WHERE state = {State.WAITING};
CREATE INDEX dropped_traces ON traces (time) WHERE state = {State.DROPPED};
CREATE INDEX decided_traces ON traces (time) WHERE state != {State.WAITING};
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY, key INTEGER, envelope_id INTEGER, pipeline TEXT, is_spans INTEGER, state INTEGER,
    item_count INTEGER, size INTEGER
);
CREATE INDEX chunks_by_trace ON chunks (key);
CREATE INDEX chunks_by_envelope ON chunks (envelope_id);
CREATE INDEX kept_chunks ON chunks (pipeline, id) WHERE state = {State.KEPT};
CREATE TABLE payloads (id INTEGER PRIMARY KEY, payload BLOB);
CREATE TABLE envelopes (id INTEGER PRIMARY KEY, resource BLOB, scope BLOB);
CREATE TABLE totals (
    pipeline TEXT, state INTEGER, item_count INTEGER, size INTEGER, cumulative_item_count INTEGER,
    cumulative_size INTEGER, PRIMARY KEY (pipeline, state)
) WITHOUT ROWID;
CREATE TABLE trace_count (value INTEGER);
INSERT INTO trace_count VALUES (0);
CREATE TRIGGER insert_trace AFTER INSERT ON traces BEGIN UPDATE trace_count SET value = value + 1; END;
CREATE TRIGGER update_trace AFTER UPDATE ON traces WHEN new.state != old.state BEGIN
    DELETE FROM chunks WHERE key = new.key AND state = {State.DROPPED} AND new.state >= {State.EXPIRED};
    UPDATE chunks SET state = new.state WHERE key = new.key AND state != {State.KEPT};
END;
CREATE TRIGGER delete_trace AFTER DELETE ON traces BEGIN
    UPDATE trace_count SET value = value - 1;
    DELETE FROM chunks WHERE key = old.key AND state != {State.KEPT};
END;
CREATE TRIGGER insert_chunk AFTER INSERT ON chunks BEGIN
    {_ADD_TOTALS}
END;
CREATE TRIGGER update_chunk AFTER UPDATE ON chunks BEGIN {_SUBTRACT_TOTALS} {_ADD_TOTALS} END;
CREATE TRIGGER delete_chunk AFTER DELETE ON chunks BEGIN
    {_SUBTRACT_TOTALS}
    DELETE FROM payloads WHERE id = old.id;
    DELETE FROM envelopes
    WHERE id = old.envelope_id AND NOT EXISTS (SELECT 1 FROM chunks WHERE envelope_id = old.envelope_id);
END;
PRAGMA user_version = {_FORMAT_VERSION};
COMMIT;
"""


class SamplingStore:
    """Not thread-safe. Methods raise `sqlite3.Error`."""

    def __init__(self, path: Path, *, fsync: bool) -> None:
        path.touch(0o600)
        self._db = sqlite3.connect(path, autocommit=True, check_same_thread=False)
        try:
            self._db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;"
                "PRAGMA journal_size_limit = 8388608; PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY;"
                f"PRAGMA synchronous = {'FULL' if fsync else 'OFF'}"
            )
            if (version := self._query_value("PRAGMA user_version")) > _FORMAT_VERSION:
                raise sqlite3.NotSupportedError(
                    f"it has format {version}, but this release reads format {_FORMAT_VERSION}; "
                    "upgrade, or remove the file"
                )
            if not version:
                self._db.executescript(_SCHEMA)
        except sqlite3.Error:
            self._db.close()
            raise

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN")
        try:
            yield
            self._db.execute("COMMIT")
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def close(self) -> None:
        self._db.close()

    def load_traces(self, keys: Collection[int]) -> dict[int, TraceRow]:
        return self._select_traces("WHERE key IN (SELECT value FROM json_each(?))", _to_json(list(keys)))

    def load_due_traces(self, now: float, max_bytes: int) -> dict[int, TraceRow]:
        """The waiting traces whose check is due, oldest first: up to `max_bytes` of items, but at least one trace."""
        sizes = self._query_rows(
            "key, (SELECT total(size) FROM chunks WHERE chunks.key = due.key)",
            f"(SELECT key FROM traces WHERE state = {State.WAITING} AND time <= ? ORDER BY time LIMIT 512) AS due",
            now,
        )
        return self.load_traces([key for key, _ in _limit_size(sizes, max_bytes)])

    def save_traces(self, traces: Mapping[int, TraceRow]) -> None:
        self._db.execute(
            "INSERT INTO traces SELECT value->>0, value->>1, value->>2, value->>3, value->>4 FROM json_each(?) WHERE 1"
            " ON CONFLICT DO UPDATE SET state = excluded.state, rate = excluded.rate, time = excluded.time",
            [_to_json([(key, *row) for key, row in traces.items()])],
        )

    def insert_chunks(
        self, pipeline: str, envelope: Envelope, items_by_key: Mapping[int, list[bytes]], *, is_spans: bool
    ) -> None:
        """Each key must be in `traces`. The items of an expired trace are only counted."""
        if not items_by_key:
            return
        payloads = [
            b"".join([encode_field(_ITEMS_FIELD_NUMBER, item) for item in items]) for items in items_by_key.values()
        ]
        sizes = list(map(len, payloads))
        offsets = accumulate(sizes, initial=1)
        rows = _to_json(list(zip(items_by_key, map(len, items_by_key.values()), sizes, offsets, strict=False)))
        envelope_id = xxh3_64_intdigest(envelope.resource, xxh3_64_intdigest(envelope.scope)) >> 1
        first_id = self._query_value("SELECT coalesce(max(id), 0) + 1 FROM chunks")
        self._db.execute("INSERT OR IGNORE INTO envelopes VALUES (?, ?, ?)", [envelope_id, *envelope])
        self._db.execute(
            "INSERT INTO payloads SELECT ? + key, substr(?, value->>3, value->>2) FROM json_each(?)",
            [first_id, b"".join(payloads), rows],
        )
        self._db.execute(
            "INSERT INTO chunks SELECT ? + entry.key, traces.key, ?, ?, ?, state, value->>1, value->>2"
            " FROM json_each(?) AS entry CROSS JOIN traces ON traces.key = value->>0",
            [first_id, envelope_id, pipeline, is_spans, rows],
        )
        self._db.execute(f"DELETE FROM chunks WHERE id >= ? AND state >= {State.EXPIRED}", [first_id])

    def read_spans(self, keys: Collection[int], max_bytes: int) -> bytes:
        """One request with the spans of these traces, excluding each trace that alone exceeds `max_bytes`."""
        rows = self._query_rows(
            "json(ids)",
            "(SELECT json_group_array(id) AS ids FROM chunks WHERE key IN (SELECT value FROM json_each(?)) AND is_spans"
            " GROUP BY key HAVING total(size) <= ?)",
            _to_json(list(keys)),
            max_bytes,
        )
        return self.read_payloads([*chunk_ids for (chunk_ids,) in rows])

    def list_kept_chunks(
        self, pipeline: str, excluded_ids: Collection[int], max_bytes: int
    ) -> list[tuple[int, float, int, int]]:
        """The id, sample rate, item count and size of chunks to deliver: up to `max_bytes`, but at least one."""
        rows = self._query_rows(
            "id, coalesce(rate, 1.0), item_count, size",
            f"(SELECT * FROM chunks WHERE state = {State.KEPT} AND pipeline = ?"
            f" AND id NOT IN (SELECT value FROM json_each(?)) ORDER BY id LIMIT {_MAX_SELECTED_ROWS})"
            " LEFT JOIN traces USING (key)",
            pipeline,
            _to_json(list(excluded_ids)),
        )
        return _limit_size(rows, max_bytes)

    def read_payloads(self, chunk_ids: list[int]) -> bytes:
        """Return one request with the items of these chunks."""
        rows = self._db.execute(
            "SELECT resource, scope, items FROM envelopes JOIN ("
            " SELECT envelope_id, CAST(group_concat(payload, '') AS BLOB) AS items FROM chunks JOIN payloads USING (id)"
            " WHERE id IN (SELECT value FROM json_each(?)) GROUP BY envelope_id) ON id = envelope_id",
            [_to_json(chunk_ids)],
        )
        # The items are framed already, so they are appended to the fields of the scope.
        return encode_request((Envelope(resource, scope + items), []) for resource, scope, items in rows)

    def delete_chunks(self, chunk_ids: list[int]) -> None:
        self._db.execute("DELETE FROM chunks WHERE id IN (SELECT value FROM json_each(?))", [_to_json(chunk_ids)])

    def move_oldest_traces(self, state: State, new_state: State, count: int) -> int:
        """Return the number of traces moved."""
        return self._db.execute(
            "UPDATE traces SET state = ?"
            f" WHERE key IN (SELECT key FROM traces WHERE state = {state} ORDER BY time LIMIT ?)",
            [new_state, count],
        ).rowcount

    def delete_decisions(self, before: float, max_trace_count: int) -> None:
        """Delete the decisions older than `before`, and then the oldest ones above `max_trace_count` traces."""
        self._db.execute(f"DELETE FROM traces WHERE state != {State.WAITING} AND time < ?", [before])
        self._db.execute(
            f"DELETE FROM traces WHERE key IN (SELECT key FROM traces WHERE state != {State.WAITING} ORDER BY time"
            " LIMIT max(0, (SELECT value FROM trace_count) - ?))",
            [max_trace_count],
        )

    def get_totals(self) -> dict[tuple[str, int], Totals]:
        """By pipeline and state."""
        rows = self._query_rows("pipeline, state, item_count, size, cumulative_item_count, cumulative_size", "totals")
        return {(pipeline, state): Totals(*totals) for pipeline, state, *totals in rows}

    def get_next_due_time(self) -> float:
        due_time = self._query_value(f"SELECT min(time) FROM traces WHERE state = {State.WAITING}")
        return inf if due_time is None else float(due_time)

    def get_used_bytes(self) -> int:
        source = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        return int(self._query_value(f"SELECT (page_count - freelist_count) * page_size FROM {source}"))

    def _select_traces(self, condition: str, *parameters: object) -> dict[int, TraceRow]:
        rows = self._query_rows("key, state, rate, first_time, time", f"traces {condition}", *parameters)
        return {key: TraceRow(*fields) for key, *fields in rows}

    def _query_rows(self, columns: str, source: str, *parameters: object) -> list[Any]:
        query = f"SELECT json_group_array(json_array({columns})) FROM {source}"
        return json.decode(self._query_value(query, *parameters), type=list[Any])

    def _query_value(self, query: str, *parameters: object) -> Any:
        return self._db.execute(query, parameters).fetchall()[0][0]


def _to_json(value: object) -> str:
    return json.encode(value).decode()


def _limit_size(rows: list[Any], max_bytes: int) -> list[Any]:
    """The leading rows whose last column totals at most `max_bytes`, and at least one."""
    return rows[: max(1, sum(total <= max_bytes for total in accumulate(row[-1] for row in rows)))]
