"""Appends, syncs, reads and deletes journal records."""

from bisect import bisect_right
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock

from msgspec import structs

from collector.errors import UserError
from collector.journal.deleter import SegmentDeleter
from collector.journal.record import FORMAT_VERSION, JournalOffset, Record, encode_record
from collector.journal.segment import Segment, list_segments
from collector.journal.writer import SegmentWriter
from collector.support.files import replace_file
from collector.support.metrics import MetricsRegistry
from collector.support.worker_thread import WorkerThread

_CACHE_BYTES = 8 * 1024 * 1024
"""The size of the cache of the newest records, which spares an exporter without a backlog from reading the disk."""
_RECORD_OVERHEAD_BYTES = 400

type _PendingWrite = tuple[Segment, list[bytes]]


class Journal:
    """Any thread may append and flush. The other methods are for the event loop."""

    def __init__(
        self, directory: Path, registry: MetricsRegistry, *, segment_bytes: int, fsync: bool, min_offset: JournalOffset
    ) -> None:
        """`min_offset` is the highest offset in a cursor or checkpoint. The records before it may have been lost."""
        _check_format(directory, fsync)
        self._directory = directory
        self._segment_bytes = segment_bytes
        self._damage_counter = registry.get_counter(
            "spantriage_journal_damaged_ranges", "Unreadable byte ranges in the journal."
        )
        self._segments = deque(list_segments(directory, self._damage_counter))
        if self._segments:
            next_position = max(segment.end_position for segment in self._segments) + 1
            stored_end = self._segments[-1].find_end_offset()._replace(position=next_position)
            min_offset = JournalOffset(*map(max, min_offset, stored_end, strict=True))
        self.end = self.durable = min_offset
        self.size = sum(segment.size for segment in self._segments)
        self.on_durable: Callable[[], None] = lambda: None
        self._active_segment: Segment | None = None
        self._writer = SegmentWriter(segment_bytes, fsync=fsync)
        self._notified_offset = self.durable
        self._state_lock = Lock()
        """Guards the segment list, the pending writes and the cache. It is never held during I/O."""
        self._io_lock = Lock()
        """Guards the writer. Reads hold it too: a buffered read during a direct write could cache a stale page."""
        self._thread = WorkerThread("journal")
        self._deleter = SegmentDeleter()
        self._pending_writes: deque[_PendingWrite] = deque()
        self._cache: OrderedDict[int, tuple[Record, JournalOffset]] = OrderedDict()
        self._cached_bytes = 0

    def append(self, record: Record) -> None:
        cached_record = structs.replace(record, taken=b"")
        with self._state_lock:
            offset, segment = self.end, self._active_segment
            end = offset.skip_record(record)
            if segment is None or segment.size >= self._segment_bytes:
                segment = self._active_segment = Segment(self._directory, offset, self._damage_counter)
                self._segments.append(segment)
            segment.size += end.position - offset.position
            self.size += end.position - offset.position
            if not self._pending_writes or self._pending_writes[-1][0] is not segment:
                self._pending_writes.append((segment, []))
            self._pending_writes[-1][1].extend(encode_record(record, offset.position))
            self.end = end

            self._cache[offset.position] = (cached_record, end)
            self._cached_bytes += cached_record.size + _RECORD_OVERHEAD_BYTES
            while self._cached_bytes > _CACHE_BYTES:
                self._evict_oldest_record()

    def flush_records(self, target: JournalOffset) -> None:
        """Block until `target` is durable. Call `notify_durable` afterwards.

        Concurrent callers share one write. After an `OSError`, the next call retries the unwritten records.
        """
        with self._io_lock:
            if self.durable >= target:
                return
            with self._state_lock:
                writes, self._pending_writes, end = self._pending_writes, deque(), self.end
            try:
                while writes:
                    self._writer.append(writes[0][0].path, writes[0][1])
                    writes.popleft()
            except OSError:
                with self._state_lock:
                    self._pending_writes.extendleft(reversed(writes))
                raise
            self.durable = end

    def notify_durable(self) -> None:
        """Call `on_durable` if records have become durable since its last call."""
        if (durable := self.durable) is not self._notified_offset:
            self._notified_offset = durable
            self.on_durable()

    async def sync(self) -> None:
        """Run `flush_records` for every appended record, on the journal's thread."""
        if self.durable < (target := self.end):
            await self._thread.run_job(partial(self.flush_records, target), self.notify_durable)

    async def read_batch(
        self, offset: JournalOffset, max_bytes: int, *, with_payloads: bool = True
    ) -> tuple[list[Record], JournalOffset]:
        """Return durable records from `offset`, up to `max_bytes` but at least one, and the offset after them.

        `taken` is always empty. If `with_payloads` is false, `passed` and `released` may be empty too.
        """
        durable = self.durable
        with self._state_lock:
            if offset.position in self._cache:
                return _collect_batch(self._iter_cached_records(offset, durable), max_bytes, durable)
        cleared_fields = dict.fromkeys(("taken",) if with_payloads else ("taken", "passed", "released"), b"")
        stored_records = (
            (structs.replace(record, **cleared_fields), next_offset)
            for record, next_offset in _iter_stored_records(list(self._segments), offset, durable)
        )

        def read_records() -> tuple[list[Record], JournalOffset]:
            with self._io_lock:
                return _collect_batch(stored_records, max_bytes, durable)

        return await self._thread.run_job(read_records)

    def iter_records(self, position: int) -> Iterator[Record]:
        """Yield every durable record from `position`, with blocking I/O."""
        return (
            record for record, _ in _iter_stored_records(list(self._segments), JournalOffset(position), self.durable)
        )

    def find_segment_start(self, max_bytes: int) -> JournalOffset:
        """The start of the oldest segment within `max_bytes` of the end, or else of the newest segment."""
        with self._state_lock:
            starts = [segment.start for segment in self._segments if segment.start <= self.durable] or [self.durable]
        return next((start for start in starts if self.end.position - start.position <= max_bytes), starts[-1])

    def delete_records(self, exported_position: int, checkpoint_position: int) -> None:
        """Delete the segments that end before both positions."""
        end_position = min(exported_position, checkpoint_position, self.durable.position)
        with self._state_lock:
            while self._cache and next(iter(self._cache)) < exported_position:
                self._evict_oldest_record()
            while self._segments and self._segments[0].end_position <= end_position:
                segment = self._segments.popleft()
                self.size -= segment.size
                if segment is self._active_segment:
                    self._active_segment = None
                self._thread.submit_job(partial(self._release_segment, segment.path))

    def close(self) -> None:
        self.on_durable = lambda: None
        self._thread.close()
        self._deleter.close()
        self._writer.close()

    def _release_segment(self, path: Path) -> None:
        """Runs on the journal's thread, and so after every read that may need the file."""
        with self._io_lock, suppress(OSError):
            if self._writer.path == path:
                self._writer.close()
        self._deleter.delete_file(path)

    def _iter_cached_records(
        self, offset: JournalOffset, durable: JournalOffset
    ) -> Iterator[tuple[Record, JournalOffset]]:
        while offset < durable:
            record, offset = self._cache[offset.position]
            yield record, offset

    def _evict_oldest_record(self) -> None:
        record, _ = self._cache.popitem(last=False)[1]
        self._cached_bytes -= record.size + _RECORD_OVERHEAD_BYTES


