"""The contract of an evaluator, which reads a closed run's transcript and may do I/O.

Evaluators run beside the triage store and in `analyze` and `evaluate`, never on the forwarding path. The caller applies
`sample`, `max_calls_per_hour` and `concurrency`. No exception flags a run.

    Exception
    ├── EvaluatorUnavailableError   the run stays queued, and the evaluator is paused with a backoff
    ├── EvaluationError             the run is not evaluated again
    └── any other                   logged with its traceback, then treated as EvaluationError
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from msgspec import Struct

from collector.options import require_at_least, require_fractions
from collector.records import RunRecord, Severity
from collector.transcript import Transcript
lazy from collector.support.metrics import MetricsRegistry


class Evaluation(Struct, kw_only=True):
    """The conclusion that a run failed. It becomes a finding under the evaluator's name."""

    title: str
    """Sent to chat rooms and pagers, like `signals`, so it must contain no text from the run."""
    signals: list[str] = []
    severity: Severity = "medium"
    span_id: str | None = None
    """The step at fault. Default: the last step."""
    reason: str | None = None
    """May quote the run. Only the triage store keeps it."""


class EvaluationError(Exception):
    """`kind` is a metric label, such as `malformed_response`. `message` is logged, so it must hold no secret."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class EvaluatorUnavailableError(EvaluationError):
    def __init__(self, kind: str, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(kind, message)
        self.retry_after = retry_after


@dataclass(frozen=True, kw_only=True)
class EvaluatorOptions:
    sample: float = 1.0
    """The fraction of traces to evaluate, selected by trace id."""
    max_calls_per_hour: int | None = None
    """The limit on calls of `evaluate` in any 60 minutes, failed ones included."""
    concurrency: int = 2

    def __post_init__(self) -> None:
        require_fractions(self, "sample")
        require_at_least(self, max_calls_per_hour=1, concurrency=1)


class Evaluator(ABC):
    """An instance is pickled to the triage process before `start`, so acquire resources there."""

    Options: ClassVar[type[EvaluatorOptions]] = EvaluatorOptions

    def __init__(self, options: Any) -> None:
        self.options = options

    async def start(self, name: str, registry: MetricsRegistry) -> None:  # noqa: B027
        """`name` is the id in the config, such as `llm_judge/strict`. Counters in `registry` appear in `/metrics`."""

    def accepts_run(self, run: RunRecord) -> bool:
        """Whether to evaluate `run`. Called before its transcript is built."""
        return run.verdict not in ("paused", "cancelled")

    def accepts_transcript(self, transcript: Transcript) -> bool:
        """Whether `transcript` has what `evaluate` requires. A rejected one does not count against the budget."""
        return True

    @abstractmethod
    async def evaluate(self, transcript: Transcript) -> Evaluation | None:
        """Return None unless the run failed. Never block the event loop."""

    async def shutdown(self) -> None:  # noqa: B027
        """Release the resources that `start` acquired."""
