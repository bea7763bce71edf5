"""Keeps space free on the volume that the SQLite database shares with the journal."""

import shutil
from pathlib import Path

from sqlalchemy import Connection

from exporters.triage.store.database import Database
from exporters.triage.store.eviction import evict_data, measure_usage

MIN_RETAINED_FRACTION = 1 / 8
"""The store retains this fraction of `min_free_bytes` even if other files fill the volume."""
PAGES_PER_STEP = 256


def ensure_free_space(database: Database, directory: Path, min_free_bytes: int) -> int:
    """Evict data and shrink the file until `min_free_bytes` are free. Return the estimated bytes evicted."""
    if get_free_bytes(directory) >= min_free_bytes:
        return 0
    _shrink_file(database, directory)
    with database.begin_read() as connection:
        usage = measure_usage(connection)
    missing_bytes = min_free_bytes - get_free_bytes(directory)
    max_bytes = max(sum(usage) - missing_bytes, int(min_free_bytes * MIN_RETAINED_FRACTION))
    if max_bytes >= sum(usage):
        return 0
    evict_data(database, usage, max_bytes)
    _shrink_file(database, directory)
    return sum(usage) - max_bytes


def get_free_bytes(directory: Path) -> int:
    return shutil.disk_usage(directory).free


def _shrink_file(database: Database, directory: Path) -> None:
    """Return the unused pages and the write-ahead log to the file system, in steps that need little space."""
    with database.lock_for_maintenance() as connection:
        _run_pragma(connection, "wal_checkpoint(TRUNCATE)")
        free_pages = _run_pragma(connection, "freelist_count")
        used_bytes = (_run_pragma(connection, "page_count") - free_pages) * _run_pragma(connection, "page_size")
        if _run_pragma(connection, "auto_vacuum"):
            for _ in range(0, free_pages, PAGES_PER_STEP):
                # `execute` would stop after the first page.
                connection.connection.executescript(
                    f"PRAGMA incremental_vacuum({PAGES_PER_STEP}); PRAGMA wal_checkpoint(TRUNCATE)"
                )
        elif free_pages and get_free_bytes(directory) > 1.1 * used_bytes:
            # A file from release 0.1.0 must be rewritten once, which needs space for a copy of its data.
            connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
            connection.exec_driver_sql("VACUUM")
            _run_pragma(connection, "wal_checkpoint(TRUNCATE)")


def _run_pragma(connection: Connection, pragma: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {pragma}").scalar_one())
