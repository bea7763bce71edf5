"""Transcripts and the search for runs, on both databases."""

import pytest

from collector.records import TextSources
from collector.transcripts import span_text
from exporters.triage.store import retention, run_search, search_index, tasks, timestamps
from tests.exporters.triage.harness import dump_store
from tests.exporters.triage.traces import DAY, Trace, build_failing_trace, encode_logged_exchange


@pytest.fixture(autouse=True)
def disable_task_delays(monkeypatch):
    monkeypatch.setattr(tasks, "INITIAL_DELAY_MS", 0)


def build_exchange(request, answer, **options):
    trace = Trace(**options)
    trace.add_exchange(request, answer)
    return trace


def search_runs(triage, text, **filters):
    search_index.index_due_runs(triage.database)
    return [run["trace_id"] for run in triage.list_items("/runs", q=text, **filters)]


def test_trace_id_is_found_in_any_notation_and_outside_the_range(triage):
    trace, short = Trace(age=20 * DAY), Trace()
    trace.id, short.id = "4bf92f3577b34da6a3ce929d0e0e4736", "000000000000000009f067aa0ba902b7"
    triage.store_batches(trace, short, Trace())

    for text in (
        "4bf92f3577b34da6",
        " 4BF92F3577B34DA6A3CE929D0E0E4736 ",
        "4bf92f35-77b3-4da6-a3ce-929d0e0e4736",
        "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
        "0x4bf92f3577b34da6a3ce929d0e0e4736",
        "1-4bf92f35-77b34da6a3ce929d0e0e4736",
    ):
        assert search_runs(triage, text) == [trace.id], text
    assert (search_runs(triage, "9f067aa0ba902b7"), search_runs(triage, "4bf92f3577b34da7")) == ([short.id], [])


@pytest.mark.parametrize("max_lookups", [1000, 0], ids=["few matches", "many matches"])
def test_conversation_user_and_words_are_found(triage, monkeypatch, max_lookups):
    monkeypatch.setattr(run_search, "MAX_LOOKED_UP_RUNS", max_lookups)
    conversation_id = "0b0e7a52-abcd-4e0f-9d55-3f1c2a7b8e90"
    english = build_exchange(
        "Where is order ORD-1234?", "Refunds take 5 days.", conversation_id=conversation_id, age=10
    )
    french = build_exchange("Ma commande est ÉGARÉE", "Order not found", user_id="u@example.com", age=20)
    japanese = build_exchange("注文の返金をお願いします", "Done", agent="news")
    triage.store_batches(english, french, japanese)

    for text, expected in {
        conversation_id: [english],
        "u@example.com": [french],
        "ORDER": [english, french],
        "order refund": [english],
        "ord-1234": [english],
        "egaree": [french],
        "返金": [japanese],
        "返金をお願い": [japanese],
        "order tangerine": [],
        "\"order' * (found) -:& \0": [french],
        "?!": [],
    }.items():
        assert search_runs(triage, text) == [trace.id for trace in expected], text
    assert search_runs(triage, "order", agent="news") == []
    assert triage.get("/conversations")["items"][0]["request"] == "Where is order ORD-1234?"


def test_index_follows_revisions_and_expires_with_the_spans(triage, monkeypatch):
    trace = build_exchange("Find my parcel", "Searching")
    triage.store_batches(trace)
    assert search_runs(triage, "searching") == [trace.id]

    trace.add_exchange("Find my parcel", "Delivered")
    triage.ingest_batch(trace.encode_payload(), [trace.build_closed_event(revision=2)])
    assert (search_runs(triage, "searching"), search_runs(triage, "delivered")) == ([], [trace.id])

    later = timestamps.get_current_time() + 2 * timestamps.HOUR_MS
    monkeypatch.setattr(timestamps, "get_current_time", lambda: later)
    limits = retention.Limits(
        max_span_age_ms=timestamps.HOUR_MS, max_record_age_ms=timestamps.DAY_MS, max_bytes=1 << 30
    )
    retention.enforce_limits(triage.database, limits)
    assert (search_runs(triage, "delivered"), "parcel" in dump_store(triage)) == ([], False)
    assert triage.get(f"/runs/{trace.id}/transcript")["transcripts"] == []


