"""The triage process: stores batches, serves the API and runs the background tasks."""

import asyncio
import logging
import os
import socket
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path

from msgspec import json

from collector.exporter import Signal
from collector.records import Event
from collector.support import runtime
from exporters.triage.api.server import start_on_first_connection
from exporters.triage.channel import BATCH_HEADER, HEARTBEAT_INTERVAL_SECONDS, Heartbeat, ProcessConfig, Reply
from exporters.triage.counter_relay import CounterReader
from exporters.triage.store import corruption, notifications, search_index, surges
from exporters.triage.store.database import Database
from exporters.triage.store.exceptions import DatabaseUnavailableError
from exporters.triage.store.ingest import Ingester
from exporters.triage.sweeper import Sweeper
lazy from exporters.notifications import Notifier
lazy from exporters.triage.evaluation.queue import build_task_name
lazy from exporters.triage.evaluation.worker import EvaluationWorker

log = logging.getLogger(__name__)

NOTIFY_INTERVAL_SECONDS = 0.5
INDEX_INTERVAL_SECONDS = 2.0
SURGE_INTERVAL_SECONDS = 10.0
MAX_BATCH_SECONDS = 300.0
"""After this time in one batch the heartbeats stop, and the sidecar restarts this process."""

_decode_events = json.Decoder(list[Event]).decode


def run_service(config: ProcessConfig) -> None:
    """Exit through `os._exit`, because a thread blocked on an unreachable database must not keep the process alive."""
    runtime.tune_garbage_collection()
    try:
        asyncio.new_event_loop().run_until_complete(_TriageService(config).run())
    except Exception:
        _exit_on_exception(config)
    os._exit(0)


def _exit_on_exception(config: ProcessConfig) -> None:
    log.exception("exporter %s: the triage process failed", config.context.id)
    os._exit(1)


