import gzip
import io
import json
import tracemalloc

import pytest

from collector.errors import UserError
from collector.otlp.files import get_total_size, read_requests
from tests.support.wire import (
    TRACE_ID,
    build_request_bytes,
    build_request_json,
    build_span_bytes,
    build_span_json,
    parse_span_names,
)

NAMES = ['a}"{', "é\u2028["]
REQUESTS = [build_request_json(build_span_json(name)) for name in NAMES]
LINES = "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in REQUESTS)
PROTOBUF = build_request_bytes(*map(build_span_bytes, NAMES))


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="spans.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write_content


def read_span_names(*paths):
    return [name for request in read_requests(paths) for name in parse_span_names(request.payload)]


FILE_VARIANTS = {
    "a request a line": LINES,
    "no trailing newline": LINES.strip(),
    "CRLF and blank lines": "\r\n" + LINES.replace("\n", " \r\n\r\n"),
    "a byte-order mark": LINES.encode("utf-8-sig"),
    "concatenated files with byte-order marks": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES.split("\n")),
    "concatenated files with no trailing newline": LINES.replace("\n", ""),
    "the same with byte-order marks": b"".join(json.dumps(request).encode("utf-8-sig") for request in REQUESTS),
    "the same pretty-printed": "".join(json.dumps(request, indent=2) for request in REQUESTS),
    "CR alone": LINES.replace("\n", "\r"),
    "UTF-16, as PowerShell redirects it": LINES.encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + LINES).encode("utf-16-be"),
    "UTF-16 without a byte-order mark": LINES.encode("utf-16-le"),
    "UTF-32": LINES.encode("utf-32"),
    "upper-case ids": LINES.replace(TRACE_ID, TRACE_ID.upper()),
    "pretty-printed": json.dumps(build_request_json(*map(build_span_json, NAMES)), indent=2),
    "pretty-printed in a row": "\n".join(json.dumps(request, indent=0) for request in REQUESTS),
    "a line break after a span": json.dumps(build_request_json(*map(build_span_json, NAMES))).replace("}, {", "}\n, {"),
    "an array of requests": json.dumps(REQUESTS, indent=1),
    "an empty request between": LINES.replace("\n", "\n{}\n"),
    "gzip in two members": b"".join(gzip.compress(f"{line}\n".encode()) for line in LINES.split("\n")),
    "protobuf": PROTOBUF,
    "gzipped protobuf": gzip.compress(PROTOBUF),
}


@pytest.mark.parametrize("content", FILE_VARIANTS.values(), ids=FILE_VARIANTS.keys())
def test_supported_file_variants(write_file, content):
    assert read_span_names(write_file(content)) == NAMES


def test_an_empty_file_logs_a_warning(write_file, caplog):
    assert read_span_names(write_file("\n", "empty.json"), write_file(LINES)) == NAMES
    assert [message.rpartition("/")[2] for message in caplog.messages] == ["empty.json contains no request"]


def test_protobuf_that_starts_like_json(write_file):
    payload = build_request_bytes(build_span_bytes("a" * 89))

    assert payload.startswith(b"\n{")
    assert read_span_names(write_file(payload)) == ["a" * 89]


def test_protobuf_is_left_for_the_consumer_to_validate(write_file):
    (request,) = read_requests([write_file(PROTOBUF[:20])])

    assert (request.signal, request.payload) == ("traces", PROTOBUF[:20])


def test_invalid_utf8_is_replaced(write_file):
    content = json.dumps(build_request_json(build_span_json("café")), ensure_ascii=False).encode("cp1252")

    assert read_span_names(write_file(content)) == ["caf\ufffd"]


INVALID_FILES = {
    "a bad line": (LINES + "\nnonsense\n", "spans.json, line 4: not valid JSON"),
    "a Markdown fence": (f"```json\n{LINES}```", "line 1: not valid JSON: invalid character, at '`'"),
    "a truncated line": (LINES[:30] + "\n" + LINES, "spans.json, line 1: not valid JSON"),
    "a truncated end": (LINES[:-9], "spans.json, line 2: not valid JSON: unexpected end of input"),
    "deep in a pretty file": ('{\n"resourceSpans": [\n{},\n,\n]\n}', "spans.json, line 4: not valid JSON"),
    "another format": ('{"data": [{"traceID": "a"}]}', "line 1: not an OTLP request"),
    "an array of something else": ("[1, 2]", "line 1: not an OTLP"),
    "truncated gzip": (gzip.compress(LINES.encode())[:-20], "the gzip data is corrupt or truncated"),
    "invalid gzip": (b"\x1f\x8bnonsense nonsense", "the gzip data is corrupt or truncated"),
    "a PNG image": (b"\x89PNG\r\n\x1a\n\0\0", "spans.json, line 1: not valid JSON"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.values(), ids=INVALID_FILES.keys())
def test_invalid_files_report_the_location(write_file, content, message):
    with pytest.raises(UserError, match=message):
        read_span_names(write_file(content))


def test_a_directory_yields_its_otlp_files_in_order(write_file, tmp_path):
    write_file(gzip.compress(build_request_bytes(build_span_bytes("second"))), "b/x.pb.gz")
    write_file(json.dumps(build_request_json(build_span_json("first"))), "a.JSONL")
    write_file("prose", "README.md")
    write_file("junk", "._a.json")

    assert read_span_names(str(tmp_path)) == ["first", "second"]


def test_an_invalid_path_fails_before_any_file_is_read(write_file, tmp_path):
    with pytest.raises(UserError, match="contains no file"):
        read_span_names(str(tmp_path))
    with pytest.raises(UserError, match="no such file"):
        next(read_requests([write_file(LINES), str(tmp_path / "none")]))


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(LINES.encode()))))

    assert [request.origin for request in read_requests(["-"])] == ["standard input, line 1", "standard input, line 2"]


def test_each_request_has_its_signal(write_file):
    lines = '{"resourceLogs": [{}]}\n{"resource_metrics": [{}]}\n{"resourceSpans": [{}], "resourceLogs": [{}]}'
    paths = [
        write_file(lines),
        write_file(build_request_bytes(b""), "1.logs.pb"),
        write_file(gzip.compress(build_request_bytes(b"")), "1.metrics.pb.gz"),
    ]

    assert [request.signal for request in read_requests(paths)] == [
        "logs",
        "metrics",
        "traces",
        "logs",
        "logs",
        "metrics",
    ]


def test_progress_adds_up_to_the_size_on_disk(write_file):
    paths, byte_counts = [write_file(LINES), write_file(gzip.compress(PROTOBUF), "b.pb.gz")], []

    list(read_requests(paths, byte_counts.append))
    assert sum(byte_counts) == get_total_size(paths) > 0


def test_memory_is_independent_of_file_size(write_file):
    path = write_file((json.dumps(build_request_json(build_span_json("a" * 100_000))) + "\n") * 300)
    tracemalloc.start()
    try:
        count = sum(1 for _ in read_requests([path]))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert count == 300
    assert peak < 5_000_000
