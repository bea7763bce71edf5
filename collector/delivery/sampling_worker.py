"""Runs the sampler of one exporter on its own thread. The exporter's traces and logs pipelines share it."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from functools import partial
from math import inf

from collector.delivery.sampler import Sampler
from collector.delivery.sampling_store import SamplingStore, State, Totals
from collector.exporter import ExporterContext
from collector.support.backoff import Clock
from collector.support.filter_options import SampleOptions
from collector.support.rate_limited_logger import RateLimitedLogger
from collector.support.sqlite import is_corruption_error
from collector.support.worker_thread import WorkerThread

log = logging.getLogger(__name__)

FILE_NAME = "sampling.sqlite"
_RETRY_SECONDS = 1.0


class SamplingWorker:
    def __init__(self, context: ExporterContext) -> None:
        self.listeners: set[Callable[[], None]] = set()
        """Called on the event loop after each transaction."""
        self.has_traces_pipeline = False
        self.totals: dict[tuple[str, int], Totals] = {}
        self.initial_totals: dict[tuple[str, int], Totals] = {}
        """As of opening the store."""
        self.next_due_time = inf
        self.used_bytes = 0
        self._context = context
        self._path = context.directory / FILE_NAME
        self._store: SamplingStore | None = None
        self._thread = WorkerThread("sampling")
        self._logger = RateLimitedLogger(log, f"exporter {context.id}", Clock())
        self._revision_counter = context.registry.get_counter(
            "spantriage_exporter_sampling_revised_traces",
            "Dropped traces that a later run or revision selected.",
            ["exporter", "outcome"],
        )

    async def run_transaction[T](self, options: SampleOptions, operation: Callable[[Sampler, SamplingStore], T]) -> T:
        """Retry until it is committed."""
        while True:
            try:
                result = await self._thread.run_job(partial(self._execute_transaction, options, operation))
            except (sqlite3.Error, OSError) as error:
                self._logger.log_problem("store", f"cannot use {self._path}: {error}", logging.ERROR)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._logger.log_recovery("store", f"{self._path} is usable again")
                for listener in self.listeners:
                    listener()
                return result

    def close(self, *, delete_if_empty: bool) -> None:
        self._thread.close()
        if self._store:
            self._store.close()
            has_items = any(totals.item_count for (_, state), totals in self.totals.items() if state <= State.KEPT)
            if delete_if_empty and not has_items:
                self._path.unlink(missing_ok=True)

    def _execute_transaction[T](self, options: SampleOptions, operation: Callable[[Sampler, SamplingStore], T]) -> T:
        try:
            if not self._store:
                self._store = SamplingStore(self._path, fsync=self._context.fsync)
                self.totals = self.initial_totals = self._store.get_totals()
            store, sampler = self._store, Sampler(self._store, options)
            with store.begin_transaction():
                result = operation(sampler, store)
                status = store.get_totals(), store.get_next_due_time(), store.get_used_bytes()
        except sqlite3.DatabaseError as error:
            if is_corruption_error(error):
                self._quarantine_store()
            raise
        self.totals, self.next_due_time, self.used_bytes = status
        self._report_outcomes(sampler)
        return result

    def _report_outcomes(self, sampler: Sampler) -> None:
        for outcome, trace_count in (+sampler.revision_counts).items():
            self._revision_counter.labels(self._context.id, outcome).inc(trace_count)
        if sampler.revision_counts["expired"]:
            self._logger.log_problem("expired", "a dropped trace became unhealthy after its spans were deleted")
        if sampler.early_keep_count:
            self._logger.log_problem(
                "full", "undecided traces exceed their share of service.storage.max_size_mib; keeping the oldest"
            )

    def _quarantine_store(self) -> None:
        if self._store:
            self._store.close()
            self._store = None
        damaged_path = self._path.replace(self._path.with_suffix(".damaged"))
        self._path.with_name(f"{FILE_NAME}-wal").unlink(missing_ok=True)
        log.error("%s is damaged and is set aside as %s; its waiting spans are lost", self._path, damaged_path.name)
