"""Decides how much of a state an evaluation reads, so that the work per span stays constant in a long run."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct

from collector.config import RunOptions
from collector.engine.assembly import RunAssembler, SpanGroup
from collector.engine.facts import FactSet, resolve_facts
from collector.engine.run_state import RunState
from collector.engine.state_store import StateStore

WINDOW_FACTS = 128
"""How many facts before the new ones an incremental evaluation includes."""
_FULL_EVALUATION_GROWTH = 1.5
"""A long open run is fully evaluated each time it has grown by this factor."""
_REVISION_SECONDS_PER_FACT = 0.0002
"""The interval between revisions of a long run. It is about ten times their cost."""


class Assembly(Struct, gc=False):
    facts: FactSet
    assembler: RunAssembler
    is_full: bool
    """Otherwise `facts` are only the newest, and no run closes."""


def is_long(state: RunState) -> bool:
    return state.fact_count > 2 * WINDOW_FACTS


def select_overdue_ids(state: RunState, now: float, options: RunOptions) -> set[bytes]:
    if not state.held or state.held[0].arrival_time + options.max_hold > now:
        return set()
    # A long run also releases its younger spans, so that it is not evaluated again for each one.
    hold_seconds = options.max_hold * (0.25 if is_long(state) else 1)
    return {held.span_id for held in state.held if held.arrival_time + hold_seconds <= now}


def get_next_revision_time(state: RunState, options: RunOptions) -> float:
    if not (is_long(state) and state.reports):
        return -inf
    return state.fully_evaluated_time + min(options.max_hold, state.fact_count * _REVISION_SECONDS_PER_FACT)


def schedule_next_evaluation(
    state: RunState, now: float, deadlines: Mapping[SpanGroup, float], options: RunOptions, *, is_full: bool
) -> None:
    """Call after an evaluation. `deadlines` has the groups that it left open.

    In a long state, an entry span without a run waits for an incremental evaluation. A full one for each would make the
    work quadratic in a trace that has many such spans.
    """
    if is_full and not deadlines:
        state.complete_evaluation(now, inf, is_full=True)
        return
    entries = {group: time for group, time in deadlines.items() if not group.is_run} if is_long(state) else {}
    if is_full:
        close_deadline = min([time for group, time in deadlines.items() if group not in entries], default=inf)
    else:
        close_deadline = min(state.close_deadline, now + options.idle)
    state.complete_evaluation(now, close_deadline, is_full=is_full)
    if entries:
        state.schedule_reevaluation({group.entry.id for group in entries if group.entry}, min(entries.values()))


def assemble_all_facts(store: StateStore, state: RunState) -> Assembly:
    if len(state.facts) < state.fact_count:
        store.load_facts(state, state.fact_count)
    facts = resolve_facts(state.facts, state.arrival_times)
    assembler = RunAssembler(state.trace_id, facts.spans)
    facts.spans = assembler.spans  # It has the same ids, so a long run needs only one of the two dicts.
    return Assembly(facts, assembler, True)


def assemble_window(store: StateStore, state: RunState, now: float, overdue_ids: set[bytes]) -> Assembly | None:
    """Assemble only the newest facts of a long state. None if a full evaluation is needed."""
    has_grown = state.fact_count >= state.fully_evaluated_count * _FULL_EVALUATION_GROWTH
    if has_grown or state.close_deadline <= now or state.has_final_report:
        return None
    count = _count_context_facts(store, state, overdue_ids) + WINDOW_FACTS
    if count >= state.fact_count:
        return None
    store.load_facts(state, count)
    facts = resolve_facts(state.facts[-count:], state.arrival_times[-count:])
    assembler = RunAssembler(state.trace_id, facts.spans)
    has_root = any(group.anchored and (group.is_run or not group.spans[0].parent_id) for group in assembler.groups)
    return None if has_root else Assembly(facts, assembler, False)


def _count_context_facts(store: StateStore, state: RunState, overdue_ids: set[bytes]) -> int:
    """How many of the newest facts include the unevaluated ones, the overdue spans and all that those depend on."""
    count = state.fact_count - state.evaluated_count
    if not overdue_ids:
        return count
    context_start = min(held.context_start for held in state.held if held.span_id in overdue_ids)
    unvisited_ids = set(overdue_ids)
    for depth in range(1, state.fact_count + 1):
        if depth > len(state.facts):
            store.load_facts(state, 2 * depth + WINDOW_FACTS)
            if depth > len(state.facts):
                break
        span = state.facts[-depth]
        if span.id and not unvisited_ids and span.end < context_start:
            return max(count, depth)
        unvisited_ids.discard(span.id)
    return state.fact_count
