"""What the engine needs of its storage."""

from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import DatabaseError as StoreError
from typing import NamedTuple, Protocol

from collector.engine.close_policy import LateServices
from collector.engine.run_state import HeldSpan, RunState
from collector.otlp.wire import Envelope

__all__ = ["Interval", "PartitionIndex", "StateStore", "StoreError", "StoreSummary"]


class Interval(NamedTuple):
    """The time range of a run that can adopt orphans, or of an orphan."""

    rule: int
    """Hosts adopt only the orphans of the same rule."""
    is_host: bool
    start: int
    end: int
    tree_key: bytes


class StoreSummary(NamedTuple):
    open_count: int
    held_count: int
    late_services: LateServices


class PartitionIndex(Protocol):
    def find_linked_states(self, keys: Sequence[int]) -> set[int]: ...

    def add_links(self, state_id: int, keys: Iterable[int]) -> None: ...

    def remove_links(self, state_id: int, keys: Iterable[int]) -> None: ...

    def move_links(self, source_id: int, target_id: int) -> None:
        """Intervals move too."""

    def replace_intervals(self, state: RunState, intervals: Iterable[Interval]) -> None: ...

    def find_adoption_candidates(self, trace_id: bytes, interval: Interval) -> set[int]:
        """The states with an orphan inside a host's `interval`, or with a host around an orphan's."""


class StateStore(Protocol):
    """Any method may raise `StoreError`. The engine must then be rebuilt from the last checkpoint."""

    forgotten_time: int
    """The Unix time, in nanoseconds, up to which spans of unfinished runs were evicted with no record of it."""

    def read_summary(self) -> StoreSummary: ...

    def allocate_state_id(self) -> int: ...

    def load_trace_states(self, trace_ids: Sequence[bytes]) -> Iterable[RunState]:
        """The header of each trace's own state. One that was evicted is empty, with `lost_facts` set."""

    def load_state(self, state_id: int) -> RunState | None: ...

    def load_facts(self, state: RunState, count: int) -> None:
        """Make `state.facts` hold at least the newest `count`, or all."""

    def save_states(self, states: Sequence[RunState]) -> None:
        """Write the headers, and append the unstored facts and held payloads."""

    def save_late_services(self, late_services: LateServices) -> None: ...

    def delete_facts(self, state: RunState) -> None:
        """Delete its facts, links and intervals."""

    def delete_state(self, state: RunState) -> None: ...

    def pop_payload(self, held: HeldSpan) -> tuple[Envelope, bytes] | None: ...

    def pop_orphaned_payloads(self) -> list[tuple[Envelope, bytes]] | None:
        """The held spans of the states found undecodable since the last call. None if there was no such state."""

    def read_next_deadline(self, *, after: float) -> float: ...

    def list_due_states(self, now: float, limit: int) -> list[tuple[float, int]]:
        """Deadlines and ids, in that order."""

    def iter_open_state_ids(self) -> Iterator[int]: ...

    def list_holding_state_ids(self) -> list[int]: ...

    def open_partition_index(self) -> PartitionIndex: ...
