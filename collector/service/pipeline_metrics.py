"""The counters that pipelines update. They are plain integers, since a Prometheus increment costs microseconds."""

from collections import Counter
from threading import RLock
from typing import NamedTuple

from collector.doctor.instrumentation_stats import RecentInstrumentationStats, ServiceStats
from collector.engine import StepResult
from collector.journal import Step
from collector.otlp.consumer import ExportResult
from collector.service.run_metrics import RunMetrics
from collector.support.faults import FaultCounter


class TraceStateUsage(NamedTuple):
    open_trace_count: int
    held_span_count: int
    estimated_bytes: int


class PipelineMetrics:
    """One instance per service, so the counts survive a pipeline restart."""

    def __init__(self) -> None:
        self.lock = RLock()
        """Each traces pipeline counts on its own thread, where its runs are still in the CPU's cache."""
        # By pipeline name.
        self.received_items: Counter[str] = Counter()
        self.unreadable_items: Counter[str] = Counter()
        self.added_spans: Counter[str] = Counter()
        self.evicted_runs: Counter[str] = Counter()
        self.degraded_runs: Counter[str] = Counter()
        self.run_metrics = RunMetrics()
        self.faults = FaultCounter()
        self._instrumentation_stats = RecentInstrumentationStats()
        """For `spantriage doctor`."""

    def count_received(self, pipeline_name: str, accepted_count: int, result: ExportResult) -> None:
        with self.lock:
            self.received_items[pipeline_name] += accepted_count + result.rejected
            self.unreadable_items[pipeline_name] += result.rejected

    def count_step(self, pipeline_name: str, step: int, result: StepResult) -> None:
        with self.lock:
            if step == Step.ACCEPT_REQUEST:
                self.count_received(pipeline_name, result.passed_count + result.taken_count, result.export_result)
            elif step == Step.EVICT_TRACES:
                self.evicted_runs[pipeline_name] += len(result.runs)
            self.added_spans[pipeline_name] += result.added_count
            for update in result.run_updates:
                self.run_metrics.count_update(update)
                if run := update.run:
                    if not update.previous_verdicts:
                        self._instrumentation_stats.add_run(run)
                    if run.is_incomplete:
                        self.degraded_runs[pipeline_name] += 1

    def sample_request(self, payload: bytes) -> None:
        with self.lock:
            self._instrumentation_stats.add_request(payload)

    def list_service_stats(self) -> list[ServiceStats]:
        with self.lock:
            return self._instrumentation_stats.list_services()
