"""The sidecar's half of the triage exporter. The work runs in a child process, so it cannot delay forwarding."""

import asyncio
import logging
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

from msgspec import json

from collector.errors import UserError
from collector.exporter import BadData, Batch, Exporter, ExporterContext, RetryLater
from collector.support.endpoint import Endpoint
from collector.support.sockets import bind_sockets
from exporters.triage.access import TOKEN_FILE, build_local_url, create_admin, load_admin
from exporters.triage.options import TriageOptions
from exporters.triage.supervisor import Supervisor

log = logging.getLogger(__name__)

BIND_ATTEMPTS = 10
BIND_RETRY_SECONDS = 0.1


class TriageExporter(Exporter):
    Options = TriageOptions
    signals = frozenset({"traces", "logs"})
    takes_events = True
    takes_evaluators = True
    min_batch_bytes = Exporter.max_request_bytes
    batch_interval = 0.5
    """A transaction costs as much as about 100 spans, and rewrites each index page that it touches."""
    options: TriageOptions

    def __init__(self, options: TriageOptions, context: ExporterContext) -> None:
        super().__init__(options, context)
        self.url = ""
        """The base URL of the API. Set by `start`."""
        self.sign_in_link: str | None = None
        """Contains the admin token: print it to a terminal, never log it. None if `users` is configured."""
        self._supervisor: Supervisor | None = None

    async def start(self) -> None:
        options = self.options
        storage_directory = self.context.storage
        if not options.users:
            options = replace(options, users=(load_admin(storage_directory) or create_admin(storage_directory),))
        listeners = await self._bind_listeners(options.endpoint)
        self.url = build_local_url(replace(options.endpoint, port=listeners[0].getsockname()[1]))
        self._supervisor = Supervisor(options, self.context, listeners)
        await self._supervisor.start()

        hint = "" if self.options.users else f"; its token is in {storage_directory / TOKEN_FILE}"
        log.info("the triage console is at %s/ui/%s", self.url, hint)
        if not self.options.users:
            self.sign_in_link = f"{self.url}/ui/#token={quote(options.users[0].bearer, safe='')}"
        self.print_terminal_notice()

    def print_terminal_notice(self) -> None:
        terminal = next((stream for stream in (sys.stderr, sys.stdout) if stream.isatty()), None)
        if terminal and self.sign_in_link:
            print(f"Sign in to the triage console: {self.sign_in_link}", file=terminal, flush=True)

    async def export(self, batch: Batch) -> None:
        if self._supervisor is None:
            raise RetryLater("the triage exporter is not started")
        reply = await self._supervisor.store_batch(
            batch.payload, json.encode(batch.events), has_logs=batch.signal == "logs"
        )
        if reply.outcome == "database_down":
            raise RetryLater(f"the triage database is unavailable: {reply.message}")
        if reply.outcome == "bad_data":
            raise BadData(reply.message)

    async def drain(self) -> None:
        if self._supervisor:
            await self._supervisor.drain()

    async def shutdown(self) -> None:
        if self._supervisor:
            await self._supervisor.stop()

    async def _bind_listeners(self, endpoint: Endpoint) -> list[socket.socket]:
        """The sidecar owns the sockets, so a port conflict fails start-up and a child restart refuses no connection."""
        key = f"exporters.{self.context.id}.endpoint"
        # After SIGKILL of a sidecar, its triage process holds the port briefly.
        for _ in range(BIND_ATTEMPTS - 1):
            with suppress(UserError):
                return await asyncio.to_thread(bind_sockets, endpoint, key)
            await asyncio.sleep(BIND_RETRY_SECONDS)
        return await asyncio.to_thread(bind_sockets, endpoint, key)
