"""Drives the engine from requests and timers, and appends each of its steps to the journal."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import batched, chain, islice
from math import inf
from typing import override

from google.protobuf.message import DecodeError

from collector.config import Component, ServiceOptions
from collector.engine import Engine, StepResult
from collector.journal import Record, Step
from collector.otlp.consumer import ExportResult, UnavailableError
from collector.otlp.split import iter_request_chunks
from collector.otlp.validation import repair_and_count
from collector.semconv.logs import LogAttributes
from collector.service.checkpointer import Checkpointer
from collector.service.congestion import CongestionMonitor
from collector.service.engine_runner import EngineRunner
from collector.service.export_queue import ExportQueue
from collector.service.pipeline import Pipeline
from collector.service.pipeline_metrics import PipelineMetrics, TraceStateUsage
from collector.service.steps import CONGESTED, encode_step_input
from collector.service.storage import MIB, Storage
from collector.state_store import SqliteStateStore
from collector.support.backoff import Clock
from collector.support.rate_limited_logger import RateLimitedLogger
from collector.support.scheduler import Scheduler
from collector.support.worker_thread import WorkerThread

log = logging.getLogger(__name__)

_CACHE_MEMORY_FRACTION = 0.2
"""Of `memory_limit_mib`, for the cached states. The interpreter, SQLite and requests use the remainder."""
_TIMER_SLACK_SECONDS = 0.1
"""How long due timers wait for each other, and for a small request whose journal write they can share."""
_MAX_TIMER_DELAY_SECONDS = 0.25
"""Timers that are less overdue than this let waiting requests go first."""
_TIMER_STEPS_PER_JOB = 8
_SMALL_REQUEST_BYTES = 256 * 1024
_LARGE_REQUEST_BYTES = 4 * MIB
_CHUNK_BYTES = MIB
_TIMER_DEFERRAL_SECONDS = 0.01
"""Lets the passed spans of a larger request be exported before due timers compete for the interpreter."""
_STORAGE_RETRY_SECONDS = 1.0
_STATES_PER_RELEASE = 512


class TracesPipeline(Pipeline):
    def __init__(
        self,
        name: str,
        processors: Sequence[Component],
        options: ServiceOptions,
        storage: Storage,
        open_queue: Callable[[int], ExportQueue],
        metrics: PipelineMetrics,
        congestion: CongestionMonitor | None = None,
    ) -> None:
        """`open_queue` is called with the journal position of the last checkpoint."""
        self._name = name
        self._grace = options.runs.grace
        self._congestion = congestion
        self._logger = RateLimitedLogger(log, f"pipeline {name}", Clock())
        self._deferred_timers_time = inf
        self._backlogged_until = -inf
        self._chunked_request_count = 0
        with ExitStack() as stack:
            store_path = storage.ensure_directory("pipelines", name) / "runs.sqlite"
            store = stack.enter_context(closing(SqliteStateStore(store_path, fsync=storage.fsync)))
            queue = stack.enter_context(closing(open_queue(store.read_checkpoint()[0])))
            super().__init__(queue, metrics)
            worker = self._worker = stack.enter_context(closing(WorkerThread("engine")))
            create_engine = partial(
                Engine,
                processors,
                options.runs,
                store,
                faults=metrics.faults,
                records=queue.takes_events,
                max_bytes=options.memory_limit_mib * MIB * _CACHE_MEMORY_FRACTION,
            )
            self._runner = EngineRunner(create_engine, store, queue, self._record_step, self._logger)
            self._checkpointer = Checkpointer(
                self._runner, store, queue, worker, storage=storage, options=options.runs, logger=self._logger
            )
            self._timer_scheduler = self._create_scheduler(self._get_next_timer_time, self._run_due_timers)
            self._checkpoint_scheduler = self._create_scheduler(
                self._checkpointer.get_due_time, self._checkpointer.run_due_work
            )
            # If recovery fails, the exporters still run, and the scheduler tries again.
            with suppress(UnavailableError):
                self._runner.recover_engine()
                self._checkpointer.expedite_checkpoint()
            self._resources = stack.pop_all()

    async def consume_traces(self, payload: bytes) -> ExportResult:
        """Return once the request is on disk."""
        if len(payload) > _LARGE_REQUEST_BYTES:
            return await self._accept_in_chunks(payload)
        return await self._run_request_step(Step.ACCEPT_REQUEST, payload)

    async def consume_log_attributes(self, log_attributes: LogAttributes) -> None:
        await self._run_request_step(Step.ADD_LOG_ATTRIBUTES, encode_step_input(log_attributes))

    @override
    def get_state_usage(self) -> TraceStateUsage:
        if engine := self._runner.engine:
            return TraceStateUsage(engine.open_traces, engine.held_spans, engine.estimated_bytes)
        return TraceStateUsage(0, 0, 0)

    @override
    def reclaim_disk_space(self) -> None:
        super().reclaim_disk_space()
        self._checkpointer.expedite_checkpoint()
        self._checkpoint_scheduler.update_due_time()

    @override
    async def prepare_shutdown(self) -> None:
        """Release the held spans in batches of states, so that the exporters drain concurrently.

        Open runs remain open for the next start, as do the unreleased spans if this is cancelled.
        """
        runner = self._runner
        with suppress(UnavailableError):
            state_ids = await self._worker.run_job(partial(runner.call_engine, Engine.list_holding_state_ids))
            for batch in batched(state_ids, _STATES_PER_RELEASE, strict=False):
                await self._worker.run_job(partial(runner.run_step, Step.RELEASE_HELD_SPANS, encode_step_input(batch)))
                await self.queue.commit_records()
            await self._checkpointer.write_checkpoint()

    @override
    async def cancel_tasks(self) -> None:
        try:
            await super().cancel_tasks()
        finally:
            await self._worker.run_job(lambda: None)

    @override
    async def flush_state(self) -> None:
        await super().flush_state()
        with suppress(UnavailableError):
            await self._checkpointer.write_checkpoint()

    @override
    def log_undelivered_items(self) -> None:
        if held_span_count := self.get_state_usage().held_span_count:
            log.warning("pipeline %s: %d held spans stay on disk until it starts again", self._name, held_span_count)
        super().log_undelivered_items()

    @override
    def close(self) -> None:
        self._resources.close()

    @override
    def _create_coroutines(self) -> list[Coroutine[None, None, None]]:
        return [
            *super()._create_coroutines(),
            self._timer_scheduler.run_forever(),
            self._checkpoint_scheduler.run_forever(),
        ]

    async def _accept_in_chunks(self, payload: bytes) -> ExportResult:
        """Limits the memory that the engine and the exporters use for a large request."""
        results = []
        try:
            chunks = iter_request_chunks(payload, _CHUNK_BYTES)
            first_chunks = list(islice(chunks, 1))
        except DecodeError:
            payload, _, repair_result = repair_and_count("traces", payload)
            self._metrics.count_received(self._name, 0, repair_result)
            chunks, first_chunks, results = iter_request_chunks(payload, _CHUNK_BYTES), [], [repair_result]
        self._chunked_request_count += 1
        try:
            for chunk in chain(first_chunks, chunks):
                results.append(await self._run_request_step(Step.ACCEPT_REQUEST, chunk.payload))
        finally:
            self._chunked_request_count -= 1
        message = next((result.message for result in results if result.message), "")
        return ExportResult(sum(result.rejected for result in results), message)

    async def _run_request_step(self, step: Step, payload: bytes) -> ExportResult:
        clock = self._runner.clock
        job = partial(self._process_request, step, payload, clock.now())
        result = await self._worker.run_job(job, self._complete_job)
        await self.queue.commit_records()
        if len(payload) > _SMALL_REQUEST_BYTES and self._runner.next_deadline <= (now := clock.now()):
            self._deferred_timers_time = now + _TIMER_DEFERRAL_SECONDS
            self._timer_scheduler.update_due_time()
        return result

    def _complete_job(self) -> None:
        """Runs on the event loop, even if the request that submitted the job was cancelled."""
        self.queue.journal.notify_durable()
        self._timer_scheduler.update_due_time()
        self._checkpoint_scheduler.update_due_time()

    def _create_scheduler(self, get_due_time: Callable[[], float], run: Callable[[], Awaitable[None]]) -> Scheduler:
        async def run_or_back_off() -> None:
            try:
                await run()
            except UnavailableError:
                self._complete_job()
                await asyncio.sleep(_STORAGE_RETRY_SECONDS)

        return Scheduler(get_due_time, self._runner.clock.now, run_or_back_off)

    def _get_next_timer_time(self) -> float:
        if self._runner.engine is None:
            return -inf
        return min(self._runner.next_deadline + _TIMER_SLACK_SECONDS, self._deferred_timers_time)

    async def _run_due_timers(self) -> None:
        if self.queue.last_write_failed:
            await self.queue.commit_records()
        if self._runner.engine is None:
            await self._worker.run_job(self._runner.recover_engine, self._complete_job)
        self._deferred_timers_time = inf
        await self._worker.run_job(self._process_timers, self._complete_job)
        journal = self.queue.journal
        # A step without output can wait for the next write.
        if journal.end.totals != journal.durable.totals:
            await self.queue.commit_records()

    # The methods below run on the worker thread.

    def _process_request(self, step: Step, payload: bytes, submit_time: float) -> ExportResult:
        runner, is_small = self._runner, len(payload) <= _SMALL_REQUEST_BYTES
        if (now := runner.clock.now()) - submit_time > self._grace / 2:
            self._backlogged_until = now + self._grace
        result = runner.run_step(step, payload).export_result
        if step == Step.ACCEPT_REQUEST:
            self._metrics.sample_request(payload)
        if runner.clock.now() - runner.next_deadline >= (
            _TIMER_SLACK_SECONDS / 2 if is_small else _MAX_TIMER_DELAY_SECONDS
        ):
            # The request is accepted even if the store now fails, since a retry would duplicate its spans.
            with suppress(UnavailableError):
                self._process_timers()
        if is_small and not self._worker.has_queued_jobs:
            # Handing a small write to the journal's thread costs more CPU than the write.
            self.queue.flush_records()
        return result

    def _process_timers(self) -> None:
        runner = self._runner
        for step_index in range(_TIMER_STEPS_PER_JOB):
            now = runner.clock.now()
            delay = now - runner.next_deadline
            if delay < 0 or (step_index and delay < _MAX_TIMER_DELAY_SECONDS and self._worker.has_queued_jobs):
                break
            is_backlogged = self._chunked_request_count or now < self._backlogged_until
            is_congested = is_backlogged or (self._congestion is not None and self._congestion.is_congested)
            runner.run_step(Step.PROCESS_TIMERS, CONGESTED if is_congested else b"")

    def _record_step(self, record: Record, result: StepResult) -> None:
        self._checkpointer.schedule_checkpoint(record.time)
        self._metrics.count_step(self._name, record.step, result)
        for run in result.runs:
            if run.is_incomplete:
                message = f"trace {run.trace_id.hex()} was evaluated without all of its facts; its verdict is a guess"
                self._logger.log_problem("degraded", message)
