"""Copies the counters of the triage process to the sidecar, which serves `/metrics`."""

from exporters.triage.channel import CounterIncrement
lazy from collector.support.metrics import MetricsRegistry


class CounterReader:
    """Increments are sent instead of values, so that a restart of the triage process resets no counter."""

    def __init__(self, registry: MetricsRegistry) -> None:
        self._registry = registry
        self._last_values: dict[tuple[str, ...], float] = {}

    def read_increments(self) -> list[CounterIncrement]:
        increments = []
        for metric in self._registry.collect():
            for sample in metric.samples:
                key = (sample.name, *sample.labels.values())
                if sample.name == f"{metric.name}_total" and sample.value != self._last_values.get(key):
                    amount = sample.value - self._last_values.get(key, 0)
                    increments.append(CounterIncrement(metric.name, metric.documentation, sample.labels, amount))
                    self._last_values[key] = sample.value
        return increments


def apply_increments(registry: MetricsRegistry, increments: list[CounterIncrement]) -> None:
    for increment in increments:
        counter = registry.get_counter(increment.name, increment.description, list(increment.labels))
        (counter.labels(**increment.labels) if increment.labels else counter).inc(increment.amount)
