"""Returns to the system the memory that start-up or a burst of requests has freed."""

import threading
import time

from collector.support.runtime import release_free_memory

_CHECK_INTERVAL_SECONDS = 5.0
_MAX_IDLE_CPU_SECONDS = 0.05
"""A process that uses less CPU time than this between two checks is idle."""


def start_idle_memory_release() -> None:
    """Call after `tune_allocator`, since this starts a thread."""
    threading.Thread(target=_release_while_idle, name="idle-memory-release", daemon=True).start()


def _release_while_idle() -> None:
    """Under load, released pages would only be faulted in again."""
    while True:
        cpu_seconds = time.process_time()
        time.sleep(_CHECK_INTERVAL_SECONDS)
        if time.process_time() - cpu_seconds < _MAX_IDLE_CPU_SECONDS:
            release_free_memory()
