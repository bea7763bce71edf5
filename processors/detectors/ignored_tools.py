"""Applies `detectors.ignore_tools` to any detector, by removing the ignored calls from its input."""

from collections.abc import Callable

from msgspec import structs

from collector.model import Span
from collector.run import Run

type ToolPredicate = Callable[[Span, str | None], bool]
"""Whether a tool name is ignored for the agent of a span."""


def remove_ignored_tools(run: Run, is_ignored: ToolPredicate) -> Run:
    """Return a copy of `run` without the ignored tools' calls, errors and retries, or `run` if it calls none.

    `spans` stays complete, because detectors use it for the tree and for counts of received spans.
    """
    ignored_ids = {call.id for call in run.tool_calls if is_ignored(call, call.subject)}
    if not ignored_ids:
        return run
    for span in run.spans:
        if span.parent_id in ignored_ids or (span.kind == "tool" and is_ignored(span, span.subject)):
            ignored_ids.add(span.id)
    errors = [error for error in run.errors if error.spans[0].id not in ignored_ids]
    last_reply = run.last_reply
    return structs.replace(
        run,
        tool_calls=[call for call in run.tool_calls if call.id not in ignored_ids],
        model_calls=[
            call if call is last_reply else _remove_requests(call, is_ignored)
            for call in run.model_calls
            if call.id not in ignored_ids
        ],
        errors=errors,
        failed={span_id: error for span_id, error in run.failed.items() if error.spans[0].id not in ignored_ids},
        chains=[chain for chain in run.chains if chain.attempts[0].id not in ignored_ids],
    )


def _remove_requests(reply: Span, is_ignored: ToolPredicate) -> Span:
    """A request without its call would indicate that spans are missing."""
    requests = tuple(name for name in reply.requests if not is_ignored(reply, name))
    return reply if requests == reply.requests else structs.replace(reply, requests=requests, finish="tool_call")
