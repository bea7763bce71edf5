"""The time source of the engine."""

import time


class EngineClock:
    """Monotonic seconds that do not advance while the pipeline is stopped, so that downtime closes no run."""

    def __init__(self) -> None:
        self.resume_from(0.0)

    def now(self) -> float:
        return time.monotonic() + self._offset

    def resume_from(self, engine_time: float) -> None:
        self._offset = engine_time - time.monotonic()
