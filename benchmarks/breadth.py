"""The sidecar's CPU and memory with each protocol, exporter option and kind of traffic, relative to plain gRPC.

python -m benchmarks.breadth [--scale 1] [WORD ...]     (only the cases whose name contains a WORD)

Unless its name says otherwise, a case sends copies of the recordings in requests of 512 spans, and exports with gzip.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import batched, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks import harness
from benchmarks.idle import compile_bytecode
from benchmarks.workloads import (
    Request,
    Template,
    batch_requests,
    build_failing_run,
    build_healthy_run,
    build_plain_trace,
    build_template,
    build_tree_template,
    generate_requests,
    load_recorded_templates,
)
from collector.otlp.json_codec import encode_json_request
from collector.testing import Node, agent, chat, request_of, spans_of, tool
from tests.support.sidecar import Sidecar, wait_until

_SPAN_COUNT = 20_000
_WARM_UP_SPAN_COUNT = 1000
_RUN_OPTIONS = {"grace": "300ms", "max_hold": "1s"}
_RELOAD_COUNT = 10
_TIMEOUT_SECONDS = 600
_SAMPLE = {"sample": {"healthy": 0.1, "max_wait": "2s"}}
_MASK = {"redact": {"content": "mask"}}


class Cost(NamedTuple):
    micros_per_span: float
    peak_mib: float


def build_requests(span_count: int, templates: list[Template] | None = None, batch_size: int = 512) -> list[Request]:
    return batch_requests(generate_requests(templates or load_recorded_templates()), span_count, batch_size)


def wait_until_exported(sidecar: Sidecar) -> None:
    """The gauges are listed in the order in which a span passes through them."""
    for name in ("held_spans", "exporter_backlog_items", "exporter_sampling_waiting_items", "exporter_backlog_items"):
        # The sidecar's CPU time includes each scrape, so they are infrequent.
        wait_until(lambda name=name: not sidecar.get_metric(f"spantriage_{name}") or time.sleep(0.5), _TIMEOUT_SECONDS)


@contextmanager
def run_sidecar(exporter_type: str = "otlp_grpc", **options: Any) -> Iterator[tuple[harness.Program, harness.Backend]]:
    """Yield a sidecar that has processed some requests, so that lazy imports are not measured."""
    with harness.Backend() as backend, TemporaryDirectory() as directory:
        destinations = harness.build_grpc_exporters(backend, "gzip") | {
            "otlp_http": {"endpoint": backend.url, "compression": "gzip"},
            "file": {"path": str(Path(directory, "traces.jsonl"))},
        }
        exporters = {exporter_type: destinations[exporter_type] | options}
        with harness.run_spantriage_sidecar(exporters, runs=_RUN_OPTIONS) as program:
            for request in batch_requests(generate_requests(load_recorded_templates(), seed=2), _WARM_UP_SPAN_COUNT):
                assert program.sidecar.post(request.payload) == 200
            wait_until_exported(program.sidecar)
            yield program, backend


def measure_cost(program: harness.Program, span_count: int, send_requests: Callable[[], object]) -> Cost:
    """Measure until the exporter has sent or sampled out every span."""

    def count_exported_spans() -> float:
        names = ("spantriage_exporter_sent_items_total", "spantriage_exporter_sampled_out_items_total")
        return sum(program.sidecar.get_metric(name, signal="traces") for name in names)

    initial_count, initial_cpu_seconds = count_exported_spans(), program.get_cpu_seconds()
    send_requests()
    wait_until_exported(program.sidecar)
    cpu_seconds = program.get_cpu_seconds() - initial_cpu_seconds
    assert (exported_count := count_exported_spans() - initial_count) >= span_count, (exported_count, span_count)
    return Cost(cpu_seconds / span_count * 1e6, program.get_peak_mib())


def count_spans(requests: list[Request]) -> int:
    return sum(request.span_count for request in requests)


def measure_traffic(requests: list[Request], protocol: str = "grpc", **exporter_options: Any) -> Cost:
    """`protocol` is that of the sender: `grpc`, `protobuf` over HTTP, or `json` over HTTP."""
    bodies = [encode_json_request("traces", payload) if protocol == "json" else payload for payload, _ in requests]
    content_type = "application/json" if protocol == "json" else "application/x-protobuf"
    with (
        run_sidecar(**exporter_options) as (program, _),
        harness.open_grpc_sender(program.grpc_endpoint)
        if protocol == "grpc"
        else harness.open_http_sender(program.http_endpoint, content_type) as send,
    ):
        return measure_cost(program, count_spans(requests), partial(list, map(send, bodies)))


def measure_reloads(requests: list[Request]) -> Cost:
    with run_sidecar() as (program, _), harness.open_grpc_sender(program.grpc_endpoint) as send:

        def send_and_reload() -> None:
            for index, group in enumerate(batched(requests, -(-len(requests) // _RELOAD_COUNT), strict=False)):
                for request in group:
                    send(request.payload)
                program.sidecar.config["exporters"]["otlp_grpc"]["headers"] = {"api-key": str(index)}
                assert program.sidecar.reload()

        return measure_cost(program, count_spans(requests), send_and_reload)


def measure_revisions(span_count: int) -> Cost:
    """The failed call of each run arrives after the run has closed, and changes its verdict."""
    calls = [*(chat(requests=["read"]), tool("read", {"page": f"P-1{page}"}, "It was read.")) for page in range(3)]
    spans = spans_of(agent(*calls, tool("save", error="Connection refused."), chat("Done.")), trace=1 << 100)
    template = build_template(
        request_of([span for span in spans if bool(span.status.message) == is_late]) for is_late in (False, True)
    )
    stream = generate_requests([template])
    early, late = zip(*islice(batched(stream, 2, strict=True), span_count // len(spans)), strict=True)
    with run_sidecar() as (program, _), harness.open_grpc_sender(program.grpc_endpoint) as send:

        def send_in_two_phases() -> None:
            for requests in (early, late):
                for group in batched(requests, 512 // requests[0].span_count, strict=False):
                    send(b"".join(request.payload for request in group))
                wait_until_exported(program.sidecar)
            wait_until(lambda: program.sidecar.get_metric("spantriage_runs_revised_total") >= len(late))

        return measure_cost(program, count_spans([*early, *late]), send_in_two_phases)


def measure_backlog(requests: list[Request]) -> Cost:
    """Measure from a start after `kill -9` until the backend has every span."""
    with run_sidecar() as (program, backend):
        backend.arrivals.clear()
        backend.is_up = False
        with harness.open_grpc_sender(program.grpc_endpoint) as send:
            for request in requests:
                send(request.payload)
        program.sidecar.kill()
        backend.is_up = True
        program = program._replace(pid=program.sidecar.start().process.pid)
        backend.wait_for_keys({*harness.list_span_keys(request.payload) for request in requests})
        return Cost(program.get_cpu_seconds() / count_spans(requests) * 1e6, program.get_peak_mib())


def build_cases(span_count: int) -> dict[str, Callable[[], Cost]]:
    def measure_trees(trees: list[Node], span_count: int = span_count, batch_size: int = 512, **options: Any) -> Cost:
        templates = [build_tree_template(tree, spans_per_request=batch_size) for tree in trees]
        return measure_traffic(build_requests(span_count, templates, batch_size), **options)

    requests = build_requests(span_count)
    measure_recordings = partial(measure_traffic, requests)
    mostly_healthy_runs = [*[build_healthy_run(padding=2000)] * 9, build_failing_run()]
    return {
        "plain gRPC": measure_recordings,
        "HTTP in and out": partial(measure_recordings, "protobuf", exporter_type="otlp_http"),
        "OTLP/JSON in": partial(measure_recordings, "json"),
        "OTLP/JSON out": partial(measure_recordings, exporter_type="otlp_http", encoding="json"),
        "file exporter": partial(measure_recordings, exporter_type="file"),
        "redact keys": partial(measure_recordings, redact={"keys": ["user.email", "session.id"]}),
        "redact mask": partial(measure_recordings, **_MASK),
        "redact remove": partial(measure_recordings, redact={"content": "remove"}),
        "sample": partial(measure_recordings, **_SAMPLE),
        "sample and mask": partial(measure_recordings, **_SAMPLE, **_MASK),
        f"{_RELOAD_COUNT} reloads": partial(measure_reloads, requests),
        "restart with a backlog": partial(measure_backlog, requests),
        "requests of 5,000 spans": lambda: measure_traffic(build_requests(span_count, batch_size=5000)),
        "90% healthy runs": partial(measure_trees, mostly_healthy_runs),
        "90% healthy runs, sample": partial(measure_trees, mostly_healthy_runs, **_SAMPLE),
        "spans of 300 bytes": partial(measure_trees, [build_healthy_run()]),
        "300 bytes, every run revised": partial(measure_revisions, span_count),
        "300 bytes, every run fails": partial(measure_trees, [build_failing_run()]),
        "300 bytes, 90% plain traces": partial(measure_trees, [build_healthy_run(), *[build_plain_trace()] * 9]),
        "300 bytes, 1 span a request": partial(measure_trees, [build_healthy_run()], span_count // 15, 1),
        "spans of 100 kB": partial(measure_trees, [build_healthy_run(padding=100_000)], span_count // 15, 16),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--scale", type=float, default=1, help="send this many times as many spans")
    parser.add_argument("--rounds", type=int, default=1, help="print the median of this many measurements")
    arguments = parser.parse_args()
    compile_bytecode()
    baseline = None
    for name, measure_case in build_cases(int(_SPAN_COUNT * arguments.scale)).items():
        if not baseline or any(word in name for word in arguments.words):
            cost = Cost(*map(median, zip(*(measure_case() for _ in range(arguments.rounds)), strict=True)))
            baseline = baseline or cost
            ratio = cost.micros_per_span / baseline.micros_per_span
            print(
                f"{name:30}{cost.micros_per_span:7.0f} µs per span {ratio:5.2f}× {cost.peak_mib:5.0f} MiB", flush=True
            )


if __name__ == "__main__":
    main()
