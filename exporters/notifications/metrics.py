"""The counters of one notifier."""

from collections.abc import Mapping

from collector.exporter import ExporterContext
from collector.support.metrics import ExporterMetrics


class NotifierMetrics(ExporterMetrics):
    def __init__(self, context: ExporterContext) -> None:
        super().__init__(context.registry, context.id)
        self._notifier_id = context.id
        self._notices = context.registry.get_counter(
            "spantriage_webhook_notices",
            "Findings, runs and incidents that a webhook queued, by outcome.",
            ["exporter", "outcome"],
        )

    def count_notices(self, counts_by_outcome: Mapping[str, int]) -> None:
        for outcome, count in counts_by_outcome.items():
            self._notices.labels(self._notifier_id, outcome).inc(count)
