"""Chains of model calls, and fallbacks from one model to another."""

from collections.abc import Hashable
from functools import lru_cache
from itertools import islice

from collector.model import Span
from collector.run import Chain, Fallback, Run
from processors.model_names import get_model_family
from processors.success import get_unsuccessful_span_ids

_MAX_PARALLEL_REQUESTS = 32
"""The limit on the pending requests that a call is compared with, which keeps the cost per span constant."""


def add_model_chains(run: Run) -> None:
    nested_attempts = _find_nested_attempts(run) if run.enclosing else {}
    calls = run.model_calls
    if not nested_attempts:
        # A chain or fallback starts at a failed call and needs a later call.
        for index, call in enumerate(calls[:-1]):
            if call.id in run.failed:
                calls = calls[index:]
                break
        else:
            return
    # A request is the sequence of attempts at one response, across all models.
    requests: list[list[Span]] = []
    unanswered: dict[Hashable, dict[bytes, list[Span]]] = {}
    for call in calls:
        outer = run.enclosing.get(call.id)
        pending = unanswered.setdefault((run.actors[call.id], outer and outer.id, call.role == "embedding"), {})
        attempts = _pop_matching_request(pending, call) if pending else []
        attempts += (*nested_attempts.get(call.id, ()), call)
        if call.id in run.failed:
            pending[call.id] = attempts
        elif len(attempts) > 1:
            requests.append(attempts)
    unsuccessful_ids = get_unsuccessful_span_ids(run)
    for attempts in requests + [attempts for pending in unanswered.values() for attempts in pending.values()]:
        _add_chains(run, attempts, answered=attempts[-1].id not in unsuccessful_ids)


def _find_nested_attempts(run: Run) -> dict[bytes, list[Span]]:
    """By model call id, return the outermost span of each failure that did not propagate to that call."""
    nested_attempts: dict[bytes, list[Span]] = {}
    outermost_spans = [error.spans[-1] for error in run.errors if error.spans[-1].id in run.enclosing]
    if not outermost_spans:
        return nested_attempts
    call_ids = {call.id for call in run.model_calls}
    enclosing_calls: dict[bytes, Span] = {}
    for span in run.spans:
        if outer := run.enclosing.get(span.id):
            enclosing_calls[span.id] = outer if outer.id in call_ids else enclosing_calls.get(outer.id, outer)
    for span in outermost_spans:
        outer = enclosing_calls[span.id]
        if outer.kind == "model" and span.id not in call_ids:
            nested_attempts.setdefault(outer.id, []).append(span)
    return nested_attempts


def _pop_matching_request(pending: dict[bytes, list[Span]], call: Span) -> list[Span]:
    candidates = [
        attempts[-1] for attempts in islice(pending.values(), _MAX_PARALLEL_REQUESTS) if call.follows(attempts[-1])
    ]
    if len(candidates) < 2:
        return pending.pop(candidates[0].id) if candidates else []
    return pending.pop(
        max(candidates, key=lambda last: (last.parent_id == call.parent_id, _is_same_model(last, call))).id
    )


def _add_chains(run: Run, attempts: list[Span], *, answered: bool) -> None:
    by_model = [attempts[:1]]
    for attempt in attempts[1:]:
        if not _is_same_model(by_model[-1][-1], attempt):
            by_model.append([])
        by_model[-1].append(attempt)
    for chain in by_model:
        if len(chain) > 1:
            last = chain[-1]
            run.chains.append(
                Chain("model", last.requested_model or last.subject, chain, answered and last is attempts[-1])
            )
    if answered:
        run.retried.update([attempt.id for attempt in attempts[:-1]])
        if len(by_model) > 1:
            run.fallbacks.append(Fallback([span for chain in by_model[:-1] for span in chain], attempts[-1]))


def _is_same_model(failed: Span, later: Span) -> bool:
    """A call that names no model matches any."""
    if failed.requested_model and failed.requested_model == later.requested_model:
        return True
    failed_families, later_families = (
        _get_model_families(failed.requested_model, failed.subject),
        _get_model_families(later.requested_model, later.subject),
    )
    return not failed_families or not later_families or not failed_families.isdisjoint(later_families)


@lru_cache(maxsize=512)
def _get_model_families(*names: str | None) -> frozenset[str]:
    return frozenset(get_model_family(name) for name in names if name)
