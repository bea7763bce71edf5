"""The journal offset of one exporter, stored in a file."""

import logging
import os
import struct
from pathlib import Path

from xxhash import xxh3_64_digest

from collector.journal.record import JournalOffset
from collector.support.files import replace_file

log = logging.getLogger(__name__)

_OFFSET_FORMAT = struct.Struct("<3Q")


class Cursor:
    """Overwritten without fsync: a cursor that is stale after a power failure only causes duplicate exports."""

    def __init__(self, path: Path) -> None:
        self.path = path
        content = path.read_bytes()
        if content == _append_checksum(content[: _OFFSET_FORMAT.size]):
            self.offset = JournalOffset(*_OFFSET_FORMAT.unpack_from(content))
        else:
            self.offset = JournalOffset()
            log.warning("%s is damaged, so the entire journal is exported again", path)
            os.truncate(path, 0)
        self._fd = os.open(path, os.O_WRONLY)

    @classmethod
    def create(cls, path: Path, offset: JournalOffset, *, fsync: bool) -> Cursor:
        replace_file(path, _append_checksum(_OFFSET_FORMAT.pack(*offset)), fsync=fsync)
        return cls(path)

    def advance_to(self, offset: JournalOffset) -> None:
        if offset > self.offset:
            self.offset = offset
            try:
                os.pwrite(self._fd, _append_checksum(_OFFSET_FORMAT.pack(*offset)), 0)
            except OSError as error:
                log.debug("cannot write %s: %s", self.path, error)

    def close(self) -> None:
        os.close(self._fd)

    def delete(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)


def _append_checksum(content: bytes) -> bytes:
    return content + xxh3_64_digest(content)