class _TriageService:
    def __init__(self, config: ProcessConfig) -> None:
        options, context = config.options, config.context
        self._config = config
        self._corruption_lock = threading.Lock()
        self._database = (
            Database.open_postgres(options.database.value.strip())
            if options.database
            else self._open_sqlite(context.directory / "triage.sqlite")
        )
        self._ingester = Ingester(self._database, options, [build_task_name(name) for name in context.evaluators])
        self._sweeper = Sweeper(self._database, options, context)
        notifier_context = replace(context, id=f"{context.id}/notify", directory=context.directory / "notify")
        self._notifier = Notifier(options.notify, notifier_context) if options.notify else None
        self._counter_reader = CounterReader(context.registry)
        # This socket closes at process exit, which tells the sidecar that the drain is complete.
        self._channel = socket.socket(fileno=config.channel_fd)
        self._channel_lock = threading.Lock()
        self._batch_deadline = inf
        self._has_new_events = True

    async def run(self) -> None:
        self._loop = asyncio.get_running_loop()
        server_task = asyncio.create_task(self._start_server())
        intervals: dict[Callable[[], None], float] = {self._sweeper.run_sweep: self._sweeper.interval_seconds}
        if self._config.options.stores_content:
            intervals[partial(search_index.index_due_runs, self._database)] = INDEX_INTERVAL_SECONDS
        if self._config.options.surges.enabled:
            intervals[self._update_surges] = SURGE_INTERVAL_SECONDS
        if self._notifier:
            await self._notifier.start()
            intervals[self._forward_notifications] = NOTIFY_INTERVAL_SECONDS
        periodic_tasks = [asyncio.create_task(self._run_periodically(*item)) for item in intervals.items()]
        context = self._config.context
        periodic_tasks += [
            asyncio.create_task(EvaluationWorker(name, context, self._database, self._ingester.redactor).run())
            for name in context.evaluators
        ]
        heartbeat_task = asyncio.create_task(self._send_heartbeats())

        await asyncio.to_thread(self._store_batches)
        for task in (server_task, *periodic_tasks):
            task.cancel()
        if self._notifier:
            await asyncio.to_thread(self._run_logging_errors, self._forward_notifications)
            await self._notifier.drain()
            await self._notifier.shutdown()
        heartbeat_task.cancel()
        self._send_message(Heartbeat(self._counter_reader.read_increments()))
        self._database.close()

    async def _start_server(self) -> None:
        try:
            await start_on_first_connection(self._config.listener_fds, self._database, self._config.options.users)
        except Exception:
            _exit_on_exception(self._config)

    def _open_sqlite(self, path: Path) -> Database:
        database = Database.open_sqlite(path, fsync=self._config.context.fsync)
        database.on_corruption = partial(self._exit_on_corruption, path)
        if corruption.get_corrupt_path(path).exists():
            with database.begin_write() as connection:
                corruption.skip_lost_incident_ids(connection)
        return database

    def _exit_on_corruption(self, path: Path, message: str) -> None:
        self._corruption_lock.acquire()
        corrupt_path = corruption.quarantine_database(path)
        log.error(
            "exporter %s: the triage database is corrupt (%s); moved it to %s and starting with an empty one",
            *(self._config.context.id, message, corrupt_path),
        )
        os._exit(1)

    def _store_batches(self) -> None:
        with self._channel.makefile("rb") as stream:
            while len(header := stream.read(BATCH_HEADER.size)) == BATCH_HEADER.size:
                has_logs, *lengths = BATCH_HEADER.unpack(header)
                payload, events = map(stream.read, lengths)
                self._batch_deadline = time.monotonic() + MAX_BATCH_SECONDS
                reply = self._store_batch(payload, events, "logs" if has_logs else "traces")
                del payload, events  # Otherwise two batches would be in memory while the next is read.
                self._run_logging_errors(partial(self._sweeper.count_received, sum(lengths)))
                self._batch_deadline = inf
                self._send_message(reply)

    def _store_batch(self, payload: bytes, encoded_events: bytes, signal: Signal) -> Reply:
        try:
            events = _decode_events(encoded_events)
            self._ingester.ingest_batch(payload, events, signal)
        except DatabaseUnavailableError as error:
            return Reply("database_down", str(error)[:1000])
        except Exception as error:
            # The exception message may contain span content, so report only its type and location.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return Reply("bad_data", f"cannot store the batch: {type(error).__name__} in {frame.name}")
        self._has_new_events |= bool(events)
        return Reply("stored")

    async def _send_heartbeats(self) -> None:
        while True:
            # A batch waits for the migration, whose duration grows with the database.
            if time.monotonic() < self._batch_deadline or not self._database.is_migrated:
                self._send_message(Heartbeat(self._counter_reader.read_increments()))
            await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)

    def _send_message(self, message: Reply | Heartbeat) -> None:
        with self._channel_lock:
            self._channel.sendall(json.encode(message) + b"\n")

    def _update_surges(self) -> None:
        if self._has_new_events:
            with self._database.begin_write() as connection:
                self._has_new_events = False
                surges.update_surges(connection, self._config.options.surges)

    def _forward_notifications(self) -> None:
        assert self._notifier
        with self._database.begin_read() as connection:
            has_pending = notifications.has_pending(connection)
        if has_pending:
            with self._database.begin_write() as connection:
                enqueue = self._notifier.notify(notifications.claim_pending(connection))
                asyncio.run_coroutine_threadsafe(enqueue, self._loop).result()

    async def _run_periodically(self, task: Callable[[], None], interval_seconds: float) -> None:
        while True:
            await asyncio.to_thread(self._run_logging_errors, task)
            await asyncio.sleep(interval_seconds)

    def _run_logging_errors(self, task: Callable[[], None]) -> None:
        """Log a failure and leave the retry to the next interval. The sidecar reports an outage when a batch fails."""
        try:
            task()
        except DatabaseUnavailableError as error:
            log.debug("exporter %s: the triage database is unavailable: %s", self._config.context.id, error)
        except Exception:
            log.exception("exporter %s: a background task failed", self._config.context.id)
