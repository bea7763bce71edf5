"""Runs, failures, traces and spans through the API, on both databases."""

import msgspec
import pytest

from collector.records import FallbackRecord
from exporters.triage.store import span_search
from tests.exporters.triage.traces import DAY, HOUR, Trace, build_failing_trace, build_healthy_trace, format_time_ago


def get_ids(records, key="trace_id"):
    return [record[key] for record in records]


def test_run_record_round_trips(triage):
    trace = build_failing_trace()
    triage.store_batches(trace)

    record = msgspec.to_builtins(trace.build_closed_event().run) | dict.fromkeys(["label", "request", "answer"])
    assert triage.get("/runs") == {"items": [record], "next": None}


def test_runs_are_filtered(triage):
    successful, failed_run = (
        build_healthy_trace("news", age=10),
        build_failing_trace(age=20, verdict="failed", root_status="error"),
    )
    guessed = Trace(age=30, guess=True, root_status="missing")
    guessed.add_retry_chain("fetch", "timed out")
    old = build_healthy_trace(age=8 * DAY)
    triage.store_batches(old, failed_run, successful, guessed)

    for query, expected in [
        ({}, [successful, failed_run, guessed]),
        ({"range": "30d"}, [successful, failed_run, guessed, old]),
        ({"verdict": "failed"}, [failed_run]),
        ({"verdict": "recovered", "guess": "true"}, [guessed]),
        ({"status": "warning"}, [guessed]),
        ({"has_errors": "true"}, [failed_run, guessed]),
        ({"has_errors": "false"}, [successful]),
        ({"root_status": "missing"}, [guessed]),
        ({"agent": "news"}, [successful]),
        ({"agent": "news", "has_errors": "true"}, []),
    ]:
        assert get_ids(triage.list_items("/runs", **query)) == [trace.id for trace in expected], query


def test_pagination_is_stable_while_runs_arrive(triage):
    start = build_healthy_trace().build_closed_event().run.start
    traces = [build_healthy_trace(start=start) for _ in range(7)]
    triage.store_batches(*traces)

    first = triage.get("/runs", limit=3)
    triage.store_batches(build_healthy_trace(age=0))
    next_page = triage.get("/runs", limit=4, cursor=first["next"])

    assert sorted(get_ids(first["items"] + next_page["items"])) == [trace.id for trace in traces]
    assert next_page["next"] is None


def test_failures_rank_slow_runs_against_their_own_agent(triage):
    always_slow = [build_healthy_trace("research", duration_ms=ms, slow=True) for ms in (50_000, 60_000, 90_000)]
    spike = build_healthy_trace("chat", duration_ms=3000, slow=True)
    retried, failed_run = Trace("news"), build_failing_trace("news")
    retried.add_retry_chain("fetch", "timed out")
    triage.store_batches(
        *always_slow,
        spike,
        *(build_healthy_trace("chat", duration_ms=ms) for ms in (100, 200, 400)),
        retried,
        failed_run,
    )

    failures = triage.get("/failures", limit=2)

    assert failures["totals"] == {"failed_traces": 1, "retries": 1, "slow_requests": 4}
    assert (get_ids(failures["failed_traces"]), get_ids(failures["retries"])) == ([failed_run.id], [retried.id])
    ranked = [(run["trace_id"], run["agent_median_ms"], run["times_median"]) for run in failures["slow_requests"]]
    assert ranked == [(spike.id, 300, 10), (always_slow[2].id, 60_000, 1.5)]
    next_page = triage.get("/failures", limit=2, cursor=failures["next"])
    assert (get_ids(next_page["slow_requests"]), next_page["next"]) == ([always_slow[1].id, always_slow[0].id], None)


def test_a_trace_has_its_runs_findings_and_spans(triage):
    trace = build_failing_trace()
    triage.store_batches(trace, build_healthy_trace())

    result = triage.get(f"/runs/{trace.id.upper()}")

    root, chat, tool = result["spans"]
    assert get_ids(result["runs"], "run_id") == [root["span_id"]]
    assert [(finding["detector"], finding["status"]) for finding in result["findings"]] == [("faulty_tool", "open")]
    assert [(span["kind"], span["status"]) for span in result["spans"]] == [
        ("agent", "ok"),
        ("model", "ok"),
        ("tool", "error"),
    ]
    assert chat["model"] == {
        "provider": "openai",
        "requested_model": "gpt-4o",
        "response_model": "gpt-4o-2024-08-06",
        "input_tokens": 1200,
        "output_tokens": 80,
        "cache_read_tokens": None,
        "fallback_from": None,
        "cost_usd": 0.0038,
    }
    assert (tool["parent_id"], tool["error"]["class"]) == (root["span_id"], "tool_error")
    assert tool["error"]["stacktrace"].endswith("ValueError: card declined")
    assert triage.get(f"/runs/{trace.id}/spans/{tool['span_id']}") == tool


@pytest.mark.parametrize(
    "path", ["/runs/" + "0" * 32, "/runs/nonsense", "/findings/none", "/incidents/7", "/incidents/x"]
)
def test_unknown_resource_returns_404(sqlite_triage, path):
    assert sqlite_triage.send_request("GET", path).status_and_code == (404, "not_found")


