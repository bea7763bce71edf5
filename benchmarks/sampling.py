"""Checks that sampling keeps whole traces across `kill -9` and an outage. 90% of the runs are healthy.

python -m benchmarks.sampling [--kills 200]     (exits 1 on a fault)
"""

import argparse
import random
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, count
from math import sqrt
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import harness
from benchmarks.breadth import wait_until_exported
from collector.testing import agent, chat, request_of, spans_of, tool
from tests.support.backends import GrpcBackend
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, find_free_port
from tests.support.traffic import FAST_RETRY_OPTIONS

HEALTHY_SHARE = 0.1
_SAMPLE = {"sample": {"healthy": HEALTHY_SHARE}}
_HEALTHY_RUN = agent(chat(requests=["read"]), tool("read", {"page": 1}, "word " * 100), chat("Here is the summary."))
_UNHEALTHY_RUNS = [
    agent(*(tool("search", {"query": "a"}, "nothing") for _ in range(6)), chat("Here it is.")),
    agent(chat(requests=["read"]), chat(error="Error code: 429"), error="Error code: 429"),
]
_RUNS_PER_REQUEST = 40
_PAUSE_SECONDS = 0.05


@dataclass
class FaultReport:
    unhealthy_count: int
    healthy_count: int
    kept_healthy_count: int
    duplicate_count: int
    faults: dict[str, int]


def _is_unhealthy(trace: int) -> bool:
    return trace % 10 == 0


def inject_faults(directory: Path, kill_count: int, seed: int) -> FaultReport:
    """Each run is sent in two requests, so that a kill can fall between them. The backend is down for a fifth."""
    rng, is_done = random.Random(seed), threading.Event()
    sent_span_ids: dict[int, set[bytes]] = {}
    with GrpcBackend(port=find_free_port()) as backend:
        exporter = build_grpc_exporter_config(backend, **FAST_RETRY_OPTIONS, **_SAMPLE)
        with (
            ThreadPoolExecutor(1) as pool,
            Sidecar(directory, {"otlp_grpc": exporter}, service={"runs": {"max_hold": "1h", "idle": "1h"}}) as sidecar,
            harness.open_grpc_sender(sidecar.grpc_endpoint) as send,
        ):

            def send_load() -> None:
                for traces in batched(count(1), _RUNS_PER_REQUEST, strict=True):
                    trees = (
                        _UNHEALTHY_RUNS[trace // 10 % 2] if _is_unhealthy(trace) else _HEALTHY_RUN for trace in traces
                    )
                    runs = {trace: spans_of(tree, trace=trace) for trace, tree in zip(traces, trees, strict=True)}
                    sent_span_ids.update({trace: {span.span_id for span in spans} for trace, spans in runs.items()})
                    for part in (slice(2), slice(2, None)):
                        send(request_of([*spans[part] for spans in runs.values()]))
                        time.sleep(_PAUSE_SECONDS)
                    if is_done.is_set():
                        return

            sender = pool.submit(send_load)
            try:
                for kill_index in range(kill_count):
                    if kill_index == kill_count * 2 // 5:
                        backend.stop()
                    time.sleep(rng.uniform(0.2, 1.2))
                    sidecar.kill()
                    if kill_index == kill_count * 3 // 5:
                        backend.start()
                    sidecar.start()
            finally:
                is_done.set()
            sender.result()
            wait_until_exported(sidecar)
            assert sidecar.stop() == 0
            assert "Traceback" not in sidecar.log, sidecar.log

    spans, arrived_span_ids = backend.list_spans(), defaultdict(set)
    for span in spans:
        arrived_span_ids[int.from_bytes(span.trace_id)].add(span.span_id)
    unhealthy_traces = set(filter(_is_unhealthy, sent_span_ids))
    healthy_count = len(sent_span_ids) - len(unhealthy_traces)
    kept_count = len(arrived_span_ids.keys() - unhealthy_traces)
    standard_error = sqrt(healthy_count * HEALTHY_SHARE * (1 - HEALTHY_SHARE))
    faults = {
        "unhealthy traces lost": len(unhealthy_traces - arrived_span_ids.keys()),
        "partial traces": sum(span_ids != sent_span_ids[trace] for trace, span_ids in arrived_span_ids.items()),
        "healthy share beyond 4 standard errors": int(
            abs(kept_count - healthy_count * HEALTHY_SHARE) > 4 * standard_error
        ),
    }
    duplicate_count = len(spans) - sum(map(len, arrived_span_ids.values()))
    return FaultReport(len(unhealthy_traces), healthy_count, kept_count, duplicate_count, faults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    kill_count = parser.parse_args().kills
    with TemporaryDirectory() as directory:
        report = inject_faults(Path(directory), kill_count, seed=1)
    print(
        f"{kill_count} kills: {report.unhealthy_count:,} unhealthy traces; kept {report.kept_healthy_count:,} of "
        f"{report.healthy_count:,} healthy ones; {report.duplicate_count:,} duplicate spans"
    )
    for name, fault_count in report.faults.items():
        print(f"{name}: {fault_count}")
    return int(any(report.faults.values()))


if __name__ == "__main__":
    sys.exit(main())
