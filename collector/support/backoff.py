"""Exponential backoff with jitter."""

import asyncio
import random
import time

from collector.exporter import RetryOptions

_JITTER_FRACTION = 0.2
_MAX_RETRY_AFTER_SECONDS = 3600.0
"""A backend's `Retry-After` is capped at this value, so that a wrong date cannot block a queue indefinitely."""


class Clock:
    """Unix time in seconds. Tests pass a fake whose `sleep` returns immediately."""

    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class Backoff:
    """The delays between the attempts of one request."""

    def __init__(self, options: RetryOptions, clock: Clock) -> None:
        self._options = options
        self._clock = clock
        self._start_time = clock.now()
        self._interval: float = min(options.initial_interval, options.max_interval)

    async def wait_for_retry(self, retry_after: float | None = None) -> bool:
        """Sleep until the next attempt, at least `retry_after` seconds. Return False if the options allow no retry."""
        options = self._options
        jittered_interval = self._interval * random.uniform(1 - _JITTER_FRACTION, 1 + _JITTER_FRACTION)
        delay = max(jittered_interval, min(retry_after or 0.0, _MAX_RETRY_AFTER_SECONDS))
        if not options.enabled or 0 < options.max_elapsed_time < self._clock.now() + delay - self._start_time:
            return False
        self._interval = min(self._interval * options.multiplier, options.max_interval)
        await self._clock.sleep(delay)
        return True
