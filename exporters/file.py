"""Appends requests to a file as OTLP/JSON, one per line."""

import asyncio
import os
import stat
import threading
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Literal

from collector.errors import UserError
from collector.exporter import Batch, Exporter, ExporterContext, RetryLater
from collector.support.files import open_owner_only
from collector.support.filter_options import FilterOptions
lazy from collector.otlp.json_codec import encode_json_request
lazy from collector.otlp.json_limits import is_valid_json

REQUEST_PREFIX = b'{"resource'
SCAN_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class FileOptions(FilterOptions):
    path: Path
    format: Literal["json"] = "json"

    def get_destination(self) -> str:
        return str(self.path)


class FileExporter(Exporter):
    """Opens the file for each request, so that it can be rotated by moving it."""

    Options = FileOptions
    options: FileOptions

    def __init__(self, options: FileOptions, context: ExporterContext) -> None:
        super().__init__(options, context)
        self._write_lock = threading.Lock()

    async def start(self) -> None:
        try:
            await asyncio.to_thread(self._repair_last_line)
        except OSError as error:
            raise UserError(self._format_error(error)) from None

    async def export(self, batch: Batch) -> None:
        try:
            await asyncio.to_thread(self._append_batch, batch)
        except OSError as error:
            raise RetryLater(self._format_error(error)) from None

    def _format_error(self, error: OSError) -> str:
        return f"cannot write {self.options.path}: {error.strerror}"

    def _open_file(self, mode: str) -> FileIO:
        self.options.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        return FileIO(self.options.path, mode, opener=open_owner_only)

    def _repair_last_line(self) -> None:
        """Remove a partial request left by a crash: it is redelivered, and the fragment would break parsing."""
        with self._open_file("a+") as file:
            if not _is_regular_file(file) or not (tail := _read_unterminated_line(file)):
                return
            if REQUEST_PREFIX.startswith(tail[: len(REQUEST_PREFIX)]) and not is_valid_json(tail):
                file.truncate(file.seek(-len(tail), os.SEEK_END))
            else:
                file.write(b"\n")

    def _append_batch(self, batch: Batch) -> None:
        unwritten = memoryview(encode_json_request(batch.signal, batch.payload) + b"\n")
        with self._write_lock, self._open_file("a") as file:
            original_size = file.tell() if _is_regular_file(file) else None
            try:
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
                if original_size is not None and self.context.fsync:
                    os.fsync(file.fileno())
            except OSError:
                if original_size is not None:
                    file.truncate(original_size)
                raise


def _is_regular_file(file: FileIO) -> bool:
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def _read_unterminated_line(file: FileIO) -> bytes:
    chunks: list[bytes] = []
    end = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(0, end - SCAN_CHUNK_BYTES))
        _, line_break, chunk = file.read(end - start).rpartition(b"\n")
        chunks.append(chunk)
        end = 0 if line_break else start
    return b"".join(reversed(chunks))
