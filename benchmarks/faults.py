"""Kills a sidecar repeatedly under load, with its backend down for part of the time.

    python -m benchmarks.faults [--kills 200] [--seed 1]

The exported data is compared with an uninterrupted engine's output for the same requests. It exits 1 if an
acknowledged span is lost or altered, or a verdict or finding id differs.
"""

import argparse
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

from benchmarks.harness import open_grpc_sender
from collector.records import Verdict
from collector.testing import Timeline, agent, chat, request_of, spans_of, tool
from tests.support.backends import GrpcBackend, WebhookSink
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, find_free_port, wait_until
from tests.support.traffic import FAST_RETRY_OPTIONS

_SENDER_COUNT = 3
_RUNS_PER_BATCH = 20
_PAUSE_SECONDS = 0.05
"""After each request, which keeps the load under 3,000 spans a second."""
_RUN_OPTIONS = {"grace": "200ms", "max_hold": "1h", "idle": "1h"}
"""No held span is released before its run closes, so its annotations do not depend on timing."""
_STORAGE_OPTIONS = {"max_size_mib": 160}
"""Small enough for segment rotation and checkpoints between kills, and large enough for the outage's backlog."""
_LONG_RUN_TRACE_ID = 1

_TIMED_OUT_CALL = {"arguments": {"page": 1}, "error": "timed out"}
_SPAN_TREES = [
    agent(chat(requests=["read"]), tool("read", {"page": 1}, "word " * 400), chat("Here is the summary.")),
    agent(
        tool("read", **_TIMED_OUT_CALL),
        tool("read", **_TIMED_OUT_CALL),
        tool("read", {"page": 1}, "text"),
        chat("Done."),
    ),
    agent(*(tool("search", {"query": "a"}, "nothing") for _ in range(6)), chat("Here it is.")),
    agent(*(tool("read", {"page": page}, error="connection refused") for page in range(4)), chat("I could not.")),
    agent(chat(error="Error code: 429"), chat(error="Error code: 429"), error="Error code: 429"),
]


@dataclass
class FaultReport:
    span_count: int
    duplicate_count: int
    run_count: int
    finding_count: int
    repeated_message_count: int
    faults: dict[str, int]


def _generate_short_runs(sender_index: int) -> Iterator[list[bytes]]:
    """Batches of runs, each in two requests, so that a kill can fall between them."""
    traces = count(_LONG_RUN_TRACE_ID + 1 + sender_index, _SENDER_COUNT)
    while True:
        runs = [
            spans_of(_SPAN_TREES[trace % len(_SPAN_TREES)], trace=trace) for trace in islice(traces, _RUNS_PER_BATCH)
        ]
        yield [request_of(span for run in runs for span in run[part]) for part in (slice(2), slice(2, None))]


def _build_long_run(kill_count: int) -> list[bytes]:
    """One request per sidecar process, and one with the root: a retry, and then a loop."""
    calls = [
        tool("read", **_TIMED_OUT_CALL),
        *(tool("search", {"query": "a"}, "nothing") for _ in range(max(kill_count, 6))),
    ]
    spans = spans_of(agent(*calls, tool("read", {"page": 1}, "text"), chat("Done.")), trace=_LONG_RUN_TRACE_ID)
    return [*(request_of([span]) for span in spans[:kill_count]), request_of(spans[kill_count:])]


