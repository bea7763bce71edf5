"""Reads one pipeline's journal from a cursor, and delivers it in batches to one exporter."""

import asyncio
import logging
import time
from contextlib import suppress
from math import inf

from google.protobuf.message import DecodeError

from collector.delivery.accounting import ITEM_NAMES
from collector.delivery.deferred import DeferredStore
from collector.delivery.rejected import RejectedStore
from collector.delivery.retry_sender import RetrySender
from collector.exporter import Batch, Exporter, Signal
from collector.journal import Cursor, Journal, JournalOffset, Record
from collector.otlp.views import count_items
from collector.service.event_codec import decode_events
from collector.service.span_shedder import SpanShedder
from collector.service.storage import Storage, encode_file_name
from collector.support.backoff import Clock
from collector.support.faults import FaultCounter
from collector.support.filter_options import FilterOptions
from collector.support.metrics import EVENTS, ExporterMetrics
from collector.support.rate_limited_logger import RateLimitedLogger
lazy from collector.delivery.redaction import redact_batch
lazy from collector.semconv.redaction import Redactor

log = logging.getLogger(__name__)

_READ_RETRY_SECONDS = 1.0


class QueueConsumer:
    _min_batch_interval = 0.0

    def __init__(
        self,
        exporter: Exporter,
        pipeline_name: str,
        signal: Signal,
        journal: Journal,
        cursor: Cursor,
        storage: Storage,
        rejected_store: RejectedStore,
        faults: FaultCounter,
    ) -> None:
        self.exporter_id = exporter.context.id
        self.is_required: bool = exporter.options.required
        self.reads_events = exporter.takes_events
        self.cursor = cursor
        self.records_available = asyncio.Event()
        self._drained = asyncio.Event()
        self._exporter = exporter
        self._pipeline_name = pipeline_name
        self._signal = signal
        self._storage = storage
        self._journal = journal
        self._faults = faults
        self._rejected_store = rejected_store
        self._deferred_store = deferred_store = DeferredStore(
            exporter.context.directory / f"deferred-{encode_file_name(pipeline_name)}",
            exporter.options.retry_on_failure,
            fsync=exporter.context.fsync,
        )
        self._deferred_gauge = exporter.context.registry.get_gauge(
            "spantriage_exporter_deferred_items",
            "Items that a backend refuses while it accepts others.",
            ["exporter", "pipeline"],
        ).labels(self.exporter_id, pipeline_name)
        self._deferred_gauge.set_function(lambda: deferred_store.item_count)
        # Probes and deferrals would reorder events.
        self._sender = RetrySender(
            self.exporter_id, exporter, rejected_store, deferred_store=None if exporter.takes_events else deferred_store
        )
        self._metrics = ExporterMetrics(exporter.context.registry, self.exporter_id)
        self._logger = RateLimitedLogger(log, f"exporter {self.exporter_id}", Clock())
        self._in_flight_end = cursor.offset
        """The offset after the batch that is being delivered."""
        # Waiting for a full batch must not cause shedding in a small storage.
        self._min_batch_bytes = min(exporter.min_batch_bytes, storage.get_optional_backlog_bytes(signal) // 4)
        self._last_batch_time = 0.0
        self._is_merging = False
        options = exporter.options
        self._redactor = (
            Redactor(options.redact) if isinstance(options, FilterOptions) and options.redact.enabled else None
        )
        can_shed = signal == "traces" and exporter.takes_events and exporter.takes_payloads and not self.is_required
        self._shedder = SpanShedder(journal, storage.get_optional_backlog_bytes(signal), faults) if can_shed else None

    @property
    def is_lagging(self) -> bool:
        return self.cursor.offset < self._journal.durable

    @property
    def deferred_bytes(self) -> int:
        return self._deferred_store.size

    def notify_records(self) -> None:
        if not self._is_merging or self._has_full_batch():
            self.records_available.set()

    def count_backlog(self) -> dict[str, int]:
        """The undelivered items and events, by `signal` label."""
        return self._count_items(self.cursor.offset, self._journal.end)

    def drop_backlog(self, end: JournalOffset) -> None:
        """Skip the records before `end`. The batch in flight is not counted as dropped."""
        dropped_counts = self._count_items(max(self.cursor.offset, self._in_flight_end), end)
        self.cursor.advance_to(end)
        for signal, item_count in dropped_counts.items():
            self._metrics.count_dropped(signal, "shed", item_count)
        if dropped_counts:
            self._logger.log_problem(
                "shed",
                f"backlog exceeds its share of service.storage.max_size_mib; dropped {_format_counts(dropped_counts)}",
            )

    def evict_deferred_files(self, excess_bytes: int) -> int:
        """Move at least `excess_bytes` of deferred requests to rejected/, if there are any. Return the bytes moved."""
        store, initial_size = self._deferred_store, self._deferred_store.size
        while store.files and initial_size - store.size < excess_bytes:
            file = store.files.pop()
            self._rejected_store.move_request(self.exporter_id, self._signal, file.path, file.size)
            store.delete_file(file)
            self._metrics.count_dropped(self._signal, "refused", file.item_count)
            self._logger.log_problem(
                "evicted", "service.storage.max_size_mib is reached; moving deferred requests to rejected/"
            )
        return initial_size - store.size

    async def deliver_next_batch(self) -> None:
        """Wait until a batch or a deferred retry is due, and deliver it."""
        await self._wait_for_work()
        deferred_count = self._deferred_store.item_count
        if batch := await self._read_redacted_batch():
            await self._sender.deliver_batch(batch, self._read_redacted_batch)
        await self._commit_delivery()
        if self._deferred_store.item_count > deferred_count:
            self._deferred_store.schedule_retry(made_progress=True)
        elif not self._deferred_store.get_retry_delay():
            await self._retry_deferred_file()

    async def wait_until_drained(self) -> None:
        while self._has_undelivered_items():
            self._drained.clear()
            await self._drained.wait()

    def log_undelivered_items(self) -> None:
        if backlog := self.count_backlog():
            log.warning("exporter %s: %s stay in the journal", self.exporter_id, _format_counts(backlog))
        if dropped_count := self._sender.dropped_count:
            log.warning(
                "exporter %s: %s were permanently rejected; `spantriage send` replays those under rejected/",
                self.exporter_id,
                _format_counts({self._signal: dropped_count}),
            )
        if deferred_count := self._deferred_store.item_count:
            log.warning(
                "exporter %s: %s stay in %s",
                *(self.exporter_id, _format_counts({self._signal: deferred_count}), self._deferred_store.directory),
            )

    def close(self) -> None:
        self._deferred_gauge.set_function(lambda: 0)
        self.cursor.close()

    def _has_full_batch(self) -> bool:
        return self._journal.durable.position - self.cursor.offset.position >= self._min_batch_bytes

    def _has_undelivered_items(self) -> bool:
        return self.is_lagging

    def _get_timer_delay(self) -> float:
        """The seconds until there is work without a new record."""
        return self._deferred_store.get_retry_delay()

    async def _commit_delivery(self) -> None:
        self.cursor.advance_to(self._in_flight_end)

    async def _wait_for_work(self) -> None:
        while not self._has_undelivered_items():
            self._drained.set()
            if not (delay := self._get_timer_delay()):
                break
            self.records_available.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if delay == inf else delay):
                    await self.records_available.wait()
        interval = max(self._exporter.batch_interval, self._min_batch_interval)
        delay = self._last_batch_time + interval - time.monotonic()
        if delay > 0 and not self._has_full_batch():
            self._is_merging = True
            self.records_available.clear()
            timer = asyncio.get_running_loop().call_later(delay, self.records_available.set)
            try:
                await self.records_available.wait()
            finally:
                timer.cancel()
                self._is_merging = False
        self._last_batch_time = time.monotonic()

    async def _read_redacted_batch(self) -> Batch | None:
        batch = await self._read_batch()
        batch = batch and await self._redact_batch(batch)
        return batch if batch and (batch.payload or batch.events) else None

    async def _redact_batch(self, batch: Batch) -> Batch:
        if not self._redactor:
            return batch
        redacted_batch = await asyncio.to_thread(redact_batch, self._redactor, batch)
        if dropped_count := batch.count - redacted_batch.count:
            self._metrics.count_dropped(self._signal, "redaction_failed", dropped_count)
            message = f"dropped {_format_counts({self._signal: dropped_count})} that cannot be redacted"
            self._logger.log_problem("redaction", message, logging.ERROR)
        return redacted_batch

    async def _read_batch(self) -> Batch | None:
        """Read as many records after those in flight as fit in one request."""
        exporter, start = self._exporter, max(self.cursor.offset, self._in_flight_end)
        if start >= self._journal.durable:
            return None
        try:
            records, end = await self._journal.read_batch(
                start, exporter.max_request_bytes, with_payloads=exporter.takes_payloads
            )
            batch = self._build_batch(records)
            remaining_batch = await self._shedder.shed_spans(batch, start, end) if self._shedder else batch
        except OSError as error:
            self._logger.log_problem("read", f"cannot read the journal: {error}", logging.ERROR)
            await asyncio.sleep(_READ_RETRY_SECONDS)
            return None
        if self.cursor.offset > start:
            return None  # `drop_backlog` ran during the read.
        self._in_flight_end = end
        if shed_count := batch.count - remaining_batch.count:
            self._metrics.count_dropped(self._signal, "shed", shed_count)
            self._logger.log_problem("overload", "cannot keep up; dropping spans, those of healthy runs first")
        return remaining_batch

    async def _retry_deferred_file(self) -> None:
        store, initial_count = self._deferred_store, self._deferred_store.item_count
        file, is_consumed = store.files.popleft(), False
        try:
            payload = await asyncio.to_thread(file.path.read_bytes)
            count_items(payload)
        except FileNotFoundError:
            is_consumed = True  # An operator deleted it.
        except (OSError, DecodeError) as error:
            self._logger.log_problem("deferred", f"cannot read {file.path}: {error}", logging.ERROR)
        else:
            # `redact` may have changed since the file was written.
            batch = await self._redact_batch(Batch(self._signal, payload, file.item_count))
            is_consumed = not batch.payload or await self._sender.retry_deferred_batch(batch)
        if is_consumed:
            store.delete_file(file)
        else:
            store.files.append(file)
        store.schedule_retry(made_progress=store.item_count < initial_count)

    def _count_items(self, start: JournalOffset, end: JournalOffset) -> dict[str, int]:
        counts = {
            self._signal: (end.item_count - start.item_count) * self._exporter.takes_payloads,
            EVENTS: (end.event_count - start.event_count) * self._exporter.takes_events,
        }
        return {signal: count for signal, count in counts.items() if count > 0}

    def _build_batch(self, records: list[Record]) -> Batch:
        payload, item_count, events = b"", 0, []
        if self._exporter.takes_payloads:
            # Concatenated protobuf requests form one valid request.
            payload = b"".join([part for record in records for part in (record.passed, record.released) if part])
            item_count = sum([record.item_count for record in records])
        if self.reads_events:
            events = [*decode_events(record.events, self._faults) for record in records]
        return Batch(self._signal, payload, item_count, events)


def _format_counts(counts: dict[str, int]) -> str:
    return " and ".join(f"{count} {ITEM_NAMES[signal]}" for signal, count in counts.items())
