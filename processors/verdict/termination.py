"""Determines whether a run was terminated by an error, a pause or a cancellation."""

from collector.model import Span
from collector.records import Verdict
from collector.run import Error, Run


def find_fatal_error(run: Run, errors: list[Error], background_ids: set[bytes]) -> Error | None:
    """Return the error that terminated `run`. Some frameworks do not mark the root as failed, or never export it."""
    root = run.root
    if root and root.id in run.failed and (root.kind != "model" or _has_raised(run, root)):
        return run.failed[root.id]
    for error in errors:
        if not error.recovered:
            break
    else:
        return None
    if (reply := run.last_reply) and _has_raised(run, reply) and not run.failed[reply.id].recovered:
        return run.failed[reply.id]
    # If only tool calls failed, no last step can have raised.
    for span in run.suspects:
        if span.kind != "tool" and span.id in run.failed:
            return _find_last_step_error(run, errors, background_ids)
    return None


def _find_last_step_error(run: Run, errors: list[Error], background_ids: set[bytes]) -> Error | None:
    """Descend from the root through each span's last child, and return the first error that was raised."""
    root, error_set = run.root, set(errors)
    last_child_by_parent: dict[bytes | None, Span] = {}
    for span in run.spans:
        parent_id = span.parent_id if root or span.parent_id in run.by_id else None
        if span.role == "note" or (span.id in background_ids and run.failed.get(span.id) not in error_set):
            continue
        if span.end >= last_child_by_parent.get(parent_id, span).end:
            last_child_by_parent[parent_id] = span
    last_span = last_child_by_parent.get(root.id if root else None)
    # A failed tool call does not terminate the run: its error is returned to the model.
    while last_span and last_span.kind != "tool":
        if _has_raised(run, last_span):
            return run.failed[last_span.id]
        last_span = last_child_by_parent.get(last_span.id) if last_span.kind != "model" else None
    return None


def get_interruption_verdict(run: Run, background_ids: set[bytes]) -> Verdict | None:
    """Return the verdict for a pause or cancellation that no model call followed."""
    final_controls = {
        control for span, control in run.control if span.id not in background_ids and run.model_call_after(span) is None
    }
    return "cancelled" if "cancel" in final_controls else "paused" if "pause" in final_controls else None


def _has_raised(run: Run, span: Span) -> bool:
    """A response stopped by a content filter counts as failed, but does not terminate the run."""
    error = run.failed.get(span.id)
    return error is not None and span.failure is not None and (span.failure.raised or span.finish != "filter")
