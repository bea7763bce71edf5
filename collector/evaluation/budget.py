"""A limit on the calls in any 60 minutes."""

import time
from collections import deque
from collections.abc import Callable, Iterable

WINDOW_SECONDS = 3600


class HourlyBudget:
    def __init__(
        self, limit: int | None, call_times: Iterable[float] = (), get_time: Callable[[], float] = time.time
    ) -> None:
        self._limit = limit
        self._get_time = get_time
        # A time in the future, after the clock was set back, would block calls for more than one window.
        self.call_times = deque(min(call_time, get_time()) for call_time in call_times)
        """Unix times of the calls in the current window, oldest first."""

    def try_acquire(self) -> bool:
        if self._limit is None:
            return True
        while self.call_times and self.call_times[0] <= self._get_time() - WINDOW_SECONDS:
            self.call_times.popleft()
        if len(self.call_times) >= self._limit:
            return False
        self.call_times.append(self._get_time())
        return True
