"""Appends to segments with direct I/O: copying into the page cache would multiply the journal's CPU cost."""

import errno
import mmap
import os
from pathlib import Path

from collector.journal.record import END_MARKER
from collector.journal.segment import BLOCK_BYTES
from collector.support.files import sync_directory

_BUFFER_BYTES = 2 * 1024 * 1024
_MAX_PREALLOCATION_BYTES = 256 * 1024
_sync_data = getattr(os, "fdatasync", os.fsync)
"""macOS has no `fdatasync`."""


class SegmentWriter:
    """Not thread-safe. After an `OSError`, the same append can be retried."""

    def __init__(self, segment_bytes: int, *, fsync: bool) -> None:
        self.path: Path | None = None
        self._fsync = fsync
        self._preallocation_bytes = min(segment_bytes // 16, _MAX_PREALLOCATION_BYTES) if fsync else 0
        """A small write that extends the file is padded to this size: syncing an overwrite costs half as much."""
        self._buffer = memoryview(mmap.mmap(-1, _BUFFER_BYTES + BLOCK_BYTES, flags=mmap.MAP_PRIVATE))
        self._fd = -1
        self._file_position = self._file_size = 0
        self._tail = b""
        """The content of the last, partial block, which direct I/O must rewrite in full."""

    def append(self, path: Path, parts: list[bytes]) -> None:
        if path is not self.path:
            self._open_segment(path)
        buffer, file_position, buffered_bytes = self._buffer, self._file_position, 0
        for part in (self._tail, *parts):
            remainder = memoryview(part)
            while buffered_bytes + len(remainder) >= _BUFFER_BYTES:
                free_bytes = _BUFFER_BYTES - buffered_bytes
                buffer[buffered_bytes:_BUFFER_BYTES], remainder = remainder[:free_bytes], remainder[free_bytes:]
                self._write_blocks(buffer[:_BUFFER_BYTES], file_position)
                file_position, buffered_bytes = file_position + _BUFFER_BYTES, 0
            buffer[buffered_bytes : buffered_bytes + len(remainder)] = remainder
            buffered_bytes += len(remainder)
        write_bytes = buffered_bytes + len(END_MARKER)
        if file_position + write_bytes > self._file_size and write_bytes < self._preallocation_bytes // 4:
            write_bytes = self._preallocation_bytes
        write_bytes += -write_bytes % BLOCK_BYTES
        buffer[buffered_bytes:write_bytes] = END_MARKER.ljust(write_bytes - buffered_bytes, b"\0")
        self._write_blocks(buffer[:write_bytes], file_position)
        if self._fsync:
            _sync_data(self._fd)
        aligned_bytes = buffered_bytes - buffered_bytes % BLOCK_BYTES
        self._file_size = max(self._file_size, file_position + write_bytes)
        self._file_position, self._tail = file_position + aligned_bytes, bytes(buffer[aligned_bytes:buffered_bytes])

    def close(self) -> None:
        if self.path:
            os.close(self._fd)
        self.path = None

    def _write_blocks(self, blocks: memoryview, file_position: int) -> None:
        if os.pwrite(self._fd, blocks, file_position) < len(blocks):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _open_segment(self, path: Path) -> None:
        self.close()
        path.touch(0o600)
        if self._fsync:
            sync_directory(path.parent)
        try:
            self._fd = os.open(path, os.O_WRONLY | getattr(os, "O_DIRECT", 0))
        except OSError:
            # Not every file system supports direct I/O.
            self._fd = os.open(path, os.O_WRONLY)
        self.path, self._file_position, self._file_size, self._tail = path, 0, 0, b""
