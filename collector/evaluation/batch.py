"""Evaluates runs without a queue, for the commands that read files."""

import asyncio
from collections.abc import Callable, Iterator, Sequence

from collector.evaluation.budget import HourlyBudget
from collector.evaluation.runner import EvaluatorRunner
from collector.evaluator import EvaluationError, EvaluatorUnavailableError
from collector.records import FindingRecord, RunRecord
from collector.transcript import Transcript

MAX_CONSECUTIVE_FAILURES = 10
"""After this many calls in a row to an unavailable evaluator, the remaining runs fail without a call."""
_MAX_RETRY_AFTER_SECONDS = 60


class BatchEvaluator:
    def __init__(self, runner: EvaluatorRunner, load_transcript: Callable[[str, str], Transcript | None]) -> None:
        self.runner = runner
        self._load_transcript = load_transcript
        self._budget = HourlyBudget(runner.evaluator.options.max_calls_per_hour)
        self._consecutive_failures = 0

    async def evaluate_runs(self, runs: Sequence[RunRecord]) -> list[FindingRecord]:
        selected = filter(self.runner.select_run, runs)
        workers = (self._consume_runs(selected) for _ in range(self.runner.evaluator.options.concurrency))
        return [*findings for findings in await asyncio.gather(*workers)]

    def describe_skipped_runs(self) -> str | None:
        counts = self.runner.outcome_counts
        skipped = [f"{count} {outcome}" for outcome, count in counts.items() if outcome not in ("flagged", "passed")]
        evaluated_count = counts["flagged"] + counts["passed"]
        summary = f"{self.runner.name} gave a verdict on {evaluated_count} of {counts.total()} runs"
        return f"{summary} ({', '.join(skipped)})" if skipped else None

    async def _consume_runs(self, runs: Iterator[RunRecord]) -> list[FindingRecord]:
        return [finding for run in runs if (finding := await self._evaluate_run(run))]

    async def _evaluate_run(self, run: RunRecord) -> FindingRecord | None:
        runner = self.runner
        if not (transcript := runner.select_transcript(self._load_transcript(run.trace_id, run.run_id))):
            return None
        for is_retry in (False, True):
            if self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
                break
            if not self._budget.try_acquire():
                runner.count_outcome("over_budget")
                return None
            try:
                result = await runner.evaluate_run(run, transcript)
            except EvaluatorUnavailableError as error:
                self._consecutive_failures += 1
                if is_retry or error.retry_after is None or error.retry_after > _MAX_RETRY_AFTER_SECONDS:
                    break
                await asyncio.sleep(error.retry_after)
            except EvaluationError:
                break
            else:
                self._consecutive_failures = 0
                return result.finding if result else None
        runner.count_outcome("failed")
        return None
