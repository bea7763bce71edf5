"""Exports held spans with their enrichments, in steps of bounded size."""

from math import inf

from collector.engine.evaluator import TraceEvaluator
from collector.engine.run_state import HeldSpan, RunState
from collector.engine.state_store import StateStore
from collector.engine.step_result import StepResult
from collector.otlp.enrich import strip_triage_attributes

MAX_RELEASED_BYTES = 4 * 1024 * 1024
"""A timer step releases about this much, since its output is copied several times on the way to a backend."""


class SpanReleaser:
    def __init__(self, store: StateStore, max_hold: float) -> None:
        self._store = store
        self._max_hold = max_hold

    def release_spans(self, state: RunState, evaluator: TraceEvaluator, result: StepResult) -> None:
        """Unless the evaluation is forced, defer the spans beyond `MAX_RELEASED_BYTES`, other than roots."""
        limit = inf if evaluator.is_forced else result.released_bytes + MAX_RELEASED_BYTES
        deferred = []
        for held in state.remove_held_spans(evaluator.releasing_ids):
            if held.enrichment is None:
                held.enrichment = evaluator.enrichments.get(held.span_id, b"")
                if evaluator.group_spans:
                    held.group_span = evaluator.group_spans.pop(held.span_id, None)
            if result.released_bytes < limit or held.span_id in state.exported_verdicts:
                self._export_span(held, result)
            else:
                held.arrival_time = evaluator.now - self._max_hold  # So that it is due at once.
                deferred.append(held)
        if deferred:
            state.defer_spans(deferred)

    def release_deferred_spans(self, state: RunState, result: StepResult) -> None:
        while result.released_bytes < MAX_RELEASED_BYTES and (held := state.pop_deferred_span()):
            self._export_span(held, result)

    def _export_span(self, held: HeldSpan, result: StepResult) -> None:
        envelope, encoded = held.envelope, held.encoded
        if envelope is None:
            if (payload := self._store.pop_payload(held)) is None:
                return
            envelope, encoded = payload
        if held.group_span:
            result.add_span(envelope, held.group_span)
        if held.enrichment:
            encoded = (strip_triage_attributes(encoded) if held.enriched else encoded) + held.enrichment
        spans = result.released[envelope]
        if not spans:
            result.released_bytes += len(envelope.resource) + len(envelope.scope)
        spans.append(encoded)
        result.released_bytes += len(encoded)