def _iter_stored_records(
    segments: list[Segment], offset: JournalOffset, durable: JournalOffset
) -> Iterator[tuple[Record, JournalOffset]]:
    # The padding of a segment overlaps the positions of the next segment's first records.
    first_index = max(bisect_right(segments, offset.position, key=lambda segment: segment.start.position) - 1, 0)
    for segment in segments[first_index:]:
        if offset.position <= segment.end_position and segment.start < durable:
            try:
                yield from segment.iter_records(offset, durable.position)
            except FileNotFoundError:
                segment.report_damage(0, segment.size)


def _collect_batch(
    entries: Iterator[tuple[Record, JournalOffset]], max_bytes: int, durable: JournalOffset
) -> tuple[list[Record], JournalOffset]:
    records: list[Record] = []
    end_offset = durable
    for record, next_offset in entries:
        max_bytes -= record.size + _RECORD_OVERHEAD_BYTES
        if records and max_bytes < 0:
            return records, end_offset
        records.append(record)
        end_offset = next_offset
    return records, durable


def _check_format(directory: Path, fsync: bool) -> None:
    format_path = directory / "format"
    if not format_path.exists():
        replace_file(format_path, b"%d\n" % FORMAT_VERSION, fsync=fsync)
    elif (version := format_path.read_bytes().strip()).isdigit() and int(version) != FORMAT_VERSION:
        raise UserError(
            f"{directory} has format {int(version)}, from a newer spantriage; this one reads format {FORMAT_VERSION}"
        )
