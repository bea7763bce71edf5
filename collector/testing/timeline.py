"""The engine on a clock that a test moves."""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from collector.config import load_processing
from collector.engine import Engine, StepResult
from collector.records import Event, FindingChanged, RunClosed, RunRecord, RunWithdrawn
from collector.run import Run
from collector.semconv.values import convert_any_value
from collector.state_store import SqliteStateStore
from collector.testing.spans import Node, request_of, spans_of


class Timeline:
    """Keywords are sections of a config's `processors`, such as `detectors={...}`, and `runs` is `service.runs`.

    A processor that raises fails the test, where the sidecar would only log it.
    """

    def __init__(self, *, runs: Mapping[str, Any] | None = None, **processors: Any) -> None:
        self.now = 0.0
        self.spans: list[Span] = []
        """Those that have gone out."""
        self.events: list[Event] = []
        self.runs: list[Run] = []
        processing = load_processing({"processors": processors, "service": {"runs": runs}})
        store = self.store = SqliteStateStore()
        self._options = processing.runs
        self.engine = Engine(processing.processors, processing.runs, store)
        weakref.finalize(self.engine, store.close)

    @property
    def records(self) -> list[RunRecord]:
        """The final record of each run that has closed, in order of start."""
        final: dict[tuple[str, str], RunRecord] = {}
        for event in self.events:
            if isinstance(event, RunClosed):
                for replaced in event.replaces:
                    del final[event.run.trace_id, replaced]
                final[event.run.trace_id, event.run.run_id] = event.run
            elif isinstance(event, RunWithdrawn):
                del final[event.trace_id, event.run_id]
        return sorted(final.values(), key=lambda record: (record.start, record.trace_id, record.run_id))

    @property
    def findings(self) -> list[FindingChanged]:
        return [event for event in self.events if isinstance(event, FindingChanged)]

    def send(self, spans: Iterable[Span] | bytes) -> Timeline:
        """Spans, or a whole request."""
        return self.collect(
            self.engine.accept_request(spans if isinstance(spans, bytes) else request_of(spans), self.now)
        )

    def wait(self, seconds: float) -> Timeline:
        until = self.now + seconds
        while self.engine.next_deadline <= until:
            self.now = max(self.now, self.engine.next_deadline)
            self.collect(self.engine.process_timers(self.now))
        self.now = until
        self.engine.save_states(state_ids=())
        self.store.delete_expired_states(before=until - self._options.idle - self._options.resume_window)
        return self

    def finish(self) -> Timeline:
        """Wait until every run has closed."""
        while self.engine.open_traces:
            self.wait(self.engine.next_deadline - self.now + 1e-6)
        return self

    def collect(self, result: StepResult) -> Timeline:
        request = ExportTraceServiceRequest.FromString(result.passed + result.encode_released_spans())
        self.spans += [span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans]
        self.events += result.events
        self.runs += result.runs
        assert not self.engine.faults.counts, "a processor or detector raised; the log has its traceback"
        return self


def judge_all(*trees: Node, **processors: Any) -> list[RunRecord]:
    return Timeline(**processors).send(spans_of(*trees)).finish().records


def judge(*trees: Node, **processors: Any) -> RunRecord:
    """The record of the one run that the trees make."""
    (record,) = judge_all(*trees, **processors)
    return record


def run_of(*trees: Node, **processors: Any) -> Run:
    """That run as a detector gets it."""
    (run,) = Timeline(**processors).send(spans_of(*trees)).finish().runs
    return run


def attributes_of(span: Any, prefix: str = "triage.") -> dict[str, Any]:
    """The attributes of a span or event that start with the prefix, by the rest of their key."""
    return {
        each.key.removeprefix(prefix): convert_any_value(each.value)
        for each in span.attributes
        if each.key.startswith(prefix)
    }
