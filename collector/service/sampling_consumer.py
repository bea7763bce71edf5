"""The queue consumer of an exporter with `sample`: moves journal records into the sampler, and delivers kept items.

The cursor advances only after the sampler has committed a record's items and decisions, and a kept item is deleted
only after its delivery. A crash can therefore repeat items, but neither loses one nor changes a decision.
"""

import time
from math import inf
from typing import Any, override

from collector.delivery.sampler import Sampler
from collector.delivery.sampling_store import SamplingStore, State, Totals
from collector.delivery.sampling_worker import FILE_NAME, SamplingWorker
from collector.exporter import Batch, Exporter, Signal
from collector.service.queue_consumer import QueueConsumer
from collector.support.filter_options import FilterOptions, SampleOptions

_DROPPED_STATES = (State.DROPPED, State.EXPIRED, State.MISSED)


def get_sample_options(exporter: Exporter) -> SampleOptions | None:
    return exporter.options.sample if isinstance(exporter.options, FilterOptions) else None


def needs_sampling_consumer(exporter: Exporter, signal: Signal) -> bool:
    """Also true after `sample` was removed from the config, until the items that it left are delivered."""
    has_sampling = get_sample_options(exporter) or (exporter.context.directory / FILE_NAME).exists()
    return bool(has_sampling) and signal != "metrics"


class SamplingConsumer(QueueConsumer):
    _min_batch_interval = 0.1
    """Each batch costs a transaction with an fsync."""

    def __init__(self, exporter: Exporter, *arguments: Any, **options: Any) -> None:
        super().__init__(exporter, *arguments, **options)
        self._options = get_sample_options(exporter) or SampleOptions()
        self.reads_events = get_sample_options(exporter) is not None
        workers = self._storage.sampling_workers
        self._worker = workers[self.exporter_id] = workers.get(self.exporter_id) or SamplingWorker(exporter.context)
        self._worker.has_traces_pipeline |= self._signal == "traces"
        self._worker.listeners.add(self._observe_totals)
        self._in_flight_ids: list[int] = []
        self._in_flight_count = 0
        self._has_loaded_totals = self._is_draining = False

        registry, label_names = exporter.context.registry, ["exporter", "signal"]
        self._counters = [
            registry.get_counter(f"spantriage_exporter_sampled_out_{unit}", description, label_names).labels(
                self.exporter_id, self._signal
            )
            for unit, description in (
                ("items", "Spans and log records that sampling dropped."),
                ("bytes", "The size of the items that sampling dropped, as uncompressed protobuf."),
            )
        ]
        self._counted_totals = self._count_sampled_out()
        self._waiting_gauge = registry.get_gauge(
            "spantriage_exporter_sampling_waiting_items", "Items whose trace is undecided.", label_names
        ).labels(self.exporter_id, self._signal)
        self._waiting_count = 0

    @override
    def count_backlog(self) -> dict[str, int]:
        item_count = super().count_backlog().get(self._signal, 0) + self._get_totals(State.KEPT).item_count
        return {self._signal: item_count} if item_count else {}

    @override
    async def wait_until_drained(self) -> None:
        """Keep the undecided traces, because the storage may not survive the shutdown."""
        self._is_draining = True
        self.records_available.set()
        await super().wait_until_drained()

    @override
    def close(self) -> None:
        self._worker.listeners.remove(self._observe_totals)
        self._waiting_gauge.dec(self._waiting_count)
        if not self._worker.listeners:
            self._storage.sampling_workers.pop(self.exporter_id).close(delete_if_empty=not self._is_enabled)
        super().close()

    @property
    def _is_enabled(self) -> bool:
        """Without a traces pipeline, no decision would arrive for log records."""
        return self.reads_events and self._worker.has_traces_pipeline

    @property
    def _keeps_undecided_traces(self) -> bool:
        return self._is_draining or not self._is_enabled

    @override
    def _has_undelivered_items(self) -> bool:
        return (
            self.is_lagging
            or not self._has_loaded_totals
            or self._get_totals(State.KEPT).item_count > 0
            or (self._keeps_undecided_traces and self._worker.next_due_time < inf)
        )

    @override
    def _get_timer_delay(self) -> float:
        check_delay = max(0.0, self._worker.next_due_time - time.time()) if self._signal == "traces" else inf
        return min(check_delay, super()._get_timer_delay())

    @override
    async def _read_batch(self) -> Batch | None:
        """The journal is read only once all kept items are in flight, so the backlog of an outage stays in it."""
        journal_batch, reached_end = None, False
        if self._is_enabled and self._get_totals(State.KEPT).item_count <= self._in_flight_count:
            durable = self._journal.durable
            journal_batch = await super()._read_batch()
            reached_end = self._in_flight_end >= durable
        is_final = not self._is_enabled or (self._is_draining and reached_end)
        checks_traces = is_final or (reached_end and self._signal == "traces")
        max_bytes = self._storage.max_sampling_bytes // len(self._storage.sampling_workers)

        def update_sampler(sampler: Sampler, _: SamplingStore) -> tuple[Batch, list[int]]:
            now = time.time()
            if journal_batch:
                sampler.add_batch(self._pipeline_name, journal_batch, now)
            if checks_traces:
                sampler.check_due_traces(now, is_final=is_final)
            sampler.enforce_size_limit(max_bytes, now)
            return sampler.read_kept_items(
                self._pipeline_name, self._signal, self._in_flight_ids, self._exporter.max_request_bytes
            )

        batch, chunk_ids = await self._worker.run_transaction(self._options, update_sampler)
        self._has_loaded_totals = True
        self._in_flight_ids += chunk_ids
        self._in_flight_count += batch.count
        if not self._is_enabled:
            return batch if chunk_ids else await super()._read_batch()
        self.cursor.advance_to(self._in_flight_end)
        return batch if chunk_ids else None

    @override
    async def _commit_delivery(self) -> None:
        await super()._commit_delivery()
        if chunk_ids := self._in_flight_ids:
            await self._worker.run_transaction(self._options, lambda _, store: store.delete_chunks(chunk_ids))
            self._in_flight_ids, self._in_flight_count = [], 0

    def _get_totals(self, state: State) -> Totals:
        return self._worker.totals.get((self._pipeline_name, state), Totals())

    def _count_sampled_out(self) -> tuple[int, int]:
        """The items and bytes dropped since the store was opened."""
        item_count = size = 0
        for state in _DROPPED_STATES:
            current = self._get_totals(state)
            initial = self._worker.initial_totals.get((self._pipeline_name, state), Totals())
            item_count += current.cumulative_item_count - initial.cumulative_item_count
            size += current.cumulative_size - initial.cumulative_size
        return item_count, size

    def _observe_totals(self) -> None:
        previous_totals, self._counted_totals = self._counted_totals, self._count_sampled_out()
        for counter, previous, current in zip(self._counters, previous_totals, self._counted_totals, strict=True):
            counter.inc(max(0, current - previous))
        previous_count, self._waiting_count = self._waiting_count, self._get_totals(State.WAITING).item_count
        self._waiting_gauge.inc(self._waiting_count - previous_count)
        self.records_available.set()
