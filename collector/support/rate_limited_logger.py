"""Logs state changes, so that an outage produces a few lines regardless of how many items it affects."""

import logging

from collector.support.backoff import Clock

_LOG_INTERVAL_SECONDS = 300.0


class RateLimitedLogger:
    """Logs each kind of problem when it starts, once per interval while it persists, and when it ends."""

    def __init__(self, log: logging.Logger, prefix: str, clock: Clock) -> None:
        self._log = log
        self._prefix = prefix
        self._clock = clock
        self._active_problems: dict[str, tuple[float, int]] = {}
        """The last log time and the count of suppressed messages, by kind."""

    def log_problem(self, kind: str, message: str, level: int = logging.WARNING) -> None:
        now = self._clock.now()
        last_log_time, suppressed_count = self._active_problems.get(kind, (None, 0))
        if last_log_time is not None and abs(now - last_log_time) < _LOG_INTERVAL_SECONDS:
            self._active_problems[kind] = (last_log_time, suppressed_count + 1)
            return
        self._active_problems[kind] = (now, 0)
        suffix = f" ({suppressed_count} similar messages suppressed)" if suppressed_count else ""
        self._log.log(level, "%s: %s%s", self._prefix, message, suffix)

    def log_recovery(self, kind: str, message: str) -> None:
        if self._active_problems.pop(kind, None):
            self._log.info("%s: %s", self._prefix, message)
