"""One evaluator's view of the store. Every method blocks."""

from collections.abc import Sequence

from collector.evaluation.runner import ExplainedFinding
from collector.semconv.redaction import Redactor
from collector.transcript import Transcript
from exporters.triage.store import tasks
from exporters.triage.store.assessments import save_evaluator_finding
from exporters.triage.store.database import Database
from exporters.triage.store.tasks import Task
from exporters.triage.store.transcripts import load_transcripts

LEASE_SECONDS = 15.0
"""After a crash, the runs that were being evaluated are due again after this time."""
_CLAIM_LIMIT = 100


def build_task_name(evaluator_name: str) -> str:
    return f"evaluator:{evaluator_name}"


class EvaluationQueue:
    def __init__(self, database: Database, evaluator_name: str, redactor: Redactor) -> None:
        self._database = database
        self._task_name = build_task_name(evaluator_name)
        self._redactor = redactor

    def claim_tasks(self) -> list[Task]:
        with self._database.begin_read() as connection:
            if not tasks.has_due_tasks(connection, self._task_name):
                return []
        with self._database.begin_write() as connection:
            return tasks.claim_tasks(
                connection, self._task_name, limit=_CLAIM_LIMIT, lease_ms=int(LEASE_SECONDS * 1000)
            )

    def postpone_tasks(self, claimed: Sequence[Task], delay_seconds: float) -> None:
        with self._database.begin_write() as connection:
            tasks.postpone_tasks(connection, claimed, delay_ms=int(delay_seconds * 1000))

    def complete_tasks(self, claimed: Sequence[Task], result: ExplainedFinding | None = None) -> None:
        with self._database.begin_write() as connection:
            if result:
                save_evaluator_finding(
                    connection, result.finding, result.reason and self._redactor.redact_text(result.reason)
                )
            tasks.complete_tasks(connection, claimed)

    def load_transcripts(self, trace_id: str) -> dict[str, Transcript]:
        """By run id."""
        with self._database.begin_read() as connection:
            return {transcript.run_id: transcript for transcript in load_transcripts(connection, trace_id)}
