"""Whether spans that were already sent may be delayed by backpressure, so that a verdict would be premature."""

import time
from collections.abc import Callable
from math import inf

from collector.exporter import Signal
from collector.receivers.in_flight_limiter import InFlightLimiter

_WAIT_SECONDS = 0.05
"""Shorter waits are normal: the concurrent gRPC calls of one client are read a few at a time."""
_READ_SECONDS = 0.5
"""Under the default `runs.grace`, so that a request that arrived before a root is noticed before its run closes."""
_RETRY_SECONDS = 8.0
"""The first retry of the Collector and the Go SDK comes after up to 7.5 s; other SDKs retry sooner."""
_EVALUATED_SIGNALS: tuple[Signal, ...] = ("traces", "logs")


class CongestionMonitor:
    def __init__(self, limiter: InFlightLimiter, get_time: Callable[[], float] = time.monotonic) -> None:
        self._limiter = limiter
        self._get_time = get_time
        self._resume_time = -inf

    def record_resume(self) -> None:
        """Requests that waited for a reload are about to reach the pipelines, whose timers are already due."""
        self._resume_time = self._get_time()

    @property
    def is_congested(self) -> bool:
        """True while a request waits for admission or is read slowly, or a retry is expected. Thread-safe."""
        now = self._get_time()
        if now - self._resume_time < _READ_SECONDS:
            return True
        if any(now - self._limiter.refusal_times.get(signal, -inf) < _RETRY_SECONDS for signal in _EVALUATED_SIGNALS):
            return True
        return any(
            now - request.arrival_time > (_WAIT_SECONDS if request.admission else _READ_SECONDS)
            for request in self._limiter.incomplete.copy()
            if request.signal in _EVALUATED_SIGNALS
        )
