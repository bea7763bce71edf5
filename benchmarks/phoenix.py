"""Arize Phoenix's CPU to receive and store spans, as a multiple of the CPU of `spantriage run --forward`.

python -m benchmarks.phoenix [--spans 3000]
"""

import argparse
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import harness
from benchmarks.cpu import WORKLOADS, measure_sidecar
from benchmarks.workloads import Request, batch_requests, generate_requests, load_recorded_templates
from tests.support.programs import run_phoenix
from tests.support.sidecar import wait_until

_TIMEOUT_SECONDS = 1800


def count_stored_spans(directory: Path) -> int:
    time.sleep(0.25)
    with closing(sqlite3.connect(f"file:{directory}/data/phoenix.db?mode=ro", uri=True)) as database:
        return database.execute("SELECT count(*) FROM spans").fetchone()[0]


def measure_phoenix(warm_up: Request, requests: list[Request]) -> float:
    """Microseconds per stored span. Phoenix keys spans by span id alone, so all must come from distinct recordings."""
    span_ids = {key[16:] for key in harness.list_span_keys(warm_up.payload)}
    with TemporaryDirectory() as name, run_phoenix(directory := Path(name)) as phoenix:
        program = harness.Program(phoenix.pid, f"127.0.0.1:{phoenix.grpc_port}", "")
        with harness.open_grpc_sender(program.grpc_endpoint) as send:
            send(warm_up.payload)
            wait_until(lambda: count_stored_spans(directory) >= len(span_ids), _TIMEOUT_SECONDS)
            initial_count, initial_cpu_seconds = len(span_ids), program.get_cpu_seconds()
            for request in requests:
                send(request.payload)
                span_ids.update(key[16:] for key in harness.list_span_keys(request.payload))
            wait_until(lambda: count_stored_spans(directory) >= len(span_ids), _TIMEOUT_SECONDS)
        return (program.get_cpu_seconds() - initial_cpu_seconds) / (len(span_ids) - initial_count) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--spans", type=int, default=3000, help="for Phoenix; at most 7000")
    span_count, workload = min(parser.parse_args().spans, 7000), WORKLOADS["store"]
    stream = generate_requests(load_recorded_templates())
    warm_up, *requests = batch_requests(stream, span_count + workload.batch_size, workload.batch_size)
    phoenix_micros = measure_phoenix(warm_up, requests)
    requests = batch_requests(stream, workload.span_count, workload.batch_size)
    micros = measure_sidecar(requests, workload).micros_per_span
    print(f"Phoenix {phoenix_micros:,.0f} µs per span, spantriage {micros:.0f}: {phoenix_micros / micros:.0f}×")


if __name__ == "__main__":
    main()
