"""The processor and detector contracts: pure logic, with no I/O, clock or protobuf.

Both can be called many times for one run: while it is live, on only its newest spans once it is long, and when it
closes. Each call receives a new `Run`, so keep no state between calls. An exception is logged and counted, and the
spans are still exported.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from collector.run import Finding, Run
from collector.support import option_parser

type Fact = Literal[
    "model_spans", "tool_spans", "tool_arguments", "tool_results", "model_output", "finish_reasons", "tokens", "root"
]
"""Data that an instrumentation may omit from a run."""


@dataclass(frozen=True, kw_only=True)
class NoOptions:
    pass


class Processor(ABC):
    Options: ClassVar[type] = NoOptions
    needs: ClassVar[tuple[str, ...]] = ()
    """Processor types that must come earlier in the pipeline."""
    sees_fragments: ClassVar[bool] = False
    """Whether `process` is also called for spans that belong to no run (`Run.fragment`)."""

    def __init__(self, options: Any) -> None:
        self.options = options

    @classmethod
    def parse_options(cls, raw: object) -> Any:
        """Convert the config section `raw` to the constructor's `options`, or raise `ConfigErrors`."""
        return option_parser.parse_options(cls.Options, raw)

    @classmethod
    def also_needs(cls, options: Any) -> tuple[str, ...]:
        """Return the processor types that `options` require in addition to `needs`."""
        return ()

    def prepare(self) -> None:  # noqa: B027
        """Load resources at startup that would otherwise delay the first run."""

    @abstractmethod
    def process(self, run: Run) -> None:
        """Write conclusions to `run`."""


@dataclass(frozen=True, kw_only=True)
class DetectorOptions:
    enabled: bool = True

    @property
    def needs(self) -> tuple[str, ...]:
        """Processor types that these options require, in addition to those that precede every detector."""
        return ()


class Detector(ABC):
    Options: ClassVar[type[DetectorOptions]] = DetectorOptions
    required_facts: ClassVar[Mapping[Fact, tuple[str, ...]]] = frozendict()
    """For each fact, the checks that cannot run without it; `()` means the whole detector. `doctor` reports these."""
    degraded_without: ClassVar[Mapping[Fact, str]] = frozendict()
    """For each optional fact, the limitation without it. `doctor` prints it after the detector's name."""
    report_order: ClassVar[int] = 100
    """The detector's sort key in `doctor` reports."""
    counted: ClassVar[bool] = True
    """False if no finding of this detector is counted (see `Finding.counted`)."""
    marks_suspect: ClassVar[bool] = False
    """True if every finding of this detector shows that the task was not completed (see `Finding.marks_suspect`)."""

    def __init__(self, options: Any) -> None:
        self.options = options

    @abstractmethod
    def detect(self, run: Run) -> Finding | None:
        """Return at most one finding for `run`. Return None if a required fact is unknown."""
