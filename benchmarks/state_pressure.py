"""Verdicts, CPU and memory of a sidecar with default limits, under loads that exceed its memory limit.

    python -m benchmarks.state_pressure [WORD ...]     (only the cases whose name contains a WORD)

It exits 1 if a verdict is wrong, or is counted more than once.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import batched, islice
from typing import Any, NamedTuple

from benchmarks import harness
from benchmarks.workloads import Request, build_tree_template, generate_requests
from collector.testing import Node, agent, chat, request_of, spans_of, step, tool
from tests.support.sidecar import wait_until

_FAILURE = tool("refund", {"order": "A-10"}, error="Connection refused.")
_RETRY = tool("refund", {"order": "A-10"}, "Refunded.")
_ANSWER = chat("Here is the summary.")
_VERDICTS = ("ok", "recovered", "suspect", "unrecovered", "failed")


class Case(NamedTuple):
    requests: list[Request]
    expected: dict[str, int]
    service: dict[str, Any] = {}  # noqa: RUF012
    pause_seconds: float = 0
    """After each request."""


def build_reads(call_count: int, result_bytes: int = 4000) -> list[Node]:
    return [tool("read", {"page": page}, f"page {page} " * (result_bytes // 8)) for page in range(call_count)]


def merge_requests(requests: Iterable[Request], batch_size: int = 500) -> list[Request]:
    return [
        Request(b"".join(request.payload for request in batch), len(batch))
        for batch in batched(requests, batch_size, strict=False)
    ]


def list_run_requests(tree: Node, run_count: int, seed: int = 1) -> list[list[Request]]:
    """For each run, one request per span."""
    stream = generate_requests([template := build_tree_template(tree, spans_per_request=1)], seed)
    return [list(islice(stream, len(template.requests))) for _ in range(run_count)]


def interleave_runs(runs: list[list[Request]]) -> Iterator[Request]:
    return (*turn for turn in zip(*runs, strict=True))


def split_trace(*trees: Node, batch_size: int = 500) -> list[Request]:
    return [Request(request_of(batch), len(batch)) for batch in batched(spans_of(*trees), batch_size, strict=False)]


def build_open_runs(run_count: int, call_count: int, result_bytes: int, **service: Any) -> Case:
    runs = list_run_requests(agent(_FAILURE, *build_reads(call_count, result_bytes), _ANSWER), run_count)
    return Case(merge_requests(interleave_runs(runs)), {"unrecovered": run_count}, service)


def build_recovering_runs() -> Case:
    recovering = list_run_requests(agent(_FAILURE, _RETRY, _ANSWER), 200)
    others = list_run_requests(agent(*build_reads(8), _ANSWER), 4000, seed=2)
    requests = [*(run[0] for run in recovering), *interleave_runs(others), *(*run[1:] for run in recovering)]
    return Case(merge_requests(requests), {"recovered": 200, "ok": 4000})


def build_large_failures() -> Case:
    body = {"request.body": "word " * 1_000_000}
    calls = [tool("upload", {"part": part}, error="Connection refused.", attributes=body) for part in range(17)]
    return Case(split_trace(agent(*calls, _ANSWER), batch_size=1), {"unrecovered": 1})


def build_remote_siblings() -> Case:
    runs = [agent(*build_reads(150), _ANSWER, name=name, remote=True, at=(0, 20)) for name in "ab"]
    *children, first_root, second_root = split_trace(*runs, batch_size=1)
    return Case([*merge_requests(children), first_root, second_root], {"ok": 2}, pause_seconds=0.5)


def build_single_trace(run_count: int, *, has_worker: bool) -> Case:
    runs = [agent(*build_reads(4, 40), _ANSWER)] * run_count
    trees = [step("worker", *runs, sent=False)] if has_worker else runs
    return Case(split_trace(*trees, batch_size=60), {"ok": run_count}, {"runs": {"idle": "5s"}}, pause_seconds=0.02)


_LARGE_STORAGE = {"storage": {"max_size_mib": 4096}}
CASES: dict[str, Callable[[], Case]] = {
    "20,000 open runs with 4 kB results": partial(build_open_runs, 20_000, 3, 4000),
    "one run of 200,000 spans": lambda: Case(
        split_trace(agent(_FAILURE, *build_reads(199_997, 16), _ANSWER)), {"unrecovered": 1}
    ),
    "one run with 17 failed 5 MB calls": build_large_failures,
    "200 recover among 4,000 open runs": build_recovering_runs,
    "120 concurrent runs of 120 calls": partial(build_open_runs, 120, 119, 4000),
    "200 concurrent runs of 120 calls": partial(build_open_runs, 200, 119, 4000),
    "two runs under one remote parent": build_remote_siblings,
    "1,000 runs under an endless span": partial(build_single_trace, 1000, has_worker=True),
    "10,000 runs under an endless span": partial(build_single_trace, 10_000, has_worker=True),
    "1,000 runs under one trace id": partial(build_single_trace, 1000, has_worker=False),
    "10,000 runs under one trace id": partial(build_single_trace, 10_000, has_worker=False),
    "10,000 small open runs": partial(build_open_runs, 10_000, 3, 40, **_LARGE_STORAGE),
    "100,000 small open runs": partial(build_open_runs, 100_000, 3, 40, **_LARGE_STORAGE),
}


def run_case(name: str, case: Case) -> bool:
    service = case.service | {"runs": {"grace": "1s"} | case.service.get("runs", {})}
    with (
        harness.Backend() as backend,
        harness.run_spantriage_sidecar(harness.build_grpc_exporters(backend), **service) as program,
        harness.open_grpc_sender(program.grpc_endpoint) as send,
    ):
        get_metric, initial_cpu_seconds = program.sidecar.get_metric, program.get_cpu_seconds()
        for request in case.requests:
            send(request.payload)
            time.sleep(case.pause_seconds)
        wait_until(lambda: time.sleep(0.5) or not get_metric("spantriage_open_traces"), 600)
        backend.wait_for_keys({key for request in case.requests for key in harness.list_span_keys(request.payload)})
        micros = (program.get_cpu_seconds() - initial_cpu_seconds) / sum(count for _, count in case.requests) * 1e6
        verdicts = +Counter(
            {verdict: int(get_metric("spantriage_runs_total", verdict=verdict)) for verdict in _VERDICTS}
        )
        guess_count = get_metric("spantriage_runs_degraded_total") + get_metric("spantriage_runs_revised_total")
        is_correct = verdicts == case.expected and not guess_count
        outcome = "correct" if is_correct else f"WRONG, with {guess_count:.0f} degraded or revised"
        print(
            f"{name:38}{micros:8.0f} µs per span {program.get_peak_mib():5.0f} MiB  {dict(verdicts)} {outcome}",
            flush=True,
        )
    return is_correct


def main() -> int:
    words = sys.argv[1:]
    results = [
        run_case(name, build()) for name, build in CASES.items() if not words or any(word in name for word in words)
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
