"""How long a root waits for spans that other processes have yet to flush."""

from collector.config import RunOptions

SDK_BATCH_SECONDS = 5.0
"""The default delay of the OpenTelemetry SDKs' batch processors."""
_MARGIN_FACTOR = 1.25
_RETENTION_SECONDS = 3600.0
_MAX_SERVICES = 1000

type LateServices = dict[str, tuple[float, float]]
"""By service: the longest delay of a span after its root, and when a late span was last seen."""


class ClosePolicy:
    def __init__(self, options: RunOptions, late_services: LateServices) -> None:
        self.late_services = late_services
        self._options = options

    def get_wait_seconds(self, service: str, now: float, *, has_gap: bool = False) -> float:
        """`has_gap` says that a span or log record of the run is known to be outstanding."""
        delay = SDK_BATCH_SECONDS if has_gap else 0.0
        if self.late_services and (entry := self.late_services.get(service)) and entry[1] + _RETENTION_SECONDS > now:
            delay = max(SDK_BATCH_SECONDS, entry[0] * _MARGIN_FACTOR)
        grace = self._options.grace
        return max(grace, min(grace + delay, self._options.max_hold)) if delay else grace

    def record_delay(self, service: str, delay: float, now: float) -> None:
        """A span came `delay` seconds after its root. No wait could cover a delay over `max_hold`."""
        if self._options.grace < delay <= self._options.max_hold:
            longest, seen_time = self.late_services.pop(service, (0.0, now))
            self.late_services[service] = max(delay, longest if seen_time + _RETENTION_SECONDS > now else 0.0), now
            if len(self.late_services) > _MAX_SERVICES:
                del self.late_services[next(iter(self.late_services))]