def inject_faults(directory: Path, kill_count: int, seed: int) -> FaultReport:
    rng, done = random.Random(seed), threading.Event()
    acknowledged: list[bytes] = []
    *long_run_requests, final_request = _build_long_run(kill_count)
    with GrpcBackend(port=find_free_port()) as backend, WebhookSink() as sink:
        webhook = {"endpoint": sink.url, "group_wait": "50ms", "runs": [*get_args(Verdict)], "required": True}
        exporters = {"otlp_grpc": build_grpc_exporter_config(backend, **FAST_RETRY_OPTIONS), "webhook": webhook}
        service = {"runs": _RUN_OPTIONS, "storage": _STORAGE_OPTIONS, "shutdown_timeout": "55s"}
        with (
            ThreadPoolExecutor(_SENDER_COUNT) as pool,
            Sidecar(directory, exporters, service=service) as sidecar,
            open_grpc_sender(sidecar.grpc_endpoint) as send,
        ):

            def send_load(sender_index: int) -> None:
                for batch in _generate_short_runs(sender_index):
                    for payload in batch:
                        send(payload)
                        acknowledged.append(payload)
                        time.sleep(_PAUSE_SECONDS)
                    if done.is_set():
                        return

            senders = [pool.submit(send_load, sender_index) for sender_index in range(_SENDER_COUNT)]
            start_seconds = 0.0
            try:
                for kill_index, request in enumerate(long_run_requests):
                    send(request)
                    acknowledged.append(request)
                    if kill_index == kill_count * 2 // 5:
                        backend.stop()
                    elif kill_index == kill_count * 3 // 5 + 1:
                        backend.start()
                    time.sleep(rng.uniform(0, 1.2))
                    sidecar.kill()
                    if kill_index and rng.random() < 0.15:
                        # Kill again late in start-up, during journal replay.
                        sidecar.launch()
                        time.sleep(start_seconds * rng.uniform(0.6, 1))
                        sidecar.kill()
                    start_time = time.monotonic()
                    sidecar.start()
                    start_seconds = time.monotonic() - start_time
            finally:
                done.set()
            send(final_request)
            acknowledged.append(final_request)
            for future in senders:
                future.result()
            wait_until(lambda: not sidecar.get_metric("spantriage_exporter_backlog_items"), 600)
            assert sidecar.stop() == 0
            assert "Traceback" not in sidecar.log, sidecar.log
    return _compare_with_reference(acknowledged, backend.list_spans(), sink)


def _compare_with_reference(acknowledged: list[bytes], arrived: list[Any], sink: WebhookSink) -> FaultReport:
    reference = Timeline(runs=_RUN_OPTIONS)
    for payload in acknowledged:
        reference.send(payload).wait(0.01)
    reference.finish()
    expected = {(span.trace_id, span.span_id): span for span in reference.spans}
    copy_counts = Counter((span.trace_id, span.span_id) for span in arrived)
    runs = {(run.trace_id, run.verdict, run.span_count) for run in reference.records}
    posted_runs = {(run["trace_id"], run["verdict"], run["span_count"]) for run in sink.list_entries("runs")}
    findings = {(event.finding.trace_id, event.finding.id) for event in reference.findings}
    posted_findings = {(finding["trace_id"], finding["id"]) for finding in sink.list_entries("findings")}
    faults = {
        "spans lost": len(expected.keys() - copy_counts.keys()),
        "spans altered or unknown": sum(span != expected.get((span.trace_id, span.span_id)) for span in arrived),
        "verdicts changed or missing": len(runs ^ posted_runs),
        "finding ids changed or missing": len(findings ^ posted_findings),
    }
    repeat_count = len(sink.requests) - len({request.headers["webhook-id"] for request in sink.requests})
    return FaultReport(len(expected), len(arrived) - len(copy_counts), len(runs), len(findings), repeat_count, faults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.kills < 5:
        parser.error(f"--kills must be at least 5 to include a backend outage, got {arguments.kills}")
    with TemporaryDirectory() as directory:
        result = inject_faults(Path(directory), arguments.kills, arguments.seed)
    print(
        f"{arguments.kills} kills: {result.span_count:,} spans, "
        f"{result.run_count:,} runs, {result.finding_count:,} findings"
    )
    print(f"duplicate spans: {result.duplicate_count:,} ({result.duplicate_count / arguments.kills:.0f} a kill)")
    print(f"webhook messages repeated under their id: {result.repeated_message_count}")
    for name, fault_count in result.faults.items():
        print(f"{name}: {fault_count}")
    return int(any(result.faults.values()))


if __name__ == "__main__":
    sys.exit(main())
