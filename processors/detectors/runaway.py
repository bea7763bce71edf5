"""Detects a run that exceeds a configured budget."""

from dataclasses import dataclass

from collector.options import Duration, require_at_least
from collector.processor import Detector, DetectorOptions
from collector.run import Finding, Run


@dataclass(frozen=True, kw_only=True)
class RunawayOptions(DetectorOptions):
    max_calls: int | None = None
    """The limit on model calls plus tool calls."""
    max_tokens: int | None = None
    """The limit on input plus output tokens."""
    max_cost_usd: float | None = None
    max_duration: Duration | None = None

    def __post_init__(self) -> None:
        require_at_least(self, max_calls=0, max_tokens=0, max_cost_usd=0, max_duration=0)

    @property
    def needs(self) -> tuple[str, ...]:
        return () if self.max_cost_usd is None else ("cost_estimator",)


class Runaway(Detector):
    Options = RunawayOptions
    report_order = 50
    required_facts = frozendict({"model_spans": ("tokens", "cost"), "tokens": ("tokens", "cost")})

    def __init__(self, options: RunawayOptions) -> None:
        super().__init__(options)
        budgets = (
            ("calls", options.max_calls, _count_calls, "{:,} calls"),
            ("tokens", options.max_tokens, _count_tokens, "{:,} tokens"),
            ("cost", options.max_cost_usd, _sum_cost, "${:g}"),
            ("duration", options.max_duration, _get_duration_seconds, "{:g} s"),
        )
        self._budgets = [
            (signal, limit, measure, template) for signal, limit, measure, template in budgets if limit is not None
        ]

    def detect(self, run: Run) -> Finding | None:
        if not self._budgets:
            return None
        exceeded = [
            (signal, usage, f"{template.format(usage)}, over its limit of {template.format(limit)}")
            for signal, limit, measure, template in self._budgets
            if (usage := measure(run)) > limit
        ]
        if not exceeded:
            return None
        # The first span determines the finding id. Use the earliest call, which a live run already contains.
        calls = sorted(run.model_calls + run.tool_calls, key=lambda call: call.start) or run.spans
        return Finding(
            title="The run took " + "; ".join(text for _, _, text in exceeded),
            signals=[signal for signal, _, _ in exceeded],
            severity="high",
            spans=calls,
            evidence={signal: usage for signal, usage, _ in exceeded},
        )


def _count_calls(run: Run) -> float:
    return len(run.model_calls) + len(run.tool_calls)


def _count_tokens(run: Run) -> float:
    return sum((call.input_tokens or 0) + (call.output_tokens or 0) for call in run.model_calls + run.usage_spans)


def _sum_cost(run: Run) -> float:
    """Return a lower bound: calls with an unknown price are omitted."""
    return round(sum(run.costs.values()), 6)


def _get_duration_seconds(run: Run) -> float:
    return round((run.end - run.start) / 1e9, 3)
