"""One file of a journal, named after its start offset."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import Counter

from collector.journal.record import END_MARKER, MAGIC, JournalOffset, Record, read_record

log = logging.getLogger(__name__)

BLOCK_BYTES = 4096

_FILE_NAME = re.compile(r"(\d{20})-(\d+)-(\d+)\.log")


class Segment:
    def __init__(self, directory: Path, start: JournalOffset, damage_counter: Counter, size: int | None = None) -> None:
        """`size` is given for an existing file, and includes its end marker and padding."""
        self.path = directory / f"{start.position:020}-{start.item_count}-{start.event_count}.log"
        self.start = start
        self.size = size or 0
        self._expects_end_marker = size is not None
        self._damage_counter = damage_counter
        self._reported_file_positions: set[int] = set()

    @property
    def end_position(self) -> int:
        return self.start.position + self.size

    def iter_records(self, offset: JournalOffset, end_position: int) -> Iterator[tuple[Record, JournalOffset]]:
        """Yield each valid record from `offset` to `end_position`, with the offset after it."""
        base, end_position = self.start.position, min(end_position, self.end_position)
        offset = max(offset, self.start)
        with self.path.open("rb") as file:
            file.seek(offset.position - base)
            while offset.position < end_position:
                if record := read_record(file, offset.position, end_position - offset.position):
                    offset = offset.skip_record(record)
                    yield record, offset
                    continue
                file_position = file.seek(offset.position - base)
                remainder = file.read(end_position - offset.position)
                if remainder.rstrip(b"\0") == END_MARKER:
                    return
                skipped_bytes = 0
                while (skipped_bytes := remainder.find(MAGIC, skipped_bytes + 1)) > 0:
                    file.seek(file_position + skipped_bytes)
                    if read_record(file, offset.position + skipped_bytes, len(remainder) - skipped_bytes):
                        break
                self.report_damage(file_position, len(remainder) if skipped_bytes < 0 else skipped_bytes)
                if skipped_bytes < 0:
                    return
                offset = offset._replace(position=base + file.seek(file_position + skipped_bytes))
        if self._expects_end_marker:
            self.report_damage(self.size, 0)

    def find_end_offset(self) -> JournalOffset:
        """The offset after the last valid record."""
        return max((offset for _, offset in self.iter_records(self.start, self.end_position)), default=self.start)

    def report_damage(self, file_position: int, length: int) -> None:
        if file_position not in self._reported_file_positions:
            self._reported_file_positions.add(file_position)
            self._damage_counter.inc()
            detail = f"{length} bytes are unreadable" if length else "the file is truncated"
            log.warning("%s is damaged at byte %d: %s. All valid records are kept", self.path, file_position, detail)


def list_segments(directory: Path, damage_counter: Counter) -> list[Segment]:
    return [
        Segment(directory, JournalOffset(*map(int, match.groups())), damage_counter, path.stat().st_size)
        for path in sorted(directory.iterdir())
        if (match := _FILE_NAME.fullmatch(path.name))
    ]
