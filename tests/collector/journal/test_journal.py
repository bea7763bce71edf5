import asyncio
import errno
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.errors import UserError
from collector.journal import Cursor, Journal, JournalOffset, Record, Step, writer
from collector.journal.record import END_MARKER, MAGIC, encode_record
from collector.journal.segment import BLOCK_BYTES
from collector.support.metrics import MetricsRegistry

UNLIMITED_BYTES = 1 << 40


def build_record(index, size=20):
    return Record(Step.ACCEPT_REQUEST, float(index), 1, 0, passed=random.Random(index).randbytes(size))


def open_journal(directory, segment_bytes=1 << 20, min_offset=None, fsync=False):
    return Journal(
        directory, MetricsRegistry(), segment_bytes=segment_bytes, fsync=fsync, min_offset=min_offset or JournalOffset()
    )


def write_records(directory, records, **options):
    """Return the offset after each record."""
    journal, offsets = open_journal(directory, **options), []
    for record in records:
        journal.append(record)
        offsets.append(journal.end)
    asyncio.run(journal.sync())
    journal.close()
    return offsets


def read_records(directory, position=0):
    journal = open_journal(directory)
    try:
        return list(journal.iter_records(position))
    finally:
        journal.close()


def list_segment_paths(directory):
    return sorted(directory.glob("*.log"))


@pytest.mark.parametrize("zeros", [0, 1, BLOCK_BYTES], ids=["truncated", "one zero", "zero padding"])
def test_truncation_at_any_byte_keeps_complete_records_and_logs_the_damage(tmp_path, caplog, zeros):
    records = [build_record(1), build_record(2, 300), build_record(3)]
    offsets = write_records(tmp_path, records)
    (path,) = list_segment_paths(tmp_path)
    content = path.read_bytes()

    for length in range(offsets[-1].position + len(END_MARKER)):
        caplog.clear()
        path.write_bytes(content[:length] + bytes(zeros))
        assert read_records(tmp_path) == [
            record for record, end in zip(records, offsets, strict=True) if end.position <= length
        ]
        assert caplog.text.count("is damaged") == 1, length


def test_truncation_of_an_older_segment_at_a_record_boundary_is_logged(tmp_path, caplog):
    records = [build_record(index, 60) for index in range(4)]
    offsets = write_records(tmp_path, records, segment_bytes=200)
    os.truncate(list_segment_paths(tmp_path)[0], offsets[0].position)

    assert read_records(tmp_path) == [records[0], *records[2:]]
    assert "is truncated" in caplog.text


def test_a_corrupt_byte_loses_only_its_own_record(tmp_path, caplog):
    records = [build_record(1), build_record(2), build_record(3)]
    offsets = write_records(tmp_path, records)
    (path,) = list_segment_paths(tmp_path)
    content = path.read_bytes()

    for byte_index in range(offsets[-1].position):
        caplog.clear()
        path.write_bytes(content[:byte_index] + bytes([content[byte_index] ^ 0x81]) + content[byte_index + 1 :])
        corrupt_index = sum(offset.position <= byte_index for offset in offsets)
        assert read_records(tmp_path) == records[:corrupt_index] + records[corrupt_index + 1 :]
        assert "is damaged" in caplog.text


def test_a_record_inside_a_damaged_payload_is_not_decoded(tmp_path):
    nested_record = Record(passed=b"".join(encode_record(build_record(9), 0)) + MAGIC)
    write_records(tmp_path, [nested_record, build_record(1)])
    with list_segment_paths(tmp_path)[0].open("r+b") as file:
        file.write(b"\0")

    assert read_records(tmp_path) == [build_record(1)]


def test_an_intact_journal_is_readable_from_every_offset_without_warnings(tmp_path, caplog):
    records = [build_record(index, 100) for index in range(12)]
    offsets = write_records(tmp_path, records[:6], segment_bytes=400) + write_records(
        tmp_path, records[6:], segment_bytes=400
    )

    for index, offset in enumerate(offsets):
        assert read_records(tmp_path, offset.position) == records[index + 1 :]
    assert not caplog.text


@pytest.mark.parametrize("boundary", [BLOCK_BYTES, 2 << 20, 4 << 20])
def test_records_ending_near_a_block_or_buffer_boundary_are_readable(tmp_path, caplog, boundary):
    for shift in range(-len(END_MARKER) - 1, 2):
        directory = tmp_path / str(shift)
        directory.mkdir()
        records = [build_record(1, boundary + shift - Record().size), build_record(2)]
        journal = open_journal(directory, UNLIMITED_BYTES)
        for count, record in enumerate(records, 1):
            journal.append(record)
            asyncio.run(journal.sync())
            assert read_records(directory) == records[:count]
        journal.close()
        shutil.rmtree(directory)
    assert not caplog.text


OPERATIONS = st.lists(st.sampled_from(["sync", "deliver", "crash"]) | st.integers(1, 6000), max_size=40)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(OPERATIONS)
def test_each_synced_record_is_delivered_once_in_order_and_then_deleted(tmp_path_factory, operations):
    directory = tmp_path_factory.mktemp("journal")

    async def run_operations():
        journal, offset = open_journal(directory, 5000), JournalOffset()
        unsynced, synced, delivered = [], [], []
        for index, operation in enumerate([*operations, "sync", *["deliver"] * (len(operations) + 1)]):
            if operation == "sync":
                await journal.sync()
                synced, unsynced = synced + unsynced, []
            elif operation == "deliver":
                records, offset = await journal.read_batch(offset, 3000)
                delivered += records
                journal.delete_records(offset.position, offset.position)
            elif operation == "crash":
                journal.close()
                journal, unsynced = open_journal(directory, 5000, min_offset=offset), []
            else:
                unsynced.append(build_record(index, operation))
                journal.append(unsynced[-1])
        journal.close()
        assert delivered == synced
        assert (journal.end.item_count, journal.size, list_segment_paths(directory)) == (len(synced), 0, [])

    asyncio.run(run_operations())


