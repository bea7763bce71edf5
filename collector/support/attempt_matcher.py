"""Matches a call with the earlier failed call that it retries. It serves both the hold policy and retry collapsing."""

from collections.abc import Callable

from msgspec import Struct, field

from collector.model import CLOCK_TOLERANCE, Span

_CORRECTION_KEY = "correction"


class FailedAttempt(Struct, array_like=True, gc=False):
    span_id: bytes
    start: int
    end: int
    has_arguments: bool
    chain_start: int
    """The start time of the first attempt in its chain."""


type ModelCallPredicate = Callable[[bytes, Span], bool]
"""Whether a model call lies between the failed span with the given id and a later span."""


class AttemptMatcher(Struct, array_like=True, gc=False):
    """The pending failures of one tool, step or model. Each is queued under every key that a retry could match."""

    pending: dict[bytes, FailedAttempt] = field(default_factory=dict)
    queues: dict[str, dict[bytes, None]] = field(default_factory=dict)
    """Span ids in insertion order. Ids that are no longer pending are removed lazily."""

    def add_failure(self, span: Span, previous: FailedAttempt | None, *, is_correctable: bool) -> None:
        chain_start = previous.chain_start if previous else span.start
        self.pending[span.id] = FailedAttempt(span.id, span.start, span.end, span.arguments is not None, chain_start)
        queues = self.queues
        queues.setdefault(_get_identity_key(span), {})[span.id] = None
        if span.arguments is not None:
            queues.setdefault(str(span.arguments), {})[span.id] = None
        if is_correctable:
            queues.setdefault(_CORRECTION_KEY, {})[span.id] = None

    def forget_oldest_failures(self, max_count: int) -> None:
        """Bound the pending failures and their queues by about `max_count`."""
        if max(len(self.pending), len(self.queues), len(self.queues.get(_CORRECTION_KEY, ()))) > 3 * max_count:
            pending = self.pending = dict(list(self.pending.items())[-max_count:])
            queues = {
                key: {span_id: None for span_id in queue if span_id in pending} for key, queue in self.queues.items()
            }
            self.queues = {key: queue for key, queue in queues.items() if queue}

    def match_retry(self, span: Span, has_model_call_between: ModelCallPredicate | None) -> FailedAttempt | None:
        """Return the failure that `span` retries, which is then no longer pending.

        Without `has_model_call_between`, the run is incomplete and every possible retry matches. A failure that only
        a possible correction matched then stays pending for an exact retry.
        """
        previous = self._find_exact_match(span, has_model_call_between)
        if previous is None and (previous := self._find_oldest(_CORRECTION_KEY, span)):
            if has_model_call_between is None:
                del self.queues[_CORRECTION_KEY][previous.span_id]
                if previous.has_arguments:
                    return previous
            elif not (span.arguments is not None and has_model_call_between(previous.span_id, span)):
                return None
        return previous and self.pending.pop(previous.span_id)

    def _find_exact_match(self, span: Span, has_model_call_between: ModelCallPredicate | None) -> FailedAttempt | None:
        if span.arguments is not None and (previous := self._find_oldest(str(span.arguments), span)):
            return previous
        key = _get_identity_key(span)
        previous = self._find_oldest(key, span)
        # Without a call id, a model call in between makes it a new call.
        while (
            previous and not span.call_id and has_model_call_between and has_model_call_between(previous.span_id, span)
        ):
            del self.queues[key][previous.span_id]
            previous = self._find_oldest(key, span)
        return previous if previous and not (previous.has_arguments and span.arguments is not None) else None

    def _find_oldest(self, key: str, span: Span) -> FailedAttempt | None:
        queue = self.queues.get(key)
        while queue:
            span_id = next(iter(queue))
            if failure := self.pending.get(span_id):
                is_later = span.start > failure.start and span.start + CLOCK_TOLERANCE >= failure.end
                return failure if is_later else None
            del queue[span_id]
        return None


def _get_identity_key(span: Span) -> str:
    return f"call:{span.call_id}" if span.call_id else f"parent:{span.parent_id.hex()}"
