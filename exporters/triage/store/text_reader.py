"""Reads the request and the answer of closed runs from the stored spans and log records."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection

from collector.records import RunClosed, TextSources
from exporters.triage.store import trace_data
from exporters.triage.store.trace_data import SpanKey, StoredItem, TraceData
lazy from collector.transcripts import span_text
lazy from collector.transcripts.builder import build_transcripts

type RunKey = tuple[str, str]


class RunText(NamedTuple):
    request: str | None
    answer: str | None


def get_run_key(event: RunClosed) -> RunKey:
    return event.run.trace_id, event.run.run_id


def read_run_texts(connection: Connection, events: Sequence[RunClosed]) -> dict[RunKey, RunText]:
    """Like `read_source_texts`, but assemble the runs that it omits."""
    texts = read_source_texts(connection, events)
    events_to_assemble = [event for event in events if get_run_key(event) not in texts]
    return _assemble_runs(connection, events_to_assemble) | texts if events_to_assemble else texts


def read_source_texts(connection: Connection, events: Sequence[RunClosed]) -> dict[RunKey, RunText]:
    """Decode only the spans that `text_sources` names. Omit a run if one is missing or its trace has log records."""
    keys = {(event.run.trace_id, span_id) for event in events for span_id in _list_span_ids(event.text_sources)}
    spans, trace_ids_with_logs = trace_data.find_spans(connection, {event.run.trace_id for event in events}, keys)
    omitted_trace_ids = trace_ids_with_logs | {trace_id for trace_id, _ in keys - spans.keys()}
    texts = {}
    for event in events:
        if event.text_sources is not None and event.run.trace_id not in omitted_trace_ids:
            # An unreadable span must not reject its batch. The background task reads the run again.
            with suppress(Exception):
                texts[get_run_key(event)] = _read_sources(event.run.trace_id, event.text_sources, spans)
    return texts


def _list_span_ids(sources: TextSources | None) -> list[str]:
    if sources is None:
        return []
    return [*sources.request_span_ids, sources.answer_span_id] if sources.answer_span_id else sources.request_span_ids


def _read_sources(trace_id: str, sources: TextSources, spans: dict[SpanKey, StoredItem]) -> RunText:
    request = answer = None
    for span_id in sources.request_span_ids:
        if request := span_text.read_prompt(spans[trace_id, span_id].encoded):
            break
    if sources.answer_span_id:
        span = spans[trace_id, sources.answer_span_id]
        answer = span_text.read_reply(span.envelope, span.encoded)
    return RunText(request, answer)


def _assemble_runs(connection: Connection, events: Sequence[RunClosed]) -> dict[RunKey, RunText]:
    """Decode only each run's root and its first and last model call, unless they have only a part of the text."""
    traces = trace_data.load_traces(connection, {event.run.trace_id for event in events})
    span_ids = {
        bytes.fromhex(span_id)
        for event in events
        for span_id in (event.run.run_id, *(call.span_id for call in event.model_calls[:1] + event.model_calls[-1:]))
    }
    texts = _assemble_traces(
        [TraceData([span for span in trace.spans if span.span_id in span_ids], trace.logs) for trace in traces.values()]
    )
    incomplete_ids = {event.run.trace_id for event in events if _needs_all_spans(texts.get(get_run_key(event)))}
    return texts | _assemble_traces([traces[trace_id] for trace_id in incomplete_ids])


def _needs_all_spans(text: RunText | None) -> bool:
    return text is None or (text.request is None) != (text.answer is None)


def _assemble_traces(traces: Sequence[TraceData]) -> dict[RunKey, RunText]:
    spans = trace_data.encode_items([*trace.spans for trace in traces])
    logs = trace_data.encode_items([*trace.logs for trace in traces])
    transcripts = build_transcripts([spans], [logs], with_steps=False)
    return {(item.trace_id, item.run_id): RunText(item.request, item.answer) for item in transcripts}
