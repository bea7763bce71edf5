"""A write-back cache over the state store, with the timers of all states.

Which states are cached never affects a result: only the cost of reaching it.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator
from heapq import heappop, heappush
from math import inf

from msgspec import Struct

from collector.engine.run_state import RunState, StateRole
from collector.engine.state_store import StateStore, StoreSummary
from collector.support.structs import enable_slot_assignment

_STATES_PER_WRITE = 256
_MAX_CLOSED_STATES = 16
"""Closed states are evicted in batches, since a write costs twice as much per state for one state alone."""


@enable_slot_assignment
class _CacheEntry(Struct, gc=False):
    state: RunState
    deadline: float = inf
    held_count: int = 0
    estimated_bytes: int = 0
    """These three are the state's values as the totals include them."""
    is_dirty: bool = False
    is_popped: bool = False
    """Its timer has been removed, even if its deadline stays the same."""


class StateCache:
    """Get a state, change it, and pass it to `update_state`. Call `write_back` at the end of each step."""

    def __init__(self, store: StateStore, summary: StoreSummary, max_hold: float, max_bytes: float) -> None:
        self.open_count, self.held_count, _ = summary
        """These two include the states that are not cached."""
        self.estimated_bytes = 0
        self._store = store
        self._max_hold = max_hold
        self._max_bytes = max_bytes
        self._entries: OrderedDict[int, _CacheEntry] = OrderedDict()
        """Least recently updated first."""
        self._trace_states: dict[bytes, RunState] = {}
        self._timers: list[tuple[float, int]] = []
        self._stored_deadline = store.read_next_deadline(after=-inf)
        """No uncached state is due before this."""
        self._evicting_ids: dict[int, None] = {}
        self._is_eviction_urgent = False

    @property
    def next_deadline(self) -> float:
        timers = self._timers
        while timers:
            deadline, state_id = timers[0]
            if self._is_current_timer(deadline, state_id):
                return min(deadline, self._stored_deadline)
            heappop(timers)
        return self._stored_deadline

    def get_trace_states(self, trace_ids: Collection[bytes]) -> list[RunState]:
        """The state of each trace: cached, loaded or new."""
        states = self._trace_states
        for state in self._store.load_trace_states([trace_id for trace_id in trace_ids if trace_id not in states]):
            self._add_entry(state)
        return [states.get(trace_id) or self.create_state(trace_id, StateRole.TRACE) for trace_id in trace_ids]

    def get_state(self, state_id: int) -> RunState | None:
        if entry := self._entries.get(state_id):
            return entry.state
        if state := self._store.load_state(state_id):
            self._add_entry(state)
        return state

    def create_state(self, trace_id: bytes, role: StateRole) -> RunState:
        state = RunState(self._store.allocate_state_id(), trace_id, role, forgotten_time=self._store.forgotten_time)
        self._add_entry(state)
        return state

    def update_state(self, state: RunState, *, evict: bool = False) -> None:
        """With `evict`, it is evicted at the end of the step. So is a closed state soon, since few are needed again."""
        state.update_deadline(self._max_hold)
        entry = self._entries[state.id]
        if (deadline := state.deadline) != entry.deadline or entry.is_popped:
            self.open_count += (deadline < inf) - (entry.deadline < inf)
            entry.deadline, entry.is_popped = deadline, False
            if deadline < inf:
                self._push_timer(state)
        held_count, estimated_bytes = len(state.held), state.estimated_bytes
        self.held_count += held_count - entry.held_count
        self.estimated_bytes += estimated_bytes - entry.estimated_bytes
        entry.held_count, entry.estimated_bytes, entry.is_dirty = held_count, estimated_bytes, True
        self._entries.move_to_end(state.id)
        if evict or deadline == inf:
            self._evicting_ids[state.id] = None
            self._is_eviction_urgent |= evict
        elif self._evicting_ids:
            self._evicting_ids.pop(state.id, None)

    def delete_state(self, state: RunState) -> None:
        entry = self._remove_entry(state.id)
        self.open_count -= entry.deadline < inf
        self.held_count -= entry.held_count
        self._evicting_ids.pop(state.id, None)
        self._store.delete_state(state)

    def recount_states(self) -> None:
        """Call after the store has lost a state."""
        self.save_states()
        self.open_count, self.held_count, _ = self._store.read_summary()

    def pop_due_ids(self, now: float, limit: int) -> list[int]:
        """The ids of the states that are due first. Each must then be updated or deleted."""
        if self._stored_deadline <= now:
            self._load_due_timers(now, limit)
        timers = self._timers
        due_ids: list[int] = []
        while timers and timers[0][0] <= now and len(due_ids) < limit:
            deadline, state_id = heappop(timers)
            entry = self._entries.get(state_id)
            if entry is not None and entry.deadline == deadline and not entry.is_popped:
                entry.is_popped = True
                due_ids.append(state_id)
        return due_ids

    def iter_open_states(self) -> Iterator[RunState]:
        """Every open state, for the last time: an uncached one is not added to the cache."""
        for state_id in self._store.iter_open_state_ids():
            if state_id not in self._entries and (state := self._store.load_state(state_id)):
                yield state
        yield from [entry.state for entry in self._entries.values() if entry.deadline < inf]

    def list_holding_ids(self) -> list[int]:
        stored_ids = [state_id for state_id in self._store.list_holding_state_ids() if state_id not in self._entries]
        return sorted([*stored_ids, *(state_id for state_id, entry in self._entries.items() if entry.held_count)])

    def write_back(self) -> None:
        """Evict the closed states, and then the least recently updated ones until the rest fit the memory limit."""
        if (
            self._is_eviction_urgent
            or len(self._evicting_ids) >= _MAX_CLOSED_STATES
            or self.estimated_bytes > self._max_bytes
        ):
            self.evict_closed_states()
        while (excess_bytes := self.estimated_bytes - self._max_bytes) > 0:
            state_ids = []
            for state_id, entry in self._entries.items():
                state_ids.append(state_id)
                if (excess_bytes := excess_bytes - entry.estimated_bytes) <= 0 or len(state_ids) == _STATES_PER_WRITE:
                    break
            self._evict_states(state_ids)

    def evict_closed_states(self) -> None:
        if self._evicting_ids:
            self._evict_states(self._evicting_ids)
        self._evicting_ids, self._is_eviction_urgent = {}, False

    def list_dirty_ids(self) -> list[int]:
        return [state_id for state_id, entry in self._entries.items() if entry.is_dirty]

    def save_states(self, state_ids: Iterable[int] | None = None) -> None:
        """Without `state_ids`, save all."""
        entries = self._entries
        self._save_entries(entries.values() if state_ids is None else filter(None, map(entries.get, state_ids)))

    def _load_due_timers(self, now: float, limit: int) -> None:
        """Cache the stored states that are due first. The row of a cached state may be stale, and is rewritten."""
        while True:
            timers = self._store.list_due_states(now, limit)
            stale = [
                entry
                for deadline, state_id in timers
                if (entry := self._entries.get(state_id)) and entry.deadline != deadline
            ]
            if not stale:
                break
            self._save_entries(stale)
        for _, state_id in timers:
            self.get_state(state_id)
        self._stored_deadline = timers[-1][0] if len(timers) == limit else self._store.read_next_deadline(after=now)

    def _evict_states(self, state_ids: Iterable[int]) -> None:
        entries = [self._entries[state_id] for state_id in state_ids]
        self._save_entries(entries)
        for entry in entries:
            self._remove_entry(entry.state.id)
            if entry.deadline < self._stored_deadline:
                self._stored_deadline = entry.deadline

    def _save_entries(self, entries: Iterable[_CacheEntry]) -> None:
        dirty_entries = [entry for entry in entries if entry.is_dirty]
        self._store.save_states([entry.state for entry in dirty_entries])
        for entry in dirty_entries:
            entry.is_dirty = False

    def _add_entry(self, state: RunState) -> None:
        entry = self._entries[state.id] = _CacheEntry(state, state.deadline, len(state.held), state.estimated_bytes)
        self.estimated_bytes += entry.estimated_bytes
        if state.role is not StateRole.PARTITION:
            self._trace_states[state.trace_id] = state
        if state.deadline < inf:
            self._push_timer(state)

    def _remove_entry(self, state_id: int) -> _CacheEntry:
        entry = self._entries.pop(state_id)
        self.estimated_bytes -= entry.estimated_bytes
        if entry.state.role is not StateRole.PARTITION:
            del self._trace_states[entry.state.trace_id]
        return entry

    def _push_timer(self, state: RunState) -> None:
        heappush(self._timers, (state.deadline, state.id))
        if len(self._timers) > 4 * len(self._entries) + 1024:
            self._timers = sorted({timer for timer in self._timers if self._is_current_timer(*timer)})

    def _is_current_timer(self, deadline: float, state_id: int) -> bool:
        entry = self._entries.get(state_id)
        return entry is not None and entry.deadline == deadline
