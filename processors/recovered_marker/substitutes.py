"""Determines whether a call to another tool substituted for a failed call."""

import re
from collections.abc import Container, Hashable, Iterable

from collector.model import NO_ARGUMENTS, Span
from collector.run import Error
from processors.answers import extract_topics, is_messaging_tool, is_mutating_tool, is_read_only_tool

_TOOL_NOUN = re.compile(r"tool|function|method", re.IGNORECASE)
_ANY_CALL = "any"


class SubstituteCallIndex:
    """An index of successful calls, given in start order. Lookup cost does not depend on the run's length."""

    def __init__(self, calls: Iterable[Span], failed_arguments: Container[int | None]) -> None:
        """`failed_arguments` contains the arguments of every call that will be looked up."""
        self._latest_calls: dict[Hashable, list[Span]] = {}
        """By key: the last call, preceded by the last call to a different tool."""
        for call in calls:
            name = call.subject or ""
            has_failed_arguments = call.arguments in failed_arguments
            keys: list[Hashable] = [_ANY_CALL, call.arguments] if has_failed_arguments else [_ANY_CALL]
            if not is_read_only_tool(name):
                keys += [("acts", topic) for topic in extract_topics(name)]
                if has_failed_arguments:
                    keys.append((_get_action_type(name), call.arguments))
            for key in keys:
                other_tool_calls = [
                    previous for previous in self._latest_calls.get(key, ()) if previous.subject != call.subject
                ]
                self._latest_calls[key] = [*other_tool_calls[-1:], call]

    def has_substitute(self, call: Span, error: Error) -> bool:
        """A mutating call can be substituted only by another mutating call with the same arguments or topic."""
        name = call.subject or ""
        is_mutating = call.kind == "tool" and is_mutating_tool(name)
        keys: list[Hashable] = []
        if call.arguments not in (None, NO_ARGUMENTS):
            keys.append((_get_action_type(name), call.arguments) if is_mutating else call.arguments)
        if error.cause == "not_found":
            keys += (
                [("acts", topic) for topic in extract_topics(name)]
                if is_mutating and not _is_unknown_tool(name, error)
                else [_ANY_CALL]
            )
        return any(
            later.subject != call.subject and later.follows(call)
            for key in keys
            for later in self._latest_calls.get(key, ())
        )


def _get_action_type(name: str) -> str:
    return "message" if is_messaging_tool(name) else "change"


def _is_unknown_tool(tool: str, error: Error) -> bool:
    """Return whether the `not_found` error refers to the tool itself, as opposed to a record."""
    failure = error.spans[0].failure
    if failure and ("suchtool" in failure.exception_type.lower() or failure.error_type == "-32601"):
        return True
    prefix, separator, _ = error.message.partition(tool)
    return bool(separator) and bool(_TOOL_NOUN.search(prefix[-20:])) and "executing" not in prefix
