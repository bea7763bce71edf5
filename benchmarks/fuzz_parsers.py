"""Fuzzes each parser of outside input, and the engine behind them, for a bounded time.

python -m benchmarks.fuzz_parsers [--seconds 30] [--seed 1] [--output .] [TARGET ...]

Each distinct fault is printed, its input is written to the output directory as `crash-*`, and the exit code is 1.
"""

import argparse
import gzip
import io
import json
import logging
import sys
import time
import traceback
import zlib
from collections.abc import Callable
from compression import zstd
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, override

import cramjam
import msgspec
import yaml
from prometheus_client import Counter

from benchmarks.fuzzer import Fuzzer
from benchmarks.trace_files import ENCODERS
from collector.commands.report import TextReport
from collector.config import load_config, load_processing
from collector.delivery.trace_chunks import add_sample_rate, group_by_trace
from collector.doctor.instrumentation_stats import InstrumentationStats
from collector.doctor.report import format_service_report
from collector.engine import Engine, StepResult
from collector.errors import UserError
from collector.evaluation.labels import read_labels
from collector.evaluation.run_features import extract_run_features
from collector.exporter import SIGNALS, Signal
from collector.journal.record import END_MARKER, JournalOffset, Record, encode_record
from collector.journal.segment import Segment
from collector.otlp.consumer import MalformedRequestError
from collector.otlp.files import read_requests
from collector.otlp.json_codec import decode_json_document, decode_json_request, encode_json_request
from collector.otlp.repair import RepairedRequest, repair_request
from collector.otlp.schema import get_schema
from collector.otlp.split import split_request
from collector.otlp.validation import validate_request
from collector.otlp.views import count_items
from collector.receivers.compression import DECOMPRESSORS, decompress_body
from collector.records import RunClosed
from collector.semconv.logs import read_log_attributes
from collector.semconv.redaction import RedactionError, Redactor
from collector.service.event_codec import decode_events, encode_events
from collector.state_store import SqliteStateStore
from collector.support.faults import FaultCounter
from collector.support.masking import Masker
from collector.support.redact_options import RedactOptions
from collector.transcripts import build_transcripts
from tests.support.recordings import load_recordings
from tests.support.scenarios import PRODUCERS, SETUPS, load_scenarios

_REPOSITORY = Path(__file__).parents[1]
_IDS = '"traceId":"0af7651916cd43dd8448eb211c80319c","spanId":"b7ad6b7169203331"'
_ATTRIBUTES = (
    '"attributes":[{"key":"a","value":{"stringValue":"é\\ud83d\\ude00 a@b.org"}},{"key":"b","value":{"arrayValue":'
    '{"values":[{"intValue":"1"},{"doubleValue":1.5},{"boolValue":true},{"bytesValue":"QQ=="},{"kvlistValue":{}}]}}}]'
)
_ITEMS = {
    ("Spans", "spans"): f'{_IDS},"kind":"SPAN_KIND_SERVER","end_time_unix_nano":1e18,"links":[{{{_IDS}}}]',
    ("Logs", "logRecords"): f'{_IDS},"severityNumber":9,"body":{{"stringValue":"a"}}',
    ("Metrics", "metrics"): f'"histogram":{{"dataPoints":[{{"bucketCounts":["1"],"exemplars":[{{{_IDS}}}]}}]}}',
}
_JSON_SEEDS = [
    f'{{"resource{kind}":[{{"resource":{{{_ATTRIBUTES}}},\n"scope{kind}":[{{"{key}":[{{{item},{_ATTRIBUTES}}}]}}]}}]}}\n'.encode()
    for (kind, key), item in _ITEMS.items()
]
_CONSOLE_LOG_SEED = (
    b'{"body": {"a": [1]}, "severity_number": 9, "trace_id": "0x0", "span_id": "0x0", "attributes": {"a": 1.5},'
    b' "timestamp": "2026-01-01T00:00:00Z", "event_name": "a", "resource": {"a": true}}'
)
_TEXT_SEEDS = [
    b"login(user='ann', password='a b', phone=\"+1 415 555 0100\") curl -u a:b https://a:b@c/?sig=0123456789abcdefg",
    b'{"headers": [["Authorization", "Bearer abcdefgh12"]], "a": "{\\"api_key\\": [1], \\"n\\": 4111111111111111}"}',
]
_MAX_BODY_BYTES = 10_000
_MAX_SEED_BYTES = 40_000
_MARKER = "sensitive-marker"
_PROCESSING = load_processing({})
_DAMAGE_COUNTER = Counter("damaged_ranges", "", registry=None)
_JOURNAL_RECORDS = [Record(1, 0.5, index, 0, b"passed" * index, b"taken", b"", b"events") for index in range(5)]
_MASKER = Masker(personal_data=True, removed_keys=["user.email"])
_REDACTORS = [Redactor(RedactOptions(content=level, keys=("b",))) for level in ("keep", "mask", "remove")]


