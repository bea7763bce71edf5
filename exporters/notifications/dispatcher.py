"""Posts the outbox's messages when they are due, with retries."""

import asyncio
import logging
import sqlite3

from collector.exporter import Refused, RetryLater
from collector.support.backoff import Backoff, Clock
from collector.support.rate_limited_logger import RateLimitedLogger
from exporters.notifications.formats import MESSAGE_FORMATS
from exporters.notifications.message import Message
from exporters.notifications.metrics import NotifierMetrics
from exporters.notifications.options import WebhookOptions
from exporters.notifications.outbox import Outbox
from exporters.notifications.outbox_executor import OutboxExecutor
from exporters.notifications.sender import EndpointGoneError, WebhookSender

ERROR_DELAY_SECONDS = 5.0


class Dispatcher:
    """Its task starts on construction, and runs until it is drained or closed, or the endpoint returns 410."""

    def __init__(
        self,
        options: WebhookOptions,
        sender: WebhookSender,
        executor: OutboxExecutor,
        metrics: NotifierMetrics,
        logger: RateLimitedLogger,
        clock: Clock,
    ) -> None:
        self._options = options
        self._sender = sender
        self._executor = executor
        self._metrics = metrics
        self._logger = logger
        self._clock = clock
        self._outbox_changed = asyncio.Event()
        self._is_draining = False
        self._last_attempt_time = 0.0
        self._task = asyncio.create_task(self._dispatch_messages())

    def signal_outbox_change(self) -> None:
        self._outbox_changed.set()

    async def drain(self) -> None:
        self._is_draining = True
        self._outbox_changed.set()
        await asyncio.wait([self._task])

    async def close(self) -> None:
        await _cancel_tasks(self._task)

    async def _dispatch_messages(self) -> None:
        while True:
            try:
                if not await self._dispatch_next_message():
                    return
            except EndpointGoneError as error:
                self._logger.log_problem("gone", f"{error}; posting is disabled until a restart", logging.ERROR)
                return
            except Exception as error:
                # The text of other exceptions can contain the secret URL.
                cause = error if isinstance(error, sqlite3.Error) else type(error).__name__
                self._logger.log_problem("error", f"cannot process the outbox: {cause}", logging.ERROR)
                await self._clock.sleep(ERROR_DELAY_SECONDS)

    async def _dispatch_next_message(self) -> bool:
        """Post one message, or wait until one is due. Return False when draining and the outbox is empty."""
        self._outbox_changed.clear()
        is_draining = self._is_draining
        message = await self._executor.run_operation(
            lambda outbox: outbox.claim_message(self._clock.now(), ignore_timers=is_draining)
        )
        if message is None:
            if not is_draining:
                await self._wait_for_change(await self._executor.run_operation(Outbox.get_next_due_time))
            return not is_draining
        outcome = await self._send_with_retries(message)
        await self._complete_message(message)
        self._metrics.count_notices({outcome: message.total_count})
        return True

    async def _complete_message(self, message: Message) -> None:
        """Retry until the write succeeds, so that a full disk does not cause `message` to be posted repeatedly."""
        while True:
            try:
                await self._executor.run_operation(lambda outbox: outbox.complete_message(message, self._clock.now()))
                return
            except (sqlite3.Error, OSError) as error:
                self._logger.log_problem("error", f"cannot write the outbox: {error}", logging.ERROR)
            await self._clock.sleep(ERROR_DELAY_SECONDS)

    async def _send_with_retries(self, message: Message) -> str:
        """Return the value of the `outcome` label."""
        earliest_time = self._last_attempt_time + MESSAGE_FORMATS[self._options.format].min_interval_seconds
        if (delay := earliest_time - self._clock.now()) > 0:
            await self._clock.sleep(delay)
        backoff = Backoff(self._options.retry_on_failure, self._clock)
        while True:
            try:
                await self._sender.send_message(message, self._clock.now())
            except Refused as error:
                self._logger.log_problem("refused", f"dropped message {message.id}: {error}", logging.ERROR)
                return "refused"
            except RetryLater as error:
                self._logger.log_problem("outage", f"export failed, will retry: {error}")
                if not await backoff.wait_for_retry(error.after):
                    description = f"dropped message {message.id}: retry_on_failure allows no further attempt"
                    self._logger.log_problem("gave_up", description, logging.ERROR)
                    return "gave_up"
                self._metrics.count_retry()
            else:
                self._logger.log_recovery("outage", "export succeeded again")
                return "delivered"
            finally:
                self._last_attempt_time = self._clock.now()

    async def _wait_for_change(self, deadline: float | None) -> None:
        tasks: list[asyncio.Task[object]] = [asyncio.create_task(self._outbox_changed.wait())]
        if deadline is not None:
            tasks.append(asyncio.create_task(self._clock.sleep(deadline - self._clock.now())))
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await _cancel_tasks(*tasks)


async def _cancel_tasks(*tasks: asyncio.Task[object]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
