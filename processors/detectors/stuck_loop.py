"""Detects an agent that repeats identical tool calls or replies without progress."""

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import groupby, pairwise

from msgspec import Struct

from collector.model import Span
from collector.options import ConfigError, require_at_least
from collector.processor import DetectorOptions
from collector.run import Actor, Finding, Run
from collector.support.digests import compute_stable_digest
from processors.detectors.per_agent import CallDetector
from processors.detectors.reply_cycles import find_reply_cycles

_TOOL_SIGNALS = ("repeat", "window", "cycle")
_MIN_LIVE_REPEATS_TO_PAGE = 5
"""With fewer repeats, a live run may only be retrying."""


@dataclass(frozen=True, kw_only=True)
class StuckLoopOptions(DetectorOptions):
    repeats: int = 3
    """The threshold for consecutive identical calls."""
    window: int = 10
    window_repeats: int = 5
    """The threshold for identical calls within `window` calls."""
    max_cycle_length: int = 4
    cycle_repeats: int = 3
    high_repeats: int = 5
    conversation_replies: int = 3
    """Two successful calls separated by this many completed replies are not treated as identical."""
    reply_cycle: bool = True
    reply_similarity: float = 0.85
    """The minimum similarity of a reply to the same author's reply in the previous cycle."""
    require_same_result: bool = True
    ignore_tools: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        require_at_least(self, repeats=2, window_repeats=2, cycle_repeats=2, max_cycle_length=2, high_repeats=2)
        require_at_least(self, window=self.window_repeats, conversation_replies=1)
        if not 0 < self.reply_similarity <= 1:
            raise ConfigError("reply_similarity", f"must be above 0 and at most 1, got {self.reply_similarity}")


class _Loop(Struct, gc=False):
    signal: str
    repeats: int
    calls: list[Span]
    length: int = 1


type CallKeys = list[Hashable | None]
"""One key per call: equal for identical calls, None for a call that cannot be part of a loop."""