class _FaultCollector(FaultCounter):
    error: Exception | None = None

    @override
    def record_fault(self, component: str, error: Exception) -> None:
        self.error = self.error or error


def _check_repaired(signal: Signal, payload: bytes) -> None:
    """The output of `repair_request` is valid, needs no further repair, and round-trips through JSON."""
    repaired = repair_request(signal, payload).payload
    request = get_schema(signal).request.FromString(repaired)
    assert repair_request(signal, repaired) == RepairedRequest(repaired, 0, "")
    text = encode_json_request(signal, request.SerializeToString())
    assert encode_json_request(signal, decode_json_request(signal, text)) == text


def check_json(data: bytes, _: Path) -> None:
    for signal in SIGNALS:
        with suppress(MalformedRequestError):
            _check_repaired(signal, decode_json_request(signal, data))


def check_protobuf(data: bytes, _: Path) -> None:
    for signal in SIGNALS:
        with suppress(MalformedRequestError):
            _check_repaired(signal, data)


def _check_engine(requests: list[tuple[Signal, bytes]]) -> None:
    """Each readable span is exported once, across timers and a restart, and every consumer can read the output."""
    faults, stats, results, valid_payloads = _FaultCollector(), InstrumentationStats(), [], {"traces": [], "logs": []}
    with closing(SqliteStateStore()) as store:
        create_engine = partial(Engine, _PROCESSING.processors, _PROCESSING.runs, store, faults=faults)
        engine = create_engine()
        for index, (signal, payload) in enumerate(requests):
            with suppress(MalformedRequestError):
                if signal == "traces":
                    stats.add_request(payload)
                    results.append(engine.accept_request(payload, index * 5))
                    valid_payloads[signal].append(repair_request(signal, payload).payload)
                elif signal == "logs":
                    valid_payloads[signal].append(validate_request(signal, payload).payload)
                    engine.add_log_attributes(read_log_attributes(valid_payloads[signal][-1]), index * 5)
            results.append(engine.process_timers(index * 5 + 4))
        engine.save_states()
        results += create_engine().close_all_runs()
    output = b"".join(result.passed + result.encode_released_spans() for result in results)
    expected_count = sum(map(count_items, valid_payloads["traces"])) + sum(result.added_count for result in results)
    assert sum(chunk.items for chunk in split_request(output, 2000)) == expected_count
    encode_json_request("traces", add_sample_rate(output, 0.5))
    group_by_trace("traces", output)
    for transcript in build_transcripts([output], valid_payloads["logs"]):
        extract_run_features(transcript)
        msgspec.json.encode(transcript)
    _format_results(results, stats, faults)
    if faults.error:
        raise faults.error


def _format_results(results: list[StepResult], stats: InstrumentationStats, faults: FaultCounter) -> None:
    report = TextReport(io.StringIO())
    for result in results:
        events = decode_events(encode_events(result.events, faults)[0], faults)
        msgspec.json.encode([_REDACTORS[1].redact_event(event) for event in events])
        records = [event.run for event in result.events if isinstance(event, RunClosed)]
        for run, record in zip(result.runs, records, strict=True):
            report.add_run(run, record)
            stats.add_run(run)
    report.print_summary()
    for service in stats.list_services():
        list(format_service_report(service))


def check_spans(data: bytes, _: Path) -> None:
    _check_engine([("traces", data)])


def check_runs(data: bytes, _: Path) -> None:
    try:
        requests = decode_json_document(data)
    except MalformedRequestError:
        return
    _check_engine(requests)


def check_file(data: bytes, path: Path) -> None:
    path.write_bytes(data)
    with suppress(UserError):
        for request in read_requests([str(path)]):
            with suppress(MalformedRequestError):
                validate_request(request.signal, request.payload)


def check_body(data: bytes, _: Path) -> None:
    for encoding in DECOMPRESSORS:
        with suppress(MalformedRequestError):
            assert len(decompress_body(encoding, data, _MAX_BODY_BYTES) or b"") <= _MAX_BODY_BYTES


def check_loader(load_file: Callable[[Path], object], data: bytes, path: Path) -> None:
    path.write_bytes(data)
    with suppress(UserError):
        load_file(path)


def check_journal(data: bytes, path: Path) -> None:
    """A damaged segment yields every record that is intact at its position, and nothing else."""
    segment = Segment(path.parent, JournalOffset(), _DAMAGE_COUNTER, len(data))
    segment.path.write_bytes(data)
    expected = [record for record, position, encoded in _encode_journal() if data.startswith(encoded, position)]
    assert [record for record, _ in segment.iter_records(JournalOffset(), len(data))] == expected


def check_redaction(data: bytes, _: Path) -> None:
    """The output is a valid request with the same number of items."""
    with suppress(MalformedRequestError, RedactionError):
        for signal, payload in decode_json_document(data):
            request = validate_request(signal, payload)
            for redactor in _REDACTORS:
                redacted = redactor.redact_request(signal, request.payload)
                assert validate_request(signal, redacted)[:2] == (redacted, request.items)


