"""Starts and restarts the triage process, and sends batches to it."""

import asyncio
import logging
import pickle
import socket
import subprocess
import sys
from collections import deque
from contextlib import suppress

from msgspec import json

from collector.exporter import ExporterContext, RetryLater
from exporters.triage.channel import BATCH_HEADER, Heartbeat, ProcessConfig, Reply
from exporters.triage.counter_relay import apply_increments
from exporters.triage.options import TriageOptions

log = logging.getLogger(__name__)

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30.0
HEARTBEAT_TIMEOUT_SECONDS = 60.0

_decode_message = json.Decoder(Reply | Heartbeat).decode


class _ChildProcess:
    """One instance of the triage process. It exits when its standard input closes, as on SIGKILL of the sidecar."""

    def __init__(self, options: TriageOptions, context: ExporterContext, listeners: list[socket.socket]) -> None:
        self.channel, child_socket = socket.socketpair()
        with child_socket:
            listener_fds = [listener.fileno() for listener in listeners]
            self.popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "exporters.triage"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                pass_fds=[child_socket.fileno(), *listener_fds],
                process_group=0,  # Only the sidecar receives Ctrl-C; it then drains this process.
                umask=0o077,
            )
            assert self.popen.stdin
            with suppress(BrokenPipeError):
                pickle.dump(
                    ProcessConfig(options, context, child_socket.fileno(), listener_fds, log.getEffectiveLevel()),
                    self.popen.stdin,
                )

    def kill_and_wait(self) -> int:
        """Kill the process and return its exit status. Every acknowledged batch is committed, so nothing is lost."""
        with self.popen:
            self.popen.kill()
        return self.popen.returncode


class Supervisor:
    def __init__(self, options: TriageOptions, context: ExporterContext, listeners: list[socket.socket]) -> None:
        self._options = options
        self._context = context
        self._listeners = listeners
        self._writer: asyncio.StreamWriter | None = None
        self._pending_replies: deque[asyncio.Future[Reply]] = deque()
        self._launched = asyncio.Event()
        self._draining = False

    async def start(self) -> None:
        """Return once the process is spawned. Batches and API connections queue while it imports its modules."""
        self._task = asyncio.create_task(self._supervise_process())
        await self._launched.wait()

    async def store_batch(self, payload: bytes, events: bytes, *, has_logs: bool) -> Reply:
        if self._writer is None or self._writer.is_closing() or self._draining:
            raise RetryLater("the triage process is not running")
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._pending_replies.append(reply)
        self._writer.writelines([BATCH_HEADER.pack(has_logs, len(payload), len(events)), payload, events])
        return await reply

    async def drain(self) -> None:
        self._draining = True
        if self._writer and not self._writer.is_closing():
            self._writer.write_eof()
            await asyncio.wait([self._task])

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        for listener in self._listeners:
            listener.close()

    async def _supervise_process(self) -> None:
        backoff_seconds = INITIAL_BACKOFF_SECONDS
        while not self._draining:
            start_time = asyncio.get_running_loop().time()
            try:
                exit_reason = f"exited with status {await self._run_process()}"
            except TimeoutError:
                exit_reason = f"sent no heartbeat for {HEARTBEAT_TIMEOUT_SECONDS:g}s and was killed"
            except OSError as error:
                exit_reason = f"cannot be started: {error.strerror}"
            finally:
                self._launched.set()
            if not self._draining:
                if asyncio.get_running_loop().time() - start_time > MAX_BACKOFF_SECONDS:
                    backoff_seconds = INITIAL_BACKOFF_SECONDS
                log.error(
                    "exporter %s: the triage process %s; restarting in %gs",
                    self._context.id,
                    exit_reason,
                    backoff_seconds,
                )
                await asyncio.sleep(backoff_seconds)
                backoff_seconds = min(2 * backoff_seconds, MAX_BACKOFF_SECONDS)

    async def _run_process(self) -> int:
        process = _ChildProcess(self._options, self._context, self._listeners)
        try:
            reader, self._writer = await asyncio.open_unix_connection(sock=process.channel)
            self._launched.set()
            with suppress(ConnectionError):
                await self._read_messages(reader)
        finally:
            if self._writer:
                self._writer.transport.abort()
                self._writer = None
            while self._pending_replies:
                if not (reply := self._pending_replies.popleft()).done():
                    reply.set_exception(RetryLater("the triage process exited"))
            exit_status = await asyncio.to_thread(process.kill_and_wait)
        return exit_status

    async def _read_messages(self, reader: asyncio.StreamReader) -> None:
        while (line := await asyncio.wait_for(reader.readline(), HEARTBEAT_TIMEOUT_SECONDS)).endswith(b"\n"):
            message = _decode_message(line)
            if isinstance(message, Heartbeat):
                apply_increments(self._context.registry, message.increments)
            elif not (reply := self._pending_replies.popleft()).done():
                reply.set_result(message)
