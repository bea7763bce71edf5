"""Delivers a batch to one exporter: splits it to size, retries with backoff, and bisects it to isolate bad items.

`Refused` does not say whether the backend refuses every request or only this one. It is treated as an outage until a
probe, which is a request with other items, succeeds. The refused items are then isolated and deferred.
"""

import asyncio
import logging
import random
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from collector.delivery.accounting import ITEM_NAMES, DeliveryAccounting, Rejection
from collector.delivery.deferred import DeferredStore
from collector.delivery.rejected import RejectedStore
from collector.exporter import BadData, Batch, Exporter, PartialSuccess, Refused, RetryLater, TooLarge
from collector.otlp.split import RequestChunk, bisect_request, split_request
from collector.support.backoff import Backoff, Clock
from collector.support.rate_limited_logger import RateLimitedLogger
from collector.support.terminal import escape_unprintable

log = logging.getLogger(__name__)

MAX_CONSECUTIVE_REJECTIONS = 64
"""At this count the backend is assumed to reject everything, and splitting stops until it accepts a chunk."""
MAX_UNEXPECTED_ERRORS = 5
"""Unexpected exceptions within one batch before its content is assumed to be the cause."""
MIN_SIZE_LIMIT_BYTES = 16 * 1024
SIZE_LIMIT_TTL_SECONDS = 600.0
"""The lifetime of a size limit inferred from `TooLarge`, since the backend's limit may be increased."""
REFUSALS_BEFORE_BATCH_PROBE = 3
REFUSALS_BEFORE_ITEM_PROBE = 6
MAX_READ_AHEAD_BYTES = 8 * 1024 * 1024
"""No further batch is read as a probe once the pending ones reach this size."""
_DEFERRED_MAX_REJECTIONS = 2
"""A deferred batch is split once per retry, and further only while its parts are accepted."""

type BatchReader = Callable[[], Awaitable[Batch | None]]


class _RetriesExhaustedError(Exception):
    """`retry_on_failure` allows no further attempt."""


class _UnexpectedExporterError(BadData):
    """The exporter repeatedly raises an exception outside its contract."""


_REASON_LABELS: dict[type[Exception], str] = {
    TooLarge: "too_large",
    _UnexpectedExporterError: "error",
    _RetriesExhaustedError: "gave_up",
    BadData: "bad_data",
    Refused: "refused",
}


@dataclass(slots=True)
class _DeliveryState:
    pending: list[Batch]
    """A stack: the last element is sent next."""
    read_next_batch: BatchReader | None = None
    is_isolating: bool = False
    """The backend accepts other items, so `Refused` is attributed to the content."""
    max_consecutive_rejections: int = MAX_CONSECUTIVE_REJECTIONS
    rejections: list[Rejection] = field(default_factory=list)
    deferrals: list[Rejection] = field(default_factory=list)
    consecutive_rejections: int = 0
    unexpected_error_count: int = 0
    candidate_size_limit: int = 0
    refusal_count: int = 0
    refusal_backoff: Backoff | None = None


