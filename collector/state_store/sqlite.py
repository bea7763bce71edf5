"""States on disk.

Writes join one transaction that only `commit_checkpoint` ends, so after a crash the store is exactly at its last
checkpoint. One thread at a time may use it.
"""

import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import BinaryIO

from msgspec import msgpack

from collector.engine.close_policy import LateServices
from collector.engine.run_state import HeldSpan, RunState, StateRole
from collector.engine.state_store import StoreError, StoreSummary
from collector.errors import UserError
from collector.otlp.wire import Envelope
from collector.state_store import retention
from collector.state_store.encoding import (
    DECODING_ERRORS,
    decode_chunk,
    decode_header,
    encode_header,
    encode_new_chunks,
)
from collector.state_store.held_payloads import HeldPayloadTable
from collector.state_store.partition_index import SqlitePartitionIndex
from collector.state_store.queries import insert_rows, select_matching
from collector.state_store.schema import CHUNK_INDEX_BITS, FORMAT_VERSION, HOST_INDEX_STATEMENT, STATEMENTS
from collector.support.files import replace_file
from collector.support.sqlite import is_corruption_error
lazy from collector.state_store.format_1 import convert_trace

log = logging.getLogger(__name__)

_CACHE_KIB = 2048
"""Small, since a commit must write the changed pages in the cache."""

_STATE_ROW = "(?, ?, ?, nullif(?, 1e999), ?, ?, ?, 0, ?)"
"""SQLite reads 1e999 as infinity."""
_SELECT_STATES = "SELECT id, trace_id, role, header FROM states"
_SELECT_TRACE_STATES = f"{_SELECT_STATES} WHERE role < 2 AND trace_id IN (...)"


