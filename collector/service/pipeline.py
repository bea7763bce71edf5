"""The lifecycle common to all pipelines, and the pipeline for logs and metrics."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress

from collector.journal import Record
from collector.otlp.consumer import ExportResult, UnavailableError
from collector.service.export_queue import ExportQueue
from collector.service.pipeline_metrics import PipelineMetrics, TraceStateUsage


class Pipeline:
    """Owns an export queue and its background tasks. After `close`, a new instance resumes from the same files."""

    def __init__(self, queue: ExportQueue, metrics: PipelineMetrics) -> None:
        self.queue = queue
        self._metrics = metrics
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, on_failure: Callable[[], None]) -> None:
        """Start the background tasks. They run until cancelled, so one that ends otherwise calls `on_failure`."""

        def check_task(task: asyncio.Task[None]) -> None:
            if not task.cancelled():
                on_failure()

        self._tasks = [asyncio.create_task(coroutine) for coroutine in self._create_coroutines()]
        for task in self._tasks:
            task.add_done_callback(check_task)

    def get_state_usage(self) -> TraceStateUsage | None:
        """None for a pipeline that keeps no trace state."""
        return None

    def reclaim_disk_space(self) -> None:
        self.queue.drop_optional_backlogs(max_bytes=0)

    async def prepare_shutdown(self) -> None:
        """Append all held items to the queue, so that the exporters can drain them."""

    async def cancel_tasks(self) -> None:
        """Raise the exception of a task that failed."""
        for task in self._tasks:
            task.cancel()
        for result in await asyncio.gather(*self._tasks, return_exceptions=True):
            if isinstance(result, Exception):
                raise result

    async def flush_state(self) -> None:
        """Write pending state to disk. A failure loses nothing that was acknowledged."""
        with suppress(UnavailableError):
            await self.queue.commit_records()

    def log_undelivered_items(self) -> None:
        for consumer in self.queue.consumers:
            consumer.log_undelivered_items()

    def close(self) -> None:
        self.queue.close()

    def _create_coroutines(self) -> list[Coroutine[None, None, None]]:
        return [self.queue.run_consumer(consumer) for consumer in self.queue.consumers]


class ForwardingPipeline(Pipeline):
    """Queues requests unchanged."""

    async def forward_request(self, payload: bytes, item_count: int, result: ExportResult) -> None:
        """Return once the validated `payload` is on disk."""
        self._metrics.count_received(self.queue.name, item_count, result)
        if item_count:
            self.queue.journal.append(Record(item_count=item_count, passed=payload))
            await self.queue.commit_records()
