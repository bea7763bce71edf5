"""Divides a trace's spans into runs. The result depends on the set of spans alone, never on their order."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from operator import attrgetter

from msgspec import Struct, structs

from collector.engine.calls import assign_calls
from collector.model import CLOCK_TOLERANCE, Span
from collector.run import Actor, Run

_START = attrgetter("start")
_CYCLE_PARENT_ID = b"circular"


class SpanGroup(Struct, eq=False, gc=False):
    """A run, or spans that are in none, with its position in the trace tree."""

    spans: list[Span]
    root: Span | None
    entry: Span | None
    """The local root at or above it."""
    anchored: bool
    """Every ancestor up to a local root has arrived."""
    tree: int
    is_run: bool = True
    has_orphans: bool = False
    """It adopted spans whose parent is missing."""
    is_agentless: bool = False


type _GroupPredicate = Callable[[SpanGroup], bool]


class RunAssembler:
    def __init__(self, trace_id: bytes, spans: dict[bytes, Span]) -> None:
        self.spans = _sort_parents_first(spans)
        self.groups: list[SpanGroup] = []
        self.caller_ids: list[bytes] = []
        """The spans outside agents, and their missing parents, whose grouping depends on every run under them."""
        self.has_agentless_run = False
        self._trace_id = trace_id
        self._actors: dict[bytes, Actor] = {}
        self._trees: dict[bytes, Actor] = {}
        self._latest: dict[tuple[bytes, str | None], Actor] = {}
        self._ranks: dict[bytes, int] | None = None
        self._assign_spans()
        if len(self.groups) == 2 and not self.groups[0].spans:
            del self.groups[0]
        else:
            self._classify_trees()
            self._adopt_orphans()

    def build_run(self, group: SpanGroup, *, live: bool) -> Run:
        """A new run for processors to write to."""
        first = group.root or group.spans[0]
        agent = self._actors[first.id].name or first.agent or _find_most_common_agent(group.spans)
        run = Run(
            trace_id=self._trace_id,
            by_id=self.spans,
            actors=self._actors,
            root=group.root,
            agent=agent or first.source.service,
            spans=group.spans,
            fragment=not group.is_run,
            live=live,
        )
        assign_calls(run)
        return run

    def include_failed_runs(self, fragment: SpanGroup) -> SpanGroup:
        """`fragment` with the failed runs under it, so that an error that came up from one is not taken for new."""
        failed_ids = {span.id for span in fragment.spans if span.failure}
        runs = [
            group for group in self.groups if (root := group.root) and root.failure and root.parent_id in failed_ids
        ]
        if not runs:
            return fragment
        span_ids = {span.id for group in (fragment, *runs) for span in group.spans}
        return structs.replace(fragment, spans=[span for span in self.spans.values() if span.id in span_ids])

    def is_orphan(self, group: SpanGroup) -> bool:
        """Whether a run that encloses it in time adopts it."""
        if not group.anchored:
            return True
        return group.entry is not None and bool(group.entry.parent_id) and group.tree not in self._trees_with_runs

    def get_tree_key(self, group: SpanGroup) -> bytes:
        """The id of its entry span, or else of the missing parent above it."""
        return self._tree_keys[group.tree]

    def list_missing_parent_ids(self) -> set[bytes]:
        return {span.parent_id for span in self.spans.values() if span.parent_id and span.parent_id not in self.spans}

    @cached_property
    def _trees_with_runs(self) -> set[int]:
        return {group.tree for group in self.groups if group.is_run}

    @cached_property
    def _tree_keys(self) -> dict[int, bytes]:
        return {actor.group: key for key, actor in self._trees.items()}

    def _assign_spans(self) -> None:
        """Assign each span to its outermost agent, or else to its tree's group without an agent."""
        actors, groups = self._actors, self.groups
        for span in self.spans.values():
            actor = actors.get(span.parent_id)
            if actor is None:
                actor = self._get_tree_actor(span)
            if span.kind == "agent" or (actor.span is None and span.role == "chain" and groups[actor.group].anchored):
                actor = self._get_invocation_actor(span, actor)
            actors[span.id] = actor
            groups[actor.group].spans.append(span)

    def _get_tree_actor(self, top: Span) -> Actor:
        entry = top if top.local_root else None
        key = top.id if entry else top.parent_id
        if key not in self._trees:
            index = len(self.groups)
            self._trees[key] = Actor(None, None, index)
            self.groups.append(SpanGroup([], None, entry, entry is not None, index, False))
        return self._trees[key]

    def _get_invocation_actor(self, span: Span, caller: Actor) -> Actor:
        group = self.groups[caller.group]
        if caller.span is None:
            self.groups.append(SpanGroup([], span, group.entry, group.anchored, group.tree))
            return Actor(span.agent, span, len(self.groups) - 1)
        key = (span.parent_id, span.agent)
        previous = self._latest.get(key)
        if previous and previous.span and span.follows(previous.span):
            previous.span = span
            return previous
        actor = self._latest[key] = Actor(span.agent or caller.name, span, caller.group)
        return actor

    def _classify_trees(self) -> None:
        """Decide what the spans under no agent are: a run, a fragment, or the infrastructure around runs."""
        runs_by_tree: dict[int, list[SpanGroup]] = {}
        for group in self.groups:
            if group.root:
                runs_by_tree.setdefault(group.tree, []).append(group)
        agentless = []
        for unassigned in [group for group in self.groups if group.root is None and group.spans]:
            runs = runs_by_tree.get(unassigned.tree, [])
            is_run = _is_run(unassigned, runs)
            if is_run or any(span.kind != "step" for span in unassigned.spans):
                self.caller_ids += [span.id for span in unassigned.spans]
                self.caller_ids += [] if unassigned.entry else [unassigned.spans[0].parent_id]
            if is_run:
                unassigned.is_run, unassigned.root = True, unassigned.entry
                self._merge_groups(unassigned, runs)
                if unassigned.entry and not runs:
                    unassigned.is_agentless = self.has_agentless_run = True
                    agentless.append(unassigned)
        if len(agentless) > 1:
            longest = max(agentless, key=lambda group: get_interval(group)[1])
            self._merge_groups(longest, [group for group in agentless if group is not longest])
        self.groups = [group for group in self.groups if group.spans]

    def _adopt_orphans(self) -> None:
        """Spans whose parent is missing join a run whose time they lie within."""
        if len(self._trees) < 2:
            return
        self._adopt_groups(self.is_orphan, lambda group: group.is_run)
        self._adopt_groups(is_remote_run, is_origin_run)

    def _adopt_groups(self, is_orphan: _GroupPredicate, is_host: _GroupPredicate) -> None:
        orphans: dict[SpanGroup, list[SpanGroup]] = {}
        host, host_end = None, 0
        intervals = {group: get_interval(group) for group in self.groups}
        # A clock can put a child's start a little before its parent's, so runs with a root sort that much earlier.
        for group in sorted(
            self.groups,
            key=lambda group: (intervals[group][0] - CLOCK_TOLERANCE * bool(group.root), -intervals[group][1]),
        ):
            end = intervals[group][1]
            if host and is_orphan(group) and group.tree != host.tree and end <= host_end + CLOCK_TOLERANCE:
                orphans.setdefault(host, []).append(group)
            elif is_host(group) and end >= host_end:
                host, host_end = group, end
        for host, adopted in orphans.items():
            if host.root:
                unassigned = [
                    span.id for group in adopted for span in group.spans if self._actors[span.id].span is None
                ]
                self._actors.update(dict.fromkeys(unassigned, self._actors[host.root.id]))
            host.has_orphans = True
            self._merge_groups(host, adopted)
        self.groups = [group for group in self.groups if group.spans]

    def _merge_groups(self, host: SpanGroup, orphans: list[SpanGroup]) -> None:
        if not orphans:
            return
        if self._ranks is None:
            self._ranks = {span_id: rank for rank, span_id in enumerate(self.spans)}
        ranks = self._ranks
        for orphan in orphans:
            host.spans += orphan.spans
            orphan.spans = []
        host.spans.sort(key=lambda span: ranks[span.id])


