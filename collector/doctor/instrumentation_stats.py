"""Counts, for each service, the libraries that wrote its spans and the gaps in its runs."""

from collections import Counter, deque
from contextlib import suppress
from typing import NamedTuple

from google.protobuf.message import DecodeError
from msgspec import Struct

from collector.doctor.gaps import Gap, find_gaps
from collector.doctor.token_bucket import TokenBucket
from collector.model import Source
from collector.otlp.views import RequestView, SpanView
from collector.run import Run
from collector.semconv import read_encoded_span, read_source
from collector.semconv.registry import identify_convention

MAX_RECENT_RUNS = 50
MAX_SERVICES = 100
_RUN_BURST = 20
_MAX_LIBRARIES = 50
_SPANS_PER_SCOPE = 16


class GapCount(Struct, frozen=True):
    gap: Gap
    library: str
    runs: int


class ServiceStats(Struct, frozen=True):
    """Names and counts only: the telemetry endpoint serves it without a token."""

    name: str
    runs: int
    libraries: dict[str, str | None]
    """Each with its convention: the libraries that wrote agent, model or tool spans or, if none did, any span."""
    gaps: list[GapCount]
    unrecognized_library: str | None = None
    """A library of no known convention whose spans look like model or tool calls."""


class _RunSample(NamedTuple):
    """The libraries and gaps of one service in one run."""

    libraries: frozenset[str]
    gaps: tuple[tuple[Gap, str], ...]


class InstrumentationStats:
    def __init__(self) -> None:
        self._conventions_by_service: dict[str, dict[str, str | None]] = {}
        self._sample_counts: dict[str, Counter[_RunSample]] = {}
        self._unrecognized_libraries: dict[str, str] = {}

    def add_request(self, payload: bytes) -> None:
        """Record the services, libraries and conventions of a trace request, even if its spans form no run."""
        # The consumer of the spans reports a malformed request.
        with suppress(DecodeError, UnicodeDecodeError):
            for resource in RequestView.FromString(payload).resources:
                for scope in resource.scopes:
                    source = read_source(resource.header, scope.header)
                    if self._register_service(source.service):
                        self._record_spans(source, scope.items[:_SPANS_PER_SCOPE])

    def add_run(self, run: Run) -> None:
        libraries: dict[str, set[str]] = {run.first.source.service: set()}
        for span in run.spans:
            if span.kind != "step":
                libraries.setdefault(span.source.service, set()).add(span.source.library)
        gaps = list(find_gaps(run))
        for service, service_libraries in libraries.items():
            if self._register_service(service):
                service_gaps = tuple((gap, span.source.library) for gap, span in gaps if span.source.service == service)
                self._record_sample(service, _RunSample(frozenset(service_libraries), service_gaps))

    def list_services(self) -> list[ServiceStats]:
        return [self._build_service_stats(name) for name in sorted(self._conventions_by_service)]

    def _record_spans(self, source: Source, spans: list[bytes]) -> None:
        conventions = self._conventions_by_service[source.service]
        _record_convention(conventions, source.library, spans)
        if conventions.get(source.library) is None and any(
            read_encoded_span(span, source).anomaly == "unrecognized" for span in spans
        ):
            self._unrecognized_libraries.setdefault(source.service, source.library)

    def _build_service_stats(self, name: str) -> ServiceStats:
        samples = self._sample_counts.get(name, Counter())
        gaps: Counter[tuple[Gap, str]] = Counter()
        for sample, runs in samples.items():
            gaps.update(dict.fromkeys(sample.gaps, runs))
        conventions = self._conventions_by_service[name]
        libraries = {library for sample in samples for library in sample.libraries} or conventions
        counts = [GapCount(gap, library, runs) for (gap, library), runs in sorted(gaps.items())]
        return ServiceStats(
            name,
            samples.total(),
            {library: conventions.get(library) for library in sorted(libraries)},
            counts,
            self._unrecognized_libraries.get(name),
        )

    def _register_service(self, service: str) -> bool:
        self._conventions_by_service.setdefault(service, {})
        return True

    def _record_sample(self, service: str, sample: _RunSample) -> None:
        self._sample_counts.setdefault(service, Counter())[sample] += 1


class RecentInstrumentationStats(InstrumentationStats):
    """For a sidecar: keeps only recent runs, so that a remediation shows, and samples, to bound the CPU cost."""

    def __init__(self) -> None:
        super().__init__()
        self._recent_samples: dict[str, deque[_RunSample]] = {}
        self._byte_bucket = TokenBucket(per_second=10_000, burst=2_000_000)
        self._run_buckets: dict[str, TokenBucket] = {}

    def add_request(self, payload: bytes) -> None:
        if self._byte_bucket.try_acquire(len(payload)):
            super().add_request(payload)

    def add_run(self, run: Run) -> None:
        service = run.first.source.service
        if service not in self._run_buckets and self._register_service(service):
            self._run_buckets[service] = TokenBucket(per_second=1, burst=_RUN_BURST)
        if (bucket := self._run_buckets.get(service)) and bucket.try_acquire():
            super().add_run(run)

    def _register_service(self, service: str) -> bool:
        return (
            service in self._conventions_by_service or len(self._conventions_by_service) < MAX_SERVICES
        ) and super()._register_service(service)

    def _record_sample(self, service: str, sample: _RunSample) -> None:
        self._recent_samples.setdefault(service, deque(maxlen=MAX_RECENT_RUNS)).append(sample)

    def list_services(self) -> list[ServiceStats]:
        self._sample_counts = {service: Counter(samples) for service, samples in self._recent_samples.items()}
        return super().list_services()


def _record_convention(conventions: dict[str, str | None], library: str, spans: list[bytes]) -> None:
    if conventions.get(library) is None and (library in conventions or len(conventions) < _MAX_LIBRARIES):
        keys = {key for span in spans for key in SpanView.FromString(span).attributes.keys[:]}
        conventions[library] = identify_convention({key.decode(errors="replace") for key in keys})
