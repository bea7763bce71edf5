"""Lists a run's model and tool calls, each once however many spans describe it."""

import re
from bisect import bisect_left
from collections import Counter
from functools import lru_cache
from operator import attrgetter

from msgspec import structs

from collector.model import CLOCK_TOLERANCE, Span
from collector.run import Actor, Run

_MAX_OVERLAPPING_CALLS = 32
"""The maximum number of concurrent calls that a span is compared with. It bounds the cost of a large fan-out."""
_MIN_DURATION_RATIO = 0.8
_NAME_SEPARATOR = re.compile(r"[\W_]+")
_MODEL_VERSION = re.compile(r"(?:[-@_](?:\d{3,}[\d-]*|latest))?")
_START = attrgetter("start")


def assign_calls(run: Run) -> None:
    actors, enclosing = run.actors, run.enclosing
    nearest_calls: dict[bytes, Span] = {}
    nested: dict[bytes, list[Span]] = {}
    agents_with_usage: list[Span] = []
    model_calls, tool_calls = run.model_calls, run.tool_calls
    for span in run.spans:
        if span.failure or span.caught or span.failed_attempts or span.finish in {"pause", "cancel"}:
            run.suspects.append(span)
        kind = span.kind
        if kind == "step":
            if span.parent_id in nearest_calls:
                enclosing[span.id] = nearest_calls[span.id] = nearest_calls[span.parent_id]
        elif kind == "agent":
            caller = actors.get(span.parent_id)
            actors[span.id].delegated = span.parent_id in nearest_calls or (caller is not None and caller.delegated)
            if span.input_tokens is not None:
                agents_with_usage.append(span)
        else:
            nearest_calls[span.id] = span
            if span.parent_id in nearest_calls:
                outer = nearest_calls[span.parent_id]
                # Some SDKs keep a model span open while the tools that it requested run.
                if kind == "model" or outer.kind == "tool":
                    enclosing[span.id] = outer
                    if _is_nested_duplicate(outer, span):
                        nested.setdefault(outer.id, []).append(span)
                        continue
            (model_calls if kind == "model" else tool_calls).append(span)
    repeated_ids: set[bytes] = set()
    if nested:
        resolved: dict[bytes, list[Span]] = {}
        for outer_id in reversed(nested):
            inner = _merge_concurrent_duplicates(run, _expand_calls(nested[outer_id], resolved), repeated_ids)
            resolved[outer_id] = _resolve_calls(run, run.by_id[outer_id], inner, repeated_ids)
        repeated_ids.update(_list_repeating_gateway_steps(run, nested))
        run.model_calls = _expand_calls(run.model_calls, resolved)
        run.tool_calls = _expand_calls(run.tool_calls, resolved)
    run.model_calls = _merge_concurrent_duplicates(run, run.model_calls, repeated_ids)
    run.tool_calls = _merge_concurrent_duplicates(run, run.tool_calls, repeated_ids)
    if repeated_ids:
        run.suspects = [span for span in run.suspects if span.id not in repeated_ids]
    for call in run.tool_calls:
        if call.arguments is None:
            _apply_requested_arguments(run)
            break
    if agents_with_usage:
        _apply_agent_usage(run, agents_with_usage)


def sum_tokens(spans: list[Span]) -> tuple[int | None, int | None]:
    """The input and the output tokens. Each is None if no span has a count."""
    input_tokens = output_tokens = None
    for span in spans:
        if span.input_tokens is not None:
            input_tokens = (input_tokens or 0) + span.input_tokens
        if span.output_tokens is not None:
            output_tokens = (output_tokens or 0) + span.output_tokens
    return input_tokens, output_tokens


def _is_nested_duplicate(outer: Span, inner: Span) -> bool:
    if outer.kind != inner.kind:
        return False
    if inner.kind == "model":
        return (outer.role == "embedding") == (inner.role == "embedding")
    return _is_same_tool(outer.subject, inner.subject) or (inner.call_id is not None and inner.call_id == outer.call_id)


