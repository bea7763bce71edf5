"""Converts the pipelines' counters and state to Prometheus metric families at scrape time."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, GCCollector, PlatformCollector, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from collector.service.pipeline import Pipeline
from collector.service.pipeline_metrics import PipelineMetrics
from collector.service.run_metrics import DURATION_BOUNDS_SECONDS

_RELEASE_LABELS = ["agent", "status", "version"]

type _Family = tuple[str, str, list[str], Mapping[Any, float]]
"""The name without its prefix, the description, the label names, and the values by label value or tuple of them."""


def register_service_metrics(
    registry: CollectorRegistry, metrics: PipelineMetrics, pipelines: Mapping[str, Pipeline]
) -> None:
    GCCollector(registry=registry)
    PlatformCollector(registry=registry)
    ProcessCollector(registry=registry)
    registry.register(_PipelineCollector(metrics, pipelines))


class _PipelineCollector(Collector):
    def __init__(self, metrics: PipelineMetrics, pipelines: Mapping[str, Pipeline]) -> None:
        self._metrics = metrics
        self._pipelines = pipelines

    def collect(self) -> list[Metric]:
        with self._metrics.lock:
            return list(self._iter_families())

    def _iter_families(self) -> Iterator[Metric]:
        for family_class, families in (
            (CounterMetricFamily, self._list_counters()),
            (GaugeMetricFamily, self._list_gauges()),
        ):
            for name, description, label_names, values in families:
                family = family_class(f"spantriage_{name}", description, labels=label_names)
                for labels, value in list(values.items()):
                    family.add_metric([labels] if isinstance(labels, str) else labels, value)
                yield family
        yield self._build_duration_histogram()

    def _build_duration_histogram(self) -> Metric:
        runs = self._metrics.run_metrics
        family = HistogramMetricFamily(
            "spantriage_run_duration_seconds", "The duration of closed runs.", labels=_RELEASE_LABELS
        )
        bounds = [*(str(float(bound)) for bound in DURATION_BOUNDS_SECONDS), "+Inf"]
        for labels, buckets in runs.duration_buckets.items():
            family.add_metric(labels, list(zip(bounds, accumulate(buckets), strict=True)), runs.duration_sums[labels])
        return family

    def _list_counters(self) -> list[_Family]:
        metrics, runs = self._metrics, self._metrics.run_metrics
        tokens = {
            (*labels, kind): count
            for kind, counts in (("input", runs.input_tokens), ("output", runs.output_tokens))
            for labels, count in counts.items()
        }
        return [
            (
                "pipeline_received_items",
                "Spans, log records or metrics received.",
                ["pipeline"],
                metrics.received_items,
            ),
            (
                "pipeline_unreadable_items",
                "Items reported to the client as rejected.",
                ["pipeline"],
                metrics.unreadable_items,
            ),
            ("pipeline_added_spans", "Retry group and revision spans added.", ["pipeline"], metrics.added_spans),
            ("runs_closed_early", "Runs closed early to free storage.", ["pipeline"], metrics.evicted_runs),
            (
                "processor_faults",
                "Exceptions raised by processors and detectors.",
                ["component"],
                metrics.faults.counts,
            ),
            (
                "runs_degraded",
                "Evaluations of runs whose facts were lost.",
                ["pipeline"],
                metrics.degraded_runs,
            ),
            ("runs", "Closed runs, as of their first close.", ["agent", "verdict", "status"], runs.runs),
            ("runs_revised", "Verdicts that later spans changed.", ["agent", "from", "to"], runs.revisions),
            ("calls", "Model and tool calls in closed runs.", ["agent", "kind"], runs.calls),
            ("errors", "Failures in closed runs, counted at their origin.", ["agent", "class"], runs.errors),
            ("findings", "Findings in closed runs.", ["agent", "detector"], runs.findings),
            ("run_tokens", "Tokens of closed runs.", [*_RELEASE_LABELS, "kind"], tokens),
            ("run_cost_usd", "The estimated cost of closed runs.", _RELEASE_LABELS, runs.cost_usd),
        ]

    def _list_gauges(self) -> list[_Family]:
        usages = {name: usage for name, pipeline in self._pipelines.items() if (usage := pipeline.get_state_usage())}
        open_traces = {name: usage.open_trace_count for name, usage in usages.items()}
        held_spans = {name: usage.held_span_count for name, usage in usages.items()}
        state_bytes = {name: usage.estimated_bytes for name, usage in usages.items()}
        journal_bytes = {name: pipeline.queue.journal.size for name, pipeline in self._pipelines.items()}
        backlog = {
            (consumer.exporter_id, name, signal): item_count
            for name, pipeline in self._pipelines.items()
            for consumer in pipeline.queue.consumers
            for signal, item_count in ({pipeline.queue.signal: 0} | consumer.count_backlog()).items()
        }
        return [
            ("open_traces", "Traces with an open run.", ["pipeline"], open_traces),
            ("held_spans", "Spans held until their run closes.", ["pipeline"], held_spans),
            ("open_runs_bytes", "The estimated memory of the cached open runs.", ["pipeline"], state_bytes),
            ("journal_bytes", "The size of the journal.", ["pipeline"], journal_bytes),
            (
                "exporter_backlog_items",
                "Undelivered items in the journal.",
                ["exporter", "pipeline", "signal"],
                backlog,
            ),
        ]
