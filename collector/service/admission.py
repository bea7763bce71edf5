"""Backpressure: rejects a request, with a retryable error, when the service cannot store it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import NoReturn

from collector.otlp.consumer import UnavailableError
from collector.service.export_queue import ExportQueue
from collector.service.pipeline import Pipeline
from collector.service.storage import MIB, Storage
from collector.support.backoff import Clock
from collector.support.rate_limited_logger import RateLimitedLogger

log = logging.getLogger(__name__)


class AdmissionController:
    def __init__(self, pipelines: Mapping[str, Pipeline], storage: Storage, memory_limit_mib: int) -> None:
        self._pipelines = pipelines
        self._storage = storage
        self.memory_limit_mib = memory_limit_mib
        self._logger = RateLimitedLogger(log, "rejecting requests", Clock())
        self._in_flight_count = 0
        self._no_requests_in_flight = asyncio.Event()
        self._resumed = asyncio.Event()
        self._resumed.set()
        self.paused_request_count = 0

    async def begin_request(self) -> None:
        """Count a request as in flight until `end_request`, after waiting for the end of `pause_requests`."""
        while not self._resumed.is_set():
            self.paused_request_count += 1
            try:
                await self._resumed.wait()
            finally:
                self.paused_request_count -= 1
        self._in_flight_count += 1

    def end_request(self) -> None:
        self._in_flight_count -= 1
        if not self._in_flight_count:
            self._no_requests_in_flight.set()

    @asynccontextmanager
    async def pause_requests(self) -> AsyncIterator[None]:
        """Make new requests wait, and wait for those in flight. Not reentrant."""
        self._resumed.clear()
        try:
            if self._in_flight_count:
                self._no_requests_in_flight.clear()
                await self._no_requests_in_flight.wait()
            yield
        finally:
            self._resumed.set()

    async def admit_request(self, queue: ExportQueue, request_bytes: int) -> None:
        """Raise `UnavailableError` unless `queue` can accept `request_bytes` more."""
        if queue.last_write_failed:
            await queue.commit_records()
        self._check_disk_space(queue, request_bytes)
        self._check_unsynced_bytes(queue)
        self._check_queue_size(queue, request_bytes)

    def _check_disk_space(self, queue: ExportQueue, request_bytes: int) -> None:
        if not self._storage.has_disk_space(request_bytes):
            for pipeline in self._pipelines.values():
                pipeline.reclaim_disk_space()
            reason = f"the disk is full: service.storage.directory has no space for a request of {request_bytes} bytes"
            self._reject_request(queue, "disk_full", reason)

    def _check_unsynced_bytes(self, queue: ExportQueue) -> None:
        unsynced_bytes = queue.journal.end.position - queue.journal.durable.position
        if unsynced_bytes > (max_bytes := self.memory_limit_mib * MIB // 4):
            reason = (
                f"the disk is too slow: {unsynced_bytes} bytes are not yet written, and the limit is "
                f"{max_bytes} (a quarter of service.memory_limit_mib)"
            )
            self._reject_request(queue, "disk_slow", reason)

    def _check_queue_size(self, queue: ExportQueue, request_bytes: int) -> None:
        queues = [pipeline.queue for pipeline in self._pipelines.values()]
        used_bytes, max_bytes = sum(other.journal.size for other in queues), self._storage.journal_bytes
        if queue.signal != "traces":
            # Logs and metrics count double, so that an outage of their backend leaves half of the limit for traces.
            used_bytes = max(used_bytes, 2 * sum(other.journal.size for other in queues if other.signal != "traces"))
        if used_bytes + request_bytes > max_bytes and (exporter_ids := queue.list_lagging_required_exporters()):
            reason = (
                f"export queue full: {used_bytes} of {max_bytes} bytes, and the request has {request_bytes}; "
                f"restore exporter {', '.join(exporter_ids)} or increase service.storage.max_size_mib"
            )
            self._reject_request(queue, "queue_full", reason)

    def _reject_request(self, queue: ExportQueue, kind: str, reason: str) -> NoReturn:
        self._logger.log_problem(f"{queue.name} {kind}", f"pipeline {queue.name}: {reason}")
        raise UnavailableError(reason)
