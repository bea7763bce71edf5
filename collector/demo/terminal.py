"""Keeps the demo's backdated runs out of the terminal."""

import time
from dataclasses import replace
from typing import Any

from collector.config.model import Component
from collector.demo.history import HISTORY_END_AGE
from collector.exporter import Batch
from collector.records import Event, FindingChanged, RunClosed, rfc3339

_CUTOFF_TIME = rfc3339(time.time_ns() - int(HISTORY_END_AGE.total_seconds() / 2 * 1e9))


def skip_history(exporter: Component) -> Component:
    """Return `exporter`, changed to receive only the events of runs that follow the history."""

    class RecentEventExporter(exporter.factory):  # type: ignore[misc,name-defined]
        async def export(self, batch: Batch) -> Any:
            return await super().export(replace(batch, events=[*filter(_is_recent, batch.events)]))

    return replace(exporter, factory=RecentEventExporter)


def _is_recent(event: Event) -> bool:
    match event:
        case RunClosed():
            return event.run.start >= _CUTOFF_TIME
        case FindingChanged():
            return event.finding.time >= _CUTOFF_TIME
    return True