@lru_cache(maxsize=1024)
def _is_same_tool(outer_name: str | None, inner_name: str | None) -> bool:
    """An MCP client may add its server's name to the tool's, and replace characters that a model does not accept."""
    if not outer_name or not inner_name:
        return True
    outer_words, inner_words = (f"_{_NAME_SEPARATOR.sub('_', name.lower())}_" for name in (outer_name, inner_name))
    return outer_words.endswith(inner_words) or outer_words.startswith(f"{inner_words}mcp_")


def _expand_calls(calls: list[Span], resolved: dict[bytes, list[Span]]) -> list[Span]:
    return sorted([*resolved.get(call.id, (call,)) for call in calls], key=_START)


def _resolve_calls(run: Run, outer: Span, inner: list[Span], repeated_ids: set[bytes]) -> list[Span]:
    """Return the calls that `outer` represents, given `inner`, its nested spans of the same kind.

    Adds to `repeated_ids` the spans whose failure only repeats that of an inner span.
    """
    if outer.kind == "model":
        # An inner span that raised is an earlier attempt, or the failure of `outer`.
        answered = [span for span in inner if not (span.failure and span.failure.raised)]
        if not answered:
            return [outer.joined(inner[-1])]
    else:
        answered = inner
        if len(inner) == 1 and _repeats_failure(outer, inner[0]):
            repeated_ids.add(outer.id)
    if len(answered) == 1 and outer.id not in repeated_ids and (outer.failure or not answered[0].failure):
        call = outer.joined(answered[0])
        if outer.kind == "model" and (len(inner) > 1 or answered[0].source.service != outer.source.service):
            # A gateway's span names the model that the client's alias resolved to.
            call.subject = answered[0].subject or call.subject
            if len(inner) > 1:
                call.requested_model = answered[0].requested_model
        return [call]
    # The outer span wraps several calls, or omits a failure that the inner span recorded.
    if outer.kind == "tool":
        calls = [_adopt_identity(span, outer, is_only_call=len(inner) == 1) for span in inner]
    else:
        calls = inner if len(answered) > 1 else [answered[0].joined(outer)]
    for call in calls:
        del run.enclosing[call.id]
        if outer.id in run.enclosing:
            run.enclosing[call.id] = run.enclosing[outer.id]
    return calls


def _repeats_failure(outer: Span, inner: Span) -> bool:
    """Whether `outer` only reports, without more detail, that `inner` failed."""
    if not outer.failure or not inner.failure or outer.failure.raised:
        return False
    return bool(inner.failure.message) or not outer.failure.message


def _list_repeating_gateway_steps(run: Run, nested: dict[bytes, list[Span]]) -> list[bytes]:
    """Return the failed steps beside a gateway's failed model span: its handlers record the same exception."""
    attempts = [
        span
        for span in run.suspects
        if span.kind == "model" and span.failure and (outer := run.enclosing.get(span.id)) and outer.id in nested
    ]
    outer_ids = {run.enclosing[span.id].id for span in attempts}
    on_path: set[bytes] = set()
    for attempt in attempts:
        _add_ancestor_ids(run, attempt, on_path)
    return [
        span.id
        for span in run.suspects
        if span.kind == "step"
        and not span.role
        and span.id not in on_path
        and (outer := run.enclosing.get(span.id))
        and span.source != outer.source
        and outer.id in outer_ids
    ]


def _adopt_identity(inner: Span, outer: Span, *, is_only_call: bool) -> Span:
    """Return `inner` with the identity of `outer`, so that it compares equal to the calls that did not fail."""
    call = inner.joined(outer) if is_only_call else structs.replace(inner)
    call.subject, call.parent_id, call.agent = outer.subject or call.subject, outer.parent_id, outer.agent
    if outer.arguments is not None and (is_only_call or call.arguments is None):
        call.arguments = outer.arguments
    call.call_id = call.call_id or outer.call_id
    return call


