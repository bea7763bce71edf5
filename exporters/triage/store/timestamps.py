"""Stored timestamps: milliseconds since the Unix epoch."""

import time
from datetime import datetime

from collector.records import rfc3339

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
MAX_TIMESTAMP = 253_402_300_799_000


def get_current_time() -> int:
    return time.time_ns() // 1_000_000


def convert_datetime(value: datetime) -> int:
    return min(max(round(value.timestamp() * 1000), 0), MAX_TIMESTAMP)


def clamp_timestamp(text: str, received: int) -> int:
    """Parse `text`, or return `received` if it is over an hour later: such a row would sort first and never expire."""
    timestamp = convert_datetime(datetime.fromisoformat(text))
    return timestamp if timestamp <= received + HOUR_MS else received


def format_timestamp(timestamp: int) -> str:
    return rfc3339(timestamp * 1_000_000)


def format_optional_timestamp(timestamp: int | None) -> str | None:
    return None if timestamp is None else format_timestamp(timestamp)
