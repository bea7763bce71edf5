"""Counts and logs the final outcome of each exported item, and writes the rejected ones to rejected/."""

import asyncio
import logging
from collections import Counter
from typing import NamedTuple

from collector.delivery.rejected import RejectedStore
from collector.exporter import Batch, ExporterContext, PartialSuccess
from collector.support.metrics import EVENTS, ExporterMetrics
from collector.support.rate_limited_logger import RateLimitedLogger
from collector.support.terminal import escape_unprintable

ITEM_NAMES = {"traces": "spans", "logs": "log records", "metrics": "metrics", EVENTS: "events"}


class Rejection(NamedTuple):
    batch: Batch
    reason: str
    """The `reason` label value."""
    message: str


class DeliveryAccounting:
    def __init__(
        self, context: ExporterContext, rejected_store: RejectedStore | None, logger: RateLimitedLogger
    ) -> None:
        self.sent_count = 0
        """Counts spans, log records and metrics. Events are counted only in the Prometheus metrics."""
        self.dropped_count = 0
        self.metrics = ExporterMetrics(context.registry, context.id)
        self._exporter_id = context.id
        self._rejected_store = rejected_store
        self._logger = logger

    def count_delivered(self, batch: Batch, partial_success: PartialSuccess | None) -> None:
        # A backend counts metrics by their data points, which can outnumber the items.
        rejected_count = max(0, min(partial_success.rejected, batch.count)) if partial_success else 0
        if partial_success:
            outcome = (
                f"dropped {rejected_count} of {batch.count} {ITEM_NAMES[batch.signal]}" if rejected_count else "warns"
            )
            self._logger.log_problem(
                f"partial_success {bool(rejected_count)}",
                f"the backend {outcome}: {escape_unprintable(partial_success.message)}",
            )
        self.sent_count += batch.count - rejected_count
        self.dropped_count += rejected_count
        if batch.count:
            self.metrics.count_sent(batch.signal, batch.count - rejected_count)
        if rejected_count:
            self.metrics.count_dropped(batch.signal, "partial_success", rejected_count)
        if batch.events:
            self.metrics.count_sent(EVENTS, len(batch.events))

    async def record_rejections(self, rejections: list[Rejection]) -> None:
        signal = rejections[0].batch.signal
        # Concatenated protobuf requests form one valid request.
        payload = b"".join(rejection.batch.payload for rejection in rejections)
        path = None
        if payload and self._rejected_store:
            path = await asyncio.to_thread(self._rejected_store.store_request, self._exporter_id, signal, payload)
        counts: Counter[tuple[str, str]] = Counter()
        error_messages: dict[str, str] = {}
        for batch, reason, message in rejections:
            self.dropped_count += batch.count
            counts.update({(signal, reason): batch.count, (EVENTS, reason): len(batch.events)})
            error_messages[reason] = escape_unprintable(message)
        for (label, reason), count in (+counts).items():
            self.metrics.count_dropped(label, reason, count)
            location = f"; kept in {path}" if path and label == signal else ""
            message = f"{ITEM_NAMES[label]} not delivered ({count}): {error_messages[reason]}{location}"
            self._logger.log_problem(f"{label} {reason}", message, logging.ERROR)
