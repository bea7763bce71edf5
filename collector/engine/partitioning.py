"""Keeps the work per run constant in a trace with many runs, by giving each run a state of its own.

Partitions are found through links in the store. New spans join the partitions that they are linked to, which merge if
there are several. Before a full evaluation a partition absorbs all that could change how its spans assemble, and
afterwards it is split again. So the runs are those that assembling the whole trace would give.
"""

from collections.abc import Iterable, Iterator, Mapping
from math import inf

from xxhash import xxh3_64_intdigest

from collector.engine.assembly import RunAssembler, SpanGroup, get_interval, is_origin_run, is_remote_run
from collector.engine.facts import get_log_key
from collector.engine.run_state import RunState, StateRole
from collector.engine.state_cache import StateCache
from collector.engine.state_store import Interval, StateStore
from collector.model import Span

MAX_RUNS_PER_STATE = 16

# A partition is linked under each of these with an id.
_HAS_SPAN = b"s"
_AWAITS_PARENT = b"p"
_TAKES_SIBLINGS = b"c"
_HAS_CALL_ID = b"t"
_HAS_LOG_KEY = b"l"
_IS_AGENTLESS = b"a"

type _Facts = tuple[list[Span], list[float]]
"""With their arrival times."""
type _Owners = dict[bytes, SpanGroup | None]
"""For a span outside runs: the one run under it or under its parent, or None if several are under it."""


