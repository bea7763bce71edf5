"""`spantriage run`."""

import asyncio
import os
import signal
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import uvloop

from collector.commands.stderr import configure_logging, print_notices
from collector.config import Config, load_config
from collector.errors import UserError
from collector.support import runtime
from collector.support.idle_memory import start_idle_memory_release
from collector.support.lazy_imports import defer_server_imports, defer_service_imports
lazy from collector.service.service import Service

type BackgroundTask = Callable[[Service], AbstractContextManager[object]]


def main(arguments: Namespace) -> int:
    return run_service(partial(load_run_config, arguments))


def load_run_config(arguments: Namespace) -> Config:
    """Load the config file, and add the exporters that the flags describe."""
    sections = {
        "sample": {"healthy": arguments.sample_healthy, "other": arguments.sample_other},
        "redact": {
            "content": arguments.redact or (arguments.redact_pattern and "mask"),
            "keys": arguments.redact_key,
            "patterns": arguments.redact_pattern,
        },
    }
    forward_options = {
        name: values
        for name, section in sections.items()
        if (values := {key: value for key, value in section.items() if value is not None})
    }
    if forward_options and not arguments.forward:
        raise UserError(
            "the --sample and --redact flags apply to the exporter of --forward, which is missing; "
            "for an exporter in a config file, set its sample or redact option"
        )
    return load_config(
        arguments.config, forward=arguments.forward, forward_options=forward_options, webhook=arguments.webhook
    )


def run_service(read_config: Callable[[], Config], background_task: BackgroundTask = nullcontext) -> int:
    """Run until SIGTERM or SIGINT, and reload on SIGHUP. `background_task` is entered once the service is ready."""
    config = read_config()
    print_notices(config.notices)
    configure_logging(with_timestamps=True)
    os.umask(0o077)
    runtime.tune_allocator()
    defer_server_imports()
    defer_service_imports()
    start_idle_memory_release()
    uvloop.run(_run_until_signal(Service(config), read_config, background_task))
    return 0


async def _run_until_signal(
    service: Service, read_config: Callable[[], Config], background_task: BackgroundTask
) -> None:
    stopping, reload_requested = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()

    def request_shutdown() -> None:
        stopping.set()
        # All acknowledged data is on disk, so a second SIGINT may exit without waiting for the exporters.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, request_shutdown)
    loop.add_signal_handler(signal.SIGHUP, reload_requested.set)
    async with service.run_lifecycle(stopping):
        with background_task(service):
            while await _wait_for_first_event(stopping, reload_requested) is reload_requested:
                # Cleared first, so that a signal during this reload causes one more.
                reload_requested.clear()
                await service.reload_config(read_config)


async def _wait_for_first_event(*events: asyncio.Event) -> asyncio.Event:
    """Of several events that are set, return the first in `events`."""
    tasks = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    return next(event for event in events if event.is_set())
