"""The Prometheus registry of one service, which is passed to each component that has metrics."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge

EVENTS = "events"
"""The `signal` label value under which run records and findings are counted."""


class MetricsRegistry(CollectorRegistry):
    def __init__(self) -> None:
        super().__init__(auto_describe=True)
        self._counters: dict[str, Counter] = {}
        self._gauges: dict[str, Gauge] = {}

    def __reduce__(self) -> tuple[type[MetricsRegistry], tuple[()]]:
        """Metrics are per process: an `ExporterContext` that is pickled for a child process gets an empty registry."""
        return MetricsRegistry, ()

    def get_counter(self, name: str, description: str, label_names: Sequence[str] = ()) -> Counter:
        """Register the counter on first use, so that several components, or a rebuilt one, can share it."""
        if name not in self._counters:
            self._counters[name] = Counter(name, description, label_names, registry=self)
        return self._counters[name]

    def get_gauge(self, name: str, description: str, label_names: Sequence[str] = ()) -> Gauge:
        if name not in self._gauges:
            self._gauges[name] = Gauge(name, description, label_names, registry=self)
        return self._gauges[name]


class ExporterMetrics:
    """The counters common to all exporters, bound to one `exporter` label value."""

    def __init__(self, registry: MetricsRegistry, exporter_id: str) -> None:
        self._exporter_id = exporter_id
        self._sent = registry.get_counter(
            "spantriage_exporter_sent_items", "Items that an exporter delivered.", ["exporter", "signal"]
        )
        self._dropped = registry.get_counter(
            "spantriage_exporter_dropped_items",
            "Items that an exporter did not deliver.",
            ["exporter", "signal", "reason"],
        )
        self._retries = registry.get_counter(
            "spantriage_exporter_retries", "Requests that an exporter sent again after a backoff.", ["exporter"]
        )

    def count_sent(self, signal: str, item_count: int) -> None:
        self._sent.labels(self._exporter_id, signal).inc(item_count)

    def count_dropped(self, signal: str, reason: str, item_count: int) -> None:
        self._dropped.labels(self._exporter_id, signal, reason).inc(item_count)

    def count_retry(self) -> None:
        self._retries.labels(self._exporter_id).inc()
