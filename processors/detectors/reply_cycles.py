"""Finds agents or graph nodes that exchange nearly identical replies without progress."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from itertools import groupby, islice, takewhile
from typing import NamedTuple

from collector.model import Span
from collector.run import Run
from processors.detectors.similarity import is_similar_text

_MAX_NODE_DEPTH = 8
_NUMBER = re.compile(r"\d+")


class ReplyCycle(NamedTuple):
    replies: list[Span]
    length: int


class _Turn(NamedTuple):
    reply: Span
    text: str
    author: Hashable
    progress_count: int
    """The number of distinct tool calls that started before the reply."""


def find_reply_cycles(run: Run, *, max_length: int, min_repeats: int, min_similarity: float) -> Iterator[ReplyCycle]:
    """Yield the cycles of 2 to `max_length` replies by at least two authors, shortest first."""
    replies = [
        reply
        for reply in run.replies
        if reply.text and not reply.requests and not reply.text.isspace() and reply.id not in run.enclosing
    ]
    if len(replies) < 2 * min_repeats:
        return
    # Siblings of one agent have one author, which is the usual case in a conversation.
    if len({(reply.parent_id, run.agent_of(reply)) for reply in replies}) < 2:
        return
    authors = [_get_author(run, reply) for reply in replies]
    if len(set(authors)) < 2:
        return
    progress_times = _list_progress_times(run)
    turns = [
        _Turn(reply, reply.text or "", author, bisect_right(progress_times, reply.start))
        for reply, author in zip(replies, authors, strict=True)
    ]
    for length in range(2, min(max_length, len(turns) // min_repeats) + 1):
        start = 0
        for is_periodic, group in groupby(
            _is_repeat(earlier, later, min_similarity) for earlier, later in zip(turns, turns[length:], strict=False)
        ):
            match_count = len(list(group))
            end = start + match_count + length
            if is_periodic and end - start >= length * min_repeats and _is_stuck(turns, start, end, length):
                yield ReplyCycle(replies[start:end], length)
            start += match_count


def _get_author(run: Run, reply: Span) -> Hashable:
    """Identify the agent, and the graph node by the names of the steps between the agent and `reply`."""
    steps = takewhile(lambda span: span.kind == "step", islice(run.ancestors(reply), _MAX_NODE_DEPTH))
    return run.agent_of(reply), *(step.name for step in steps)


def _list_progress_times(run: Run) -> list[int]:
    """Return the start times of the tool calls that are not identical to an earlier call."""
    first_starts: dict[Hashable, int] = {}
    for call in run.tool_calls:
        if call.role != "handoff":
            key = call.id if call.arguments is None else (call.subject, call.arguments, call.result_digest())
            first_starts.setdefault(key, call.start)
    return sorted(first_starts.values())


def _is_repeat(earlier: _Turn, later: _Turn, min_similarity: float) -> bool:
    return (
        earlier.author == later.author
        and earlier.progress_count == later.progress_count
        and later.reply.follows(earlier.reply)
        and is_similar_text(earlier.text, later.text, min_similarity)
    )


def _is_stuck(turns: list[_Turn], start: int, end: int, length: int) -> bool:
    """Return whether the periodic range `turns[start:end]` is a loop."""
    authors = {turn.author for turn in turns[start : start + length]}
    if len(authors) < 2:
        return False
    # An author that then replies differently, such as with an approval, has ended the cycle.
    if end < len(turns) and turns[end].author in authors:
        return False
    # If the numbers change in every author's replies, the authors are processing a list of items.
    return any(
        len({tuple(_NUMBER.findall(turn.text)) for turn in turns[first:end:length]}) == 1
        for first in range(start, start + length)
    )
