"""Decides on arrival which spans are held for enrichment: failures, possible retries, agent spans and local roots."""

from itertools import islice
from typing import Any

from msgspec import Struct, field

from collector.model import Kind, Span
from collector.support.attempt_matcher import AttemptMatcher

_MODEL_KEY = "\0model"
"""All models share one matcher, since a fallback goes to another model."""
_MAX_ENTRIES = 256
"""Of each table, so that the state is bounded. A retry of a forgotten failure is judged, but not annotated."""


class HoldPolicy(Struct, array_like=True, gc=False):
    """The retry state of one trace. A false positive costs only a wait until the next evaluation."""

    matchers: dict[str, AttemptMatcher] = field(default_factory=dict)
    attempt_parents: dict[bytes, Kind] = field(default_factory=dict)
    """The kind of an attempt, by the id of its parent, which may describe the same call."""
    attempts: dict[bytes, int] = field(default_factory=dict)
    """The chain start time of each recent attempt, so that a duplicate is held too."""
    entry_ids: dict[bytes, None] = field(default_factory=dict)
    """Recent local roots that are plain steps. A framework's chain under one is the root of a run."""

    def select_held_spans(self, spans: list[Span]) -> dict[bytes, int]:
        """Return the ids of the spans to hold, each with the start time of the earliest span that it depends on."""
        held, has_failure = {}, False
        for span in spans:
            if span.failure:
                has_failure = True
            if span.local_root:
                held[span.id] = span.start
                if span.kind == "step" and not span.role:
                    self.entry_ids[span.id] = None
                    _trim_table(self.entry_ids)
            elif span.kind == "agent" or (span.role == "chain" and span.parent_id in self.entry_ids):
                held[span.id] = span.start
        if has_failure or self.attempts:
            self._select_attempts(spans, held)
        return held

    def forget_failures(self) -> None:
        self.matchers.clear()
        self.attempt_parents.clear()

    def _select_attempts(self, spans: list[Span], held: dict[bytes, int]) -> None:
        attempts, parents, matchers = self.attempts, self.attempt_parents, self.matchers
        for span in _sort_by_end(spans):
            if span.id in attempts:
                held[span.id] = attempts[span.id]
                continue
            key = _MODEL_KEY if span.kind == "model" else span.subject or span.name
            if span.failure or key in matchers or span.id in parents:
                chain_start = self._match_attempt(span, key)
                if chain_start is not None:
                    parents[span.parent_id] = span.kind
                    held[span.id] = attempts[span.id] = min(chain_start, span.start)
        if len(attempts) + len(parents) + len(matchers) > _MAX_ENTRIES:
            for table in (attempts, parents, matchers):
                _trim_table(table)

    def _match_attempt(self, span: Span, key: str) -> int | None:
        child_kind = self.attempt_parents.pop(span.id, None)
        wraps_attempt = child_kind == span.kind or (child_kind == "step" and span.kind == "model")
        if wraps_attempt and span.kind != "step" and not span.failure:
            if span.kind == "model":
                self.matchers.pop(key, None)
            return span.start
        matcher = self.matchers.get(key)
        previous = matcher.match_retry(span, None) if matcher else None
        if span.failure:
            matcher = self.matchers[key] = matcher or AttemptMatcher()
            matcher.add_failure(span, previous, is_correctable=True)
            matcher.forget_oldest_failures(_MAX_ENTRIES)
        elif previous is None:
            return None
        elif matcher and not matcher.pending:
            del self.matchers[key]
        return previous.chain_start if previous else span.start


def _sort_by_end(spans: list[Span]) -> list[Span]:
    """Of spans that end together, the inner one comes first. The spans of a request are usually in order already."""
    previous_end = -1
    for span in spans:
        if span.end <= previous_end:
            return sorted(spans, key=lambda span: (span.end, -span.start, span.id))
        previous_end = span.end
    return spans


def _trim_table(table: dict[Any, Any]) -> None:
    if len(table) > _MAX_ENTRIES:
        for key in list(islice(table, len(table) - _MAX_ENTRIES * 3 // 4)):
            del table[key]
