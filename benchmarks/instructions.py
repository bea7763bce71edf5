"""The engine's instructions per span on the recordings, counted by callgrind, so independent of machine load.

    python -m benchmarks.instructions [--spans 5000]

It measures `--spans` spans and twice as many, and reports the difference, so that start-up and cache warm-up cancel.
It requires valgrind.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from collector.support import runtime
from collector.testing import Timeline
lazy from benchmarks.workloads import batch_requests, generate_requests, load_recorded_templates

_REQUEST_INTERVAL_SECONDS = 1


def process_requests(engine, payloads: list[bytes]) -> None:
    """Accept each request, run the timers that are due, and then run timers until no trace is open."""
    for index, payload in enumerate(payloads):
        now = index * _REQUEST_INTERVAL_SECONDS
        engine.accept_request(payload, now).encode_released_spans()
        while engine.next_deadline <= now:
            engine.process_timers(now).encode_released_spans()
    while engine.open_traces:
        engine.process_timers(engine.next_deadline).encode_released_spans()


def run_workloads(workload_path: Path) -> None:
    """Process each workload in a forked child and print its pid. The children share one start-up."""
    workloads = msgspec.msgpack.decode(workload_path.read_bytes())
    engine = Timeline().engine
    # Triggers the processors' lazy imports once, before the fork.
    Timeline().send(workloads[0][0]).finish()
    runtime.tune_garbage_collection()
    for payloads in workloads:
        if (pid := os.fork()) == 0:
            process_requests(engine, payloads)
            os._exit(0)
        if exit_code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
            sys.exit(f"the workload of {len(payloads)} requests failed with exit code {exit_code}")
        print(pid, flush=True)


def count_instructions(workloads: list[list[bytes]]) -> list[int]:
    """Return the instruction count of each workload, start-up included."""
    with TemporaryDirectory() as directory:
        workload_path = Path(directory, "workloads.msgpack")
        workload_path.write_bytes(msgspec.msgpack.encode(workloads))
        callgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={directory}/%p"]
        command = [sys.executable, "-m", __spec__.name, "--workload-path", workload_path]
        # A native run writes the bytecode cache first, since compiling under callgrind takes a minute.
        subprocess.check_output(command)
        environment = os.environ | {"PYTHONHASHSEED": "0"}
        pids = subprocess.check_output([*callgrind, *command], env=environment, text=True).split()
        return [int(re.search(rb"\ntotals: (\d+)", Path(directory, pid).read_bytes())[1]) for pid in pids]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--spans", type=int, default=5000)
    parser.add_argument("--workload-path", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.workload_path:
        run_workloads(arguments.workload_path)
        return
    if arguments.spans < 1:
        parser.error(f"--spans must be at least 1, got {arguments.spans}")
    if not shutil.which("valgrind"):
        parser.error("valgrind is not on PATH (on Debian: apt-get install valgrind)")
    stream = generate_requests(load_recorded_templates())
    warm_up, measured = (batch_requests(stream, arguments.spans) for _ in range(2))
    small_count, large_count = count_instructions(
        [[request.payload for request in requests] for requests in (warm_up, warm_up + measured)]
    )
    span_count = sum(request.span_count for request in measured)
    print(f"{(large_count - small_count) / span_count:,.0f} instructions per span ({span_count:,} spans)")


if __name__ == "__main__":
    main()