def is_remote_run(group: SpanGroup) -> bool:
    """Only a run at the origin of the trace adopts it, since runs under remote parents may well be concurrent."""
    return group.is_run and group.entry is not None and bool(group.entry.parent_id)


def is_origin_run(group: SpanGroup) -> bool:
    return group.is_run and group.entry is not None and not group.entry.parent_id


def _sort_parents_first(spans: dict[bytes, Span]) -> dict[bytes, Span]:
    """By start time, end time and id, but with each span after its parent. The start time usually suffices."""
    ordered: dict[bytes, Span] = {}
    previous_start = -1
    for span in sorted(spans.values(), key=_START):
        if span.start == previous_start or (span.parent_id not in ordered and span.parent_id in spans):
            return _sort_irregular_spans(spans)
        previous_start = span.start
        ordered[span.id] = span
    return ordered


def _sort_irregular_spans(spans: dict[bytes, Span]) -> dict[bytes, Span]:
    """For equal start times, and children that precede their parents. A cycle is cut above its longest span."""
    ordered: dict[bytes, Span] = {}
    for _, _, span_id, span in sorted([(span.start, span.end, span.id, span) for span in spans.values()]):
        if span_id in ordered:
            continue
        if span.parent_id in ordered or span.parent_id not in spans:
            ordered[span_id] = span
        else:
            path = {span_id: span}
            while (parent := spans.get(span.parent_id)) and parent.id not in ordered and parent.id not in path:
                path[parent.id] = span = parent
            downward = list(reversed(path.values()))
            if parent and parent.id in path:
                cycle = downward[: downward.index(parent) + 1]
                top = max(range(len(cycle)), key=lambda index: cycle[index].end - cycle[index].start)
                cut = structs.replace(cycle[top], parent_id=_CYCLE_PARENT_ID)
                downward[: len(cycle)] = [cut, *cycle[top + 1 :], *cycle[:top]]
            for member in downward:
                ordered[member.id] = member
    return ordered


def _is_run(unassigned: SpanGroup, runs: list[SpanGroup]) -> bool:
    kinds = {span.kind for span in unassigned.spans}
    has_calls = "model" in kinds or "tool" in kinds
    if runs:
        # Calls beside an agent are its caller's. That caller is the run if its span is missing, if it has a tool
        # loop of its own, or if the "agents" were only chains.
        only_chains = all(run.root and run.root.kind != "agent" for run in runs)
        return has_calls and (unassigned.entry is None or only_chains or kinds >= {"model", "tool"})
    if unassigned.entry and unassigned.entry.parent_id:
        return "model" in kinds
    return has_calls or any(span.failure for span in unassigned.spans)


def get_interval(group: SpanGroup) -> tuple[int, int]:
    if group.root:
        return group.root.start, group.root.end
    return min(span.start for span in group.spans), max(span.end for span in group.spans)


def _find_most_common_agent(spans: list[Span]) -> str | None:
    names = [span.agent for span in spans if span.agent]
    if len(set(names)) < 2:
        return names[0] if names else None
    return Counter(names).most_common(1)[0][0]
