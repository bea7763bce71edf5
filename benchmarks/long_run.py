"""The engine's CPU for one live run of 5,000 spans and one of 50,000, each with a loop at its very end.

python -m benchmarks.long_run
"""

import time
from statistics import median

from collector.records import FindingChanged
from collector.support import runtime
from collector.testing import Timeline, agent, chat, request_of, spans_of, tool

SPANS_PER_SECOND = 50


def build_run_requests(span_count: int, *, failures: bool) -> list[bytes]:
    """With `failures`, one call in fifty fails and is retried."""
    calls = []
    for page in range(span_count):
        calls.append(chat(requests=["read"], tokens=900))
        if failures and page % 50 == 0:
            calls.append(tool("read", {"page": page}, error="connection refused"))
        calls.append(tool("read", {"page": page}, f"page {page}"))
    del calls[span_count - 5 :]
    spans = spans_of(agent(*calls, *[tool("read", {"page": "last"}, "gone")] * 4))
    batches = [
        spans[start : min(start + SPANS_PER_SECOND, len(spans) - 1)] for start in range(0, span_count, SPANS_PER_SECOND)
    ]
    return [request_of(batch) for batch in [*batches, spans[-1:]]]


def measure_cpu_seconds(requests: list[bytes]) -> float:
    engine, events = Timeline().engine, []
    start_time = time.process_time()
    for now, request in enumerate(requests):
        engine.accept_request(request, now)
        while engine.next_deadline <= now + 1:
            events += engine.process_timers(now + 1).events
    cpu_seconds = time.process_time() - start_time
    findings = [event.finding for event in events if isinstance(event, FindingChanged)]
    assert any(finding.detector == "stuck_loop" and finding.live for finding in findings), "no live stuck_loop finding"
    return cpu_seconds


def main() -> None:
    runtime.tune_garbage_collection()
    for failures in (False, True):
        short_run, long_run = (build_run_requests(span_count, failures=failures) for span_count in (5_000, 50_000))
        rounds = [
            (sum(measure_cpu_seconds(short_run) for _ in range(10)) / 10, measure_cpu_seconds(long_run))
            for _ in range(5)
        ]
        short_seconds, long_seconds = (median(samples) for samples in zip(*rounds, strict=True))
        print(
            f"{failures=}: 5,000 spans {short_seconds:.2f} s, 50,000 spans {long_seconds:.2f} s, "
            f"ratio {long_seconds / short_seconds:.1f}"
        )


if __name__ == "__main__":
    main()
