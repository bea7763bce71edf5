"""Merges the run records of one trace, independently of arrival order and duplicates."""

from datetime import datetime

from msgspec import structs

from collector.records import RunClosed

ROUNDING_TOLERANCE_MS = 2


def merge_run(current_runs: dict[str, RunClosed], event: RunClosed) -> None:
    """Merge `event` into `current_runs`, which is keyed by run id. An unchanged record keeps its identity."""
    run_id = event.run.run_id
    existing = current_runs.get(run_id) or next(
        (other for other in current_runs.values() if run_id in other.replaces), None
    )
    winner = existing if existing and not _supersedes_record(event, existing) else event
    # The winner lists every run that it replaced, so that a replay cannot restore one.
    replaces = {*winner.replaces, *event.replaces}
    for other_id in {winner.run.run_id, *event.replaces}:
        if earlier := current_runs.pop(other_id, None):
            replaces.update(earlier.replaces)
    replaces.discard(winner.run.run_id)
    if replaces != set(winner.replaces):
        winner = structs.replace(winner, replaces=sorted(replaces))
    if winner.run.guess and any(_contains_run(other, winner) for other in current_runs.values()):
        return
    for other_id in [
        other_id for other_id, other in current_runs.items() if other.run.guess and _contains_run(winner, other)
    ]:
        del current_runs[other_id]
    current_runs[winner.run.run_id] = winner


def _supersedes_record(new: RunClosed, old: RunClosed) -> bool:
    """A replayed revision or a resent part of a run must not overwrite a later or more complete record."""
    new_rank, old_rank = ((run.revision, not run.guess, run.span_count) for run in (new.run, old.run))
    return new_rank > old_rank


def _contains_run(complete: RunClosed, guess: RunClosed) -> bool:
    """A resent part of a run without its root is not a separate run, unless it has its own call or error."""
    if complete.run.guess:
        return False
    offset_ms = (
        datetime.fromisoformat(guess.run.start) - datetime.fromisoformat(complete.run.start)
    ).total_seconds() * 1000
    is_within = offset_ms >= 0 and offset_ms + guess.run.duration_ms <= complete.run.duration_ms + ROUNDING_TOLERANCE_MS
    return is_within and _get_counted_span_ids(guess) <= _get_counted_span_ids(complete)


def _get_counted_span_ids(event: RunClosed) -> set[str]:
    return {error.span_id for error in event.run.errors} | {call.span_id for call in event.model_calls}
