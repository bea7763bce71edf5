"""Finds the parts of a run that its spans do not describe."""

from collections.abc import Iterator
from typing import Literal

from collector.model import Span
from collector.run import Run

type SpanGap = Literal["unrecognized_spans", "overwritten_agent", "remote_agent_spans", "remote_tool_spans"]

_FIELDS = ("tool_arguments", "tool_results", "model_output", "tokens", "spans")


def list_missing_fields(run: Run) -> list[str]:
    """The kinds of fact that some span of `run` lacks, then the reasons for which detectors abstained."""
    missing = set(run.blind)
    for call in run.tool_calls:
        if call.arguments is None and call.role != "handoff":
            missing.add("tool_arguments")
        if call.result is None and not call.failure and not call.role:
            missing.add("tool_results")
    replies = run.replies
    lacks_output = not replies and run.verdict != "failed"
    for reply in replies:
        if not reply.requests:
            lacks_output = lacks_output or reply.text is None
        elif not run.tool_calls and reply is not replies[-1]:
            # A request that another reply follows was executed, even if no span describes it.
            missing.update(("tool_arguments", "tool_results"))
        if reply.input_tokens is None and not run.usage_spans:
            missing.add("tokens")
    if lacks_output and run.answer is None:
        missing.add("model_output")
    if _lacks_spans(run):
        missing.add("spans")
    if not missing:
        return []
    return [name for name in _FIELDS if name in missing] + sorted(missing.difference(_FIELDS))


def _lacks_spans(run: Run) -> bool:
    root, by_id, has_anomaly = run.root, run.by_id, False
    if root is None or run.is_incomplete:
        return True
    for span in run.spans:
        if span.parent_id not in by_id and span is not root:
            return True
        if span.anomaly:
            has_anomaly = True
    return has_anomaly and any(gap != "remote_tool_spans" for gap, _ in find_span_gaps(run))


def find_span_gaps(run: Run) -> Iterator[tuple[SpanGap, Span]]:
    """Yield each kind of gap once, with the first span that shows it."""
    candidates = [span for span in run.spans if span.anomaly]
    if not candidates:
        return
    parent_ids = {span.parent_id for span in run.spans}
    above_calls: set[bytes] = set()
    for span in reversed(run.spans):
        if span.kind in ("model", "tool") or span.id in above_calls:
            above_calls.add(span.parent_id)
    gaps: dict[SpanGap, Span] = {}
    for span in candidates:
        if span.anomaly == "overwritten":
            # A span around a single model call loses nothing.
            if span.kind == "agent" or span.id in above_calls:
                gaps.setdefault("overwritten_agent", span)
        elif span.anomaly == "unrecognized":
            # Inside or around a recognized call, it only repeats that call.
            if span.id not in run.enclosing and span.id not in above_calls:
                gaps.setdefault("unrecognized_spans", span)
        elif span.id not in parent_ids and not span.failure:
            gaps.setdefault("remote_agent_spans" if span.kind == "agent" else "remote_tool_spans", span)
    yield from gaps.items()
