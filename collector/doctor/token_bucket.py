"""A rate limiter for sampling."""

from time import monotonic


class TokenBucket:
    def __init__(self, *, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst_seconds = burst / per_second
        self._refill_time = 0.0

    def try_acquire(self, amount: int = 1) -> bool:
        now = monotonic()
        if self._refill_time - now >= self._burst_seconds:
            return False
        self._refill_time = max(self._refill_time, now) + min(amount / self._per_second, self._burst_seconds)
        return True