class Partitioner:
    def __init__(self, store: StateStore, cache: StateCache) -> None:
        self._store = store
        self._index = store.open_partition_index()
        self._cache = cache

    def route_spans(self, trace_id: bytes, spans: list[Span]) -> Iterator[tuple[RunState, list[int]]]:
        """Yield the partition of each connected set of `spans`, with their indexes."""
        for indexes in _list_components(spans):
            members = [spans[index] for index in indexes]
            span_ids = {span.id for span in members}
            tops = [span for span in members if span.parent_id and span.parent_id not in span_ids]
            sibling_keys = _build_keys(trace_id, _TAKES_SIBLINGS, {top.parent_id for top in tops if not top.local_root})
            state = self._merge_states(
                trace_id,
                self._index.find_linked_states(
                    sibling_keys
                    + _build_keys(trace_id, _HAS_SPAN, span_ids | {top.parent_id for top in tops})
                    + _build_keys(trace_id, _AWAITS_PARENT, span_ids)
                    + _build_keys(trace_id, _HAS_LOG_KEY, span_ids.union(map(get_log_key, members)))
                ),
            )
            self._index.add_links(state.id, _build_fact_keys(trace_id, members) + sibling_keys)
            state.set_sibling_links(list({*state.sibling_links, *sibling_keys}))
            yield state, indexes

    def route_log_key(self, trace_id: bytes, key: bytes) -> RunState:
        keys = [*_build_keys(trace_id, kind, [key]) for kind in (_HAS_LOG_KEY, _HAS_SPAN, _HAS_CALL_ID)]
        state = self._merge_states(trace_id, self._index.find_linked_states(keys))
        self._index.add_links(state.id, keys[:1])
        return state

    def absorb_related_states(self, state: RunState, assembler: RunAssembler) -> bool:
        """Merge into `state` the partitions that affect its assembly, and return whether there were any."""
        trace_id = state.trace_id
        keys = _build_keys(trace_id, _HAS_SPAN, assembler.list_missing_parent_ids())
        # The runs that were split off under a step change once that step is in a run, or has a new entry above it.
        held_ids = {held.span_id for held in state.held}
        parents = [group for group in assembler.groups if group.is_run or (group.entry and group.entry.id in held_ids)]
        parent_ids = {*assembler.caller_ids, *(span.id for group in parents for span in group.spans)}
        keys += _build_keys(trace_id, _AWAITS_PARENT, parent_ids)
        if assembler.has_agentless_run:
            keys += _build_keys(trace_id, _IS_AGENTLESS, [b""])
        state_ids = self._index.find_linked_states(keys)
        for interval in _list_intervals(assembler, assembler.groups):
            state_ids |= self._index.find_adoption_candidates(trace_id, interval)
        others = self._get_states(trace_id, state_ids - {state.id})
        for other in others:
            self._absorb_state(state, other)
        return bool(others)

    def split_state(self, state: RunState, assembler: RunAssembler, deadlines: Mapping[SpanGroup, float]) -> None:
        """Call after a full evaluation, in place of `StateCache.update_state`."""
        owners = _find_owning_runs(assembler)
        pieces = _assign_pieces(assembler, owners, {held.span_id for held in state.held})
        if state.role == StateRole.PARTITION and len(pieces) < 2:
            self._index_partition(state, assembler, owners, assembler.groups, list(assembler.spans.values()))
            self._cache.update_state(state)
            return
        piece_indexes = {span.id: index for index, spans in enumerate(pieces) for span in spans}
        facts = _divide_facts(state, piece_indexes, len(pieces))
        groups: list[list[SpanGroup]] = [[] for _ in facts]
        for group in assembler.groups:
            for index in {piece_indexes[span.id] for span in (group.spans[:1] if group.is_run else group.spans)}:
                groups[index].append(group)
        close_deadlines = [min([deadlines.get(group, inf) for group in own], default=inf) for own in groups]
        partitions = self._replace_state(state, piece_indexes, facts, close_deadlines)
        pieces += [[] for _ in partitions[len(pieces) :]]  # The added partitions have only log attributes.
        for partition, own_groups, spans in zip(partitions, groups, pieces, strict=True):
            self._index.add_links(partition.id, _build_fact_keys(state.trace_id, partition.facts))
            self._index_partition(partition, assembler, owners, own_groups, spans)

    def _replace_state(
        self, state: RunState, piece_indexes: Mapping[bytes, int], facts: list[_Facts], close_deadlines: list[float]
    ) -> list[RunState]:
        """Move everything into new partitions. A fault before or after this leaves every held span with a timer."""
        partitions = [self._cache.create_state(state.trace_id, StateRole.PARTITION) for _ in facts]
        self._store.delete_facts(state)
        state.distribute_state({span_id: partitions[index] for span_id, index in piece_indexes.items()}, partitions[0])
        for partition, (spans, arrival_times), close_deadline in zip(partitions, facts, close_deadlines, strict=True):
            partition.replace_facts(spans, arrival_times)
            partition.record_arrival(max(arrival_times))
            partition.complete_evaluation(state.evaluated_time, close_deadline, is_full=True)
            if state.lost_facts:
                partition.mark_facts_lost()
            self._cache.update_state(partition)
        if state.role == StateRole.PARTITION:
            self._cache.delete_state(state)
        else:
            state.mark_partitioned()
            self._cache.update_state(state)
        return partitions

    def _index_partition(
        self, state: RunState, assembler: RunAssembler, owners: _Owners, groups: list[SpanGroup], spans: list[Span]
    ) -> None:
        """Update the links and intervals that depend on how its spans assembled."""
        self._index.replace_intervals(state, _list_intervals(assembler, groups))
        # A complete run takes no siblings, so that the next run under the same missing parent starts a new partition.
        incomplete_ids = {span.id for group in groups if not (group.is_run and group.root) for span in group.spans}
        incomplete_ids = {span_id for span_id in incomplete_ids if not owners.get(span_id)}
        adopted_ids = {span.id for group in groups if group.has_orphans for span in group.spans}
        parent_ids = {
            span.parent_id
            for span in spans
            if span.parent_id not in assembler.spans and (span.id in incomplete_ids or span.id in adopted_ids)
        }
        keys = _build_keys(state.trace_id, _TAKES_SIBLINGS, parent_ids - {b""})
        if any(group.is_agentless for group in groups):
            keys += _build_keys(state.trace_id, _IS_AGENTLESS, [b""])
        self._index.remove_links(state.id, set(state.sibling_links).difference(keys))
        self._index.add_links(state.id, keys)
        state.set_sibling_links(keys)

    def _merge_states(self, trace_id: bytes, state_ids: set[int]) -> RunState:
        """The smaller partitions move into the largest, so a fact moves at most a logarithmic number of times."""
        states = self._get_states(trace_id, state_ids)
        if not states:
            return self._cache.create_state(trace_id, StateRole.PARTITION)
        target = max(states, key=lambda state: state.fact_count)
        for state in states:
            if state is not target:
                self._absorb_state(target, state)
                self._cache.update_state(target)
        return target

    def _get_states(self, trace_id: bytes, state_ids: set[int]) -> list[RunState]:
        states = map(self._cache.get_state, sorted(state_ids))
        return [state for state in states if state and state.trace_id == trace_id]

    def _absorb_state(self, target: RunState, source: RunState) -> None:
        source.append_pending_logs()
        self._store.load_facts(source, source.fact_count)
        target.absorb_state(source)
        self._index.move_links(source.id, target.id)
        self._cache.delete_state(source)


