"""Serves the API from the first connection on. Until then the HTTP stack and the queries, 8 MiB, are not imported."""

import asyncio
import socket
from collections.abc import Sequence

lazy from aiohttp import web

from collector.support.lazy_imports import defer_server_imports
from exporters.triage.options import User
from exporters.triage.store.database import Database
lazy from exporters.triage.api.app import create_app


async def start_on_first_connection(listener_fds: Sequence[int], database: Database, users: tuple[User, ...]) -> None:
    """The connection waits in the listener's backlog during the imports."""
    loop, has_connection = asyncio.get_running_loop(), asyncio.Event()
    for listener_fd in listener_fds:
        loop.add_reader(listener_fd, has_connection.set)
    await has_connection.wait()
    for listener_fd in listener_fds:
        loop.remove_reader(listener_fd)
    defer_server_imports()
    runner = web.AppRunner(create_app(database, users), access_log=None)
    await runner.setup()
    for listener_fd in listener_fds:
        await web.SockSite(runner, socket.socket(fileno=listener_fd)).start()
