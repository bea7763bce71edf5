"""CPU per span over the process tree, as a ratio to Rotel, a Rust collector that only forwards. Both send gzip.

python -m benchmarks.cpu [--rounds 5] [--scale 1] [batches] [store] [runs] [sparse]
"""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks import harness
from benchmarks.triage_ingest import build_triage_exporters, wait_for_store
from benchmarks.workloads import Request, batch_requests, generate_requests, load_recorded_templates
from tests.support.programs import ROTEL_VERSION


class Workload(NamedTuple):
    span_count: int
    batch_size: int
    """With 1, each request is one export of a recording: about one run."""
    has_store: bool = False
    interval_seconds: float = 0
    """The pause after each request. With a long one, requests share no export and find the CPU's caches cold."""


WORKLOADS = {
    "batches": Workload(100_000, 500),
    "store": Workload(60_000, 500, has_store=True),
    "runs": Workload(30_000, 1),
    "sparse": Workload(2000, 1, interval_seconds=0.1),
}


def measure_sidecar(requests: list[Request], workload: Workload) -> harness.Measurement:
    """With `has_store`, the exporters are those of `run --forward`, and the store must have written every run."""
    with harness.Backend() as backend:
        exporters = build_triage_exporters(backend) | {"debug": None} if workload.has_store else {}
        with (
            harness.run_spantriage_sidecar(exporters | harness.build_grpc_exporters(backend, "gzip")) as program,
            harness.open_grpc_sender(program.grpc_endpoint) as send,
        ):
            wait_until_drained: Callable[[], None] = (
                partial(wait_for_store, program) if workload.has_store else lambda: None
            )
            wait_until_drained()
            backend.arrivals.clear()
            return harness.measure_program(
                program,
                backend,
                requests,
                send,
                wait_until_drained=wait_until_drained,
                interval_seconds=workload.interval_seconds,
            )


def measure_rotel(requests: list[Request], workload: Workload) -> harness.Measurement:
    with (
        harness.Backend() as backend,
        harness.run_rotel(backend, "gzip") as program,
        harness.open_grpc_sender(program.grpc_endpoint) as send,
    ):
        return harness.measure_program(program, backend, requests, send, interval_seconds=workload.interval_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="send this many times as many spans")
    arguments = parser.parse_args()
    for name in arguments.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        stream = generate_requests(load_recorded_templates())
        requests = batch_requests(stream, int(workload.span_count * arguments.scale), workload.batch_size)
        span_count = sum(request.span_count for request in requests)
        span_bytes = sum(len(request.payload) for request in requests) / span_count
        print(f"{name}: {span_count:,} spans of {span_bytes:.0f} bytes in {len(requests):,} requests", flush=True)
        rounds = [
            (measure_sidecar(requests, workload), measure_rotel(requests, workload)) for _ in range(arguments.rounds)
        ]
        for program, measurements in zip(
            ("spantriage", f"Rotel {ROTEL_VERSION}"), zip(*rounds, strict=True), strict=True
        ):
            micros, peak_mib, rate = map(median, zip(*measurements, strict=True))
            print(f"  {program:15}{micros:6.1f} µs per span {peak_mib:5.0f} MiB {rate:8.0f} spans/s")
        ratios = [sidecar.micros_per_span / rotel.micros_per_span for sidecar, rotel in rounds]
        print(f"  ratio {median(ratios):.2f} (from {min(ratios):.2f} to {max(ratios):.2f})", flush=True)


if __name__ == "__main__":
    main()
