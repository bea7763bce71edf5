"""The sidecar's memory under bad input, under runs that never end, over time, and with a full sampling store.

    python -m benchmarks.memory bad-input
    python -m benchmarks.memory open-runs [--runs 100000]
    python -m benchmarks.memory soak [--minutes 10] [--rate 1000]
    python -m benchmarks.memory sampling [--spans 400000]

Each exits 1 if the peak passes 400 MiB or, except for the first, if memory keeps growing.
"""

import argparse
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from statistics import median

import grpc

from benchmarks import workloads
from benchmarks.harness import MIB, Backend, Program, build_grpc_exporters, open_grpc_sender, run_spantriage_sidecar
from collector.testing import agent, chat, request_of, spans_of, step, tool
from tests.support.backends import SERVICES, WebhookSink
from tests.support.invalid_requests import build_invalid_requests
from tests.support.sidecar import wait_until
from tests.support.traffic import build_large_request

_MAX_PEAK_MIB = 400
_MAX_GROWTH_RATIO = 1.1
"""The maximum ratio of the last quarter's median memory to the third quarter's."""
_CONCURRENCY = 8
_TIMEOUT_SECONDS = 600
_PLACEHOLDER_TRACE_ID = 0x5A5A << 100


@contextmanager
def _run_sidecar(sample: dict[str, float] | None = None, **runs: str) -> Iterator[tuple[Program, Backend]]:
    """The default limits, with a backend and a webhook."""
    with Backend() as backend, WebhookSink() as sink:
        exporters = build_grpc_exporters(backend, "gzip") | {"webhook": {"endpoint": sink.url}}
        exporters["otlp_grpc"] |= {"sample": sample} if sample else {}
        with run_spantriage_sidecar(exporters, runs=runs) as program:
            yield program, backend


def _wait_for_empty_backlog(program: Program) -> None:
    wait_until(lambda: not program.sidecar.get_metric("spantriage_exporter_backlog_items"), _TIMEOUT_SECONDS)


def _export_grpc(program: Program, payload: bytes, compression: grpc.Compression | None = None) -> str:
    with grpc.insecure_channel(program.grpc_endpoint) as channel:
        export = channel.unary_unary(f"/{SERVICES['traces']}/Export")
        return export.future(payload, timeout=_TIMEOUT_SECONDS, compression=compression).code().name


def _stall_senders(program: Program) -> str:
    """Many senders that each stall after 3 MiB of a body."""
    host, port = program.http_endpoint.split(":")
    request_head = (
        b"POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-protobuf\r\nContent-Length: 9999999\r\n"
    )
    with ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection((host, int(port)))) for _ in range(25)]
        for client in clients:
            with suppress(ConnectionError):
                client.sendall(request_head + b"\r\n" + bytes(3 * MIB))
        time.sleep(3)
    return "stalled"


