"""The output of one engine step."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from msgspec import Struct, field

from collector.engine.run_reports import RunUpdate
from collector.otlp.consumer import ExportResult
from collector.otlp.wire import Envelope, encode_request
from collector.records import Event
from collector.run import Run
from collector.support.structs import enable_slot_assignment

_create_envelope_table: Callable[[], dict[Envelope, list[bytes]]] = partial(defaultdict, list)


@enable_slot_assignment
class StepResult(Struct, gc=False):
    passed: bytes = b""
    """A request of the received spans that are exported unchanged."""
    passed_count: int = 0
    taken: dict[Envelope, list[bytes]] = field(default_factory=_create_envelope_table)
    """The other received spans, unchanged."""
    released: dict[Envelope, list[bytes]] = field(default_factory=_create_envelope_table)
    """The held spans that are exported now, enriched."""
    released_bytes: int = 0
    added_count: int = 0
    """How many of the released spans the engine created."""
    events: list[Event] = field(default_factory=list)
    run_updates: list[RunUpdate] = field(default_factory=list)
    export_result: ExportResult = ExportResult()

    @property
    def runs(self) -> list[Run]:
        """The runs that were closed or revised."""
        return [update.run for update in self.run_updates if update.run]

    @property
    def released_count(self) -> int:
        return sum(map(len, self.released.values()))

    @property
    def taken_count(self) -> int:
        return sum(map(len, self.taken.values()))

    def add_span(self, envelope: Envelope, encoded: bytes) -> None:
        self.released[envelope].append(encoded)
        self.added_count += 1

    def encode_released_spans(self) -> bytes:
        return encode_request(self.released.items())