def test_content_in_late_log_records_reaches_the_transcript_and_the_index(triage):
    trace = build_failing_trace()
    span_id = trace.add_model_call()
    triage.store_batches(trace)
    assert search_runs(triage, "kettle") == []

    triage.ingest_batch(
        encode_logged_exchange(trace.id, trace.calls[0].span_id, "Refund the kettle", ""), signal="logs"
    )
    triage.ingest_batch(encode_logged_exchange(trace.id, span_id, "Refund the kettle", "It failed."), signal="logs")

    response = triage.get(f"/runs/{trace.id}/transcript")
    (transcript,) = response["transcripts"]
    assert (transcript["request"], transcript["answer"]) == ("Refund the kettle", "It failed.")
    (failed_step,) = [step for step in transcript["steps"] if step["error"]]
    assert [failed_step["span_id"]] == response["findings"][0]["evidence"]["span_ids"]
    assert search_runs(triage, "kettle failed") == [trace.id]
    assert "unrelated" not in dump_store(triage)
    assert len(triage.list_items("/spans", **{"from": "1970-01-01T00:00:00Z"})) == 4


def test_run_is_indexed_in_the_transaction_that_stores_it(triage):
    trace = build_exchange("Find my parcel", "Delivered")
    event = trace.build_closed_event()
    event.text_sources = TextSources([event.run.run_id], trace.calls[0].span_id)

    triage.ingest_batch(trace.encode_payload(), [event])

    assert [run["answer"] for run in triage.list_items("/runs", q="parcel")] == ["Delivered"]


def test_text_that_a_database_rejects_is_replaced(triage, monkeypatch):
    trace = build_exchange("", "Done")
    event = trace.build_closed_event()
    event.text_sources = TextSources([event.run.run_id], None)
    monkeypatch.setattr(span_text, "read_prompt", lambda _: 'Find \ud800 my \0 "parcel"')

    triage.ingest_batch(trace.encode_payload(), [event])

    assert [run["request"] for run in triage.list_items("/runs", q="parcel")] == ['Find ? my \ufffd "parcel"']


def test_unreadable_run_affects_neither_its_batch_nor_the_indexing_of_others(sqlite_triage, monkeypatch, caplog):
    readable, unreadable = build_exchange("Find my parcel", "Done"), build_exchange("Poison parcel", "Done")
    event = unreadable.build_closed_event()
    event.text_sources = TextSources([event.run.run_id], None)
    read_prompt = span_text.read_prompt
    monkeypatch.setattr(span_text, "read_prompt", lambda span: int(span) if b"Poison" in span else read_prompt(span))

    payload = readable.encode_payload() + unreadable.encode_payload()
    sqlite_triage.ingest_batch(payload, [readable.build_closed_event(), event])

    assert search_runs(sqlite_triage, "parcel") == [readable.id]
    assert len(sqlite_triage.list_items("/runs")) == 2
    assert caplog.messages == [f"cannot index the text of trace {unreadable.id}: ValueError"]


def test_store_content_false_keeps_text_out_of_transcripts_and_the_index(triage):
    trace = build_exchange("Refund the kettle", "The kettle is refunded.")
    logs = encode_logged_exchange(trace.id, trace.calls[0].span_id, "kettle", "kettle")

    triage.store_batches(trace, store_content=False)
    triage.ingest_batch(logs, signal="logs", store_content=False)

    (transcript,) = triage.get(f"/runs/{trace.id}/transcript")["transcripts"]
    assert (transcript["request"], transcript["answer"], search_runs(triage, "kettle")) == (None, None, [])
    assert "kettle" not in dump_store(triage)
