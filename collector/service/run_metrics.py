"""The counters of runs. They are plain numbers, since a Prometheus increment costs microseconds."""

from bisect import bisect_left
from collections import Counter, defaultdict

from collector.engine.run_reports import RunUpdate
from collector.run import Run

MAX_AGENT_LABELS = 100
MAX_VERSION_LABELS = 300
"""Pairs of agent and version."""
OVERFLOW_LABEL = "(other)"
DURATION_BOUNDS_SECONDS = (0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)

type ReleaseLabels = tuple[str, str, str]
"""Agent, status and version."""


class RunMetrics:
    def __init__(self) -> None:
        self.runs: Counter[tuple[str, str, str]] = Counter()
        """By agent, and the verdict and status at the first close."""
        self.revisions: Counter[tuple[str, str, str]] = Counter()
        """By agent, and the previous and the new verdict."""
        # By agent and, respectively, call kind, error class and detector.
        self.calls: Counter[tuple[str, str]] = Counter()
        self.errors: Counter[tuple[str, str]] = Counter()
        self.findings: Counter[tuple[str, str]] = Counter()
        self.input_tokens: Counter[ReleaseLabels] = Counter()
        self.output_tokens: Counter[ReleaseLabels] = Counter()
        self.cost_usd: defaultdict[ReleaseLabels, float] = defaultdict(float)
        self.duration_sums: defaultdict[ReleaseLabels, float] = defaultdict(float)
        self.duration_buckets: dict[ReleaseLabels, list[int]] = {}
        """Not cumulative. The last is for durations over every bound."""
        self._agent_labels: set[str] = set()
        self._version_labels: set[tuple[str, str]] = set()

    def count_update(self, update: RunUpdate) -> None:
        """Count a run at its first close, and afterwards only what a revision changes."""
        run, totals = update.run, update.uncounted_totals
        for index, previous in enumerate(update.previous_verdicts):
            # A counted run that is no longer one of its own is `merged`, so the runs can still be totalled.
            current = run.verdict or "none" if run and index == 0 else "merged"
            if current != (previous or "none"):
                self.revisions[self._get_labels(run)[0] if run else "", previous or "none", current] += 1
        if run is None:
            return
        labels = agent, status, _ = self._get_labels(run)
        if not update.previous_verdicts:
            self.runs[agent, run.verdict or "none", status] += 1
            self._observe_duration(labels, max(run.end - run.start, 0) / 1e9)
        self.calls[agent, "model"] += totals.model_calls
        self.calls[agent, "tool"] += totals.tool_calls
        self.input_tokens[labels] += totals.input_tokens
        self.output_tokens[labels] += totals.output_tokens
        self.cost_usd[labels] += totals.cost_usd
        for error_class, count in totals.errors.items():
            self.errors[agent, error_class] += count
        for detector, count in totals.findings.items():
            self.findings[agent, detector] += count

    def _get_labels(self, run: Run) -> ReleaseLabels:
        agent = run.agent if _admit_label(self._agent_labels, run.agent, MAX_AGENT_LABELS) else OVERFLOW_LABEL
        version = run.first.source.version or ""
        is_admitted = _admit_label(self._version_labels, (agent, version), MAX_VERSION_LABELS)
        return agent, run.status or "none", version if is_admitted else OVERFLOW_LABEL

    def _observe_duration(self, labels: ReleaseLabels, seconds: float) -> None:
        if (buckets := self.duration_buckets.get(labels)) is None:
            buckets = self.duration_buckets[labels] = [0] * (len(DURATION_BOUNDS_SECONDS) + 1)
        buckets[bisect_left(DURATION_BOUNDS_SECONDS, seconds)] += 1
        self.duration_sums[labels] += seconds


def _admit_label[T](labels: set[T], label: T, max_count: int) -> bool:
    if len(labels) < max_count:
        labels.add(label)
    return label in labels
