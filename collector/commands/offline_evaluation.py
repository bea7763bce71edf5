"""Applies the configured evaluators to the runs in files."""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
lazy import asyncio

from collector.config import Component
from collector.engine import StepResult
from collector.otlp.files import FileRequest
from collector.records import FindingRecord, RunClosed, RunRecord
lazy from collector.commands.trace_spool import TraceSpool
lazy from collector.evaluation.batch import BatchEvaluator
lazy from collector.evaluation.findings import add_evaluator_findings
lazy from collector.evaluation.runner import EvaluatorRunner
lazy from collector.support.metrics import MetricsRegistry

_BATCH_RUN_COUNT = 64

type EvaluatedResult = tuple[StepResult, list[RunRecord]]


class OfflineEvaluation:
    """Without evaluators, it stores and imports nothing."""

    def __init__(self, components: Sequence[Component]) -> None:
        self.evaluators: list[BatchEvaluator] = []
        with ExitStack() as stack:
            if components:
                self._spool = stack.enter_context(closing(TraceSpool()))
                self._loop = stack.enter_context(asyncio.Runner())
            for component in components:
                evaluator, registry = component.factory(component.options), MetricsRegistry()
                self._loop.run(evaluator.start(component.id, registry))
                stack.callback(lambda shutdown: self._loop.run(shutdown()), evaluator.shutdown)
                runner = EvaluatorRunner(component.id, evaluator, registry)
                self.evaluators.append(BatchEvaluator(runner, self._spool.load_transcript))
            self.close = stack.pop_all().close

    def spool_requests(self, requests: Iterable[FileRequest]) -> Iterable[FileRequest]:
        return self._spool.spool_requests(requests) if self.evaluators else requests

    def evaluate_results(
        self, results: Iterable[StepResult], trace_ids: Container[str] | None = None
    ) -> Iterator[EvaluatedResult]:
        """Yield each result with its records, including evaluators' findings. `trace_ids` filters the records."""
        batch: list[EvaluatedResult] = []
        run_count = 0
        for result in results:
            records = [event.run for event in result.events if isinstance(event, RunClosed)]
            batch.append((result, [record for record in records if trace_ids is None or record.trace_id in trace_ids]))
            run_count += len(records) or 1
            if run_count >= _BATCH_RUN_COUNT or not self.evaluators:
                yield from self._evaluate_batch(batch)
                batch, run_count = [], 0
        yield from self._evaluate_batch(batch)

    def list_notices(self) -> list[str]:
        return [notice for evaluator in self.evaluators if (notice := evaluator.describe_skipped_runs())]

    def _evaluate_batch(self, batch: list[EvaluatedResult]) -> list[EvaluatedResult]:
        if not self.evaluators:
            return batch
        findings: dict[tuple[str, str | None], list[FindingRecord]] = {}
        for evaluator in self.evaluators:
            for finding in self._loop.run(evaluator.evaluate_runs([*records for _, records in batch])):
                findings.setdefault((finding.trace_id, finding.run_id), []).append(finding)
        return [
            (result, [add_evaluator_findings(run, findings.get((run.trace_id, run.run_id), [])) for run in records])
            for result, records in batch
        ]
