"""Replays the journal's steps after a crash.

A replay reproduces the original output unless the config or the version changed, or corruption destroyed a step or the
checkpoint. Output that only the replay produces is pending, and must still be exported. A span or a run record that was
exported is not exported again, even if the replay concludes otherwise.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from collector.engine import Engine
from collector.journal import Record, Step
from collector.otlp.schema import get_schema
from collector.otlp.split import split_request
from collector.otlp.views import count_items
from collector.records import Event, FindingChanged, RunClosed, RunWithdrawn, StrayError
from collector.service.event_codec import decode_events, encode_events
from collector.service.steps import build_record, run_step
from collector.support.faults import FaultCounter

type _KeyedItems[T] = list[tuple[Hashable, T]]


class OutputDiff[T]:
    """The multiset difference, by key and across all steps, between the replay's output and the original output."""

    def __init__(self) -> None:
        self._original_counts: Counter[Hashable] = Counter()
        self._replayed_items: defaultdict[Hashable, list[T]] = defaultdict(list)

    def add_outputs(self, *, original: _KeyedItems[T], replayed: _KeyedItems[T]) -> None:
        self._original_counts.update(key for key, _ in original)
        for key, item in replayed:
            self._replayed_items[key].append(item)

    def get_pending_items(self) -> list[T]:
        return [*items[self._original_counts[key] :] for key, items in self._replayed_items.items()]

    def get_exported_items(self) -> list[T]:
        """The replay's items that the original output also has, although perhaps with other content."""
        return [*items[: self._original_counts[key]] for key, items in self._replayed_items.items()]


def replay_steps(engine: Engine, records: Iterable[Record], time: float, *, with_events: bool) -> Record:
    """Return a record of the pending output, with the later of `time` and the last step's time."""
    span_diff, event_diff, faults = OutputDiff[bytes](), OutputDiff[Event](), engine.faults
    for original in records:
        time = max(time, original.time)
        replayed_records = _replay_step(engine, original, with_events)
        if original.step == Step.ACCEPT_REQUEST and (taken := replayed_records[0].taken) != original.taken:
            # `taken` is the complement of `passed`, so the sides are swapped: a span that was held originally and
            # passes now is pending, and one that passed originally is already exported.
            span_diff.add_outputs(original=_index_spans(taken), replayed=_index_spans(original.taken))
        if (released := b"".join(record.released for record in replayed_records)) != original.released:
            span_diff.add_outputs(original=_index_spans(original.released), replayed=_index_spans(released))
        if [record.events for record in replayed_records] != [original.events]:
            event_diff.add_outputs(
                original=_index_events([original], faults), replayed=_index_events(replayed_records, faults)
            )
    pending_spans = span_diff.get_pending_items()
    encoded_events, event_count = encode_events(_select_pending_events(event_diff), faults)
    return Record(
        time=time,
        item_count=sum(map(count_items, pending_spans)),
        event_count=event_count,
        released=b"".join(pending_spans),
        events=encoded_events,
    )


def _replay_step(engine: Engine, original: Record, with_events: bool) -> list[Record]:
    """Repeat a timer step that has less output than the original: another version may do more in one step."""
    step, time, payload = original.step, original.time, original.passed + original.taken
    records: list[Record] = []
    while not records or (
        step == Step.PROCESS_TIMERS
        and engine.next_deadline <= time
        and sum(map(_count_output, records)) < _count_output(original)
    ):
        result = run_step(engine, step, time, payload)
        records.append(build_record(step, time, payload, result, engine.faults, with_events=with_events))
    return records


def _count_output(record: Record) -> int:
    return record.item_count + record.event_count


def _select_pending_events(diff: OutputDiff[Event]) -> list[Event]:
    """Omit changes to the findings of a run whose exported record stands, since they would contradict it."""
    pending_events = diff.get_pending_items()
    settled_keys = _collect_run_keys(diff.get_exported_items()) - _collect_run_keys(pending_events)
    return [
        event
        for event in pending_events
        if not isinstance(event, FindingChanged) or (event.finding.trace_id, event.finding.run_id) not in settled_keys
    ]


def _collect_run_keys(events: list[Event]) -> set[tuple[str, str | None]]:
    """A live finding has no run id while its run's root is unknown."""
    runs = [event.run for event in events if isinstance(event, RunClosed)]
    return {(run.trace_id, run_id) for run in runs for run_id in (run.run_id, None)}


def _index_spans(request: bytes) -> _KeyedItems[bytes]:
    """One request per span, keyed by its ids, so that a span is exported once even if its enrichment differs."""
    keyed_spans: _KeyedItems[bytes] = []
    for chunk in split_request(request, 0):
        scope = get_schema("traces").request.FromString(chunk.payload).resource_spans[0].scope_spans[0]
        keyed_spans.append((b"".join(span.trace_id + span.span_id for span in scope.spans), chunk.payload))
    return keyed_spans


def _index_events(records: list[Record], faults: FaultCounter) -> _KeyedItems[Event]:
    return [(_get_event_key(event), event) for record in records for event in decode_events(record.events, faults)]


def _get_event_key(event: Event) -> Hashable:
    match event:
        case RunClosed(run=run):
            return RunClosed, run.trace_id, run.run_id, run.revision
        case RunWithdrawn():
            return RunWithdrawn, event.trace_id, event.run_id
        case FindingChanged(finding=finding):
            return FindingChanged, finding.id, finding.revision
        case StrayError():
            return StrayError, event.trace_id, event.error.span_id, event.retracted
