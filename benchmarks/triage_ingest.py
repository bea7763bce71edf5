"""What the triage store adds to the sidecar: CPU per span, and memory.

python -m benchmarks.triage_ingest [--postgresql] [--rounds 3] [--spans 100000]
"""

import argparse
import time
from contextlib import ExitStack
from itertools import islice
from statistics import median
from typing import Any

import psutil

from benchmarks import harness
from benchmarks.workloads import (
    Request,
    batch_requests,
    build_healthy_run,
    build_tree_template,
    generate_requests,
    load_recorded_templates,
)
from tests.exporters.triage.harness import USERS, Api
from tests.support.postgres import Postgres
from tests.support.sidecar import wait_until

TIMEOUT_SECONDS = 1800
PACED_REQUEST_COUNT = 500
PACE_INTERVAL_SECONDS = 0.02


def build_triage_exporters(backend: harness.Backend, **options: Any) -> dict[str, Any]:
    # Required, so that a store that falls behind applies backpressure and drops nothing.
    return harness.build_grpc_exporters(backend) | {
        "triage": {"endpoint": "127.0.0.1:0", "users": USERS, "required": True, **options}
    }


def wait_for_store(program: harness.Program) -> None:
    """Send a sentinel run and wait until it is indexed. The store writes and indexes runs in order."""
    sentinel = next(generate_requests([build_tree_template(build_healthy_run())], seed=time.time_ns())).payload
    trace_id = harness.list_span_keys(sentinel)[0][:16].hex()
    assert program.sidecar.post(sentinel) == 200
    api = Api(program.sidecar.console_url)

    def is_indexed() -> bool:
        time.sleep(0.25)
        return any(run["answer"] for run in api.send_request("GET", f"/runs/{trace_id}", limit=1).body.get("runs", ()))

    wait_until(is_indexed, TIMEOUT_SECONDS)


def measure_cost(
    requests: list[Request], interval_seconds: float, options: dict[str, Any] | None
) -> tuple[float, float, float, float]:
    """CPU microseconds per span and peak MiB: of the sidecar's own process, and of the triage process."""
    with harness.Backend() as backend, ExitStack() as stack:
        exporters = (
            harness.build_grpc_exporters(backend) if options is None else build_triage_exporters(backend, **options)
        )
        program = stack.enter_context(harness.run_spantriage_sidecar(exporters))
        send = stack.enter_context(harness.open_grpc_sender(program.grpc_endpoint))
        children = [program._replace(pid=child.pid) for child in psutil.Process(program.pid).children()]

        def wait_until_drained() -> None:
            if children:
                wait_for_store(program)

        def send_paced(payload: bytes) -> None:
            send(payload)
            time.sleep(interval_seconds)

        wait_until_drained()
        backend.arrivals.clear()
        initial_cpu_seconds = sum(child.get_cpu_seconds() for child in children)
        total = harness.measure_program(program, backend, requests, send_paced, wait_until_drained=wait_until_drained)
        micros = (
            (sum(child.get_cpu_seconds() for child in children) - initial_cpu_seconds)
            * 1e6
            / sum(request.span_count for request in requests)
        )
        peak_mib = sum(child.get_peak_mib() for child in children)
        return total.micros_per_span - micros, micros, total.peak_mib - peak_mib, peak_mib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgresql", action="store_true", help="the server's own CPU and memory are not counted")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--spans", type=int, default=100_000)
    arguments = parser.parse_args()
    healthy = [build_tree_template(build_healthy_run())]
    workloads = {
        "recordings, 512 spans a request": (
            batch_requests(generate_requests(load_recorded_templates()), arguments.spans),
            0,
        ),
        "healthy runs, 512 spans a request": (batch_requests(generate_requests(healthy), arguments.spans), 0),
        "healthy runs, one a request, paced": (
            list(islice(generate_requests(healthy), PACED_REQUEST_COUNT)),
            PACE_INTERVAL_SECONDS,
        ),
    }
    with ExitStack() as stack:
        server = stack.enter_context(Postgres({})) if arguments.postgresql else None
        for name, (requests, interval_seconds) in workloads.items():
            print(name)
            for label in ("without triage", "with triage"):
                rounds = []
                for _ in range(arguments.rounds):
                    options = {"database": server.create_database()} if server else {}
                    rounds.append(measure_cost(requests, interval_seconds, options if label == "with triage" else None))
                measurements = map(median, zip(*rounds, strict=True))
                print(
                    "  {:15}{:6.1f} + {:5.1f} µs per span {:5.0f} + {:3.0f} MiB".format(label, *measurements),
                    flush=True,
                )


if __name__ == "__main__":
    main()
