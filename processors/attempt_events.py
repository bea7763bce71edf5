"""Finds the steps whose failed attempts are recorded only as span events."""

from collector.model import FailedAttempts, Span
from collector.run import Run


def list_steps_with_attempt_events(run: Run) -> list[tuple[Span, FailedAttempts]]:
    """Omit a step with a failed descendant, whose spans already describe the attempts."""
    steps = [(span, span.failed_attempts) for span in run.suspects if span.failed_attempts]
    if not steps:
        return []
    failure_ancestor_ids: set[bytes] = set()
    for span in reversed(run.spans):
        if span.id in run.failed or span.id in failure_ancestor_ids:
            failure_ancestor_ids.add(span.parent_id)
    return [(span, attempts) for span, attempts in steps if span.id not in failure_ancestor_ids]
