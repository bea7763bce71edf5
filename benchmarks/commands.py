"""CPU time and peak memory of each command, at start-up and on two inputs, the second ten times the size of the first.

python -m benchmarks.commands [--spans 2000] [--long-run] [WORD ...]     (only the cases whose name contains a WORD)

The figures for `export` include the CPU time of the sidecar and of its triage process.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import harness, workloads
from benchmarks.idle import compile_bytecode
from benchmarks.trace_files import ENCODERS, encode_documents
from benchmarks.triage_ingest import wait_for_store
from collector.commands.train import MIN_TRACES_PER_LABEL
from collector.testing import agent, chat, request_of, spans_of, tool
from tests.exporters.triage.harness import USERS
from tests.support.sidecar import COMMAND, find_free_port

_REPOSITORY = Path(__file__).parents[1]
_START_UP_ARGUMENTS = {
    "--help": [],
    "validate": ["--config", _REPOSITORY / "config.example.yaml"],
    "analyze": [_REPOSITORY / "examples" / "traces.jsonl"],
    "doctor": [_REPOSITORY / "examples" / "traces.jsonl"],
    "export": ["--help"],
}
_START_UP_ROUNDS = 5
_SIZE_FACTOR = 10
# A child inherits its parent's peak RSS, so a small intermediate process starts the command.
_TIMER_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


class Usage(NamedTuple):
    cpu_seconds: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.cpu_seconds:8.2f} s {self.peak_mib:4.0f} MiB"


def measure_command(*arguments: object) -> Usage:
    command = [sys.executable, "-c", _TIMER_SCRIPT, COMMAND, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return Usage(*map(float, result.stdout.split()))


def build_payloads(span_count: int, *, has_long_run: bool) -> list[bytes]:
    """Copies of the recordings. With `has_long_run`, one run has most of the spans, and the run count is fixed."""
    stream = workloads.generate_requests(workloads.load_recorded_templates())
    if not has_long_run:
        return [request.payload for request in workloads.batch_requests(stream, span_count, 1)]
    pages = range(span_count // 2)
    calls = [*(chat(requests=["read"]), tool("read", {"page": page}, f"Text of page {page}.")) for page in pages]
    long_run = request_of(spans_of(agent(*calls, chat("Here is the summary."))))
    return [long_run, *(next(stream).payload for _ in range(4 * MIN_TRACES_PER_LABEL))]


def measure_send(traces_path: Path, scheme: str) -> Usage:
    with harness.Backend() as backend:
        endpoint = f"grpc://{backend.endpoint}" if scheme == "grpc" else backend.url
        return measure_command("send", traces_path, "--endpoint", endpoint)


def measure_export(payloads: list[bytes]) -> Usage:
    exporters = {"triage": {"endpoint": f"127.0.0.1:{find_free_port()}", "users": USERS, "required": True}}
    with harness.run_spantriage_sidecar(exporters) as program, harness.open_grpc_sender(program.grpc_endpoint) as send:
        for payload in payloads:
            send(payload)
        wait_for_store(program)
        directory, initial_cpu_seconds = program.sidecar.directory, program.get_cpu_seconds()
        usage = measure_command("export", "--config", directory / "config.yaml", "--output", directory / "output")
        return usage._replace(cpu_seconds=usage.cpu_seconds + program.get_cpu_seconds() - initial_cpu_seconds)


def build_cases(directory: Path, payloads: list[bytes]) -> dict[str, Callable[[], Usage]]:
    @cache
    def write_traces(format_name: str) -> Path:
        (path := directory / format_name).write_bytes(ENCODERS[format_name](payloads))
        return path

    def measure_on_file(command: str, *options: object, format_name: str = "otlp_lines") -> Usage:
        return measure_command(command, write_traces(format_name), *options)

    directory.mkdir()
    trace_ids = sorted({key[:16].hex() for payload in payloads for key in harness.list_span_keys(payload)})
    (labels_path := directory / "labels").write_bytes(encode_documents(_generate_labels(trace_ids)))
    return {
        **{f"analyze, {name}": partial(measure_on_file, "analyze", format_name=name) for name in ENCODERS},
        **{
            f"analyze --format {name}": partial(measure_on_file, "analyze", "--format", name)
            for name in ("json", "otlp")
        },
        "doctor": partial(measure_on_file, "doctor"),
        "send, gRPC": lambda: measure_send(write_traces("otlp_lines"), "grpc"),
        "send, HTTP": lambda: measure_send(write_traces("otlp_lines"), "http"),
        "evaluate": partial(measure_on_file, "evaluate", "--labels", labels_path),
        "train": partial(measure_on_file, "train", "--labels", labels_path, "--output", directory / "model"),
        "export": partial(measure_export, payloads),
    }


def _generate_labels(trace_ids: list[str]) -> Iterator[dict[str, str]]:
    for index, trace_id in enumerate(trace_ids):
        yield {"trace_id": trace_id, "label": "failed" if index % 2 else "succeeded", "group": trace_id}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--spans", type=int, default=2000, help="in the smaller input")
    parser.add_argument("--long-run", action="store_true", help="scale the length of one run, not the number of runs")
    arguments = parser.parse_args()
    compile_bytecode()
    for command, options in _START_UP_ARGUMENTS.items():
        if any(word in (name := f"start-up, {command}") for word in arguments.words):
            rounds = [measure_command(command, *options) for _ in range(_START_UP_ROUNDS)]
            print(f"{name:26}{Usage(*map(median, zip(*rounds, strict=True)))}", flush=True)
    with TemporaryDirectory() as directory:
        small_cases, large_cases = (
            build_cases(Path(directory, str(span_count)), build_payloads(span_count, has_long_run=arguments.long_run))
            for span_count in (arguments.spans, arguments.spans * _SIZE_FACTOR)
        )
        for name in small_cases:
            if any(word in name for word in arguments.words):
                small, large = small_cases[name](), large_cases[name]()
                print(f"{name:26}{small}{large}{large.cpu_seconds / small.cpu_seconds:7.1f}× the CPU", flush=True)


if __name__ == "__main__":
    main()
