"""Runs outbox operations off the event loop, and replaces the outbox file if it is corrupt."""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial

import msgspec

from collector.exporter import ExporterContext
from collector.support.rate_limited_logger import RateLimitedLogger
from collector.support.sqlite import is_corruption_error
from collector.support.worker_thread import WorkerThread
from exporters.notifications.options import WebhookOptions
from exporters.notifications.outbox import Outbox


class OutboxExecutor:
    """Owns the `Outbox` and the one thread that may use it. The first operation opens the file."""

    def __init__(self, options: WebhookOptions, context: ExporterContext, logger: RateLimitedLogger) -> None:
        self._options = options
        self._context = context
        self._logger = logger
        self._path = context.directory / "outbox.sqlite"
        self._thread = WorkerThread("outbox")
        self._outbox: Outbox | None = None

    async def run_operation[T](self, operation: Callable[[Outbox], T]) -> T:
        return await self._thread.run_job(partial(self._run_with_recovery, operation))

    async def close(self) -> None:
        with closing(self._thread):
            await self._thread.run_job(self._close_outbox)

    def _run_with_recovery[T](self, operation: Callable[[Outbox], T]) -> T:
        try:
            return operation(self._open_outbox())
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            if not (is_corruption_error(error) or isinstance(error, msgspec.DecodeError)):
                raise
            self._close_outbox()
            damaged_path = self._path.replace(self._path.with_suffix(".damaged"))
            self._logger.log_problem("corrupt", f"outbox is corrupt ({error}); moved to {damaged_path}", logging.ERROR)
            return operation(self._open_outbox())

    def _open_outbox(self) -> Outbox:
        if self._outbox is None:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._outbox = Outbox(self._path, self._options, self._context.max_bytes, fsync=self._context.fsync)
        return self._outbox

    def _close_outbox(self) -> None:
        if self._outbox is not None:
            self._outbox.close()
            self._outbox = None
