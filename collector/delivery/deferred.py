"""Stores the items that a backend refuses while it accepts others, so that they are retried outside the queue."""

import asyncio
import re
import time
from collections import deque
from math import inf
from pathlib import Path
from typing import NamedTuple

from collector.delivery.rejected import MIN_FILE_BYTES
from collector.exporter import Batch, RetryOptions
from collector.support.files import replace_file, sync_directory

_FILE_NAME = re.compile(r"\d{20}-(\d+)\.\w+\.pb")
_MAX_INTERVAL_FACTOR = 60
"""Times `retry_on_failure.max_interval`: five minutes by default."""


class DeferredFile(NamedTuple):
    path: Path
    item_count: int
    size: int


class DeferredStore:
    """OTLP requests in files named `<time>-<items>.<signal>.pb`, retried in rotation. A new file is retried first."""

    def __init__(self, directory: Path, options: RetryOptions, *, fsync: bool) -> None:
        self.directory = directory
        self.files: deque[DeferredFile] = deque()
        """In retry order. Excludes a file that is being retried."""
        self.item_count = 0
        self.size = 0
        self._options = options
        self._fsync = fsync
        self._interval: float = options.initial_interval
        self._next_retry_time = 0.0
        for path in sorted(directory.glob("*.pb")):
            if match := _FILE_NAME.fullmatch(path.name):
                self._track_file(path, int(match[1]), path.stat().st_size)

    def get_retry_delay(self) -> float:
        """The seconds until the next retry is due. Infinite if the store is empty."""
        return max(0.0, self._next_retry_time - time.monotonic()) if self.files else inf

    def schedule_retry(self, *, made_progress: bool) -> None:
        options = self._options
        self._next_retry_time = time.monotonic() + (0 if made_progress else self._interval)
        max_interval = options.max_interval * _MAX_INTERVAL_FACTOR
        self._interval = min(options.initial_interval if made_progress else self._interval * 2, max_interval)

    async def store_batch(self, batch: Batch) -> None:
        """Raise `OSError` unless the payload is on disk."""
        path = self.directory / f"{time.time_ns():020}-{batch.count}.{batch.signal}.pb"
        await asyncio.to_thread(self._write_file, path, batch.payload)
        self._track_file(path, batch.count, len(batch.payload))

    def delete_file(self, file: DeferredFile) -> None:
        """`file` was taken from `files`."""
        self.item_count -= file.item_count
        self.size -= file.size
        file.path.unlink(missing_ok=True)

    def _write_file(self, path: Path, payload: bytes) -> None:
        if not self.directory.is_dir():
            self.directory.mkdir(0o700)
            sync_directory(self.directory.parent)
        replace_file(path, payload, fsync=self._fsync)

    def _track_file(self, path: Path, item_count: int, size: int) -> None:
        file = DeferredFile(path, item_count, max(size, MIN_FILE_BYTES))
        self.files.appendleft(file)
        self.item_count += file.item_count
        self.size += file.size