class RetrySender:
    def __init__(
        self,
        exporter_id: str,
        exporter: Exporter,
        rejected_store: RejectedStore | None,
        clock: Clock | None = None,
        *,
        deferred_store: DeferredStore | None = None,
    ) -> None:
        """Without `deferred_store`, `Refused` is a permanent rejection."""
        self._exporter = exporter
        self._deferred_store = deferred_store
        self._clock = clock or Clock()
        self._logger = RateLimitedLogger(log, f"exporter {exporter_id}", self._clock)
        self._accounting = DeliveryAccounting(exporter.context, rejected_store, self._logger)
        self._inferred_size_limit = 0
        self._size_limit_expiry_time = 0.0

    @property
    def sent_count(self) -> int:
        return self._accounting.sent_count

    @property
    def dropped_count(self) -> int:
        return self._accounting.dropped_count

    async def deliver_batch(self, batch: Batch, read_next_batch: BatchReader | None = None) -> None:
        """Return once every item is delivered, deferred or permanently rejected. A delivered chunk is never resent.

        That includes the items of each batch that `read_next_batch` returns. It is called only to obtain a probe.
        """
        if not self._exporter.takes_payloads:
            batch = Batch(batch.signal, events=batch.events)
        if batch.events and not self._exporter.takes_events:
            batch = Batch(batch.signal, batch.payload, batch.count)
        if batch.payload or batch.events:
            delivery = _DeliveryState([batch], read_next_batch)
            await self._deliver_pending_chunks(delivery)
            await self._store_deferrals(delivery.deferrals)

    async def retry_deferred_batch(self, batch: Batch) -> bool:
        """Return False if `batch` must stay deferred as a whole. Otherwise its refused parts are deferred anew."""
        delivery = _DeliveryState([batch], is_isolating=True, max_consecutive_rejections=_DEFERRED_MAX_REJECTIONS)
        await self._deliver_pending_chunks(delivery)
        if delivery.deferrals and delivery.deferrals[0].batch is batch:
            return False
        await self._store_deferrals(delivery.deferrals)
        return True

    async def _deliver_pending_chunks(self, delivery: _DeliveryState) -> None:
        while delivery.pending:
            await self._deliver_next_chunk(delivery)
        if delivery.rejections:
            await self._accounting.record_rejections(delivery.rejections)

    async def _deliver_next_chunk(self, delivery: _DeliveryState) -> None:
        batch = delivery.pending.pop()
        limit = self._get_size_limit()
        if len(batch.payload) > limit and _push_chunks(delivery, batch, split_request(batch.payload, limit)):
            return
        try:
            partial_success = await self._export_with_retries(batch, delivery)
        except (TooLarge, Refused, _RetriesExhaustedError) as error:
            reason = next(label for error_type, label in _REASON_LABELS.items() if isinstance(error, error_type))
            rejection = Rejection(batch, reason, str(error))
        else:
            if delivery.candidate_size_limit and batch.payload:
                self._lower_size_limit(delivery.candidate_size_limit)
            self._record_success(delivery, batch, partial_success)
            return
        if rejection.reason == "refused" and self._deferred_store and not delivery.is_isolating:
            await self._handle_refusal(delivery, rejection)
        else:
            self._handle_rejection(delivery, rejection)

    def _record_success(self, delivery: _DeliveryState, batch: Batch, partial_success: PartialSuccess | None) -> None:
        delivery.consecutive_rejections = delivery.refusal_count = 0
        delivery.refusal_backoff = None
        self._logger.log_recovery("outage", "export succeeded again")
        self._accounting.count_delivered(batch, partial_success)

    async def _handle_refusal(self, delivery: _DeliveryState, rejection: Rejection) -> None:
        """Queue the batch again after a delay. Once refusals persist, attempts alternate with probes."""
        backoff = delivery.refusal_backoff = delivery.refusal_backoff or self._create_backoff()
        delivery.refusal_count += 1
        if not await self._wait_for_retry(backoff, escape_unprintable(rejection.message)):
            delivery.rejections.append(rejection)
            return
        delivery.pending.append(rejection.batch)
        if selection := await _select_probe(delivery):
            probe, remaining_batches = selection
            try:
                partial_success = await self._exporter.export(probe)
            except Exception as error:
                await backoff.wait_for_retry(error.after if isinstance(error, RetryLater) else None)
            else:
                delivery.pending, delivery.is_isolating = remaining_batches, True
                self._record_success(delivery, probe, partial_success)

    def _handle_rejection(self, delivery: _DeliveryState, rejection: Rejection) -> None:
        """Split the batch if that can isolate the cause. Otherwise defer it or reject it."""
        batch, reason, _ = rejection
        delivery.consecutive_rejections += 1
        can_split = delivery.consecutive_rejections < delivery.max_consecutive_rejections
        chunks = self._split_rejected_batch(delivery, rejection) if can_split else []
        if _push_chunks(delivery, batch, chunks, separate_events=True):
            return
        may_contain_valid_items = reason == "refused" or (not can_split and batch.count > 1 and reason != "gave_up")
        is_deferred = self._deferred_store and may_contain_valid_items
        (delivery.deferrals if is_deferred else delivery.rejections).append(rejection)

    def _split_rejected_batch(self, delivery: _DeliveryState, rejection: Rejection) -> list[RequestChunk]:
        payload = rejection.batch.payload
        if rejection.reason == "too_large":
            limit = len(payload) * 2 // 3
            chunks = split_request(payload, limit)
            if len(chunks) > 1:
                delivery.candidate_size_limit = max(limit, MIN_SIZE_LIMIT_BYTES)
            return chunks
        if rejection.reason == "gave_up" or (rejection.reason == "refused" and not delivery.is_isolating):
            return []
        return bisect_request(payload)

    def _get_size_limit(self) -> int:
        is_inferred = self._clock.now() < self._size_limit_expiry_time
        return self._inferred_size_limit if is_inferred else self._exporter.max_request_bytes

    def _lower_size_limit(self, limit: int) -> None:
        """Call only after a smaller request succeeded: some backends report rate limiting as "too large"."""
        if limit < self._get_size_limit():
            self._inferred_size_limit, self._size_limit_expiry_time = limit, self._clock.now() + SIZE_LIMIT_TTL_SECONDS
            self._logger.log_problem(
                "limit", f"a request was too large; limiting requests to {limit} bytes", logging.INFO
            )

    async def _export_with_retries(self, batch: Batch, delivery: _DeliveryState) -> PartialSuccess | None:
        backoff = self._create_backoff()
        while True:
            retry_after = None
            try:
                return await self._exporter.export(batch)
            except TooLarge, Refused:
                raise
            except RetryLater as error:
                error_message, retry_after = escape_unprintable(str(error)), error.after
            except (ConnectionError, TimeoutError) as error:
                error_message = type(error).__name__
            except Exception as error:
                # Omit the exception message, which may contain secrets.
                error_message = f"the exporter raised {type(error).__name__}"
                stack_trace = "".join(traceback.format_tb(error.__traceback__)).rstrip()
                self._logger.log_problem("crash", f"{error_message} at\n{stack_trace}", logging.ERROR)
                delivery.unexpected_error_count += 1
                if delivery.unexpected_error_count >= MAX_UNEXPECTED_ERRORS:
                    raise _UnexpectedExporterError(error_message) from None
            if not await self._wait_for_retry(backoff, error_message, retry_after):
                raise _RetriesExhaustedError(f"{error_message}, and retry_on_failure allows no further attempt")

    def _create_backoff(self) -> Backoff:
        return Backoff(self._exporter.options.retry_on_failure, self._clock)

    async def _wait_for_retry(self, backoff: Backoff, error_message: str, retry_after: float | None = None) -> bool:
        self._logger.log_problem("outage", f"export failed, will retry: {error_message}")
        if can_retry := await backoff.wait_for_retry(retry_after):
            self._accounting.metrics.count_retry()
        return can_retry

    async def _store_deferrals(self, deferrals: list[Rejection]) -> None:
        """Wait until they are on disk, because the cursor then advances past them."""
        store = self._deferred_store
        if not store or not deferrals:
            return
        item_count = sum(deferral.batch.count for deferral in deferrals)
        self._logger.log_problem(
            "deferred",
            f"{ITEM_NAMES[deferrals[0].batch.signal]} deferred ({item_count}): "
            f"{escape_unprintable(deferrals[-1].message)}; they are retried from {store.directory}",
        )
        while deferrals:
            try:
                await store.store_batch(deferrals[-1].batch)
            except OSError as error:
                self._logger.log_problem("defer", f"cannot write to {store.directory}: {error.strerror}", logging.ERROR)
                await asyncio.sleep(self._exporter.options.retry_on_failure.max_interval)
            else:
                deferrals.pop()


