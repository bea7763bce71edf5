"""Runs work at a time that can move, without polling."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf


class Scheduler:
    def __init__(
        self,
        get_due_time: Callable[[], float],
        get_time: Callable[[], float],
        run_work: Callable[[], Awaitable[None]],
    ) -> None:
        self._get_due_time = get_due_time
        self._get_time = get_time
        self._run_work = run_work
        self._wakeup = asyncio.Event()
        self._wakeup_time = inf

    def update_due_time(self) -> None:
        """Call on the event loop whenever the due time may have become earlier."""
        if self._get_due_time() < self._wakeup_time:
            self._wakeup.set()

    async def run_forever(self) -> None:
        while True:
            self._wakeup.clear()
            self._wakeup_time = self._get_due_time()
            if (delay := self._wakeup_time - self._get_time()) <= 0:
                await self._run_work()
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(None if delay == inf else delay):
                    await self._wakeup.wait()
