"""The output side of a pipeline: its journal, and one consumer with a cursor for each exporter."""

import logging
from collections.abc import Sequence
from math import inf
from urllib.parse import unquote

from collector.delivery.rejected import RejectedStore
from collector.exporter import Exporter, Signal
from collector.journal import Cursor, Journal, JournalOffset
from collector.otlp.consumer import UnavailableError
from collector.service.queue_consumer import QueueConsumer
from collector.service.sampling_consumer import SamplingConsumer, needs_sampling_consumer
from collector.service.storage import CURSOR_SUFFIX, Storage, encode_file_name
from collector.support.backoff import Clock
from collector.support.faults import FaultCounter
from collector.support.metrics import MetricsRegistry
from collector.support.rate_limited_logger import RateLimitedLogger

log = logging.getLogger(__name__)


class ExportQueue:
    def __init__(
        self,
        name: str,
        signal: Signal,
        exporters: Sequence[Exporter],
        *,
        storage: Storage,
        rejected_store: RejectedStore,
        registry: MetricsRegistry,
        faults: FaultCounter,
        checkpoint_position: int | None = None,
    ) -> None:
        self.name = name
        self.signal = signal
        self.checkpoint_position = inf if checkpoint_position is None else checkpoint_position
        """The journal position from which the engine would replay after a crash."""
        self.last_write_failed = False
        self._storage = storage
        self._max_optional_backlog_bytes = storage.get_optional_backlog_bytes(signal)
        self._logger = RateLimitedLogger(log, f"pipeline {name}", Clock())

        directory = storage.ensure_directory("pipelines", name)
        cursors = {unquote(path.stem): Cursor(path) for path in directory.glob(f"*{CURSOR_SUFFIX}")}
        max_offset = max((cursor.offset for cursor in cursors.values()), default=JournalOffset())
        self.journal = Journal(
            directory,
            registry,
            segment_bytes=storage.segment_bytes,
            fsync=storage.fsync,
            min_offset=max_offset._replace(position=max(max_offset.position, checkpoint_position or 0)),
        )
        self.journal.on_durable = self._notify_consumers

        exporters_by_id = {exporter.context.id: exporter for exporter in exporters}
        self._orphaned_cursors: dict[str, Cursor] = {}
        """The cursors, by exporter id, of removed exporters that have a backlog."""
        for exporter_id, cursor in cursors.items():
            if exporter_id not in exporters_by_id:
                self._retain_or_delete_cursor(exporter_id, cursor)
        self.consumers: list[QueueConsumer] = []
        for exporter_id, exporter in exporters_by_id.items():
            if exporter_id not in cursors:
                path = directory / f"{encode_file_name(exporter_id)}{CURSOR_SUFFIX}"
                cursors[exporter_id] = Cursor.create(path, self.journal.end, fsync=storage.fsync)
            consumer_class = SamplingConsumer if needs_sampling_consumer(exporter, signal) else QueueConsumer
            self.consumers.append(
                consumer_class(
                    exporter, name, signal, self.journal, cursors[exporter_id], storage, rejected_store, faults
                )
            )
        self.takes_events = any(consumer.reads_events for consumer in self.consumers)

    def list_lagging_required_exporters(self) -> list[str]:
        """The ids of the required exporters that have durable records to deliver."""
        return [consumer.exporter_id for consumer in self.consumers if consumer.is_required and consumer.is_lagging]

    async def commit_records(self) -> None:
        """Return once all appended records are on disk, or raise `UnavailableError`."""
        try:
            await self.journal.sync()
        except OSError as error:
            raise self._record_write_failure(error) from None
        if self.last_write_failed:
            self.last_write_failed = False
            self._logger.log_recovery("write", "the journal is writable again")

    def flush_records(self) -> None:
        """The blocking form of `commit_records`, for a worker thread. Call `journal.notify_durable` afterwards."""
        try:
            self.journal.flush_records(self.journal.end)
        except OSError as error:
            raise self._record_write_failure(error) from None

    async def run_consumer(self, consumer: QueueConsumer) -> None:
        while True:
            await consumer.deliver_next_batch()
            self.delete_consumed_records()

    def drop_optional_backlogs(self, max_bytes: int) -> None:
        """Drop the oldest items of optional and removed exporters until each backlog is within `max_bytes`."""
        min_position = self.journal.end.position - max_bytes
        lagging_consumers = [
            consumer
            for consumer in self.consumers
            if not consumer.is_required and consumer.cursor.offset.position < min_position
        ]
        for consumer in lagging_consumers:
            consumer.drop_backlog(self.journal.find_segment_start(max_bytes))
        expired_ids = [
            exporter_id
            for exporter_id, cursor in self._orphaned_cursors.items()
            if cursor.offset.position < min_position
        ]
        for exporter_id in expired_ids:
            log.warning("dropped the backlog of removed exporter %s: it exceeds %d bytes", exporter_id, max_bytes)
            self._orphaned_cursors.pop(exporter_id).delete()
        if lagging_consumers or expired_ids:
            self.delete_consumed_records()

    def delete_consumed_records(self) -> None:
        cursors = [*(consumer.cursor for consumer in self.consumers), *self._orphaned_cursors.values()]
        exported_position = min([cursor.offset.position for cursor in cursors])
        self.journal.delete_records(exported_position, int(min(self.checkpoint_position, exported_position)))
        self._update_size()

    def close(self) -> None:
        self.delete_consumed_records()
        del self._storage.queue_sizes[self.name]
        self.journal.close()
        for consumer in self.consumers:
            consumer.close()
        for cursor in self._orphaned_cursors.values():
            cursor.close()

    def _record_write_failure(self, error: OSError) -> UnavailableError:
        self.last_write_failed = True
        message = f"cannot write the journal: {error.strerror}"
        self._logger.log_problem("write", message, logging.ERROR)
        return UnavailableError(message)

    def _notify_consumers(self) -> None:
        for consumer in self.consumers:
            consumer.notify_records()
        self.drop_optional_backlogs(self._max_optional_backlog_bytes)
        self._update_size()

    def _update_size(self) -> None:
        """Deferred requests use the space that the journals leave free, and are evicted when the journals need it."""
        sizes = self._storage.queue_sizes
        sizes[self.name] = self.journal.size + sum(consumer.deferred_bytes for consumer in self.consumers)
        for consumer in self.consumers:
            sizes[self.name] -= consumer.evict_deferred_files(sum(sizes.values()) - self._storage.journal_bytes)

    def _retain_or_delete_cursor(self, exporter_id: str, cursor: Cursor) -> None:
        """Retain the cursor of a removed exporter only if it has a backlog."""
        if cursor.offset.totals == self.journal.end.totals:
            cursor.delete()
            return
        self._orphaned_cursors[exporter_id] = cursor
        log.warning(
            "exporter %s is no longer in pipeline %s. Its backlog is retained while storage is available: add the"
            " exporter again to deliver it, or delete %s to drop it",
            *(exporter_id, self.name, cursor.path),
        )
