"""Detects a model context that grows excessively or is truncated, and repeated model output."""

import re
from dataclasses import dataclass
from itertools import pairwise

from msgspec import Struct

from collector.model import Span
from collector.options import ConfigError, require_at_least
from collector.processor import DetectorOptions
from collector.run import Finding, Run
from processors.detectors.per_agent import CallDetector
from processors.detectors.similarity import is_similar_text

_TRUNCATION_MESSAGE = re.compile(
    r"compaction|\b(?:context|prompt|conversation|history|messages|input)\b.{0,40}\b(?:truncat|compact)"
    r"|\b(?:truncat|compact)\w*.{0,40}\b(?:context|prompt|conversation|history|messages)\b"
)


@dataclass(frozen=True, kw_only=True)
class ContextDegradationOptions(DetectorOptions):
    growth_factor: float = 3.0
    min_tokens: int = 30_000
    """The minimum input token count of the last call for `growth_factor` to apply."""
    max_step_tokens: int = 20_000
    length_stops: int = 2
    similar_replies: int = 3
    similarity: float = 0.85

    def __post_init__(self) -> None:
        require_at_least(self, growth_factor=1, min_tokens=1, max_step_tokens=1, length_stops=1, similar_replies=2)
        if not 0 < self.similarity <= 1:
            raise ConfigError("similarity", f"must be above 0 and at most 1, got {self.similarity}")


class _Evidence(Struct, gc=False):
    title: str
    spans: list[Span]
    metrics: dict[str, int]


class ContextDegradation(CallDetector):
    Options = ContextDegradationOptions
    options: ContextDegradationOptions
    report_order = 40
    required_facts = frozendict(
        {
            "model_spans": (),
            "model_output": ("repetition",),
            "finish_reasons": ("stops for length",),
            "tokens": ("growth",),
        }
    )

    def __init__(self, options: ContextDegradationOptions) -> None:
        super().__init__(options)
        self._min_growth_tokens = min(options.min_tokens, options.max_step_tokens)

    def detect(self, run: Run) -> Finding | None:
        # One pass finds which signals are possible, so that most runs skip the rest.
        may_have_grown = has_length_stop = False
        text_count = 0
        for call in run.model_calls:
            if call.input_tokens and call.input_tokens >= self._min_growth_tokens:
                may_have_grown = True
            if call.finish == "length":
                has_length_stop = True
            if call.text:
                text_count += 1
        growth = repetition = None
        if may_have_grown or text_count >= self.options.similar_replies:
            # A model call inside a tool has a separate context.
            for actor_replies in run.by_actor([reply for reply in run.replies if reply.id not in run.enclosing]):
                if may_have_grown:
                    growth = growth or self._detect_growth(actor_replies)
                repetition = repetition or self._detect_repetition(actor_replies)
        truncation = _detect_truncation(run) or (self._detect_length_stops(run) if has_length_stop else None)
        if not (growth or truncation or repetition):
            return None
        results = {"growth": growth, "truncation": truncation, "repetition": repetition}
        evidence_by_signal = {signal: evidence for signal, evidence in results.items() if evidence}
        title = "; ".join(evidence.title for evidence in evidence_by_signal.values())
        spans = {span.id: span for evidence in evidence_by_signal.values() for span in evidence.spans}
        return Finding(
            title=title[0].upper() + title[1:],
            signals=list(evidence_by_signal),
            severity="high" if growth and repetition else "medium",
            spans=sorted(spans.values(), key=lambda span: span.start),
            evidence={
                key: value for evidence in evidence_by_signal.values() for key, value in evidence.metrics.items()
            },
        )

    def _detect_growth(self, replies: list[Span]) -> _Evidence | None:
        options = self.options
        token_counts = [(reply.input_tokens, reply) for reply in replies if reply.input_tokens]
        if len(token_counts) < 2:
            return None
        first, last = token_counts[0], token_counts[-1]
        if last[0] < max(options.min_tokens, first[0] * options.growth_factor):
            for first, last in pairwise(token_counts):
                if last[0] - first[0] > options.max_step_tokens:
                    break
            else:
                return None
        title = f"the input grew from {first[0]:,} to {last[0]:,} tokens"
        return _Evidence(title, [first[1], last[1]], {"from_tokens": first[0], "to_tokens": last[0]})

    def _detect_length_stops(self, run: Run) -> _Evidence | None:
        length_stops = [reply for reply in run.replies if reply.finish == "length"]
        if len(length_stops) >= self.options.length_stops:
            return _Evidence(
                f"{len(length_stops)} replies stopped at the token limit",
                length_stops,
                {"length_stops": len(length_stops)},
            )
        return None

    def _detect_repetition(self, replies: list[Span]) -> _Evidence | None:
        start, min_count = 0, self.options.similar_replies
        while (end := start + min_count) <= len(replies):
            # Comparing from the end of the window, one dissimilar pair excludes every window that contains it.
            for index in range(end - 1, start, -1):
                if not self._repeats_previous(replies, index):
                    start = index
                    break
            else:
                while end < len(replies) and self._repeats_previous(replies, end):
                    end += 1
                title = f"{end - start} replies in a row were nearly the same"
                return _Evidence(title, replies[start:end], {"similar_replies": end - start})
        return None

    def _repeats_previous(self, replies: list[Span], index: int) -> bool:
        previous_text, text = replies[index - 1].text, replies[index].text
        if not previous_text or not text or text.isspace():
            return False
        return is_similar_text(previous_text, text, self.options.similarity)


def _detect_truncation(run: Run) -> _Evidence | None:
    for error in run.errors:
        if error.cause == "context_length":
            return _Evidence("the context limit was reached", error.spans[:1], {})
        error_text = f"{error.code} {error.message}".lower()
        if ("truncat" in error_text or "compact" in error_text) and (
            error.spans[0].kind in ("model", "agent") or _TRUNCATION_MESSAGE.search(error_text.replace("_", " "))
        ):
            return _Evidence("an error reports that the context was cut", error.spans[:1], {})
    if compactions := [span for span in run.spans if span.compacted]:
        return _Evidence("the context was compacted", compactions, {"compactions": len(compactions)})
    return None
