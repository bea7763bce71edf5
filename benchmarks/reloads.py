"""Reloads a sidecar under load, and checks that no request fails, no span is lost and no verdict changes.

python -m benchmarks.reloads [--reloads 100]
"""

import argparse
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import grpc

from benchmarks.verdicts import read_root_verdicts
from collector.testing import agent, chat, request_of, spans_of, tool
from tests.support.backends import SERVICES, GrpcBackend
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, wait_until

_TREES = {
    "ok": agent(tool("fetch", {"a": 1}, "fine"), chat("Done.")),
    "recovered": agent(tool("fetch", {"a": 1}, error="timed out"), tool("fetch", {"a": 1}, "fine"), chat("Done.")),
    "unrecovered": agent(tool("fetch", {"a": 1}, error="timed out"), chat("Done.")),
}
_SENDER_COUNT = 4
_REQUEST_INTERVAL_SECONDS = 0.01


class Result(NamedTuple):
    request_seconds: list[float]
    run_count: int
    span_count: int
    duplicate_count: int


def run_reloads(directory: Path, reload_count: int) -> Result:
    """Every fourth config is invalid, and every second one changes the exporter. Each span has its own request."""
    expected_verdicts: dict[bytes, str] = {}
    sent_ids: set[tuple[bytes, bytes]] = set()
    request_seconds: list[float] = []
    stopping = threading.Event()

    def send_runs(sender_index: int) -> None:
        with grpc.insecure_channel(sidecar.grpc_endpoint) as channel:
            export = channel.unary_unary(f"/{SERVICES['traces']}/Export")
            for trace in count(sender_index + 1, _SENDER_COUNT):
                verdict = list(_TREES)[trace % len(_TREES)]
                for span in spans_of(_TREES[verdict], trace=trace):
                    start_time = time.perf_counter()
                    if sender_index % 2:
                        export(request_of([span]), timeout=60)
                    else:
                        assert (status := sidecar.post(request_of([span]))) == 200, status
                    request_seconds.append(time.perf_counter() - start_time)
                    sent_ids.add((span.trace_id, span.span_id))
                    stopping.wait(_REQUEST_INTERVAL_SECONDS)
                expected_verdicts[span.trace_id] = verdict
                if stopping.is_set():
                    return

    with (
        GrpcBackend() as backend,
        Sidecar(directory, {"otlp_grpc": build_grpc_exporter_config(backend)}) as sidecar,
        ThreadPoolExecutor(_SENDER_COUNT) as pool,
    ):
        senders = [pool.submit(send_runs, index) for index in range(_SENDER_COUNT)]
        try:
            for index in range(reload_count):
                min_count = len(request_seconds) + 2 * _SENDER_COUNT
                wait_until(lambda min_count=min_count: len(request_seconds) >= min_count)
                sidecar.config["exporters"]["otlp_grpc"]["headers"] = {"api-key": str(index // 2)}
                is_valid = index % 4 != 3
                assert sidecar.reload(None if is_valid else "exporters: [") is is_valid, sidecar.log
        finally:
            stopping.set()
            for sender in senders:
                sender.result()
        wait_until(lambda: sidecar.get_metric("spantriage_runs_total") >= len(expected_verdicts))
        assert sidecar.get_metric("spantriage_runs_total") == len(expected_verdicts)
        assert sidecar.stop() == 0, sidecar.log
        spans = backend.list_spans()

    assert {(span.trace_id, span.span_id) for span in spans} == sent_ids
    verdicts = read_root_verdicts(spans)
    assert verdicts == expected_verdicts, Counter(verdicts.values())
    return Result(request_seconds, len(verdicts), len(sent_ids), len(spans) - len(sent_ids))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reloads", type=int, default=100)
    reload_count = parser.parse_args().reloads
    with TemporaryDirectory() as directory:
        result = run_reloads(Path(directory), reload_count)
    print(
        f"{reload_count} reloads: {result.span_count} requests, none failed; {result.run_count} runs with the expected "
        f"verdict; {result.duplicate_count} duplicate spans; request latency {median(result.request_seconds):.3f} s "
        f"median, {max(result.request_seconds):.3f} s maximum"
    )


if __name__ == "__main__":
    main()