def check_masking(data: bytes, _: Path) -> None:
    """JSON stays valid, and the value of a removed key is masked in any notation, also if it is truncated."""
    text = data.decode(errors="replace")
    json.loads(_MASKER.mask_text(json.dumps([text])))
    for value in (text + _MARKER, [text, {text: _MARKER}]):
        for notation in (repr({"user.email": value}), json.dumps({"user.email": value}), f"(user.email={value!r})"):
            for container in (notation, notation[:-2], repr([notation]), json.dumps([notation])):
                assert _MARKER not in _MASKER.mask_text(container), container


@cache
def _encode_journal() -> list[tuple[Record, int, bytes]]:
    entries, position = [], 0
    for record in _JOURNAL_RECORDS:
        entries.append((record, position, b"".join(encode_record(record, position))))
        position += record.size
    return entries


def _build_journal_seeds() -> list[bytes]:
    content = b"".join(encoded for *_, encoded in _encode_journal())
    return [content, content + END_MARKER + bytes(100)]


def _build_run_seeds() -> list[bytes]:
    scenarios: list[Any] = [recording.requests for recording in load_recordings().values()]
    for setup in (*SETUPS, *(f"producers/{name}" for name in PRODUCERS)):
        scenarios += load_scenarios(setup).values()
    return [seed for seed in map(msgspec.json.encode, scenarios) if len(seed) < _MAX_SEED_BYTES]


def _build_span_seeds() -> list[bytes]:
    payloads = [*recording.decode_payloads() for recording in load_recordings().values()]
    return [payload for payload in payloads if len(payload) < 6000]


def _build_file_seeds(*format_names: str) -> list[bytes]:
    payloads = _build_span_seeds()[::40]
    return [ENCODERS[name]([payload]) for name in format_names for payload in payloads]


def _build_config_seeds() -> list[bytes]:
    config = yaml.safe_load((_REPOSITORY / "config.example.yaml").read_bytes())
    return [yaml.safe_dump(config).encode(), json.dumps(config).encode()]


def _build_body_seeds() -> list[bytes]:
    compressors = (gzip.compress, zlib.compress, zstd.compress, cramjam.snappy.compress, cramjam.lz4.compress)
    return [bytes(compress(_JSON_SEEDS[0] * 9)) for compress in (*compressors, cramjam.snappy.compress_raw)]


TARGETS: dict[str, tuple[Callable[[bytes, Path], None], Callable[[], list[bytes]]]] = {
    "json": (check_json, lambda: _JSON_SEEDS),
    "protobuf": (check_protobuf, lambda: [*map(decode_json_request, SIGNALS, _JSON_SEEDS, strict=True)]),
    "body": (check_body, _build_body_seeds),
    "spans": (check_spans, _build_span_seeds),
    "runs": (check_runs, _build_run_seeds),
    "otlp_file": (check_file, lambda: _build_file_seeds(*(name for name in ENCODERS if "otlp" in name), "protobuf")),
    "jaeger": (check_file, partial(_build_file_seeds, "jaeger")),
    "tempo": (check_file, partial(_build_file_seeds, "tempo")),
    "console": (check_file, lambda: [*_build_file_seeds("console"), _CONSOLE_LOG_SEED]),
    "config": (partial(check_loader, load_config), _build_config_seeds),
    "processing_config": (partial(check_loader, load_processing), _build_config_seeds),
    "labels": (partial(check_loader, read_labels), lambda: [b'{"trace_id": "%032d", "label": "failed"}\n' % 1]),
    "journal": (check_journal, _build_journal_seeds),
    "redaction": (check_redaction, lambda: [*_JSON_SEEDS, *_build_file_seeds("otlp_lines")]),
    "masking": (check_masking, lambda: _TEXT_SEEDS),
}


def run_target(name: str, cpu_seconds: float, random_seed: int) -> Fuzzer:
    check_input, build_seeds = TARGETS[name]
    with TemporaryDirectory() as directory:
        fuzzer = Fuzzer(lambda data: check_input(data, Path(directory, "input")), build_seeds(), random_seed)
        deadline = time.process_time() + cpu_seconds
        with closing(fuzzer.run_inputs()) as inputs:
            input_count = next(count for count, _ in enumerate(inputs, 1) if time.process_time() > deadline)
    print(f"{name}: {input_count:,} inputs, {fuzzer.branch_count:,} branches, {len(fuzzer.faults)} faults", flush=True)
    return fuzzer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=30, help="of CPU time, for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output", type=Path, default=Path(), metavar="DIRECTORY")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    fault_count = 0
    for name in arguments.targets or TARGETS:
        for data, error in run_target(name, arguments.seconds, arguments.seed).faults.values():
            fault_count += 1
            (path := arguments.output / f"crash-{name}-{zlib.crc32(data):08x}").write_bytes(data)
            print(path, "".join(traceback.format_exception(error, limit=-4, chain=False))[:2000], sep="\n", flush=True)
    return int(fault_count > 0)


if __name__ == "__main__":
    sys.exit(main())
