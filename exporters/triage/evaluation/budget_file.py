"""An hourly budget that a restart does not reset."""

import asyncio
from contextlib import suppress
from pathlib import Path

import msgspec

from collector.evaluation.budget import HourlyBudget
from collector.support.files import replace_file


class StoredBudget:
    def __init__(self, path: Path, limit: int | None) -> None:
        self._path = path
        self._write_lock = asyncio.Lock()
        call_times = []
        with suppress(FileNotFoundError, msgspec.DecodeError):
            call_times = msgspec.msgpack.decode(path.read_bytes(), type=list[float])
        self._budget = HourlyBudget(limit, call_times)

    async def try_acquire(self) -> bool:
        """The call is stored before it is made, so that a crash cannot exceed the limit."""
        if not self._budget.try_acquire():
            return False
        if self._budget.call_times:
            async with self._write_lock:
                content = msgspec.msgpack.encode(list(self._budget.call_times))
                await asyncio.to_thread(replace_file, self._path, content, fsync=False)
        return True