def _build_tiny_spans(size_bytes: int) -> bytes:
    """As many single-span traces as fit in `size_bytes`."""
    single_span = request_of(spans_of(step("a"), trace=_PLACEHOLDER_TRACE_ID))
    return b"".join(_randomize_trace_id(single_span) for _ in range(size_bytes // len(single_span)))


def _randomize_trace_id(payload: bytes) -> bytes:
    return payload.replace(_PLACEHOLDER_TRACE_ID.to_bytes(16), os.urandom(16))


def _post_sequentially(post: Callable[[bytes], int], payload: bytes) -> int:
    return max(post(_randomize_trace_id(payload).replace(b"word", b"%04d" % number, 1)) for number in range(300))


def _generate_inputs(program: Program) -> Iterator[tuple[str, Callable[[], object], int]]:
    post = program.sidecar.post
    for name, (body, headers, _, _) in build_invalid_requests().items():
        yield name, partial(post, body, headers=headers), _CONCURRENCY
    yield "stalled senders", partial(_stall_senders, program), _CONCURRENCY
    yield "gRPC: truncated protobuf", partial(_export_grpc, program, build_large_request(1)[:-9]), _CONCURRENCY
    yield "gRPC: a gigabyte in gzip", partial(_export_grpc, program, bytes(1024 * MIB), grpc.Compression.Gzip), 1
    for first_trace_id, megabytes, concurrency in ((1000, 12, _CONCURRENCY), (2000, 63, 1)):
        valid_payload = b"".join(build_large_request(first_trace_id + trace) for trace in range(megabytes * 10))
        yield f"a valid {megabytes} MB", partial(post, valid_payload), concurrency
        yield f"gRPC: a valid {megabytes} MB", partial(_export_grpc, program, valid_payload), concurrency
    yield "63 MB with one byte of invalid UTF-8", partial(post, valid_payload.replace(b"work", b"w\xffrk", 1)), 1
    long_text = "word " * 200_000
    for name, tree in (
        ("names", tool(long_text, error="timed out")),
        ("errors", tool("a", error=long_text, exception=long_text)),
    ):
        post_long_texts = partial(
            _post_sequentially, post, request_of(spans_of(agent(tree, sent=False), trace=_PLACEHOLDER_TRACE_ID))
        )
        yield f"300 open runs with megabyte {name}", post_long_texts, 1
    failed_spans = spans_of(agent(*[tool("a", error="timed out")] * 100, sent=False), trace=_PLACEHOLDER_TRACE_ID)
    yield (
        "300 runs with a megabyte resource",
        partial(_post_sequentially, post, request_of(failed_spans, service=long_text)),
        1,
    )
    yield "4 MB of tiny spans", partial(_export_grpc, program, _build_tiny_spans(4 * MIB - 99)), 1
    yield "20 MB of tiny spans", partial(_export_grpc, program, _build_tiny_spans(20 * MIB)), 1


def measure_bad_input(arguments: argparse.Namespace) -> bool:
    with _run_sidecar() as (program, backend), ThreadPoolExecutor(_CONCURRENCY) as pool:
        print(f"{'idle':40}{program.get_peak_mib():5.0f} MiB")
        for name, send, concurrency in _generate_inputs(program):
            if arguments.only not in name:
                continue
            statuses = {str(future.result()) for future in [pool.submit(send) for _ in range(concurrency)]}
            _wait_for_empty_backlog(program)
            print(
                f"{name:40}{program.get_peak_mib():5.0f} MiB at peak so far  "
                f"{concurrency}× {', '.join(sorted(statuses))}"
            )
        initial_count = len(backend.arrivals)
        assert program.sidecar.post(build_large_request(7)) == 200
        wait_until(lambda: len(backend.arrivals) > initial_count)
        peak_mib = program.get_peak_mib()
        largest = b"".join(build_large_request(3000 + trace) for trace in range(630))
        list(pool.map(partial(_export_grpc, program), [largest] * 2))
        print(f"with no target: two 63 MB gRPC requests at once bring the peak to {program.get_peak_mib():.0f} MiB")
        return peak_mib < _MAX_PEAK_MIB


def measure_open_runs(arguments: argparse.Namespace) -> bool:
    """Each run has a failed call, so that it holds a span, and no root."""
    tree = agent(chat(requests=["read"]), tool("read", {"page": "P-10"}, error="Timed out."), sent=False)
    requests = workloads.generate_requests([workloads.build_tree_template(tree)])
    samples = []
    with _run_sidecar(max_hold="1h", idle="1h") as (program, backend), open_grpc_sender(program.grpc_endpoint) as send:
        for _ in range(arguments.runs // 250):
            send(b"".join(next(requests).payload for _ in range(250)))
            samples.append(program.get_memory_mib())
        _wait_for_empty_backlog(program)
        closed_count = program.sidecar.get_metric("spantriage_runs_closed_early_total")
        print(f"{arguments.runs:,} runs, of which {closed_count:,.0f} closed early")
        peak_mib = program.get_peak_mib()
        program.sidecar.process.terminate()
        while program.sidecar.process.poll() is None:
            peak_mib = max(peak_mib, program.get_peak_mib())
            time.sleep(0.02)
        print(f"after SIGTERM, {len(backend.arrivals):,} of {2 * arguments.runs:,} spans are at the backend")
    return _check_memory(samples, peak_mib)


def measure_soak(arguments: argparse.Namespace) -> bool:
    requests = workloads.generate_requests(workloads.load_recorded_templates())
    samples, sent, start_time = [], 0, time.monotonic()
    with _run_sidecar(max_hold="30s", idle="1m") as (program, _), open_grpc_sender(program.grpc_endpoint) as send:
        while (elapsed := time.monotonic() - start_time) < arguments.minutes * 60:
            time.sleep(max(0, sent / arguments.rate - elapsed))
            (request,) = workloads.batch_requests(requests, 1)
            send(request.payload)
            sent += request.span_count
            samples.append(program.get_memory_mib())
        print(f"{sent:,} recorded spans in {elapsed:.0f} s")
        return _check_memory(samples, program.get_peak_mib())


def measure_sampling(arguments: argparse.Namespace) -> bool:
    """No root arrives, so the undecided traces fill the sampling store and then overflow it."""
    queries = (step("query", attributes={"db.query.text": "x" * 2000}) for _ in range(8))
    requests = workloads.generate_requests([workloads.build_tree_template(step("request", *queries, sent=False))])
    samples, sent_count = [], 0
    with _run_sidecar({"healthy": 0.1}) as (program, backend), open_grpc_sender(program.grpc_endpoint) as send:
        while sent_count < arguments.spans:
            (request,) = workloads.batch_requests(requests, 1)
            send(request.payload)
            sent_count += request.span_count
            samples.append(program.get_memory_mib())
        _wait_for_empty_backlog(program)
        waiting_count = program.sidecar.get_metric("spantriage_exporter_sampling_waiting_items")
        print(f"of {sent_count:,} spans, {waiting_count:,.0f} are undecided and {len(backend.arrivals):,} exported")
        return _check_memory(samples, program.get_peak_mib())


def _check_memory(samples: list[float], peak_mib: float) -> bool:
    quarters = [median(samples[part * len(samples) // 4 : (part + 1) * len(samples) // 4]) for part in range(4)]
    print(f"median MiB in each quarter: {', '.join(f'{mib:.0f}' for mib in quarters)}; peak {peak_mib:.0f}")
    return peak_mib < _MAX_PEAK_MIB and quarters[3] <= quarters[2] * _MAX_GROWTH_RATIO


def main() -> int:
    scenarios = {
        "bad-input": measure_bad_input,
        "open-runs": measure_open_runs,
        "soak": measure_soak,
        "sampling": measure_sampling,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("--only", default="", help="the bad inputs with this in their name")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--spans", type=int, default=400_000)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rate", type=float, default=1000, help="spans a second")
    arguments = parser.parse_args()
    return int(not scenarios[arguments.scenario](arguments))


if __name__ == "__main__":
    sys.exit(main())
