"""Sheds spans for an optional exporter that takes spans and events and cannot keep up, so that its events survive."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator

from collector.delivery.trace_chunks import group_by_trace
from collector.exporter import Batch
from collector.journal import Journal, JournalOffset
from collector.otlp.wire import encode_request
from collector.records import Event, FindingChanged, RunClosed, StrayError
from collector.service.event_codec import decode_events
from collector.support.faults import FaultCounter

_HEALTHY_SPANS_THRESHOLD = 1 / 2
_ALL_SPANS_THRESHOLD = 3 / 4
"""Fractions of the backlog limit. At the limit itself, the queue drops whole records."""
_RATE_WINDOW_BATCHES = 4
_SCAN_BYTES = 256 * 1024


class SpanShedder:
    def __init__(self, journal: Journal, max_backlog_bytes: int, faults: FaultCounter) -> None:
        self._journal = journal
        self._max_backlog_bytes = max_backlog_bytes
        self._faults = faults
        self._read_bytes = 0
        self._surplus_history: deque[int] = deque(maxlen=_RATE_WINDOW_BATCHES)
        """The bytes appended minus the bytes read, at each of the last batches above the threshold."""
        self._scan_end = JournalOffset()
        self._unhealthy_traces: dict[bytes, int] = {}
        """The journal position at which each trace's problem is known."""

    async def shed_spans(self, batch: Batch, start: JournalOffset, end: JournalOffset) -> Batch:
        """`batch` holds the records from `start` to `end`. Nothing is shed while the backlog shrinks."""
        durable_position, history = self._journal.durable.position, self._surplus_history
        backlog_fraction = (durable_position - start.position) / self._max_backlog_bytes
        self._read_bytes += end.position - start.position
        history.append(durable_position - self._read_bytes)
        if backlog_fraction <= _HEALTHY_SPANS_THRESHOLD:
            history.clear()
        if len(history) < _RATE_WINDOW_BATCHES or history[-1] <= history[0]:
            return batch
        if backlog_fraction > _ALL_SPANS_THRESHOLD:
            return Batch(batch.signal, events=batch.events)
        await self._scan_events(start)
        return await asyncio.to_thread(self._select_unhealthy_spans, batch)

    def _select_unhealthy_spans(self, batch: Batch) -> Batch:
        groups = [
            (envelope, spans)
            for envelope, traces in group_by_trace(batch.signal, batch.payload).items()
            if (spans := [*items for trace_id, items in traces.items() if trace_id in self._unhealthy_traces])
        ]
        return Batch(batch.signal, encode_request(groups), sum(len(spans) for _, spans in groups), batch.events)

    async def _scan_events(self, start: JournalOffset) -> None:
        """Read the events of the backlog, because a run's record follows its spans."""
        min_position = start.position - self._max_backlog_bytes
        self._unhealthy_traces = {
            trace_id: position for trace_id, position in self._unhealthy_traces.items() if position > min_position
        }
        self._scan_end, durable = max(self._scan_end, start), self._journal.durable
        while self._scan_end < durable:
            records, self._scan_end = await self._journal.read_batch(self._scan_end, _SCAN_BYTES, with_payloads=False)
            events = [*decode_events(record.events, self._faults) for record in records]
            trace_ids = map(bytes.fromhex, _iter_unhealthy_trace_ids(events))
            self._unhealthy_traces |= dict.fromkeys(trace_ids, self._scan_end.position)


def _iter_unhealthy_trace_ids(events: Iterable[Event]) -> Iterator[str]:
    for event in events:
        match event:
            case RunClosed(run=run) if run.errors or run.findings or run.status != "success":
                yield run.trace_id
            case FindingChanged(finding=finding):
                yield finding.trace_id
            case StrayError(trace_id=trace_id):
                yield trace_id
