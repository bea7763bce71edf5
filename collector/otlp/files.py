"""Reads files, directories and standard input as OTLP requests."""

import io
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from collector.errors import UserError
from collector.exporter import SIGNALS, Signal
from collector.otlp.file_formats import SUPPORTED_FORMATS, DocumentError, Format
from collector.otlp.gunzip import GZIP_ERRORS, open_gzip
from collector.otlp.json_array_stream import iter_numbered_lines
from collector.otlp.json_stream import decode_json_lines
from collector.support.terminal import escape_unprintable

_log = logging.getLogger(__name__)

LABELS_FILE = "labels.jsonl"
TRANSCRIPTS_FILE = "transcripts.jsonl"
"""`spantriage export` writes these two beside the traces, so they are skipped in a directory."""

_BUFFER_BYTES = 1024 * 1024
_MAX_REPORTED_ERRORS = 10
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".protobuf", ".otlp")
_GZIP_MAGIC = b"\x1f\x8b"

type ProgressCallback = Callable[[int], None]


@dataclass(frozen=True, slots=True)
class FileRequest:
    signal: Signal
    payload: bytes
    """An export request in protobuf. As with a request from a receiver, the consumer must validate it."""
    origin: str
    """The file name, with the line number for JSON."""


def read_requests(paths: Sequence[str], on_progress: ProgressCallback | None = None) -> Iterator[FileRequest]:
    """Yield every readable request in order, then raise `UserError` if any input was unreadable.

    `on_progress` receives the number of bytes read since its previous call.
    """
    messages: list[str] = []
    error_count = 0
    for path in _expand_paths(paths):
        for result in _read_file(path, on_progress):
            if isinstance(result, FileRequest):
                yield result
            elif (error_count := error_count + 1) <= _MAX_REPORTED_ERRORS:
                messages.append(str(result))
    if error_count > _MAX_REPORTED_ERRORS:
        messages.append(f"and {error_count - _MAX_REPORTED_ERRORS} more")
    if messages:
        raise UserError("\n".join(messages))


def get_total_size(paths: Sequence[str]) -> int:
    """Return the total that `on_progress` will report, excluding standard input."""
    return sum(path.stat().st_size for path in _expand_paths(paths) if path)


def _expand_paths(paths: Sequence[str]) -> list[Path | None]:
    """None represents standard input."""
    files: list[Path | None] = []
    for path in paths:
        if path == "-":
            files.append(None)
        elif os.path.isdir(path):
            files += _list_input_files(Path(path))
        elif os.path.exists(path):
            files.append(Path(path))
        else:
            raise UserError(f"cannot read {path}: no such file or directory")
    return files


def _list_input_files(directory: Path) -> list[Path]:
    def raise_user_error(error: OSError) -> None:
        raise UserError(f"cannot read {error.filename}: {error.strerror}")

    files = []
    for parent, subdirectories, names in directory.walk(on_error=raise_user_error):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        files += [parent / name for name in names if not name.startswith(".") and _is_input_file(name)]
    if not files:
        raise UserError(f"{directory} contains no file that ends in {', '.join(_SUFFIXES)}, with or without .gz")
    return sorted(file for file in files if file.is_file())


def _is_input_file(name: str) -> bool:
    return name not in (LABELS_FILE, TRANSCRIPTS_FILE) and name.lower().removesuffix(".gz").endswith(_SUFFIXES)


def _read_file(path: Path | None, on_progress: ProgressCallback | None) -> Iterator[FileRequest | UserError]:
    name = str(path or "standard input")
    result = None
    try:
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
            for result in _read_stream(io.BufferedReader(_ProgressReader(file, on_progress), _BUFFER_BYTES), name):
                yield result
    except GZIP_ERRORS:
        yield UserError(f"{name}: the gzip data is corrupt or truncated")
    except OSError as error:
        yield UserError(f"cannot read {name}: {error.strerror}")
    else:
        if result is None:
            _log.warning("%s contains no request", escape_unprintable(name))


def _read_stream(stream: io.BufferedReader[Any], name: str) -> Iterator[FileRequest | UserError]:
    if stream.peek().startswith(_GZIP_MAGIC):
        stream = io.BufferedReader(open_gzip(stream), _BUFFER_BYTES)
    head = stream.peek()[:4096]
    # The first tag of a protobuf request is the line feed byte. Unlike in JSON, a control byte soon follows it.
    # ESC is excluded because it occurs in colored console output.
    if head.startswith(b"\n") and re.search(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]", head):
        yield FileRequest(_get_protobuf_signal(name), stream.read(), name)
        return
    with io.TextIOWrapper(stream, json.detect_encoding(head), errors="replace", newline="\n") as text:
        yield from _read_json(text, name)


def _read_json(text: TextIO, name: str) -> Iterator[FileRequest | UserError]:
    """Text in an unknown format is reported once per file, unless it is program output between console spans."""
    formats: set[Format] = set()
    first_unknown_message, unknown_count = "", 0
    for line_number, result in decode_json_lines((number, line.encode()) for number, line in iter_numbered_lines(text)):
        origin = f"{name}, line {line_number}"
        if not isinstance(result, DocumentError):
            formats.add(result.source_format)
            yield FileRequest(result.signal, result.payload, origin)
        elif result.is_known_format:
            yield UserError(f"{origin}: {result.message}")
        else:
            first_unknown_message = first_unknown_message or f"{origin}: {result.message}"
            unknown_count += 1
    if not unknown_count or Format.CONSOLE in formats:
        return
    if not formats:
        yield UserError(f"{first_unknown_message}. The supported formats are {SUPPORTED_FORMATS}")
    else:
        yield UserError(first_unknown_message + f" (and {unknown_count - 1} more in this file)" * (unknown_count > 1))


def _get_protobuf_signal(name: str) -> Signal:
    """Protobuf does not identify its message type, so the signal comes from a file name such as `a.logs.pb`."""
    return next((signal for signal in SIGNALS if f".{signal}.pb" in os.path.basename(name)), "traces")


class _ProgressReader(io.RawIOBase):
    def __init__(self, file: Any, on_progress: ProgressCallback | None) -> None:
        self._file = file
        self._on_progress = on_progress

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count: int = self._file.readinto(buffer)
        if self._on_progress:
            self._on_progress(byte_count)
        return byte_count
