"""Model call counts per time bucket: the denominators of error rates."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, func, select

from collector.records import RunClosed
from exporters.triage.store import timestamps
from exporters.triage.store.queries import build_filters
from exporters.triage.store.rollup import RollupDelta, filter_buckets
from exporters.triage.store.schema import model_calls

_WIDTHS = (timestamps.MINUTE_MS, timestamps.HOUR_MS)
_MINUTE_PREFIX_LENGTH = len("2027-01-04T10:00")


class CallCountDelta:
    """One batch's change to the counts: its own calls minus those of the records that it replaces."""

    def __init__(self) -> None:
        self._calls: Counter[tuple[str, int, str, str, str]] = Counter()

    def add_run(self, event: RunClosed, received: int, sign: int = 1) -> None:
        environment = event.run.environment or ""
        for call in event.model_calls:
            # A failed call has no response model, so only the requested one is common to all calls.
            model = call.requested_model or call.model or ""
            self._calls[call.time[:_MINUTE_PREFIX_LENGTH], received, call.agent, model, environment] += sign

    def save_counts(self, connection: Connection) -> None:
        delta = RollupDelta(model_calls)
        for (minute, received, *source), calls in self._calls.items():
            delta.add_to_buckets(_WIDTHS, timestamps.clamp_timestamp(f"{minute}Z", received), source, [calls])
        delta.save_rows(connection)


def register_error_sources(connection: Connection, errors: Iterable[Mapping[str, Any]]) -> None:
    """Ensure that the source of each error has an hour bucket, so that the facets list it."""
    delta = RollupDelta(model_calls)
    for error in errors:
        source = (error["agent"], error["model"] or "", error["environment"] or "")
        delta.add_to_buckets([timestamps.HOUR_MS], error["time"], source, [0])
    delta.save_rows(connection)


def count_by_model(connection: Connection, start: int, end: int, **filters: str | None) -> dict[str, int]:
    columns = model_calls.c
    in_range = filter_buckets(model_calls, start, end, *_WIDTHS)
    statement = select(columns.model, func.sum(columns.calls)).where(in_range, *build_filters(model_calls, **filters))
    return {model: int(calls) for model, calls in connection.execute(statement.group_by(columns.model)) if model}
