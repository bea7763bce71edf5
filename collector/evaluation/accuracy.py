"""Recall, false alarm rate and precision, with 95% Wilson score intervals."""

from collections.abc import Mapping, Set
from math import sqrt

from msgspec import Struct

_Z_SCORE = 1.959964

type Interval = tuple[float, float]


class Accuracy(Struct, kw_only=True):
    """A rate and its interval are None if the denominator is 0."""

    recall: float | None
    recall_interval: Interval | None
    false_alarm_rate: float | None
    false_alarm_rate_interval: Interval | None
    precision: float | None
    precision_interval: Interval | None
    true_positives: int
    false_positives: int


def compute_accuracy[Key](is_failed_by_key: Mapping[Key, bool], flagged_keys: Set[Key]) -> Accuracy:
    failed_count = sum(is_failed_by_key.values())
    true_positives = sum(is_failed_by_key[key] for key in flagged_keys)
    false_positives = len(flagged_keys) - true_positives
    recall = _estimate_rate(true_positives, failed_count)
    false_alarm_rate = _estimate_rate(false_positives, len(is_failed_by_key) - failed_count)
    precision = _estimate_rate(true_positives, len(flagged_keys))
    return Accuracy(
        recall=recall[0],
        recall_interval=recall[1],
        false_alarm_rate=false_alarm_rate[0],
        false_alarm_rate_interval=false_alarm_rate[1],
        precision=precision[0],
        precision_interval=precision[1],
        true_positives=true_positives,
        false_positives=false_positives,
    )


def format_accuracy_table(accuracy_by_source: Mapping[str, Accuracy]) -> str:
    rows = [("SOURCE", "CAUGHT", "RECALL", "FALSE ALARMS", "FALSE ALARM RATE", "PRECISION")]
    rows += [
        (
            source,
            str(accuracy.true_positives),
            _format_rate(accuracy.recall, accuracy.recall_interval),
            str(accuracy.false_positives),
            _format_rate(accuracy.false_alarm_rate, accuracy.false_alarm_rate_interval),
            _format_rate(accuracy.precision, accuracy.precision_interval),
        )
        for source, accuracy in accuracy_by_source.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    return "\n".join([*lines, "", "Parentheses contain 95% confidence intervals."])


def _estimate_rate(count: int, total: int) -> tuple[float, Interval] | tuple[None, None]:
    if not total:
        return None, None
    center = count + _Z_SCORE**2 / 2
    margin = _Z_SCORE * sqrt(count * (total - count) / total + _Z_SCORE**2 / 4)
    lower, upper = (abs(round(bound / (total + _Z_SCORE**2), 6)) for bound in (center - margin, center + margin))
    return count / total, (lower, upper)


def _format_rate(rate: float | None, interval: Interval | None) -> str:
    return "-" if rate is None or interval is None else f"{rate:.1%} ({interval[0]:.1%}-{interval[1]:.1%})"
