"""Traces each failure from its origin span through the ancestors that it propagated to."""

from collections.abc import Callable

from msgspec import Struct, structs

from collector.model import CLOCK_TOLERANCE, Failure, Kind, Span
from collector.run import Run
from processors.error_classifier.diagnosis import Diagnosis

type DiagnoseFunction = Callable[[Span, Failure, Kind], Diagnosis]

_PARENT_CAUSES = ("max_turns", "guardrail", "timeout")
"""Causes that originate in a span itself, regardless of a preceding failure in a descendant."""
_MIN_SUBSTRING_LENGTH = 12


class FailurePath(Struct, gc=False):
    spans: list[Span]
    diagnosis: Diagnosis
    message: str


class _DescendantFailure(Struct, gc=False):
    """A failure in a descendant of a failed span, with no failed span in between."""

    path: FailurePath
    failure: Failure
    """The failure of the outermost span in `path`."""
    was_last: bool
    """Whether no other span started under the failed ancestor after this one ended."""


def trace_failure_paths(run: Run, diagnose_failure: DiagnoseFunction) -> list[FailurePath]:
    """Return one path per failure, ordered by the start time of its origin."""
    failures = [(span, span.failure) for span in run.suspects if span.failure]
    if len(failures) == 1:
        span, failure = failures[0]
        return [FailurePath([span], diagnose_failure(span, failure, span.kind), failure.message)]
    failed_ancestors = _find_failed_ancestors(run)
    descendants_by_ancestor: dict[bytes, list[_DescendantFailure]] = {}
    paths = []
    last_diagnosed: FailurePath | None = None
    for span, failure in reversed(failures):
        descendants = descendants_by_ancestor.get(span.id)
        path = _find_path_by_message(descendants, failure) if descendants else None
        if path is None:
            if last_diagnosed and _is_same_failure(span, last_diagnosed.spans[0]):
                diagnosis = last_diagnosed.diagnosis
            else:
                diagnosis = diagnose_failure(span, failure, span.kind)
            path = last_diagnosed = FailurePath([span], diagnosis, failure.message)
            if descendants:
                path = _find_wrapped_path(path, failure, descendants) or path
        if path.spans[0] is span:
            paths.append(path)
        else:
            path.spans.append(span)
        if span.id in failed_ancestors and span.role != "attempt":
            ancestor_id, was_last = failed_ancestors[span.id]
            descendants_by_ancestor.setdefault(ancestor_id, []).append(_DescendantFailure(path, failure, was_last))
    return [_complete_diagnosis(path, diagnose_failure) if len(path.spans) > 1 else path for path in reversed(paths)]


def _is_same_failure(span: Span, other: Span) -> bool:
    """Return whether all inputs of a diagnosis are equal, as is usual among the attempts of a retry chain."""
    return (
        span.name == other.name
        and span.failure == other.failure
        and span.kind == other.kind
        and span.role == other.role
    )


def _find_failed_ancestors(run: Run) -> dict[bytes, tuple[bytes, bool]]:
    """Map each span id to its nearest failed ancestor's id, and whether the span was the last work under it."""
    failed_ids = {span.id for span in run.suspects if span.failure}
    parent_ids = {span.parent_id for span in run.spans}
    if failed_ids.isdisjoint(parent_ids):
        return {}
    latest_start = {span.parent_id: span.start for span in run.spans if span.role != "note"}
    failed_ancestors: dict[bytes, tuple[bytes, bool]] = {}
    for span in run.spans:
        if span.id not in failed_ids and span.id not in parent_ids:
            continue
        parent_id = span.parent_id
        if inherited := (parent_id, True) if parent_id in failed_ids else failed_ancestors.get(parent_id):
            latest = latest_start.get(parent_id, 0)
            followed = latest > span.start and latest + CLOCK_TOLERANCE >= span.end
            failed_ancestors[span.id] = (inherited[0], inherited[1] and not followed)
    return failed_ancestors


def _find_path_by_message(descendants: list[_DescendantFailure], failure: Failure) -> FailurePath | None:
    """Return the path of the latest descendant failure whose message `failure` repeats."""
    message = failure.message
    for descendant in descendants:
        inner_message = descendant.failure.message
        if inner_message and (
            inner_message == message
            or (descendant.was_last and len(inner_message) >= _MIN_SUBSTRING_LENGTH and inner_message in message)
        ):
            return descendant.path
    return None


def _find_wrapped_path(
    own_path: FailurePath, failure: Failure, descendants: list[_DescendantFailure]
) -> FailurePath | None:
    """Return the path of the descendant failure that `failure` wraps, as frameworks do during propagation."""
    outer_diagnosis = own_path.diagnosis
    outer_is_unexplained = (
        not failure.message and outer_diagnosis.cause == "unknown" and outer_diagnosis.error_class != "none"
    )
    candidates = [child for child in descendants if child.was_last]
    if len(candidates) > 1:
        candidates.sort(key=lambda child: (bool(child.path.diagnosis.control), -child.path.spans[-1].end))
    for candidate in candidates:
        path, inner_failure = candidate.path, candidate.failure
        inner_diagnosis = path.diagnosis
        inner_is_unexplained = (
            not path.message and inner_diagnosis.cause == "unknown" and inner_diagnosis.error_class != "none"
        )
        if outer_diagnosis.control or inner_diagnosis.control:
            is_same_failure = (
                outer_diagnosis.control == inner_diagnosis.control or outer_is_unexplained or inner_is_unexplained
            )
        elif inner_diagnosis.error_class == "none" or (failure.raised and not inner_failure.raised):
            # A framework raises on a filtered response because it has no usable output.
            unusable = inner_diagnosis.cause == "content_filter" and outer_diagnosis.cause in (
                "unknown",
                "invalid_output",
            )
            is_same_failure = (
                outer_diagnosis.error_class == inner_diagnosis.error_class or outer_is_unexplained or unusable
            )
        elif outer_diagnosis.cause in _PARENT_CAUSES:
            is_same_failure = outer_diagnosis.cause == inner_diagnosis.cause or (
                inner_is_unexplained and outer_diagnosis.cause == "timeout"
            )
        else:
            is_same_failure = True
        if is_same_failure:
            return path
    return None


def _complete_diagnosis(path: FailurePath, diagnose_failure: DiagnoseFunction) -> FailurePath:
    """Diagnose again with context from the ancestors.

    An origin with no message inherits the nearest ancestor's, and a step inside a call takes that call's kind.
    """
    origin = path.spans[0]
    if path.message and origin.kind != "step":
        return path
    ancestors = path.spans[1:]
    failure, kind = origin.failure or Failure(True), origin.kind
    if kind == "step":
        kind = next((span.kind for span in ancestors if span.kind != "step"), kind)
        kind = "step" if kind == "agent" else kind
    if not failure.message and path.diagnosis.error_class != "none":
        outer_failures = [span.failure for span in ancestors if span.failure]
        failure = structs.replace(
            failure,
            message=next((outer.message for outer in outer_failures if outer.message), ""),
            exception_type=failure.exception_type
            or next((outer.exception_type for outer in outer_failures if outer.exception_type), ""),
        )
    if failure == origin.failure and kind == origin.kind:
        return path
    return FailurePath(path.spans, diagnose_failure(origin, failure, kind), failure.message)
