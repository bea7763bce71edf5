"""The contract of an exporter.

The service owns the queue: it reads the journal, limits batches to `max_request_bytes`, calls `export` with one batch
at a time per pipeline, and advances the exporter's cursor when that returns. A crash can cause a batch to be repeated.

    Exception
    ├── RetryLater    the batch stays queued
    ├── TooLarge      the batch is split; a single item is written to rejected/
    ├── Refused       the batch stays queued; if other items are accepted, the refused ones are deferred
    │   └── BadData   the batch is bisected to isolate the invalid items; only those are written to rejected/
    ├── ConnectionError, TimeoutError    treated as RetryLater
    └── any other     logged and retried a few times, then treated as BadData

Events keep their order, so for an exporter that takes them, `Refused` writes the batch to rejected/ instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from collector.evaluator import Evaluator
from collector.options import Duration, require_at_least, require_positive_durations
from collector.records import Event
lazy from collector.support.metrics import MetricsRegistry

Signal = Literal["traces", "logs", "metrics"]
SIGNALS: tuple[Signal, ...] = ("traces", "logs", "metrics")

type _Registry = MetricsRegistry
"""`dataclass` evaluates annotations but not aliases, so this defers the import of `prometheus_client`."""


@dataclass(frozen=True, slots=True)
class Batch:
    signal: Signal
    payload: bytes = b""
    """A valid OTLP export request in protobuf; empty where there are only events."""
    count: int = 0
    """The spans, log records or metrics in the payload."""
    events: Sequence[Event] = ()


class RetryLater(Exception):
    """The message is logged, so it must hold no secret."""

    def __init__(self, message: str, *, after: float | None = None) -> None:
        super().__init__(message)
        self.after = after


class TooLarge(Exception):
    pass


class Refused(Exception):
    """An error that names no invalid content, such as a wrong key or endpoint, or a 500. The message is logged."""


class BadData(Refused):
    """A permanent error caused by the content of the batch."""


@dataclass(frozen=True, slots=True)
class PartialSuccess:
    """The backend accepted the request but permanently rejected some items, without identifying them."""

    rejected: int
    message: str


@dataclass(frozen=True, kw_only=True)
class RetryOptions:
    enabled: bool = True
    initial_interval: Duration = Duration(0.5)
    max_interval: Duration = Duration(5.0)
    max_elapsed_time: Duration = Duration(0.0)
    """After this duration a batch is written to rejected/. Zero means no limit."""
    multiplier: float = 1.5

    def __post_init__(self) -> None:
        require_at_least(self, multiplier=1)
        require_positive_durations(self, "initial_interval", "max_interval")


@dataclass(frozen=True, kw_only=True)
class ExporterOptions:
    required: bool = True
    """When its backlog fills the storage: reject requests (true), or drop its oldest items (false)."""
    retry_on_failure: RetryOptions = field(default_factory=RetryOptions)

    def has_endpoint(self, signal: Signal) -> bool:
        """Whether `signal` has a destination. If not, listing the exporter in such a pipeline is a config error."""
        return True

    def get_otlp_endpoints(self, signal: Signal) -> dict[str, str]:
        """The OTLP addresses for `signal`, by option key. One that is the service's own receiver is a config error."""
        return {}

    def get_destination(self) -> str:
        """Identifies the backend, to match the exporters of a rename. Only its digest is stored."""
        return " ".join([*self.get_otlp_endpoints(signal).values() for signal in SIGNALS])


@dataclass(frozen=True, slots=True)
class ExporterContext:
    id: str
    """As the config names it, such as `webhook/oncall`."""
    storage: Path
    """The sidecar's storage directory."""
    directory: Path
    """This exporter's own subdirectory of `storage`. It exists, with mode 0700."""
    max_bytes: int
    """The size limit of a queue that the exporter stores itself."""
    fsync: bool = True
    registry: _Registry = field(default_factory=lambda: MetricsRegistry(), compare=False, repr=False)
    """The Prometheus registry behind `/metrics`. All exporters share it, so create counters with `get_counter`."""
    min_free_bytes: int = 0
    """The free space that an exporter must leave on the volume of `directory`, or the journal refuses requests."""
    evaluators: Mapping[str, Evaluator] = frozendict()
    """By id, not yet started. Empty unless the exporter sets `takes_evaluators`."""


class Exporter(ABC):
    """Keep the module light to import and the constructor free of I/O: `validate` loads the class too."""

    Options: ClassVar[type[ExporterOptions]] = ExporterOptions
    signals: ClassVar[frozenset[Signal]] = frozenset(SIGNALS)
    """The pipelines that it can be listed in."""
    takes_payloads: ClassVar[bool] = True
    takes_events: ClassVar[bool] = False
    takes_evaluators: ClassVar[bool] = False
    compatible_types: ClassVar[frozenset[str]] = frozenset()
    """An exporter that replaces one of its own component type, or of one of these, inherits its stored state."""
    max_request_bytes: int = 4_000_000
    """Under gRPC's default limit of 4 MiB, which is the lowest among common backends."""
    min_batch_bytes: int = 512 * 1024
    batch_interval: float = 0.05
    """A backlog below `min_batch_bytes` waits until these seconds after the previous batch, so that it is merged."""

    def __init__(self, options: Any, context: ExporterContext) -> None:
        self.options = options
        self.context = context

    async def start(self) -> None:  # noqa: B027
        """Raise `UserError` to abort startup, but not because a backend is unavailable."""

    @abstractmethod
    async def export(self, batch: Batch) -> PartialSuccess | None:
        """Return once the backend has accepted the batch. Never block the event loop."""

    def print_terminal_notice(self) -> None:  # noqa: B027
        """Print what is for the terminal and never for a log, such as a sign-in link. Called from any thread."""

    async def drain(self) -> None:  # noqa: B027
        """At shutdown, after the last batch: flush the exporter's own queue. Cancelled at `shutdown_timeout`."""

    async def shutdown(self) -> None:  # noqa: B027
        """Promptly release the resources that `start` acquired. Safe when called twice or unstarted."""