async def _select_probe(delivery: _DeliveryState) -> tuple[Batch, list[Batch]] | None:
    """Return a probe and the pending batches without it: the queue's next batch, or else a random pending item."""
    pending = delivery.pending
    if delivery.refusal_count < REFUSALS_BEFORE_BATCH_PROBE:
        return None
    can_read_ahead = sum(len(batch.payload) for batch in pending) < MAX_READ_AHEAD_BYTES
    if delivery.read_next_batch and can_read_ahead and (next_batch := await delivery.read_next_batch()):
        pending.insert(0, next_batch)
        return next_batch, pending[1:]
    if delivery.refusal_count < REFUSALS_BEFORE_ITEM_PROBE:
        return None
    index = random.randrange(len(pending))
    signal, probe = pending[index].signal, RequestChunk(pending[index].payload, pending[index].count)
    other_chunks = []
    while len(halves := bisect_request(probe.payload)) == 2:
        probe, other_chunk = random.sample(halves, 2)
        other_chunks.append(other_chunk)
    other_batches = [Batch(signal, *chunk) for chunk in other_chunks]
    remaining_batches = [*pending[:index], *other_batches, *pending[index + 1 :]]
    return (Batch(signal, *probe), remaining_batches) if remaining_batches else None


def _push_chunks(
    delivery: _DeliveryState, batch: Batch, chunks: list[RequestChunk], *, separate_events: bool = False
) -> bool:
    """Queue `chunks` instead of `batch`, with its events last. Return False if that would not split anything."""
    if len(chunks) < 2 and not (separate_events and chunks and batch.events):
        return False
    if batch.events:
        delivery.pending.append(Batch(batch.signal, events=batch.events))
    delivery.pending.extend(Batch(batch.signal, chunk.payload, chunk.items) for chunk in reversed(chunks))
    return True
