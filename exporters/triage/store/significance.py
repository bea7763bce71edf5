"""Fisher's exact test for a difference between two failed shares."""

from math import exp, lgamma
from typing import NamedTuple


class Outcomes(NamedTuple):
    runs: int
    failed: int

    @property
    def failed_share(self) -> float:
        return self.failed / self.runs if self.runs else 0.0


def compute_p_value(higher: Outcomes, lower: Outcomes) -> float:
    """Return the one-sided probability of at least `higher.failed` failures, if both had the same true share.

    It is 1 if the share of `higher` does not exceed that of `lower`.
    """
    if not lower.runs or higher.failed_share <= lower.failed_share:
        return 1.0
    total_failed = higher.failed + lower.failed
    log_numerator = _compute_log_binomial(higher.runs, higher.failed) + _compute_log_binomial(lower.runs, lower.failed)
    probability = term = exp(log_numerator - _compute_log_binomial(higher.runs + lower.runs, total_failed))
    for failed in range(higher.failed, min(higher.runs, total_failed)):
        # The ratio of consecutive hypergeometric probabilities.
        lower_failed = total_failed - failed
        term *= (higher.runs - failed) * lower_failed / ((failed + 1) * (lower.runs - lower_failed + 1))
        probability += term
        if term <= probability * 1e-9:
            break
    return min(probability, 1.0)


def _compute_log_binomial(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)
