"""Schedules and writes checkpoints of the engine, and keeps the state store within its share of the storage.

The engine's state after a crash is its last checkpoint plus the steps in the journal after it. A checkpoint lets the
journal before it be deleted. Most of its work is done in short jobs between requests, so that the commit is brief.
"""

import asyncio
import time
from collections.abc import Iterator
from functools import partial
from itertools import batched
from math import inf

from collector.config import RunOptions
from collector.engine import Engine
from collector.journal import Step
from collector.service.engine_runner import EngineRunner
from collector.service.export_queue import ExportQueue
from collector.service.steps import encode_step_input
from collector.service.storage import MIB, Storage
from collector.state_store import SqliteStateStore
from collector.support.rate_limited_logger import RateLimitedLogger
from collector.support.worker_thread import WorkerThread

_BASE_INTERVAL_SECONDS = 10.0
_CACHED_BYTES_PER_INTERVAL = 16 * MIB
_JOURNAL_BYTES_PER_PAGE_SYNC = 8 * MIB
_STATES_PER_WRITE = 32
_STATES_PER_EVICTION = 512
_MAX_YIELDING_SECONDS = 1.0
"""After this long, a checkpoint no longer lets requests go first, since a steady load would starve it."""


class Checkpointer:
    def __init__(
        self,
        runner: EngineRunner,
        store: SqliteStateStore,
        queue: ExportQueue,
        worker: WorkerThread,
        *,
        storage: Storage,
        options: RunOptions,
        logger: RateLimitedLogger,
    ) -> None:
        self._next_checkpoint_time = inf
        """Infinite if no step has run since the last checkpoint."""
        self._page_sync_position = queue.journal.end.position
        self._runner = runner
        self._store = store
        self._queue = queue
        self._worker = worker
        self._storage = storage
        self._retention_seconds = options.idle + options.resume_window
        self._logger = logger

    def schedule_checkpoint(self, step_time: float) -> None:
        """Call on the worker thread, after each step is appended to the journal."""
        if self._queue.journal.end.position - self._queue.checkpoint_position > self._storage.checkpoint_bytes:
            self._next_checkpoint_time = -inf
        elif self._next_checkpoint_time == inf:
            # Scale the interval with `estimated_bytes`, since checkpoint cost is proportional to it.
            cached_bytes = engine.estimated_bytes if (engine := self._runner.engine) else 0
            interval = _BASE_INTERVAL_SECONDS * (1 + cached_bytes / _CACHED_BYTES_PER_INTERVAL)
            self._next_checkpoint_time = step_time + interval

    def expedite_checkpoint(self) -> None:
        """Make the scheduled checkpoint, if there is one, due now."""
        if self._next_checkpoint_time < inf:
            self._next_checkpoint_time = -inf

    def get_due_time(self) -> float:
        """The time at which `run_due_work` has something to do."""
        needs_page_sync = self._queue.journal.end.position - self._page_sync_position > _JOURNAL_BYTES_PER_PAGE_SYNC
        return -inf if needs_page_sync else self._next_checkpoint_time

    async def run_due_work(self) -> None:
        """Between checkpoints, sync the store's pages in portions, since one large fsync would stall the journal's."""
        if self._next_checkpoint_time <= self._runner.clock.now():
            await self.write_checkpoint()
        else:
            await self._sync_pages()

    async def write_checkpoint(self) -> None:
        """Raises `UnavailableError` if the journal or the store fails."""
        engine = self._runner.get_engine()
        job = partial(self._run_tasks, engine, self._iter_tasks(engine), time.monotonic() + _MAX_YIELDING_SECONDS)
        while not await self._worker.run_job(job):
            pass
        await self._sync_pages()
        commit = partial(self._runner.call_engine, self._commit_states)
        await self._worker.run_job(commit, self._queue.journal.notify_durable)
        self._queue.delete_consumed_records()
        self._logger.log_recovery("store", "the state store is available again")

    async def _sync_pages(self) -> None:
        self._page_sync_position = self._queue.journal.end.position
        await asyncio.to_thread(self._store.sync_written_pages)

    def _run_tasks(self, engine: Engine, tasks: Iterator[None], yield_deadline: float) -> bool:
        """Return false if tasks remain because another job is waiting."""

        def run_tasks(current_engine: Engine) -> bool:
            return current_engine is not engine or not any(
                self._worker.has_queued_jobs and time.monotonic() < yield_deadline for _ in tasks
            )

        return self._runner.call_engine(run_tasks)

    def _iter_tasks(self, engine: Engine) -> Iterator[None]:
        """Save the changed states and enforce the store's limits. Engine steps may run at each `yield`."""
        for state_ids in batched(engine.list_unsaved_state_ids(), _STATES_PER_WRITE, strict=False):
            engine.save_states(state_ids)
            yield
        # The store must not delete a state that has been reopened in the cache, so each deletion follows a save.
        engine.save_states()
        store, clock, max_bytes = self._store, self._runner.clock, self._storage.store_bytes
        store.delete_expired_states(before=clock.now() - self._retention_seconds)
        while store.exceeds_size(max_bytes):
            for _ in store.evict_closed_states(max_bytes, time.time() - clock.now()):
                yield
                engine.save_states()
            if not store.exceeds_size(max_bytes) or not self._close_oldest_runs(max_bytes):
                break
            engine.save_states()

    def _close_oldest_runs(self, max_bytes: int) -> bool:
        """Return false if no run is open."""
        if state_ids := self._store.list_oldest_open_state_ids(max_bytes):
            self._logger.log_problem(
                "size",
                f"open runs exceed {max_bytes} bytes, their share of service.storage.max_size_mib; closing the oldest "
                "early, so that their verdicts are guesses",
            )
        for batch in batched(state_ids, _STATES_PER_EVICTION, strict=False):
            self._runner.run_step(Step.EVICT_TRACES, encode_step_input(batch))
        return bool(state_ids)

    def _commit_states(self, engine: Engine) -> None:
        engine.save_states()
        # The journal must be durable first, because the checkpoint omits the spans that were released into it.
        self._queue.flush_records()
        position = self._queue.journal.end.position
        self._store.commit_checkpoint(position, self._runner.clock.now())
        self._queue.checkpoint_position, self._next_checkpoint_time = position, inf
