"""Accounting of exceptions raised by processors, detectors and the engine."""

import logging
from collections import Counter

log = logging.getLogger(__name__)


class FaultCounter:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        """By component name."""

    def record_fault(self, component: str, error: Exception) -> None:
        """Count `error`, and log a component's 1st, 10th, 100th and so on."""
        self.counts[component] += 1
        if str(count := self.counts[component]).rstrip("0") == "1":
            message = "%s raised (%d times so far); spans are exported without its result"
            log.error(message, component, count, exc_info=error)
