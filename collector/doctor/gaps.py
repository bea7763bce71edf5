"""Finds the facts that a run lacks, each with a span that should have carried it."""

from collections.abc import Iterator
from typing import Literal

from collector.engine.coverage import SpanGap, find_span_gaps
from collector.model import Span
from collector.processor import Fact
from collector.run import Run

type Gap = Fact | SpanGap | Literal["parent_spans", "language"]


def find_gaps(run: Run) -> Iterator[tuple[Gap, Span]]:
    """Yield the facts that no call of `run` has. A fact missing from only some calls is not caused by a setting."""
    if run.root is None:
        yield "root", run.first
    elif orphans := [span for span in run.spans if span.parent_id not in run.by_id and span is not run.root]:
        yield "parent_spans", orphans[0]
    yield from find_span_gaps(run)
    if "language" in run.blind:
        yield "language", run.first
    tool_calls = [call for call in run.tool_calls if not call.role]
    replies = [reply for reply in run.replies if not reply.failure]
    if run.root and not run.model_calls and (tool_calls or (run.root.kind == "agent" and not run.root.failure)):
        yield "model_spans", tool_calls[0] if tool_calls else run.root
    # The last request may be awaiting approval. Any request followed by another model call was executed.
    tool_requests = [reply for reply in replies[:-1] if reply.requests or reply.finish == "tool_call"]
    if tool_requests and not run.tool_calls:
        yield "tool_spans", tool_requests[0]
    if tool_calls and all(call.arguments is None for call in tool_calls):
        yield "tool_arguments", tool_calls[0]
    if run.verdict in ("paused", "cancelled"):
        return
    returned_calls = [call for call in tool_calls if not (call.failure and call.failure.raised)]
    if returned_calls and all(call.result is None for call in returned_calls):
        yield "tool_results", returned_calls[0]
    if not replies:
        return
    # Some instrumentations record the requested tool names even with content capture off.
    answers = [reply for reply in replies if not reply.requests and reply.finish != "tool_call"]
    if answers and run.answer is None and all(reply.text is None for reply in answers):
        yield "model_output", answers[0]
    if all(reply.finish is None for reply in replies):
        yield "finish_reasons", replies[0]
    if all(reply.input_tokens is None for reply in replies):
        yield "tokens", replies[0]
