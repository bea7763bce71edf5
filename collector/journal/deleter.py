"""Deletes segment files without delaying the journal's writes."""

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event

from collector.support.worker_thread import WorkerThread

_TRUNCATION_BYTES = 2 * 1024 * 1024


class SegmentDeleter:
    """A file system that discards freed blocks stalls other writes meanwhile, so the blocks are freed in portions."""

    def __init__(self) -> None:
        self._thread = WorkerThread("journal-delete")
        self._closing = Event()

    def delete_file(self, path: Path) -> None:
        """Thread-safe. A file that cannot be deleted now is found again at the next start."""
        self._thread.submit_job(partial(self._unlink_and_truncate, path))

    def close(self) -> None:
        self._closing.set()
        self._thread.close()

    def _unlink_and_truncate(self, path: Path) -> None:
        with suppress(OSError), path.open("r+b", buffering=0) as file:
            path.unlink()
            status = os.fstat(file.fileno())
            # A backup may be a hard link to the same blocks.
            for size in range(0 if status.st_nlink else status.st_size - _TRUNCATION_BYTES, 0, -_TRUNCATION_BYTES):
                start_time = time.monotonic()
                file.truncate(size)
                self._closing.wait(time.monotonic() - start_time)
