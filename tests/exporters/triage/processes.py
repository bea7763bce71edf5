"""Helpers for tests of the exporter with its real child process."""

import asyncio
from contextlib import suppress

import psutil

from collector.exporter import Batch, RetryLater

ANY_PORT = "127.0.0.1:0"


def build_batch(trace):
    return Batch("traces", trace.encode_payload(), len(trace.spans), trace.build_events())


def find_triage_process():
    (process,) = [child for child in psutil.Process().children() if "exporters.triage" in child.cmdline()]
    return process


async def export_with_retry(exporter, batch):
    async with asyncio.timeout(60):
        while True:
            with suppress(RetryLater):
                return await exporter.export(batch)
            await asyncio.sleep(0.1)
