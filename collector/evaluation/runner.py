"""Applies one evaluator to runs: the selection, the error contract and the metrics."""

import logging
from collections import Counter
from typing import Literal, NamedTuple

from xxhash import xxh3_64_intdigest

from collector.evaluation.findings import build_finding
from collector.evaluator import EvaluationError, Evaluator
from collector.records import FindingRecord, RunRecord
from collector.support.metrics import MetricsRegistry
from collector.transcript import Transcript

log = logging.getLogger(__name__)

type RunOutcome = Literal["flagged", "passed", "failed", "not_sampled", "over_budget", "no_content", "expired"]

_SAMPLE_SEED = 1
"""Makes the sample independent of an exporter's."""


class ExplainedFinding(NamedTuple):
    finding: FindingRecord
    reason: str | None


class EvaluatorRunner:
    def __init__(self, name: str, evaluator: Evaluator, registry: MetricsRegistry) -> None:
        self.name = name
        self.evaluator = evaluator
        self.outcome_counts: Counter[RunOutcome] = Counter()
        self._failure_counts: Counter[str] = Counter()
        self._runs = registry.get_counter(
            "spantriage_evaluator_runs", "Runs that an evaluator accepted, by outcome.", ["evaluator", "outcome"]
        )
        self._calls = registry.get_counter(
            "spantriage_evaluator_calls", "Calls of an evaluator, failed ones included.", ["evaluator"]
        ).labels(name)
        self._failures = registry.get_counter(
            "spantriage_evaluator_failures", "Calls of an evaluator that gave no verdict.", ["evaluator", "reason"]
        )

    def select_run(self, run: RunRecord) -> bool:
        try:
            if not self.evaluator.accepts_run(run):
                return False
        except Exception as error:
            self._record_failure(error)
            self.count_outcome("failed")
            return False
        is_sampled: bool = (
            xxh3_64_intdigest(run.trace_id.encode(), _SAMPLE_SEED) < self.evaluator.options.sample * 2**64
        )
        if not is_sampled:
            self.count_outcome("not_sampled")
        return is_sampled

    def select_transcript(self, transcript: Transcript | None) -> Transcript | None:
        try:
            if transcript and self.evaluator.accepts_transcript(transcript):
                return transcript
            self.count_outcome("no_content")
        except Exception as error:
            self._record_failure(error)
            self.count_outcome("failed")
        return None

    async def evaluate_run(self, run: RunRecord, transcript: Transcript) -> ExplainedFinding | None:
        """Raise only `EvaluationError`. The caller then retries, or counts the outcome `failed`."""
        self._calls.inc()
        try:
            evaluation = await self.evaluator.evaluate(transcript)
            result = None
            if evaluation:
                result = ExplainedFinding(build_finding(self.name, evaluation, run, transcript), evaluation.reason)
        except Exception as error:
            raise self._record_failure(error) from None
        self.count_outcome("flagged" if result else "passed")
        return result

    def count_outcome(self, outcome: RunOutcome) -> None:
        self.outcome_counts[outcome] += 1
        self._runs.labels(self.name, outcome).inc()

    def _record_failure(self, cause: Exception) -> EvaluationError:
        """Count `cause`, and log the 1st, 10th, 100th and so on of its kind."""
        error = cause if isinstance(cause, EvaluationError) else EvaluationError("exception", type(cause).__name__)
        self._failures.labels(self.name, error.kind).inc()
        self._failure_counts[error.kind] += 1
        if str(count := self._failure_counts[error.kind]).rstrip("0") == "1":
            message = "evaluator %s gave no verdict (%s, count %d): %s"
            log.warning(message, self.name, error.kind, count, error, exc_info=None if error is cause else cause)
        return error
