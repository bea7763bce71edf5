"""Sender-to-backend latency of a healthy span at half the maximum rate, and the CPU of an idle sidecar.

python -m benchmarks.latency [--spans 120000] [--size 512]
"""

import argparse
import time
from statistics import median, quantiles

from benchmarks import harness
from benchmarks.workloads import Request, batch_requests, generate_requests, load_recorded_templates
from collector.testing import Timeline

IDLE_SECONDS = 60


def list_healthy_span_keys(requests: list[Request]) -> list[list[bytes]]:
    """For each request, the keys of the spans that are not held."""
    engine = Timeline().engine
    return [harness.list_span_keys(engine.accept_request(request.payload, 0).passed) for request in requests]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=120_000)
    parser.add_argument("--size", type=int, default=512, help="spans in a request")
    arguments = parser.parse_args()
    requests = batch_requests(generate_requests(load_recorded_templates()), arguments.spans, arguments.size)
    healthy_keys, rate = list_healthy_span_keys(requests), harness.measure_grpc(requests).spans_per_second / 2
    with (
        harness.Backend() as backend,
        harness.run_spantriage_sidecar(harness.build_grpc_exporters(backend)) as program,
        harness.open_grpc_sender(program.grpc_endpoint) as send,
    ):
        scheduled_time, send_times = time.perf_counter(), []
        for request in requests:
            time.sleep(max(0.0, scheduled_time - time.perf_counter()))
            # Measured from the scheduled time, to avoid coordinated omission.
            send_times.append(scheduled_time)
            send(request.payload)
            scheduled_time += request.span_count / rate
        backend.wait_for_keys({key for request in requests for key in harness.list_span_keys(request.payload)})
        latencies_ms = [
            (backend.arrivals[key] - send_time) * 1000
            for keys, send_time in zip(healthy_keys, send_times, strict=True)
            for key in keys
        ]
        print(
            f"at {rate:.0f} spans/s: median {median(latencies_ms):.1f} ms, "
            f"p99 {quantiles(latencies_ms, n=100)[98]:.1f} ms"
        )

        time.sleep(IDLE_SECONDS / 2)
        initial_cpu_seconds = program.get_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        print(f"idle: {(program.get_cpu_seconds() - initial_cpu_seconds) / IDLE_SECONDS:.3%} of a core")


if __name__ == "__main__":
    main()
