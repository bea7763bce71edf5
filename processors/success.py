"""Identifies spans that produced no result, which includes some that did not fail."""

from collections.abc import Container

from collector.run import Run


def get_unsuccessful_span_ids(run: Run) -> Container[bytes]:
    """Return the ids of the spans that failed, or were paused or cancelled before producing a result."""
    if not run.control:
        return run.failed
    return run.failed.keys() | {span.id for span, control in run.control if control != "handoff"}
