"""Reads failure, cost and latency statistics from the `run_counts` rollup."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from msgspec import Struct, json
from sqlalchemy import BigInteger, ColumnCollection, ColumnElement, Connection, Label, Text, cast, func, select

from exporters.triage.store.queries import AnyRow
from exporters.triage.store.schema import run_counts

_COLUMNS = run_counts.c
_decode_histogram = json.Decoder(list[tuple[int, int, float]]).decode


class RunStats(Struct, kw_only=True):
    """The percentiles are estimated from a histogram, to within 20%."""

    runs: int
    failed: int
    failed_share: float
    cost_usd: float
    failed_cost_usd: float
    p50_ms: float
    p95_ms: float


def query_totals(
    connection: Connection, keys: Sequence[ColumnElement[Any]], *conditions: ColumnElement[bool]
) -> dict[tuple[Any, ...], AnyRow]:
    """Return a row for each value of `keys` that has runs, with the totals and a histogram of the durations."""
    bucket_totals = (
        select(
            *(key.label(f"key_{index}") for index, key in enumerate(keys)),
            _COLUMNS.duration_bucket,
            *_aggregate_columns(_COLUMNS),
        )
        .where(*conditions)
        .group_by(*keys, _COLUMNS.duration_bucket)
        .having(func.sum(_COLUMNS.runs) > 0)
    )
    buckets = bucket_totals.subquery().c
    outer_keys = list(buckets)[: len(keys)]
    # The histogram is one JSON value, because each fetched row waits for the GIL while other requests are served.
    bucket, run_count, duration = (cast(column, Text) for column in buckets["duration_bucket", "runs", "duration_ms"])
    histogram = func.aggregate_strings("[" + bucket + "," + run_count + "," + duration + "]", ",").label("histogram")
    rows = connection.execute(select(*outer_keys, *_aggregate_columns(buckets), histogram).group_by(*outer_keys))
    return {row[: len(keys)]: row for row in rows}


def compute_stats(totals: AnyRow) -> dict[str, Any]:
    """Return the fields of `RunStats` for a row of `query_totals`."""
    _, counts, durations = zip(*sorted(_decode_histogram(f"[{totals.histogram}]")), strict=True)
    return {
        "runs": totals.runs,
        "failed": totals.failed,
        "failed_share": totals.failed / totals.runs,
        "cost_usd": abs(round(totals.cost_usd, 9)),
        "failed_cost_usd": abs(round(totals.failed_cost_usd, 9)),
        "p50_ms": _estimate_duration(counts, durations, 0.5 * totals.runs),
        "p95_ms": _estimate_duration(counts, durations, 0.95 * totals.runs),
    }


def _aggregate_columns(columns: ColumnCollection[str, Any]) -> list[Label[Any]]:
    return [
        *(cast(func.sum(columns[name]), BigInteger).label(name) for name in ("runs", "failed")),
        *(func.sum(columns[name]).label(name) for name in ("cost_usd", "failed_cost_usd", "duration_ms")),
        func.min(columns.first_seen).label("first_seen"),
        func.max(columns.last_seen).label("last_seen"),
    ]


def _estimate_duration(counts: Sequence[int], total_durations: Sequence[float], rank: float) -> float:
    """Return the mean duration of the bucket that contains the run at `rank`."""
    index = bisect_left(list(accumulate(counts)), rank)
    return round(total_durations[index] / counts[index], 1)
