"""Consumes one evaluator's queue. A transaction is never open during an evaluator's call."""

import asyncio
import logging
from collections import deque
from functools import lru_cache
from urllib.parse import quote

from collector.evaluation.runner import EvaluatorRunner
from collector.evaluator import EvaluationError, EvaluatorUnavailableError
from collector.exporter import ExporterContext
from collector.records import RunRecord
from collector.semconv.redaction import Redactor
from collector.transcript import Transcript
from exporters.triage.evaluation.budget_file import StoredBudget
from exporters.triage.evaluation.queue import LEASE_SECONDS, EvaluationQueue
from exporters.triage.store import timestamps
from exporters.triage.store.database import Database
from exporters.triage.store.exceptions import DatabaseUnavailableError
from exporters.triage.store.tasks import Task

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.5
INITIAL_BACKOFF_SECONDS = 1.0
MAX_PAUSE_SECONDS = 300.0
MAX_RETRY_DELAY_SECONDS = 3600.0
MAX_QUEUE_AGE_MS = timestamps.DAY_MS


class EvaluationWorker:
    def __init__(self, name: str, context: ExporterContext, database: Database, redactor: Redactor) -> None:
        self._registry = context.registry
        self._runner = runner = EvaluatorRunner(name, context.evaluators[name], context.registry)
        self._queue = EvaluationQueue(database, name, redactor)
        budget_path = context.directory / f"budget.{quote(name, safe='')}"
        self._budget = StoredBudget(budget_path, runner.evaluator.options.max_calls_per_hour)
        self._failed_batch_count = 0
        self._pause_seconds = 0.0

    async def run(self) -> None:
        """Run until cancelled."""
        name, evaluator = self._runner.name, self._runner.evaluator
        try:
            await evaluator.start(name, self._registry)
        except Exception:
            log.exception("evaluator %s cannot start; its runs stay queued", name)
            return
        try:
            while True:
                delay_seconds = POLL_INTERVAL_SECONDS
                try:
                    delay_seconds = await self.process_batch()
                except* DatabaseUnavailableError:
                    log.debug("evaluator %s: the triage database is unavailable", name)
                except* Exception:
                    log.exception("evaluator %s: a batch failed, and is retried in %gs", name, LEASE_SECONDS)
                await asyncio.sleep(delay_seconds)
        finally:
            await evaluator.shutdown()

    async def process_batch(self) -> float:
        """Evaluate the due runs, and return the seconds to wait before the next batch."""
        claimed = await asyncio.to_thread(self._queue.claim_tasks)
        if not claimed:
            return POLL_INTERVAL_SECONDS
        self._pause_seconds = 0.0
        self._load_transcripts = lru_cache(maxsize=1)(self._queue.load_transcripts)
        self._pending: deque[Task] = deque()
        self._active: list[Task] = []
        self._lease_lock = asyncio.Lock()
        skipped: list[Task] = []
        for task in sorted(claimed, key=lambda task: (task.attempts, task.run.event.run.trace_id)):
            (self._pending if self._select_task(task) else skipped).append(task)
        await asyncio.to_thread(self._queue.complete_tasks, skipped)

        async with asyncio.TaskGroup() as group:
            renewal = group.create_task(self._renew_leases())
            concurrency = 1 if self._failed_batch_count else self._runner.evaluator.options.concurrency
            await asyncio.wait([group.create_task(self._consume_pending()) for _ in range(concurrency)])
            async with self._lease_lock:
                renewal.cancel()
        self._load_transcripts.cache_clear()
        self._failed_batch_count += bool(self._pause_seconds)
        await asyncio.to_thread(self._queue.postpone_tasks, self._pending, 0)
        return self._pause_seconds

    def _select_task(self, task: Task) -> bool:
        stored, runner = task.run, self._runner
        has_finding = any(finding.detector == runner.name for finding in stored.evaluator_findings)
        if stored.label or has_finding or not runner.select_run(stored.event.run):
            return False
        if is_expired := timestamps.get_current_time() - stored.received > MAX_QUEUE_AGE_MS:
            runner.count_outcome("expired")
        return not is_expired

    async def _renew_leases(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            async with self._lease_lock:
                await asyncio.to_thread(self._queue.postpone_tasks, [*self._active, *self._pending], LEASE_SECONDS)

    async def _consume_pending(self) -> None:
        while self._pending and not self._pause_seconds:
            self._active.append(task := self._pending.popleft())
            retry_delay_seconds = await self._evaluate_task(task)
            self._active.remove(task)
            if retry_delay_seconds is not None:
                async with self._lease_lock:
                    await asyncio.to_thread(self._queue.postpone_tasks, [task], retry_delay_seconds)

    async def _evaluate_task(self, task: Task) -> float | None:
        """Complete `task`, or return the seconds until its retry."""
        runner, run, result = self._runner, task.run.event.run, None
        retry_delay_seconds = _compute_backoff(task.attempts - 1, MAX_RETRY_DELAY_SECONDS)
        if transcript := runner.select_transcript(await self._load_transcript(run)):
            if await self._budget.try_acquire():
                try:
                    result = await runner.evaluate_run(run, transcript)
                except EvaluatorUnavailableError as error:
                    backoff_seconds = _compute_backoff(self._failed_batch_count, MAX_PAUSE_SECONDS)
                    self._pause_seconds = min(max(backoff_seconds, error.retry_after or 0), MAX_RETRY_DELAY_SECONDS)
                    return retry_delay_seconds
                except EvaluationError:
                    runner.count_outcome("failed")
                self._failed_batch_count = 0
            elif task.attempts > 1:
                # Failed calls may have used the budget, and an outage must not lose the run.
                return max(retry_delay_seconds, MAX_PAUSE_SECONDS)
            else:
                runner.count_outcome("over_budget")
        await asyncio.to_thread(self._queue.complete_tasks, [task], result)
        return None

    async def _load_transcript(self, run: RunRecord) -> Transcript | None:
        try:
            return (await asyncio.to_thread(self._load_transcripts, run.trace_id)).get(run.run_id)
        except DatabaseUnavailableError:
            raise
        except Exception:
            # A retry would fail in the same way, and block the rest of the batch.
            log.exception("evaluator %s: cannot build the transcript of trace %s", self._runner.name, run.trace_id)
            return None


def _compute_backoff(failure_count: int, max_seconds: float) -> float:
    return min(INITIAL_BACKOFF_SECONDS * 2.0 ** min(failure_count, 32), max_seconds)
