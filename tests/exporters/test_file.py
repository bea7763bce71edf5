import resource

import pytest

from collector.errors import UserError
from collector.exporter import RetryLater
from collector.otlp.json_codec import decode_json_request
from exporters.file import FileExporter
from tests.support.exporting import TRACE_ID, build_span_batch, start_exporter
from tests.support.wire import parse_span_names


def decode_span_names(lines):
    return [parse_span_names(decode_json_request("traces", line)) for line in lines]


async def test_writes_one_request_per_line_with_hex_ids_and_owner_only_mode(tmp_path):
    path = tmp_path / "new" / "spans.jsonl"
    async with start_exporter(FileExporter, tmp_path, path=str(path)) as exporter:
        await exporter.export(build_span_batch("a\nb", "c"))
        await exporter.export(build_span_batch("d"))

    assert decode_span_names(path.read_bytes().splitlines()) == [["a\nb", "c"], ["d"]]
    assert TRACE_ID in path.read_text()
    assert path.stat().st_mode & 0o077 == 0


EXISTING_CONTENT_CASES = {
    "complete line is kept": (b"{}\n", [b"{}"]),
    "partial request is removed": (b'{}\n{"resourceSpans":[{"sco' + b"x" * 3_000_000, [b"{}"]),
    "partial request prefix is removed": (b'{"re', []),
    "complete request without a newline is kept": (b'{"resourceSpans":[]}', [b'{"resourceSpans":[]}']),
    "unrelated text is kept": (b"notes", [b"notes"]),
}


@pytest.mark.parametrize(
    ("existing_content", "expected_lines"), EXISTING_CONTENT_CASES.values(), ids=EXISTING_CONTENT_CASES.keys()
)
async def test_start_removes_only_a_partial_request(tmp_path, existing_content, expected_lines):
    path = tmp_path / "spans.jsonl"
    path.write_bytes(existing_content)
    async with start_exporter(FileExporter, tmp_path, path=str(path)) as exporter:
        await exporter.export(build_span_batch("a"))

    *preceding_lines, last_line = path.read_bytes().splitlines()
    assert (preceding_lines, decode_span_names([last_line])) == (expected_lines, [["a"]])


async def test_rotated_file_is_recreated(tmp_path):
    path = tmp_path / "spans.jsonl"
    async with start_exporter(FileExporter, tmp_path, path=str(path)) as exporter:
        await exporter.export(build_span_batch("a"))
        path.rename(tmp_path / "rotated")
        await exporter.export(build_span_batch("b"))

    assert decode_span_names(path.read_bytes().splitlines()) == [["b"]]


async def test_partial_write_is_truncated_and_retryable(tmp_path):
    path = tmp_path / "spans.jsonl"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with start_exporter(FileExporter, tmp_path, path=str(path)) as exporter:
        await exporter.export(build_span_batch("a"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        try:
            with pytest.raises(RetryLater, match="cannot write"):
                await exporter.export(build_span_batch(("b", 2 << 20)))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert decode_span_names(path.read_bytes().splitlines()) == [["a"]]


async def test_unwritable_path_fails_startup(tmp_path):
    with pytest.raises(UserError, match="Is a directory"):
        async with start_exporter(FileExporter, tmp_path, path=str(tmp_path)):
            pass