def test_a_long_trace_is_paged_in_order_of_start(triage):
    trace = Trace()
    expected = [trace.root] + [trace.add_tool_call("step") for _ in range(300)]
    trace.spans.reverse()
    triage.store_batches(trace)

    first = triage.get(f"/runs/{trace.id}", limit=200, attributes="false")
    next_page = triage.get(f"/runs/{trace.id}", limit=200, cursor=first["next"])

    assert get_ids(first["spans"] + next_page["spans"], "span_id") == expected
    assert (first["span_count"], next_page["next"]) == (301, None)
    assert "attributes" not in first["spans"][0]


def test_spans_are_found_by_kind_status_and_any_attribute(triage):
    trace = Trace()
    long_value = "x" * 400
    values = {"user": "a=b", "turn": 3, "ratio": 0.5, "cached": True, "tags": ["red", "blue"], "long": long_value}
    tagged_span, chat = trace.add_tool_call("search", values), trace.add_model_call(values={"turn": 4, "note": "a=b"})
    failed = trace.add_tool_call("refund", error="declined")
    triage.store_batches(trace)

    for query, expected in [
        ({}, [failed, chat, tagged_span, trace.root]),
        ({"kind": "tool"}, [failed, tagged_span]),
        ({"status": "error"}, [failed]),
        ({"kind": "tool", "status": "ok"}, [tagged_span]),
        *(
            ({"attribute": text}, [tagged_span])
            for text in ("user=a=b", "turn=3", "ratio=0.5", "cached=true", "tags=blue")
        ),
        ({"attribute": f"long={long_value}"}, [tagged_span]),
        ({"attribute": "triage.error.class=tool_error"}, [failed]),
        ({"attribute": ["service.name=shop", "turn=4"]}, [chat]),
        ({"attribute": ["turn=3", "note=a=b"]}, []),
        ({"attribute": "turn=" + "9" * 30}, []),
        ({"attribute": "user=a"}, []),
    ]:
        assert get_ids(triage.list_items("/spans", **query), "span_id") == expected, query


def test_span_search_resumes_after_the_block_limit(triage, monkeypatch):
    monkeypatch.setattr(span_search, "MAX_BLOCKS_READ", 2)
    traces = [build_healthy_trace(age=100 + number % 5 + number / 10) for number in range(12)]
    triage.store_batches(*traces, *traces[:4], build_healthy_trace(age=2 * DAY))

    result = triage.list_items("/spans", kind="tool", limit=5, range="24h")

    newest_first = sorted((trace.spans[-1] for trace in traces), key=lambda span: -span.start_time_unix_nano)
    assert get_ids(result, "span_id") == [span.span_id.hex() for span in newest_first]


def test_nul_nan_and_future_timestamps_are_stored(triage):
    trace = Trace("a\0" + "é" * 1000, age=-400 * DAY)
    span_id = trace.add_tool_call("b\0", {"nan": float("nan"), "raw": b"\xff", "empty": ""}, error="c\0d")
    trace.add_finding(span_id)
    trace.spans[-1].end_time_unix_nano = 0
    recent = build_healthy_trace(age=-HOUR / 2)
    triage.store_batches(trace, recent)

    span = triage.get(f"/runs/{trace.id}/spans/{span_id}")

    assert (span["duration_ms"], span["attributes"]["nan"], span["attributes"]["raw"]) == (0, "nan", "/w==")
    assert get_ids(triage.list_items("/runs", agent=trace.agent)) == [trace.id]
    assert triage.get("/errors", agent=trace.agent)["groups"][0]["message"] == "c\ufffdd"
    assert len(triage.list_items("/incidents", agent=trace.agent)) == 1
    assert get_ids(triage.list_items("/runs")) == [recent.id, trace.id], "a far-future timestamp must be clamped"


def test_spans_of_an_open_run_are_returned(triage):
    trace = build_healthy_trace()
    triage.ingest_batch(trace.encode_payload())

    result = triage.get(f"/runs/{trace.id}")

    assert (result["runs"], result["span_count"]) == ([], 3)


def test_runs_are_filtered_by_source_detector_fallback_and_interval(triage):
    fallback = FallbackRecord(failed_model="gpt-4o", to="mini", span_ids=[])
    source = {"service": "digest", "service_version": "2", "environment": "test"}
    match = build_failing_trace(age=HOUR * 2, fallbacks=[fallback], **source)
    triage.store_batches(match, build_healthy_trace(service_version="1"), build_healthy_trace(age=HOUR * 4))

    for filters in (
        {"service": "digest"},
        {"version": "2"},
        {"environment": "test"},
        {"detector": "faulty_tool"},
        {"has_fallback": "true"},
        {"from": format_time_ago(HOUR * 3), "to": format_time_ago(HOUR)},
    ):
        assert get_ids(triage.list_items("/runs", **filters)) == [match.id], filters
    assert triage.list_items("/runs", detector="faulty") == triage.list_items("/runs", detector="%") == []
    assert len(triage.list_items("/runs", range="1h")) == 1
    assert set(get_ids(triage.list_items("/spans", to=format_time_ago(HOUR), range="24h"))) > {match.id}
    assert triage.get("/failures", environment="prod")["totals"]["failed_traces"] == 0