class SqliteStateStore:
    def __init__(self, path: Path | None = None, *, fsync: bool = True) -> None:
        """Without `path`, it uses a temporary file that is deleted when it closes."""
        self._path, self._fsync = path, fsync
        self._orphaned_payloads: list[tuple[Envelope, bytes]] | None = None
        self._is_open = False
        self._file: BinaryIO | None = None
        """Stays open with the database, since closing any descriptor of a file releases its POSIX locks."""
        self.forgotten_time: int = 0
        try:
            self._open_database()
        except StoreError as error:
            if not self._quarantine_database(error):
                raise UserError(f"cannot open {path or 'a temporary file'}: {error}") from None

    def close(self) -> None:
        self._is_open = False
        self._database.close()
        if self._file:
            self._file.close()

    # Checkpoints

    def read_checkpoint(self) -> tuple[int, float]:
        """The journal position and the engine time of the committed states."""
        position, time = self._database.execute("SELECT position, time FROM checkpoint").fetchone()
        return position, time

    def sync_written_pages(self) -> None:
        """Shorten the fsync of the next commit. Any thread may call this; an error is left for the commit to report."""
        if self._file:
            with suppress(OSError, ValueError):
                os.fsync(self._file)

    def commit_checkpoint(self, position: int, time: float) -> None:
        statement = (
            "UPDATE checkpoint SET position = ?, time = ?, last_state_id = ?, last_payload_id = ?, forgotten_time = ?"
        )
        self._database.execute(
            statement, (position, time, self._last_state_id, self._last_payload_id, self.forgotten_time)
        )
        self._database.commit()

    def recover_from(self, error: StoreError) -> None:
        """Roll back to the last checkpoint, or replace a corrupt file. If that fails, the next use raises again."""
        self._orphaned_payloads = None
        with suppress(StoreError, OSError):
            if not self._is_open:
                self._open_database()
            self._payloads.clear_cache()
            self._database.rollback()
            self._read_counters()
        with suppress(StoreError, OSError):
            self._quarantine_database(error)

    def delete_expired_states(self, *, before: float) -> None:
        retention.delete_expired_states(self._database, before)
        self._payloads.delete_unused_parts()

    def exceeds_size(self, max_bytes: int) -> bool:
        return retention.measure_fact_bytes(self._database) > max_bytes

    def evict_closed_states(self, max_bytes: int, unix_offset: float) -> Iterator[None]:
        """Evict until the rest fit `max_bytes` or none is closed, and yield between batches.

        The engine must have saved its states before each batch. `unix_offset` is Unix time minus engine time.
        """
        while self.exceeds_size(max_bytes) and retention.evict_oldest_states(self._database, max_bytes):
            yield
        if (forgotten_time := retention.delete_excess_tombstones(self._database, max_bytes)) is not None:
            self.forgotten_time = max(self.forgotten_time, int((forgotten_time + unix_offset) * 1e9))

    def list_oldest_open_state_ids(self, max_bytes: int) -> list[int]:
        """About as many as must be evicted for the rest to fit `max_bytes`."""
        excess_fraction = 1 - max_bytes / retention.measure_fact_bytes(self._database)
        limit = max(1, int(self.read_summary().open_count * excess_fraction))
        query = "SELECT id FROM states WHERE deadline IS NOT NULL ORDER BY last_arrival LIMIT ?"
        return [state_id for (state_id,) in self._database.execute(query, (limit,))]

    # States

    def read_summary(self) -> StoreSummary:
        query = """SELECT count(*), total(held_count), (SELECT late_services FROM checkpoint)
            FROM states WHERE deadline IS NOT NULL"""
        open_count, held_count, encoded = self._database.execute(query).fetchone()
        return StoreSummary(open_count, int(held_count), msgpack.decode(encoded, type=LateServices) if encoded else {})

    def save_late_services(self, late_services: LateServices) -> None:
        self._database.execute("UPDATE checkpoint SET late_services = ?", (msgpack.encode(late_services),))

    def allocate_state_id(self) -> int:
        self._last_state_id += 1
        return self._last_state_id

    def load_trace_states(self, trace_ids: Sequence[bytes]) -> Iterable[RunState]:
        rows = select_matching(self._database, _SELECT_TRACE_STATES, trace_ids)
        return [self._decode_state(*row) for row in rows]

    def load_state(self, state_id: int) -> RunState | None:
        row = self._database.execute(f"{_SELECT_STATES} WHERE id = ?", (state_id,)).fetchone()
        return self._decode_state(*row) if row else None

    def load_facts(self, state: RunState, count: int) -> None:
        if len(state.facts) >= min(count, state.fact_count):
            return
        missing_count = count - (state.fact_count - state.stored_count)
        query = "SELECT facts FROM chunks WHERE id >= ? AND id < ? ORDER BY id DESC"
        first_id, chunks = state.id << CHUNK_INDEX_BITS, []
        for (encoded,) in (cursor := self._database.execute(query, (first_id, first_id + state.chunk_count))):
            try:
                chunks.append(decode_chunk(encoded))
            except DECODING_ERRORS:
                log.error("stored facts of trace %s cannot be decoded, so its runs are guesses", state.trace_id.hex())
                state.mark_facts_lost()
                continue
            if (missing_count := missing_count - len(chunks[-1][0])) <= 0:
                break
        cursor.close()
        chunks.reverse()
        state.restore_facts([*facts for facts, _ in chunks], [*times for _, times in chunks])

    def save_states(self, states: Sequence[RunState]) -> None:
        chunks: list[tuple[int, bytes]] = []
        rows = []
        for state in states:
            encode_new_chunks(state, chunks)
            if state.envelopes:
                self._save_payloads(state)
            # `sqlite3` binds a bytearray, an int or a float directly, and looks for an adapter for any other type.
            rows.append(
                (
                    state.id,
                    bytearray(state.trace_id),
                    int(state.role),
                    state.deadline,
                    state.last_arrival,
                    len(state.held),
                    int(state.has_provisional_report),
                    bytearray(encode_header(state)),
                )
            )
        insert_rows(self._database, "INSERT OR REPLACE INTO states VALUES ...", _STATE_ROW, rows)
        insert_rows(self._database, "INSERT OR REPLACE INTO chunks VALUES ...", "(?, ?)", chunks)

    def delete_facts(self, state: RunState) -> None:
        retention.delete_chunks(self._database, [state.id])
        retention.delete_links(self._database, [state.id])

    def delete_state(self, state: RunState) -> None:
        self.delete_facts(state)
        self._database.execute("DELETE FROM states WHERE id = ?", (state.id,))

    def pop_payload(self, held: HeldSpan) -> tuple[Envelope, bytes] | None:
        return next(iter(self._payloads.pop_payloads("id", held.payload_id)), None)

    def pop_orphaned_payloads(self) -> list[tuple[Envelope, bytes]] | None:
        payloads, self._orphaned_payloads = self._orphaned_payloads, None
        return payloads

    def open_partition_index(self) -> SqlitePartitionIndex:
        return SqlitePartitionIndex(self._database)

    # Timers

    def read_next_deadline(self, *, after: float) -> float:
        (deadline,) = self._database.execute("SELECT min(deadline) FROM states WHERE deadline > ?", (after,)).fetchone()
        return inf if deadline is None else float(deadline)

    def list_due_states(self, now: float, limit: int) -> list[tuple[float, int]]:
        query = "SELECT deadline, id FROM states WHERE deadline <= ? ORDER BY deadline, id LIMIT ?"
        return self._database.execute(query, (now, limit)).fetchall()

    def iter_open_state_ids(self) -> Iterator[int]:
        query = "SELECT id FROM states WHERE deadline IS NOT NULL ORDER BY deadline, id"
        return (state_id for (state_id,) in self._database.execute(query))

    def list_holding_state_ids(self) -> list[int]:
        query = "SELECT id FROM states WHERE deadline IS NOT NULL AND held_count"
        return [state_id for (state_id,) in self._database.execute(query)]

    def _save_payloads(self, state: RunState) -> None:
        unstored = [(*held.envelope, held.encoded) for held in state.held if held.envelope]
        first_id = self._last_payload_id + 1
        self._last_payload_id += len(unstored)
        self._payloads.add_payloads((row_id, state.trace_id, *parts) for row_id, parts in enumerate(unstored, first_id))
        state.mark_payloads_stored(range(first_id, first_id + len(unstored)))

    def _decode_state(self, state_id: int, trace_id: bytes, role: int, header: bytes | None) -> RunState:
        if header is not None:
            try:
                return decode_header(header)
            except DECODING_ERRORS:
                self._quarantine_row(trace_id, header)
                payloads = self._payloads.pop_payloads("trace_id", trace_id)
                self._orphaned_payloads = (self._orphaned_payloads or []) + payloads
                retention.delete_chunks(self._database, [state_id])
                statement = (
                    "UPDATE states SET deadline = NULL, held_count = 0, eviction = 2, header = NULL WHERE id = ?"
                )
                self._database.execute(statement, (state_id,))
        return RunState(state_id, trace_id, StateRole(role), lost_facts=True)

    def _quarantine_row(self, trace_id: bytes, encoded: bytes) -> None:
        if self._path is not None:
            path = self._path.with_name(f"trace-{trace_id.hex()}.damaged")
            try:
                replace_file(path, encoded, fsync=self._fsync)
            except OSError as error:
                log.error("stored trace %s cannot be decoded, and is dropped: %s", trace_id.hex(), error)
            else:
                log.error("stored trace %s cannot be decoded; it is set aside in %s", trace_id.hex(), path)

    def _quarantine_database(self, error: StoreError) -> bool:
        if self._path is None or not is_corruption_error(error):
            return False
        log.error("%s is damaged (%s) and is set aside; open runs start again from the journal", self._path, error)
        self.close()
        self._path.replace(self._path.with_suffix(".damaged"))
        Path(f"{self._path}-journal").unlink(missing_ok=True)
        self._open_database()
        return True

    def _open_database(self) -> None:
        database = self._database = sqlite3.connect(self._path or "", check_same_thread=False)
        self._payloads = HeldPayloadTable(database)
        try:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            database.execute("PRAGMA journal_mode = TRUNCATE")
            database.execute(f"PRAGMA synchronous = {'FULL' if self._fsync and self._path else 'OFF'}")
            database.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise UserError(
                    f"{self._path} has format {version}, from a newer spantriage; this one reads {FORMAT_VERSION}"
                )
            if version == 2:
                self._migrate_format_2()
            elif version < FORMAT_VERSION:
                self._create_tables(has_format_1=version == 1)
            self._read_counters()
            self._file = self._path.open("rb", buffering=0) if self._path and self._fsync else None
        except BaseException:
            database.close()
            raise
        self._is_open = True

    def _create_tables(self, *, has_format_1: bool) -> None:
        """In one transaction, so that a crash leaves the old format intact."""
        database, checkpoint = self._database, (0, 0.0)
        database.execute("BEGIN")
        if has_format_1:
            checkpoint = self.read_checkpoint()
            database.execute("DROP TABLE checkpoint")
        for statement in STATEMENTS:
            database.execute(statement)
        self._read_counters()
        if has_format_1:
            for trace_id, is_open, encoded in database.execute("SELECT id, is_open, state FROM traces ORDER BY rowid"):
                try:
                    self.save_states([convert_trace(encoded, self.allocate_state_id(), is_open=is_open)])
                except DECODING_ERRORS:
                    self._quarantine_row(trace_id, encoded)
                    self.save_states(
                        [RunState(self.allocate_state_id(), trace_id, last_arrival=checkpoint[1], lost_facts=True)]
                    )
            database.execute("DROP TABLE traces")
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.commit_checkpoint(*checkpoint)

    def _migrate_format_2(self) -> None:
        with self._database as database:
            database.execute("BEGIN")
            self._payloads.migrate_format_2()
            database.execute(HOST_INDEX_STATEMENT)
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _read_counters(self) -> None:
        row: tuple[int, int, int] = self._database.execute(
            "SELECT last_state_id, last_payload_id, forgotten_time FROM checkpoint"
        ).fetchone()
        self._last_state_id, self._last_payload_id, self.forgotten_time = row
