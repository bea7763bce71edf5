"""The entry point for notifications: queues events in the outbox, and owns the components that deliver them."""

import logging
import sqlite3
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress

from collector.errors import UserError
from collector.exporter import ExporterContext, RetryLater
from collector.records import Event
from collector.support.backoff import Clock
from collector.support.rate_limited_logger import RateLimitedLogger
from exporters.notifications.dispatcher import Dispatcher
from exporters.notifications.metrics import NotifierMetrics
from exporters.notifications.notices import IncidentChanged, create_notices
from exporters.notifications.options import WebhookOptions
from exporters.notifications.outbox import Outbox
from exporters.notifications.outbox_executor import OutboxExecutor
from exporters.notifications.sender import WebhookSender

log = logging.getLogger(__name__)


class Notifier:
    """Durable notifications in any format, for the `webhook` exporter and the `notify` option of `triage`:

        notifier = Notifier(options, ExporterContext("triage/notify", storage, outbox_directory, max_bytes))
        await notifier.start()
        await notifier.notify([IncidentChanged(id="7", state="opened", title=..., ...)])
        await notifier.drain()  # With a timeout, because the endpoint can be unreachable.
        await notifier.shutdown()

    Use it from one event loop. It applies the filters in `options` and ignores duplicate events.
    """

    def __init__(self, options: WebhookOptions, context: ExporterContext, clock: Clock | None = None) -> None:
        self._options = options
        self._context = context
        self._clock = clock or Clock()
        self._logger = RateLimitedLogger(log, f"exporter {context.id}", self._clock)
        self._metrics = NotifierMetrics(context)
        self._resources = AsyncExitStack()

    async def start(self) -> None:
        sender = WebhookSender(self._options)
        self._resources.push_async_callback(sender.close)
        self._executor = OutboxExecutor(self._options, self._context, self._logger)
        self._resources.push_async_callback(self._executor.close)
        self._resources.push_async_callback(self._log_undelivered_count)
        try:
            discarded_count = await self._executor.run_operation(Outbox.discard_incompatible_notices)
        except (sqlite3.Error, OSError) as error:
            raise UserError(f"cannot open the webhook outbox in {self._context.directory}: {error}") from None
        if discarded_count:
            self._metrics.count_notices({"discarded": discarded_count})
            self._logger.log_problem(
                "format", f"discarded {discarded_count} queued notices incompatible with format {self._options.format}"
            )
        self._dispatcher = Dispatcher(self._options, sender, self._executor, self._metrics, self._logger, self._clock)
        self._resources.push_async_callback(self._dispatcher.close)

    async def notify(self, events: Iterable[Event | IncidentChanged]) -> None:
        """Return once `events` are on disk. Raise `RetryLater` on a write error, or if a `required` outbox is full."""
        notices = [*create_notices(event, self._options) for event in events]
        if not notices:
            return
        try:
            outcomes = await self._executor.run_operation(lambda outbox: outbox.add_notices(notices, self._clock.now()))
        except (sqlite3.Error, OSError) as error:
            raise RetryLater(f"cannot write the outbox: {error}") from None
        self._metrics.count_notices(outcomes)
        if evicted_count := outcomes["shed"]:
            self._logger.log_problem("evicted", f"outbox full: evicted the {evicted_count} oldest notices")
        self._dispatcher.signal_outbox_change()

    async def drain(self) -> None:
        """Post all queued notices now, ignoring the group timers: the storage can be ephemeral."""
        await self._dispatcher.drain()

    async def shutdown(self) -> None:
        await self._resources.aclose()

    async def _log_undelivered_count(self) -> None:
        with suppress(sqlite3.Error, OSError, UserError):
            if count := await self._executor.run_operation(Outbox.count_notices):
                self._logger.log_problem("undelivered", f"{count} notices remain in the outbox")