class StuckLoop(CallDetector):
    Options = StuckLoopOptions
    options: StuckLoopOptions
    report_order = 10
    marks_suspect = True
    required_facts = frozendict(
        {
            "tool_spans": _TOOL_SIGNALS,
            "tool_arguments": _TOOL_SIGNALS,
            "model_spans": ("reply_cycle",),
            "model_output": ("reply_cycle",),
        }
    )
    degraded_without = frozendict({"tool_results": "cannot tell polling from a loop"})

    def __init__(self, options: StuckLoopOptions) -> None:
        super().__init__(options)
        self._min_repeats = min(options.repeats, options.window_repeats, options.cycle_repeats)

    def detect(self, run: Run) -> Finding | None:
        loops = self._find_tool_loops(run) if len(run.tool_calls) >= self._min_repeats else []
        if self.options.reply_cycle and len(run.model_calls) >= 2 * self.options.cycle_repeats:
            loops += self._find_reply_loops(run)
        return self._build_finding(run, loops) if loops else None

    def _find_reply_loops(self, run: Run) -> list[_Loop]:
        options = self.options
        cycles = find_reply_cycles(
            run,
            max_length=options.max_cycle_length,
            min_repeats=options.cycle_repeats,
            min_similarity=options.reply_similarity,
        )
        return [_Loop("reply_cycle", len(replies) // length, replies, length) for replies, length in cycles]

    def _find_tool_loops(self, run: Run) -> list[_Loop]:
        calls = [call for call in run.tool_calls if call.subject not in self.options.ignore_tools]
        captured = [(call.subject, call.arguments) for call in calls if call.arguments is not None]
        if len(captured) - len(set(captured)) < self._min_repeats - 1:
            return []
        turn_times = self._index_turn_times(run)
        recovered_ids = {attempt.id for chain in run.chains if chain.recovered for attempt in chain.attempts}
        return [
            loop
            for actor_calls in run.by_actor(calls)
            for loop in self._find_loops(
                run, _deduplicate_calls(actor_calls), recovered_ids, turn_times.get(run.actors[actor_calls[0].id], [])
            )
        ]

    def _index_turn_times(self, run: Run) -> dict[Actor, list[int]]:
        """Return the start times of each actor's completed replies, unless the run has too few to separate turns."""
        if sum([call.finish == "stop" for call in run.model_calls]) < self.options.conversation_replies:
            return {}
        replies = [call for call in run.replies if _is_end_of_turn(call) and call.id not in run.enclosing]
        return {run.actors[calls[0].id]: [reply.start for reply in calls] for calls in run.by_actor(replies)}

    def _find_loops(self, run: Run, calls: list[Span], recovered_ids: set[bytes], turn_times: list[int]) -> list[_Loop]:
        keys: CallKeys = [None if call.arguments is None else (call.subject, call.arguments) for call in calls]
        progress_indexes = (
            self._compare_results(run, calls, keys, recovered_ids) if self.options.require_same_result else set()
        )
        if len(turn_times) >= self.options.conversation_replies:
            self._separate_turns(run, calls, keys, turn_times)
        loops = self._find_repeats(calls, keys) + self._find_cycles(calls, keys)
        if len(calls) < self.options.window_repeats:
            return loops
        reported_ids = {call.id for loop in loops for call in loop.calls}
        return loops + [
            loop
            for loop in self._find_window_repeats(calls, keys, progress_indexes)
            if loop.calls[-1].id not in reported_ids
        ]

    def _separate_turns(self, run: Run, calls: list[Span], keys: CallKeys, turn_times: list[int]) -> None:
        """Make the keys of successful calls differ across conversation segments. `turn_times` are reply start times."""
        segment = 0
        for index, (earlier, call) in enumerate(pairwise(calls), 1):
            turn_count = bisect_left(turn_times, call.start) - bisect_left(turn_times, earlier.start)
            segment += turn_count >= self.options.conversation_replies
            if segment and keys[index] is not None and call.id not in run.failed:
                keys[index] = (keys[index], segment)

    def _compare_results(self, run: Run, calls: list[Span], keys: CallKeys, recovered_ids: set[bytes]) -> set[int]:
        """Add each call's result to its key, and return the indexes of the calls that made progress.

        A call made progress if an identical call within `window` returned a different result. Its key is cleared.
        """
        next_occurrence: dict[Hashable, tuple[int, Hashable, bool]] = {}
        progress_indexes = set()
        digests: dict[str, int] = {}
        for index in reversed(range(len(calls))):
            call, call_key = calls[index], keys[index]
            if call_key is None:
                continue
            result: Hashable
            if error := run.failed.get(call.id):
                if error.message not in digests:
                    digests[error.message] = compute_stable_digest(error.message)
                result = error.cause, digests[error.message]
            else:
                result = call.result_digest()
            next_index, next_result, made_progress = next_occurrence.get(call_key, (index, result, False))
            made_progress = next_index - index <= self.options.window and (made_progress or next_result != result)
            next_occurrence[call_key] = (index, result, made_progress)
            keys[index] = None if made_progress or call.id in recovered_ids else (call_key, result)
            if made_progress:
                progress_indexes.add(index)
        return progress_indexes

    def _find_repeats(self, calls: list[Span], keys: CallKeys) -> list[_Loop]:
        loops, start = [], 0
        for call_key, group in groupby(keys):
            count = len(list(group))
            if call_key is not None and count >= self.options.repeats:
                loops.append(_Loop("repeat", count, calls[start : start + count]))
            start += count
        return loops

    def _find_cycles(self, calls: list[Span], keys: CallKeys) -> list[_Loop]:
        loops: list[_Loop] = []
        for length in range(2, min(self.options.max_cycle_length, len(calls) // self.options.cycle_repeats) + 1):
            start = 0
            for is_periodic, group in groupby(
                call_key is not None and call_key == shifted_key
                for call_key, shifted_key in zip(keys, keys[length:], strict=False)
            ):
                count = len(list(group))
                block, cycle_count = keys[start : start + length], count // length + 1
                is_shortest = all(block != block[shift:] + block[:shift] for shift in range(1, length))
                if is_periodic and cycle_count >= self.options.cycle_repeats and is_shortest:
                    loops.append(_Loop("cycle", cycle_count, calls[start : start + count + length], length))
                start += count
        return loops

    def _find_window_repeats(self, calls: list[Span], keys: CallKeys, progress_indexes: set[int]) -> list[_Loop]:
        """Skip windows that contain progress, so that waits between advancing polls are not reported."""
        indexes_by_key: dict[Hashable, list[int]] = {}
        for index, call_key in enumerate(keys):
            if call_key is not None:
                indexes_by_key.setdefault(call_key, []).append(index)
        return [
            _Loop("window", len(indexes), [calls[index] for index in indexes])
            for indexes in indexes_by_key.values()
            if any(
                end - start < self.options.window and progress_indexes.isdisjoint(range(start, end))
                for start, end in zip(indexes, indexes[self.options.window_repeats - 1 :], strict=False)
            )
        ]

    def _build_finding(self, run: Run, loops: list[_Loop]) -> Finding:
        longest = max(loops, key=lambda loop: loop.repeats)
        first_call = longest.calls[0]
        results_compared = self.options.require_same_result and (
            first_call.result is not None or first_call.id in run.failed
        )
        is_reply_cycle = longest.signal == "reply_cycle"
        if is_reply_cycle:
            title = f"A cycle of {longest.length} nearly identical replies repeated {longest.repeats} times"
        elif longest.signal == "cycle":
            tools = " → ".join(str(call.subject) for call in longest.calls[: longest.length])
            title = (
                f"{tools} repeated {longest.repeats} times with the same arguments" + " and results" * results_compared
            )
        else:
            title = (
                f"{first_call.subject} called {longest.repeats} times with the same arguments"
                + " and result" * results_compared
            )
        evidence = {call.id: call for loop in loops for call in loop.calls}
        signals = {loop.signal for loop in loops}
        return Finding(
            title=title,
            signals=[signal for signal in (*_TOOL_SIGNALS, "reply_cycle") if signal in signals],
            severity="high" if run.live or longest.repeats >= self.options.high_repeats else "medium",
            spans=sorted(evidence.values(), key=lambda call: call.start),
            tool=None if is_reply_cycle else first_call.subject,
            pages=not run.live or longest.repeats >= _MIN_LIVE_REPEATS_TO_PAGE,
            evidence={"repeats": longest.repeats}
            | ({} if results_compared or is_reply_cycle else {"results_compared": False}),
        )


def _is_end_of_turn(reply: Span) -> bool:
    return reply.finish == "stop" and bool(reply.text) and not reply.requests


def _deduplicate_calls(calls: list[Span]) -> list[Span]:
    """Some gateways report one call twice, under two span ids."""
    return list({(call.start, call.end, call.subject, call.arguments): call for call in calls}.values())
