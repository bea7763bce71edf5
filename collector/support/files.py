"""Atomic, durable file writes."""

import os
from pathlib import Path


def open_owner_only(path: str, flags: int) -> int:
    """An `opener` for `open` that creates the file with mode 0600."""
    return os.open(path, flags, 0o600)


def replace_file(path: Path, content: bytes, *, fsync: bool = True) -> None:
    temporary_path = path.with_name(f".{path.name}.tmp")
    try:
        with open(temporary_path, "wb", opener=open_owner_only) as file:
            file.write(content)
            file.flush()
            if fsync:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    if fsync:
        sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    """A new directory entry is durable only after an fsync of the directory."""
    directory_fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(directory_fd)
    finally:
        os.close(directory_fd)
