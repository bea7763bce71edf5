"""Determines whether later work in a run recovered from an error."""

import re
from collections.abc import Hashable
from functools import cached_property

from collector.model import Span
from collector.run import Error, Run
from processors.answers import is_give_up, is_shell_tool
from processors.recovered_marker.substitutes import SubstituteCallIndex
from processors.success import get_unsuccessful_span_ids

_STEP_NUMBER = re.compile(r"(?<=step)[ _-]?\d+$|(?<=turn)[ _-]?\d+$", re.IGNORECASE)
_ANY_ARGUMENTS = "any"


class RecoveryAnalyzer:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._unsuccessful_ids = get_unsuccessful_span_ids(run)
        self._ancestor_cache: dict[tuple[bytes, bool], bool] = {}

    def is_recovered(self, error: Error) -> bool:
        run = self._run
        if error.spans[-1] is run.root:
            return False
        for span in error.spans:
            if span.id in run.retried:
                return True
        tool_spans = [span for span in error.spans if span.kind == "tool"]
        if self._has_successful_ancestor(error.spans[-1], through_tool=bool(tool_spans)):
            return True
        if tool_spans:
            if not self._usable_calls:
                return False
            calls = [self._failed_spans[span.id] for span in tool_spans]
            return any(map(self._succeeded_later, calls)) or self._has_substitute(error, calls[-1])
        if any(span.kind == "model" for span in error.spans):
            return False
        if any(self._is_after(self._last_steps.get(_normalize_step_name(span)), span) for span in error.spans):
            return True
        return error.cause == "not_found" and self._has_substitute(error, error.spans[0])

    def _has_successful_ancestor(self, span: Span, *, through_tool: bool) -> bool:
        """Return whether an enclosing call succeeded or an ancestor was retried.

        Some SDKs execute a tool inside the span of the model call that requested it, so that call's success does not
        recover a tool error. `through_tool` is true once the path from the error includes a tool span.
        """
        run, visited, recovered = self._run, [], False
        for ancestor in run.ancestors(span):
            key = (ancestor.id, through_tool)
            if key in self._ancestor_cache:
                recovered = self._ancestor_cache[key]
                break
            visited.append(key)
            succeeded = ancestor.kind in {"tool", "model"} and ancestor.id in self._successful_call_ids
            if ancestor.id in run.retried or (succeeded and (ancestor.kind == "tool" or not through_tool)):
                recovered = True
                break
            through_tool = through_tool or ancestor.kind == "tool"
        self._ancestor_cache.update(dict.fromkeys(visited, recovered))
        return recovered

    def _succeeded_later(self, call: Span) -> bool:
        if call.arguments is None or is_shell_tool(call.subject or ""):
            keys: list[Hashable] = [(call.subject, _ANY_ARGUMENTS)]
        else:
            keys = [(call.subject, call.arguments), (call.subject, None)]
        last_successes = self._last_successes
        return any(key in last_successes and last_successes[key].follows(call) for key in keys)

    def _has_substitute(self, error: Error, call: Span) -> bool:
        return self._substitute_index.has_substitute(call, error) and not self._is_give_up

    @staticmethod
    def _is_after(later: Span | None, earlier: Span) -> bool:
        return later is not None and later.follows(earlier)

    @cached_property
    def _successful_call_ids(self) -> set[bytes]:
        calls = self._run.tool_calls + self._run.model_calls
        return {call.id for call in calls if call.id not in self._unsuccessful_ids}

    @cached_property
    def _failed_spans(self) -> dict[bytes, Span]:
        """The spans of all errors by id. A tool call has the merged facts of all its spans."""
        spans = {span.id: span for error in self._run.errors for span in error.spans}
        return spans | {call.id: call for call in self._run.tool_calls if call.id in spans}

    @cached_property
    def _failed_arguments(self) -> set[int | None]:
        """Only these arguments are looked up, so the indexes omit all others and stay small in a long run."""
        return {None, *[span.arguments for span in self._failed_spans.values()]}

    @cached_property
    def _last_successes(self) -> dict[Hashable, Span]:
        """The last successful tool call by (tool, arguments) and by (tool, `_ANY_ARGUMENTS`)."""
        last_successes: dict[Hashable, Span] = {}
        for call in self._usable_calls:
            if call.id not in self._unsuccessful_ids:
                last_successes[call.subject, _ANY_ARGUMENTS] = call
                if call.arguments in self._failed_arguments:
                    last_successes[call.subject, call.arguments] = call
        return last_successes

    @cached_property
    def _substitute_index(self) -> SubstituteCallIndex:
        return SubstituteCallIndex([call for call in self._usable_calls if not call.role], self._failed_arguments)

    @cached_property
    def _usable_calls(self) -> list[Span]:
        """The tool calls that succeeded, or failed and were retried successfully."""
        run = self._run
        return [call for call in run.tool_calls if call.id not in self._unsuccessful_ids or call.id in run.retried]

    @cached_property
    def _last_steps(self) -> dict[str, Span]:
        unsuccessful_ids = self._unsuccessful_ids
        return {
            _normalize_step_name(span): span
            for span in self._run.spans
            if span.kind != "tool" and span.id not in unsuccessful_ids
        }

    @cached_property
    def _is_give_up(self) -> bool:
        answer = self._run.answer
        return answer is not None and is_give_up(answer)


def _normalize_step_name(span: Span) -> str:
    """Strip a trailing step or turn number, so that all iterations of an agent loop share one name."""
    return _STEP_NUMBER.sub("", span.name) if span.name[-1:].isdigit() else span.name
