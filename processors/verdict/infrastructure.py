"""Identifies infrastructure spans, such as an HTTP probe or a queue poll, that are not part of the agent's work."""

from collector.run import Error, Run


def find_background_span_ids(run: Run) -> set[bytes]:
    """Return the ids of the infrastructure spans that are neither inside a call nor above a call or an agent.

    A cancelled step that no convention describes is included, because in-process queues set no attributes.
    """
    if not run.control:
        for span in run.suspects:
            if span.role == "infrastructure":
                break
        else:
            return set()
    cancelled_ids = {span.id for span, control in run.control if control == "cancel" and span.kind == "step"}
    span_ids = {
        span.id
        for span in run.suspects
        if (span.role == "infrastructure" or (not span.role and span.id in cancelled_ids))
        and span.id not in run.enclosing
        and span is not run.root
    }
    if not span_ids:
        return span_ids
    work_path_ids: set[bytes] = set()
    for span in reversed(run.spans):
        if span.kind != "step" or span.id in work_path_ids:
            work_path_ids.add(span.parent_id)
    # In a run of plain steps only, the infrastructure spans are the work.
    return span_ids - work_path_ids if work_path_ids else set()


def is_background_error(error: Error, background_ids: set[bytes]) -> bool:
    """Return whether `error` reached only background spans, in which case it does not affect the verdict."""
    return error.error_class != "tool_error" and all(span.id in background_ids for span in error.spans)
