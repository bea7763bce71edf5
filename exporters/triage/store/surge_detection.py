"""Decides from an agent's run outcomes whether its failed share surges, and when the surge has ended."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from msgspec import Struct

from exporters.triage.options import SurgeOptions
from exporters.triage.store.significance import Outcomes, compute_p_value
from exporters.triage.store.timestamps import DAY_MS, HOUR_MS, MINUTE_MS

HISTORY_MS = 7 * DAY_MS
MAX_MINUTE_WINDOW_MS = HOUR_MS
WINDOWS_MS = (10 * MINUTE_MS, MAX_MINUTE_WINDOW_MS, 6 * HOUR_MS, DAY_MS)
"""The longer windows serve agents with few runs."""
OPENING_P_VALUE = 1e-6
"""This low because the test is repeated every few seconds."""
CLOSING_P_VALUE = 0.01
MIN_SHARE_RATIO = 2
MIN_SHARE_INCREASE = 0.05
MAX_REQUIRED_INCREASE = 0.25
MIN_SEASONAL_RUNS = 300


class Surge(Struct, frozen=True):
    window_start: int
    outcomes: Outcomes
    baseline: Outcomes
    recovery_share: float
    """The failed share at or below which the surge ends. It is below the opening share, to prevent flapping."""


@dataclass(frozen=True)
class OutcomeHistory:
    """One agent's outcomes, by the start of each minute and of each hour."""

    minutes: Mapping[int, Outcomes]
    hours: Mapping[int, Outcomes]

    def iter_windows(self, now: int, not_before: int) -> Iterator[tuple[int, Outcomes]]:
        """Yield each window's start and outcomes, shortest first, without buckets that start before `not_before`."""
        for window_ms in WINDOWS_MS:
            width, buckets = (MINUTE_MS, self.minutes) if window_ms <= MAX_MINUTE_WINDOW_MS else (HOUR_MS, self.hours)
            start = max((now - window_ms) // width * width, not_before + -not_before % width)
            yield start, _sum_outcomes(buckets, range(start, now + 1, width))

    def count_baseline(self, now: int, window: Outcomes) -> Outcomes:
        total = _sum_outcomes(self.hours, range((now - HISTORY_MS) // HOUR_MS * HOUR_MS, now + 1, HOUR_MS))
        run_count = max(total.runs - window.runs, 0)
        return Outcomes(run_count, min(max(total.failed - window.failed, 0), run_count))

    def count_seasonal_baseline(self, now: int, window_start: int) -> Outcomes:
        """Count the window's hours of the day on the previous days."""
        hours = range(window_start // HOUR_MS * HOUR_MS, now + 1, HOUR_MS)
        earlier_hours = {hour - offset for hour in hours for offset in range(DAY_MS, HISTORY_MS + 1, DAY_MS)}
        return _sum_outcomes(self.hours, earlier_hours.difference(hours))


def detect_surge(history: OutcomeHistory, now: int, not_before: int, options: SurgeOptions) -> Surge | None:
    threshold = options.max_failed_share
    for start, window in history.iter_windows(now, not_before):
        if window.failed_share < min(MIN_SHARE_INCREASE, threshold or 1):
            continue
        baseline = history.count_baseline(now, window)
        if threshold is not None and window.runs >= options.min_runs and window.failed_share > threshold:
            return Surge(start, window, baseline, threshold)
        opening_share = _get_opening_share(baseline.failed_share)
        if window.failed_share < opening_share or compute_p_value(window, baseline) > OPENING_P_VALUE:
            continue
        seasonal = history.count_seasonal_baseline(now, start)
        if seasonal.runs < MIN_SEASONAL_RUNS or compute_p_value(window, seasonal) <= OPENING_P_VALUE:
            return Surge(start, window, baseline, (baseline.failed_share + opening_share) / 2)
    return None


def has_surge_ended(history: OutcomeHistory, now: int, opened_at: int, surge: Surge) -> bool:
    """Decided by the shortest window since `opened_at` that differs from the surge or has as many runs."""
    for _, window in history.iter_windows(now, opened_at):
        if compute_p_value(surge.outcomes, window) <= CLOSING_P_VALUE or window.runs >= surge.outcomes.runs:
            return window.failed_share <= surge.recovery_share
    return False


def _get_opening_share(baseline_share: float) -> float:
    increase = min(max(baseline_share * (MIN_SHARE_RATIO - 1), MIN_SHARE_INCREASE), MAX_REQUIRED_INCREASE)
    return baseline_share + increase


def _sum_outcomes(buckets: Mapping[int, Outcomes], times: Iterable[int]) -> Outcomes:
    run_count = failed_count = 0
    for outcomes in filter(None, map(buckets.get, times)):
        run_count += outcomes.runs
        failed_count += outcomes.failed
    return Outcomes(run_count, failed_count)
