"""Keeps the rollups of runs equal to the records that are added, revised or labelled."""

from math import log2

from sqlalchemy import Connection

from exporters.triage.store import timestamps
from exporters.triage.store.rollup import RollupDelta
from exporters.triage.store.runs import StoredRun
from exporters.triage.store.schema import run_counts, run_outcomes

COUNT_WIDTHS = (timestamps.HOUR_MS, timestamps.DAY_MS)
OUTCOME_WIDTHS = (timestamps.MINUTE_MS, timestamps.HOUR_MS)
DURATION_BUCKETS_PER_DOUBLING = 4


class RunCountDelta:
    def __init__(self) -> None:
        self._counts = RollupDelta(run_counts)
        self._outcomes = RollupDelta(run_outcomes)

    def add_run(self, stored: StoredRun, sign: int = 1) -> None:
        run = stored.build_record()
        start = timestamps.clamp_timestamp(run.start, stored.received)
        duration_ms = max(run.duration_ms, 0)
        failed = sign if run.status == "failed" else 0
        cost = run.cost_usd or 0.0
        duration_bucket = int(log2(duration_ms + 1) * DURATION_BUCKETS_PER_DOUBLING)
        self._counts.add_to_buckets(
            COUNT_WIDTHS,
            start,
            (duration_bucket, run.agent, run.environment or "", run.service_version or ""),
            (sign, failed, sign * cost, failed * cost, sign * duration_ms, start, start),
        )
        end = min(start + int(duration_ms), stored.received)
        self._outcomes.add_to_buckets(OUTCOME_WIDTHS, end, [run.agent], (sign, failed))

    def save_counts(self, connection: Connection) -> None:
        self._counts.save_rows(connection)
        self._outcomes.save_rows(connection)
