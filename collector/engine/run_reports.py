"""What has been reported of a closed run, so that a revision can replace it and metrics count it once."""

from collections import Counter

from msgspec import Struct

from collector.engine.calls import sum_tokens
from collector.engine.facts import Fingerprint
from collector.records import Verdict
from collector.run import Run

_MAX_TOKENS = 2**53


class RunTotals(Struct, array_like=True, gc=False):
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    errors: dict[str, int] = {}
    """By class."""
    findings: dict[str, int] = {}
    """By detector."""

    def add_totals(self, other: RunTotals) -> RunTotals:
        return RunTotals(
            self.model_calls + other.model_calls,
            self.tool_calls + other.tool_calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost_usd + other.cost_usd,
            dict(Counter(self.errors) + Counter(other.errors)),
            dict(Counter(self.findings) + Counter(other.findings)),
        )

    def subtract_totals(self, other: RunTotals) -> RunTotals:
        """No difference is negative, since a counter cannot fall."""
        return RunTotals(
            max(self.model_calls - other.model_calls, 0),
            max(self.tool_calls - other.tool_calls, 0),
            max(self.input_tokens - other.input_tokens, 0),
            max(self.output_tokens - other.output_tokens, 0),
            max(self.cost_usd - other.cost_usd, 0),
            dict(Counter(self.errors) - Counter(other.errors)),
            dict(Counter(self.findings) - Counter(other.findings)),
        )


class RunReport(Struct, array_like=True, gc=False):
    run_id: bytes
    revision: int
    fingerprint: Fingerprint
    is_final: bool
    """It closed with its root, and not provisionally."""
    verdict: Verdict | None
    totals: RunTotals
    """All that the metrics have counted of it."""


class RunUpdate(Struct, gc=False):
    """A change to the run metrics."""

    run: Run | None
    """None if the previous runs were withdrawn."""
    previous_verdicts: list[Verdict | None]
    """Of the counted runs that it replaces. Empty at its first close."""
    uncounted_totals: RunTotals


def build_report(
    run: Run, fingerprint: Fingerprint, previous: list[RunReport], *, is_final: bool
) -> tuple[RunReport, RunUpdate]:
    run_id, totals = run.first.id, _compute_totals(run)
    if not previous:
        return RunReport(run_id, 1, fingerprint, is_final, run.verdict, totals), RunUpdate(run, [], totals)
    counted = RunTotals()
    for report in previous:
        counted = counted.add_totals(report.totals)
    uncounted = totals.subtract_totals(counted)
    revision = 1 + max(report.revision for report in previous)
    verdicts = [report.verdict for report in sorted(previous, key=lambda report: report.run_id != run_id)]
    report = RunReport(run_id, revision, fingerprint, is_final, run.verdict, counted.add_totals(uncounted))
    return report, RunUpdate(run, verdicts, uncounted)


def _compute_totals(run: Run) -> RunTotals:
    input_tokens, output_tokens = sum_tokens(run.model_calls)
    error_counts: dict[str, int] = {}
    for error in run.errors:
        error_counts[error.error_class] = error_counts.get(error.error_class, 0) + 1
    return RunTotals(
        len(run.model_calls),
        len(run.tool_calls),
        min(input_tokens or 0, _MAX_TOKENS),
        min(output_tokens or 0, _MAX_TOKENS),
        float(run.cost_usd or 0),
        error_counts,
        {finding.detector: 1 for finding in run.findings if finding.counted},
    )
