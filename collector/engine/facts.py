"""Reduces a state's append-only facts to one description of each span, whatever their order."""

from msgspec import Struct, msgpack, structs
from xxhash import xxh3_64_intdigest

from collector.model import Span
from collector.semconv.logs import apply_log_attributes, merge_log_attributes

_encode = msgpack.Encoder(enc_hook=str).encode

type Fingerprint = tuple[int, float, int]
"""It changes when a group gains, loses or amends a span."""


class FactSet(Struct, gc=False):
    spans: dict[bytes, Span]
    arrival_times: dict[bytes, float]
    """Of the first copy of each span. Empty if all arrived at `common_arrival_time`."""
    common_arrival_time: float = 0.0
    amended_ids: set[bytes] = set()
    """The spans that a log record or a more complete copy changed."""
    log_attributes: dict[bytes, Span] = {}

    def get_arrival_time(self, *spans: Span) -> float:
        """When the last of `spans` arrived."""
        times = self.arrival_times
        return max([times[span.id] for span in spans]) if times else self.common_arrival_time

    def compute_fingerprint(self, spans: list[Span]) -> Fingerprint:
        digest = 0
        if self.amended_ids and (amended := [span for span in spans if span.id in self.amended_ids]):
            digest = xxh3_64_intdigest(b"".join(map(_encode_span, amended)))
        return len(spans), self.get_arrival_time(*spans), digest

    def is_awaiting_logs(self, spans: list[Span]) -> bool:
        """Whether the last model call in `spans` has no reply text and no log record yet, though others have."""
        if not self.log_attributes:
            return False
        last = next((span for span in reversed(spans) if span.kind == "model" and not span.role), None)
        return last is not None and last.text is None and not last.failure and last.id not in self.log_attributes


def get_log_key(span: Span) -> bytes:
    return span.call_id.encode() if span.kind == "tool" and span.call_id else span.id


def resolve_facts(facts: list[Span], arrival_times: list[float]) -> FactSet:
    spans = {span.id: span for span in facts}
    if len(spans) == len(facts) and b"" not in spans:
        if facts and arrival_times.count(arrival_times[0]) == len(facts):
            return FactSet(spans, {}, arrival_times[0])
        return FactSet(spans, dict(zip(spans, arrival_times, strict=True)))
    result = FactSet({}, {})
    spans, logs = result.spans, result.log_attributes
    for span, arrival_time in zip(facts, arrival_times, strict=True):
        if not span.id:
            logs[span.parent_id] = merge_log_attributes(logs.get(span.parent_id), span)
        elif (previous := spans.get(span.id)) is None:
            spans[span.id], result.arrival_times[span.id] = span, arrival_time
        elif _rank_copy(span) > _rank_copy(previous):
            spans[span.id] = span
            result.amended_ids.add(span.id)
    for span in list(spans.values()) if logs else ():
        for key in dict.fromkeys((get_log_key(span), span.id)):
            if attributes := logs.get(key):
                spans[span.id] = apply_log_attributes(spans[span.id], attributes)
        if spans[span.id] != span:
            result.amended_ids.add(span.id)
    return result


def _rank_copy(span: Span) -> tuple[int, int, bytes]:
    """A span that is sent at its start has no end and fewer facts than the copy that is sent at its end."""
    encoded = _encode_span(structs.replace(span, enriched=False))
    return span.end, len(encoded), encoded


def _encode_span(span: Span) -> bytes:
    span.result_digest()
    return _encode(span)