def _divide_facts(state: RunState, piece_indexes: Mapping[bytes, int], piece_count: int) -> list[_Facts]:
    """The facts of each piece, then of one added piece for each log key whose span has not arrived."""
    log_indexes: dict[bytes, dict[int, None]] = {}
    for span in state.facts:
        if span.id:
            for key in (span.id, get_log_key(span)):
                log_indexes.setdefault(key, {})[piece_indexes[span.id]] = None
    facts: list[_Facts] = [([], []) for _ in range(piece_count)]
    for span, arrival_time in zip(state.facts, state.arrival_times, strict=True):
        if not span.id and span.parent_id not in log_indexes:
            log_indexes[span.parent_id] = {len(facts): None}
            facts.append(([], []))
        for index in [piece_indexes[span.id]] if span.id else log_indexes[span.parent_id]:
            facts[index][0].append(span)
            facts[index][1].append(arrival_time)
    return facts


def _build_keys(trace_id: bytes, kind: bytes, ids: Iterable[bytes]) -> list[int]:
    prefix = trace_id + kind
    return [xxh3_64_intdigest(prefix + linked_id) >> 1 for linked_id in ids]


def _build_fact_keys(trace_id: bytes, facts: list[Span]) -> list[int]:
    spans = [span for span in facts if span.id]
    span_ids = {span.id for span in spans}
    return (
        _build_keys(trace_id, _HAS_SPAN, span_ids)
        + _build_keys(trace_id, _AWAITS_PARENT, {span.parent_id for span in spans if span.parent_id} - span_ids)
        + _build_keys(trace_id, _HAS_CALL_ID, set(map(get_log_key, spans)) - span_ids)
        + _build_keys(trace_id, _HAS_LOG_KEY, {span.parent_id for span in facts if not span.id})
    )


def _list_components(spans: list[Span]) -> Iterable[list[int]]:
    """The indexes of the spans that are connected through their parents, or share a missing local one."""
    leaders: dict[bytes, bytes] = {}

    def find_leader(span_id: bytes) -> bytes:
        while (leader := leaders.get(span_id, span_id)) != span_id:
            leaders[span_id] = span_id = leaders.get(leader, leader)
        return span_id

    span_ids = {span.id for span in spans}
    for span in spans:
        if span.parent_id in span_ids or (span.parent_id and not span.local_root):
            leaders[find_leader(span.id)] = find_leader(span.parent_id)
    components: dict[bytes, list[int]] = {}
    for index, span in enumerate(spans):
        components.setdefault(find_leader(span.id), []).append(index)
    return components.values()


def _list_intervals(assembler: RunAssembler, groups: list[SpanGroup]) -> list[Interval]:
    return [
        Interval(rule, is_host, *get_interval(group), assembler.get_tree_key(group))
        for group in groups
        for rule, is_host, applies in (
            (0, True, group.is_run),
            (0, False, assembler.is_orphan(group)),
            (1, True, is_origin_run(group)),
            (1, False, is_remote_run(group)),
        )
        if applies
    ]


def _find_owning_runs(assembler: RunAssembler) -> _Owners:
    fragment_spans = {span.id: span for group in assembler.groups if not group.is_run for span in group.spans}
    owners: _Owners = {}
    for group in assembler.groups:
        span_id = group.root.parent_id if group.is_run and group.root else b""
        while span_id in fragment_spans and owners.get(span_id, group) is not None:
            owners[span_id] = None if span_id in owners else group
            span_id = fragment_spans[span_id].parent_id
    for span in fragment_spans.values():
        if span.id not in owners and (owner := owners.get(span.parent_id)):
            owners[span.id] = owner
    return owners


def _assign_pieces(assembler: RunAssembler, owners: _Owners, held_ids: set[bytes]) -> list[list[Span]]:
    """Divide the spans into one piece for each run, with the steps that lie above that run alone.

    A tree's other steps stay with its first run, without which a failed step would be a run itself.
    """
    pieces: dict[SpanGroup | int, list[Span]] = {}
    indivisible_trees = set()
    for group in assembler.groups:
        if not group.is_run:
            shared_spans = [span for span in group.spans if not owners.get(span.id)]
            has_calls = any(span.kind != "step" for span in group.spans)
            # A held entry needs the worst of its runs, and a failed step the run that its error came from.
            if has_calls or any(span.id in held_ids or span.failure for span in shared_spans if span.id in owners):
                indivisible_trees.add(group.tree)
            if shared_spans:
                pieces[group.tree] = []
    keys: dict[SpanGroup, SpanGroup | int] = {}
    trees_without_runs = set(pieces)
    for group in assembler.groups:
        if group.is_run:
            stays_with_tree = group.tree in indivisible_trees or group.tree in trees_without_runs
            keys[group] = group.tree if stays_with_tree else group
            trees_without_runs.discard(group.tree)
    for group in assembler.groups:
        for span in group.spans:
            owner = group if group.is_run else owners.get(span.id)
            pieces.setdefault(keys.get(owner, group.tree) if owner else group.tree, []).append(span)
    return list(pieces.values())
