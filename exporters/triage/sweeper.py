"""Decides when retention, the size limit and the free space of the volume are enforced."""

import logging
import threading

from collector.exporter import ExporterContext
from collector.support.backoff import Clock
from collector.support.rate_limited_logger import RateLimitedLogger
from exporters.triage.options import TriageOptions
from exporters.triage.store import notifications, retention, volume
from exporters.triage.store.database import Database

log = logging.getLogger(__name__)

MIB = 1024 * 1024
MAX_INTERVAL_SECONDS = 60.0
TRIGGER_FRACTION = 0.1
"""A limit is also enforced each time this fraction of it has been received, measured before compression."""


class Sweeper:
    def __init__(self, database: Database, options: TriageOptions, context: ExporterContext) -> None:
        self.interval_seconds = min(
            MAX_INTERVAL_SECONDS, max(min(options.retention.spans, options.retention.records) / 2, 0.5)
        )
        self._database = database
        self._limits = retention.Limits(
            max_span_age_ms=int(options.retention.spans * 1000),
            max_record_age_ms=int(options.retention.records * 1000),
            max_bytes=options.max_size_mib * MIB,
        )
        self._has_notifier = options.notify is not None
        self._directory = context.directory
        self._min_free_bytes = 0 if options.database else context.min_free_bytes
        self._logger = RateLimitedLogger(log, f"exporter {context.id}", Clock())
        self._lock = threading.RLock()
        self._bytes_since_sweep = self._bytes_since_volume_check = 0

    def count_received(self, byte_count: int) -> None:
        self._bytes_since_sweep += byte_count
        self._bytes_since_volume_check += byte_count
        if self._bytes_since_sweep > self._limits.max_bytes * TRIGGER_FRACTION:
            self.run_sweep()
        elif self._bytes_since_volume_check > self._min_free_bytes * TRIGGER_FRACTION:
            self._check_volume()

    def run_sweep(self) -> None:
        with self._lock:
            self._bytes_since_sweep = 0
            self._check_volume()
            retention.enforce_limits(self._database, self._limits)
        if not self._has_notifier:
            with self._database.begin_write() as connection:
                notifications.delete_unclaimed(connection)

    def _check_volume(self) -> None:
        with self._lock:
            self._bytes_since_volume_check = 0
            if evicted_bytes := volume.ensure_free_space(self._database, self._directory, self._min_free_bytes):
                self._logger.log_problem(
                    "volume",
                    f"less than {self._min_free_bytes / MIB:.0f} MiB were free in {self._directory}; evicted about"
                    f" {evicted_bytes / MIB:.1f} MiB of the oldest data. Enlarge the volume or lower max_size_mib",
                )
