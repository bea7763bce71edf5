"""The validated configuration."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

lazy from platformdirs import user_state_path

from collector.config.receiver import OtlpReceiverOptions
from collector.exporter import Signal
from collector.options import Duration, require_at_least, require_positive_durations
from collector.support.endpoint import Endpoint


def get_default_storage_directory() -> Path:
    return user_state_path("spantriage", appauthor=False)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    grace: Duration = Duration(1.0)
    """How long a run stays open after its root has arrived."""
    max_hold: Duration = Duration(30.0)
    """The maximum time that a span is held until its run closes."""
    idle: Duration = Duration(300.0)
    """The time without a new span after which an incomplete run is closed."""
    resume_window: Duration = Duration(86400.0)
    """How long a later span or log record can revise a closed run."""

    def __post_init__(self) -> None:
        require_positive_durations(self, "idle")


@dataclass(frozen=True, kw_only=True)
class StorageOptions:
    directory: Path = field(default_factory=get_default_storage_directory)
    max_size_mib: int = 1024
    fsync: bool = True

    def __post_init__(self) -> None:
        require_at_least(self, max_size_mib=1)


@dataclass(frozen=True, kw_only=True)
class TelemetryOptions:
    endpoint: Endpoint = Endpoint("localhost", 13133)


@dataclass(frozen=True, kw_only=True)
class ServiceOptions:
    runs: RunOptions = field(default_factory=RunOptions)
    shutdown_timeout: Duration = Duration(10.0)
    storage: StorageOptions = field(default_factory=StorageOptions)
    memory_limit_mib: int = 256
    telemetry: TelemetryOptions = field(default_factory=TelemetryOptions)

    def __post_init__(self) -> None:
        require_at_least(self, memory_limit_mib=1)


@dataclass(frozen=True, kw_only=True)
class PipelineOptions:
    signal: Signal
    receivers: tuple[str, ...] = ()
    processors: tuple[str, ...] = ()
    exporters: tuple[str, ...] = ()


@dataclass(frozen=True)
class Component:
    id: str
    factory: type[Any]
    options: Any


@dataclass(frozen=True, kw_only=True)
class Config:
    """Contains only the components that a pipeline lists."""

    receivers: dict[str, OtlpReceiverOptions]
    processors: dict[str, Component]
    exporters: dict[str, Component]
    evaluators: dict[str, Component]
    pipelines: dict[str, PipelineOptions]
    service: ServiceOptions
    notices: list[str]


@dataclass(frozen=True, kw_only=True)
class Processing:
    """The part of a configuration that evaluates runs."""

    processors: tuple[Component, ...]
    """In the pipeline's order."""
    runs: RunOptions
    notices: list[str]
    evaluators: tuple[Component, ...] = ()
