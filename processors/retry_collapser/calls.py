"""Retry chains of tool calls and of plain steps."""

from collections.abc import Hashable

from collector.model import Span
from collector.run import Chain, Run
from collector.support.attempt_matcher import AttemptMatcher
from processors.success import get_unsuccessful_span_ids


def add_call_chains(run: Run, spans: list[Span], *, join_corrections: bool) -> None:
    """Add the chains among `spans` to `run`. Without `join_corrections`, a chain is split where arguments change."""
    if len(spans) < 2:
        return
    unsuccessful_ids = get_unsuccessful_span_ids(run)
    for attempts in _list_attempt_sequences(run, spans):
        if len(attempts) < 2:
            continue
        if attempts[-1].id not in unsuccessful_ids:
            run.retried.update([attempt.id for attempt in attempts[:-1]])
        for chain in [attempts] if join_corrections else _split_at_argument_changes(attempts):
            if len(chain) > 1:
                first, is_recovered = chain[0], chain[-1].id not in unsuccessful_ids
                run.chains.append(Chain(first.kind, first.subject or first.name, chain, is_recovered))


def _list_attempt_sequences(run: Run, spans: list[Span]) -> list[list[Span]]:
    def has_model_call_between(failed_id: bytes, span: Span) -> bool:
        return run.model_call_between(run.by_id[failed_id], span)

    matchers: dict[Hashable, AttemptMatcher] = {}
    sequences: list[list[Span]] = []
    sequence_by_failure: dict[bytes, list[Span]] = {}
    for span in spans:
        # An agent span is an attempt by its caller.
        actor = run.actors.get(span.parent_id) if span.kind == "agent" else run.actors[span.id]
        key = (actor, span.subject if span.kind == "tool" else span.name)
        matcher = matchers.get(key)
        previous = matcher.match_retry(span, has_model_call_between) if matcher and matcher.pending else None
        error = run.failed.get(span.id)
        if previous:
            attempts = sequence_by_failure.pop(previous.span_id)
            attempts.append(span)
        elif error:
            sequences.append(attempts := [span])
        # The last span cannot be retried.
        if error and span is not spans[-1]:
            sequence_by_failure[span.id] = attempts
            is_correctable = error.correctable and span.arguments is not None
            if matcher is None:
                matcher = matchers[key] = AttemptMatcher()
            matcher.add_failure(span, previous, is_correctable=is_correctable)
    return sequences


def _split_at_argument_changes(attempts: list[Span]) -> list[list[Span]]:
    chains = [attempts[:1]]
    for attempt in attempts[1:]:
        previous_arguments = chains[-1][-1].arguments
        if previous_arguments is not None and attempt.arguments not in (None, previous_arguments):
            chains.append([])
        chains[-1].append(attempt)
    return chains