async def test_concurrent_callers_share_one_fsync(tmp_path, monkeypatch):
    journal = open_journal(tmp_path, UNLIMITED_BYTES, fsync=True)
    journal.append(build_record(0))
    await journal.sync()
    synced = []
    monkeypatch.setattr(writer, "_sync_data", synced.append)

    async def append_and_sync(index):
        journal.append(build_record(index))
        await journal.sync()
        assert synced

    # Blocks the first write until every caller has appended.
    with journal._io_lock:
        callers = asyncio.gather(*map(append_and_sync, range(50)))
        await asyncio.sleep(0)
    await callers
    journal.close()
    assert len(synced) == 1


def test_small_synced_writes_reuse_preallocated_space_and_survive_restarts(tmp_path, caplog):
    records, file_sizes = [build_record(index, 3000) for index in range(80)], set()
    for first_index in (0, 40):
        journal = open_journal(tmp_path, segment_bytes=1 << 20, fsync=True)
        for record in records[first_index : first_index + 40]:
            journal.append(record)
            journal.flush_records(journal.end)
            file_sizes.add(list_segment_paths(tmp_path)[-1].stat().st_size)
        journal.close()

    assert len(file_sizes) == 2
    assert (read_records(tmp_path), caplog.text) == (records, "")


async def test_threads_append_and_flush_while_the_event_loop_reads_and_deletes(tmp_path, caplog):
    journal, records = open_journal(tmp_path, segment_bytes=20_000), [build_record(index, 900) for index in range(600)]

    def append_and_flush(record):
        journal.append(record)
        journal.flush_records(journal.end)

    received_records, offset = [], JournalOffset()
    with ThreadPoolExecutor(4) as executor:
        results = executor.map(append_and_flush, records)
        async with asyncio.timeout(60):
            while len(received_records) < len(records):
                await journal.sync()
                batch, offset = await journal.read_batch(offset, 5000)
                received_records += batch
                journal.delete_records(offset.position, offset.position)
        list(results)
    journal.close()

    assert sorted(received_records, key=lambda record: record.time) == records
    assert (journal.size, list_segment_paths(tmp_path), caplog.text) == (0, [], "")


async def test_deleting_a_segment_leaves_a_hard_link_to_it_intact(tmp_path):
    journal = open_journal(tmp_path, UNLIMITED_BYTES)
    journal.append(build_record(1, 7_000_000))
    await journal.sync()
    (path,) = list_segment_paths(tmp_path)
    content = path.read_bytes()
    (backup_path := tmp_path / "backup").hardlink_to(path)

    journal.delete_records(journal.end.position, journal.end.position)
    journal.close()

    assert not path.exists()
    assert backup_path.read_bytes() == content


async def test_a_partial_write_is_retried_by_the_next_sync(tmp_path, monkeypatch, caplog):
    journal, records, pwrite = (
        open_journal(tmp_path),
        [build_record(1), build_record(2, 3 * BLOCK_BYTES), build_record(3)],
        os.pwrite,
    )
    journal.append(records[0])
    await journal.sync()
    journal.append(records[1])
    with monkeypatch.context() as patch, pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        patch.setattr(os, "pwrite", lambda file, blocks, offset: pwrite(file, blocks[:BLOCK_BYTES], offset))
        await journal.sync()
    assert (await journal.read_batch(JournalOffset(), UNLIMITED_BYTES))[0] == records[:1]

    journal.append(records[2])
    await journal.sync()
    journal.close()
    assert (read_records(tmp_path), caplog.text) == (records, "")


def test_read_batch_omits_fields_that_the_exporter_does_not_need(tmp_path):
    write_records(tmp_path, [Record(passed=b"p", taken=b"t", released=b"r", events=b"e")])
    journal = open_journal(tmp_path)

    assert asyncio.run(journal.read_batch(JournalOffset(), 1))[0] == [Record(passed=b"p", released=b"r", events=b"e")]
    assert asyncio.run(journal.read_batch(JournalOffset(), 1, with_payloads=False))[0] == [Record(events=b"e")]
    journal.close()


def test_a_newer_format_is_rejected(tmp_path):
    (tmp_path / "format").write_text("2\n")

    with pytest.raises(UserError, match="has format 2"):
        open_journal(tmp_path)


@pytest.mark.parametrize("content", [b"", bytes(32), b"x" * 100])
def test_a_damaged_cursor_resets_to_zero_and_is_writable(tmp_path, caplog, content):
    (path := tmp_path / "a.cursor").write_bytes(content)
    cursor = Cursor(path)
    assert (cursor.offset, "is damaged" in caplog.text) == (JournalOffset(), True)

    cursor.advance_to(JournalOffset(9, 2, 1))
    cursor.close()
    (reopened := Cursor(path)).close()
    assert reopened.offset == JournalOffset(9, 2, 1)
