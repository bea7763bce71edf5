"""The options by which the export queue filters what an exporter receives."""

from dataclasses import dataclass, field

from collector.exporter import ExporterOptions
from collector.options import Duration, require_fractions, require_positive_durations
from collector.support.redact_options import RedactOptions


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    healthy: float = 1.0
    """The share to keep of the traces whose runs all have the status `success`."""
    other: float = 1.0
    """The share to keep of the traces without a run."""
    max_wait: Duration = Duration(600.0)
    """A trace that is undecided after this duration is kept."""

    def __post_init__(self) -> None:
        require_fractions(self, "healthy", "other")
        require_positive_durations(self, "max_wait")


@dataclass(frozen=True, kw_only=True)
class FilterOptions(ExporterOptions):
    """The queue applies these before `export`, and before anything is deferred or written to rejected/."""

    sample: SampleOptions | None = None
    redact: RedactOptions = field(default_factory=RedactOptions)
