"""The storage directory: its lock, and the division of `max_size_mib` among its users."""

import fcntl
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from collector.config import StorageOptions
from collector.delivery.sampling_worker import SamplingWorker
from collector.errors import UserError
from collector.exporter import Signal
from collector.support.files import sync_directory

MIB = 1024 * 1024
CURSOR_SUFFIX = ".cursor"


class Storage:
    def __init__(self, options: StorageOptions, signals: Sequence[Signal]) -> None:
        """`signals` has the signal of each pipeline."""
        self.signals = signals
        self.directory = options.directory
        self.fsync = options.fsync
        total_bytes = options.max_size_mib * MIB
        self.sampling_workers: dict[str, SamplingWorker] = {}
        """By exporter id."""
        self._queue_bytes = total_bytes * 3 // 4
        self.store_bytes = total_bytes // 8
        """The limit of a state store, apart from its held spans."""
        self.rejected_bytes = total_bytes // 16
        self.exporter_bytes = total_bytes // 16
        """The combined limit of the queues that exporters store themselves."""
        self.segment_bytes = min(self.journal_bytes // 16, 16 * MIB)
        try:
            self._lock_fd = os.open(self.ensure_directory() / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock_fd)
            raise UserError(
                f"another spantriage is using {self.directory}. Stop it, or set service.storage.directory"
            ) from None
        except OSError as error:
            raise self.build_user_error(error) from None
        disk_bytes = shutil.disk_usage(self.directory).total
        self._reserved_bytes = min(disk_bytes // 8, 64 * MIB)
        self.checkpoint_bytes = min(self.journal_bytes // 4, disk_bytes // 8, 192 * MIB)
        """The journal bytes after the last checkpoint at which the next one is due immediately."""
        self.min_free_bytes = self._reserved_bytes + 2 * self.checkpoint_bytes
        """The disk space that the journal needs while its backends are healthy."""
        self.max_sampling_bytes = min(self._queue_bytes // 4, disk_bytes // 8)
        """The combined limit of the sampling stores."""
        self.queue_sizes: dict[str, int] = {}
        """The bytes of each pipeline's journal and deferred requests, which share `journal_bytes`."""

    @property
    def journal_bytes(self) -> int:
        """The limit of all journals combined. Sampling stores reduce it by their size."""
        return self._queue_bytes - sum(worker.used_bytes for worker in self.sampling_workers.values())

    def ensure_directory(self, *names: str) -> Path:
        """Return a subdirectory, creating it with mode 0700 if necessary."""
        path = self.directory
        path.mkdir(0o700, parents=True, exist_ok=True)
        for name in names:
            path /= encode_file_name(name)
            if not path.is_dir():
                path.mkdir(0o700)
                sync_directory(path.parent)
        return path

    def build_user_error(self, error: OSError) -> UserError:
        path = error.filename or self.directory
        return UserError(f"cannot use {path}: {error.strerror}. Fix that, or set service.storage.directory")

    def get_optional_backlog_bytes(self, signal: Signal) -> int:
        """The backlog limit of an exporter with `required: false`. Such backlogs total at most half of the journal."""
        if signal == "traces":
            return self._queue_bytes // 3 // self.signals.count("traces")
        return self._queue_bytes // 6 // (len(self.signals) - self.signals.count("traces"))

    def has_disk_space(self, request_bytes: int) -> bool:
        """Excludes a reserve for the checkpoint, without which no journal segment could be deleted."""
        stats = os.fstatvfs(self._lock_fd)
        return stats.f_bavail * stats.f_frsize > request_bytes + self._reserved_bytes

    def close(self) -> None:
        os.close(self._lock_fd)


def encode_file_name(component_id: str) -> str:
    return quote(component_id, safe="")
