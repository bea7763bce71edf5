"""The text that the search index reads through `text_sources` is that of the full transcript."""

import pytest
from msgspec import json

from collector.records import RunClosed
from collector.testing import Timeline, agent, chat, request_of, spans_of
from collector.transcripts import build_transcripts
from exporters.triage.store import text_reader
from tests.support.scenarios import PRODUCERS, SETUPS, build_payload, load_scenarios


def close_runs(payload):
    return [event for event in Timeline().send(payload).finish().events if isinstance(event, RunClosed)]


def read_texts(triage, payload, events):
    triage.ingest_batch(payload, events)
    with triage.database.begin_read() as connection:
        return text_reader.read_run_texts(connection, events)


@pytest.mark.parametrize("setup", [*SETUPS, *(f"producers/{name}" for name in PRODUCERS)])
def test_text_sources_give_the_transcript_text_without_assembly(sqlite_triage, monkeypatch, setup):
    payload = b"".join(build_payload(setup, scenario, "traces") for scenario in load_scenarios(setup))
    expected = {(item.trace_id, item.run_id): (item.request, item.answer) for item in build_transcripts([payload])}
    monkeypatch.delattr(text_reader, "_assemble_runs")

    assert read_texts(sqlite_triage, payload, close_runs(payload)) == expected


def test_long_answer_is_read_whole_and_masked_and_is_in_no_event(triage):
    filler = "Kettle. " * 400
    payload = request_of(spans_of(agent(chat(f"{filler}password=Hunter3r2xK9 {filler}"))))
    events = close_runs(payload)

    (text,) = read_texts(triage, payload, events).values()

    assert text.answer == f"{filler}password=[REDACTED] {filler}"
    assert b"Kettle" not in json.encode(events)


def test_run_is_assembled_if_a_source_span_is_not_stored(triage):
    spans = spans_of(agent(chat("Done.")))
    events = close_runs(request_of(spans))
    events[0].text_sources.request_span_ids.append("ab" * 8)

    assert list(read_texts(triage, request_of(spans), events).values()) == [(None, "Done.")]
