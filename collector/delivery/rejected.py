"""Stores permanently rejected items as OTLP requests that `spantriage send` can replay."""

import logging
import os
import threading
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from urllib.parse import quote

from collector.exporter import Signal
from collector.support.backoff import Clock
from collector.support.files import replace_file
from collector.support.metrics import MetricsRegistry
from collector.support.rate_limited_logger import RateLimitedLogger

log = logging.getLogger(__name__)

MIN_FILE_BYTES = 4096
"""The minimum accounted size of a file, which also bounds the file count."""


class RejectedStore:
    """Files named `<directory>/<exporter>/<time>-<n>.<signal>.pb`. The oldest are deleted above `max_bytes`."""

    def __init__(self, directory: Path, max_bytes: int, registry: MetricsRegistry) -> None:
        self.directory = directory
        self._lost_files = registry.get_counter(
            "spantriage_rejected_lost_files",
            "Rejected requests that were not written to rejected/, or were evicted.",
            ["reason"],
        )
        self._max_bytes = max_bytes
        self._sequence_numbers = count(1)
        self._files: deque[tuple[Path, int]] = deque()
        self._total_bytes = 0
        self._lock = threading.Lock()
        self._logger = RateLimitedLogger(log, str(directory), Clock())
        self._scan_directory()

    def store_request(self, exporter_id: str, signal: Signal, payload: bytes) -> Path | None:
        """Write `payload` with blocking I/O. If that fails, log and count the error, and return None."""
        with self._lock:
            try:
                path = self._allocate_path(exporter_id, signal, len(payload))
                replace_file(path, payload)
            except OSError as error:
                self._report_write_failure(error)
                return None
            self._track_file(path, len(payload))
            return path

    def move_request(self, exporter_id: str, signal: Signal, source_path: Path, size: int) -> None:
        """Move a request file into the store. If that fails, log and count the error."""
        with self._lock:
            try:
                self._track_file(source_path.rename(self._allocate_path(exporter_id, signal, size)), size)
            except OSError as error:
                self._report_write_failure(error)

    def _allocate_path(self, exporter_id: str, signal: Signal, size: int) -> Path:
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}-{next(self._sequence_numbers)}.{signal}.pb"
        path = self.directory / quote(exporter_id, safe="") / name
        self._evict_files(size)
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        return path

    def _report_write_failure(self, error: OSError) -> None:
        self._lost_files.labels("write_failed").inc()
        self._logger.log_problem("write", f"cannot store a rejected request: {error.strerror}", logging.ERROR)

    def _scan_directory(self) -> None:
        """Runs at startup, and after an operator has deleted replayed files."""
        self._files.clear()
        self._total_bytes = 0
        for path in sorted(self.directory.glob("*/*.pb"), key=os.path.basename):
            with suppress(FileNotFoundError):
                self._track_file(path, path.stat().st_size)

    def _track_file(self, path: Path, size: int) -> None:
        self._files.append((path, max(size, MIN_FILE_BYTES)))
        self._total_bytes += max(size, MIN_FILE_BYTES)

    def _evict_files(self, size: int) -> None:
        """The newest request is stored even if it alone exceeds `max_bytes`."""
        target_bytes = self._max_bytes - max(size, MIN_FILE_BYTES)
        if self._total_bytes > target_bytes and not (self._files and self._files[-1][0].exists()):
            self._scan_directory()
        while self._files and self._total_bytes > target_bytes:
            path, file_bytes = self._files.popleft()
            self._total_bytes -= file_bytes
            with suppress(OSError):
                path.unlink()
                self._lost_files.labels("evicted").inc()
                self._logger.log_problem("full", f"size exceeds {self._max_bytes} bytes; deleting the oldest files")