def _merge_concurrent_duplicates(run: Run, calls: list[Span], repeated_ids: set[bytes]) -> list[Span]:
    """Merge the spans that two instrumentations wrote for one call, with neither span inside the other."""
    previous_end = 0
    for call in calls:
        if call.start < previous_end:
            break
        previous_end = call.end
    else:
        return calls
    merged: list[Span] = []
    producers: dict[int, set[tuple[str, str]]] = {}
    for call in calls:
        for index in range(max(len(merged) - _MAX_OVERLAPPING_CALLS, 0), len(merged)):
            other = merged[index]
            if call.start >= other.end:
                continue
            known_producers = producers.setdefault(index, {_get_producer(other)})
            if _get_producer(call) not in known_producers and _is_concurrent_duplicate(run, other, call):
                known_producers.add(_get_producer(call))
                kept, dropped = (call, other) if call.failure and not other.failure else (other, call)
                merged[index] = kept.joined(dropped)
                if dropped.failure:
                    repeated_ids.add(dropped.id)
                break
        else:
            merged.append(call)
    return sorted(merged, key=_START)


def _get_producer(span: Span) -> tuple[str, str]:
    """Parallel calls through one instrumentation have the same scope and span name."""
    return span.source.library, span.name


def _is_concurrent_duplicate(run: Run, first: Span, second: Span) -> bool:
    shorter, longer = sorted((first, second), key=lambda span: span.end - span.start)
    is_contained = longer.start - CLOCK_TOLERANCE <= shorter.start and shorter.end <= longer.end + CLOCK_TOLERANCE
    if not is_contained or first.role != second.role or run.enclosing.get(second.id) is first:
        return False
    if first.kind == "tool":
        if not _is_same_tool(longer.subject, shorter.subject):
            return False
        if first.call_id and second.call_id:
            return first.call_id == second.call_id
        first_facts, second_facts = first.arguments, second.arguments
    else:
        first_name, second_name = ((span.subject or "").rpartition("/")[2] for span in (first, second))
        suffix = max(first_name, second_name).removeprefix(min(first_name, second_name))
        if first_name and second_name and not _MODEL_VERSION.fullmatch(suffix):
            return False
        first_facts, second_facts = (
            None if span.input_tokens is None else hash((span.input_tokens, span.output_tokens))
            for span in (first, second)
        )
    is_other_library = first.source.library != second.source.library
    if first_facts is not None and second_facts is not None:
        return first_facts == second_facts and (first.kind == "model" or is_other_library)
    return is_other_library and shorter.end - shorter.start >= _MIN_DURATION_RATIO * (longer.end - longer.start)


def _apply_requested_arguments(run: Run) -> None:
    """Give a tool call without arguments those of the latest request for that tool, by the same agent."""
    replies = [call for call in reversed(run.model_calls) if call.requested_arguments]
    pending: dict[tuple[Actor, str | None], list[int | None]] = {}
    for index, call in enumerate(run.tool_calls if replies else ()):
        while replies and replies[-1].start <= call.start:
            reply = replies.pop()
            request_counts = Counter(reply.requests)
            for tool, digest in (reply.requested_arguments or {}).items():
                # Each request covers one call, because the application may also call the tool by itself.
                pending[run.actors[reply.id], tool] = [digest] * request_counts[tool]
        digests = pending.get((run.actors[call.id], call.subject))
        if digests and (digest := digests.pop()) is not None and call.arguments is None:
            run.tool_calls[index] = structs.replace(call, arguments=digest)


def _apply_agent_usage(run: Run, agents: list[Span]) -> None:
    """Count an agent's token totals if no span during it has any, and pass its model name to unnamed calls."""
    counted_starts = sorted([call.start for call in run.model_calls if call.input_tokens is not None])
    counted_ancestor_ids: set[bytes] = set()
    for agent in reversed(agents):
        index = bisect_left(counted_starts, agent.start - CLOCK_TOLERANCE)
        has_counted_call = index < len(counted_starts) and counted_starts[index] <= agent.end
        if not has_counted_call and agent.id not in counted_ancestor_ids:
            run.usage_spans.append(agent)
            _add_ancestor_ids(run, agent, counted_ancestor_ids)
    for index, call in enumerate(run.model_calls):
        if call.subject is None and not call.role and not call.failure and (caller := run.actors[call.id].span):
            run.model_calls[index] = structs.replace(call, subject=caller.requested_model)


def _add_ancestor_ids(run: Run, span: Span, ancestor_ids: set[bytes]) -> None:
    for ancestor in run.ancestors(span):
        if ancestor.id in ancestor_ids:
            break
        ancestor_ids.add(ancestor.id)
