"""Prometheus metrics of the receivers."""

from collector.support.metrics import MetricsRegistry


class ReceiverMetrics:
    def __init__(self, registry: MetricsRegistry) -> None:
        self.refused_requests = registry.get_counter(
            "spantriage_receiver_refused_requests",
            "Requests that were answered with an error.",
            ["transport", "reason"],
        )
