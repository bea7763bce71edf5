"""Agent statistics and releases, on both databases."""

from datetime import datetime

import pytest
from sqlalchemy import delete

from exporters.triage.store import schema
from tests.exporters.triage.traces import DAY, HOUR, Trace


def build_runs(count, failed_count, *, error="card declined", **options):
    traces = [Trace(**options) for _ in range(count)]
    for trace in traces[:failed_count]:
        trace.add_tool_call("refund", error=error)
    return traces


def test_agent_statistics_survive_the_eviction_of_healthy_runs(triage):
    traces = [Trace(duration_ms=100.0 * number, cost_usd=0.5, age=number * HOUR) for number in range(1, 101)]
    for trace in traces[:10]:
        trace.add_tool_call("refund", error="card declined")
    triage.store_traces([*traces, Trace("news", environment="test"), Trace(age=8 * DAY)])
    with triage.database.begin_write() as connection:
        connection.execute(delete(schema.runs).where(schema.runs.c.healthy))

    support, news = triage.get("/agents")["items"]

    assert support == {
        "agent": "support",
        "runs": 100,
        "failed": 10,
        "failed_share": 0.1,
        "cost_usd": 50.0,
        "failed_cost_usd": 5.0,
        "p50_ms": pytest.approx(5000, rel=0.1),
        "p95_ms": pytest.approx(9500, rel=0.1),
    }
    assert triage.get("/agents", environment="test")["items"] == [news]


@pytest.mark.parametrize(("time_range", "interval", "seconds"), [("7d", "hour", HOUR), ("30d", "day", DAY)])
def test_timeline_buckets_agree_with_their_runs(triage, time_range, interval, seconds):
    triage.store_traces([*build_runs(2, 1, age=index * 5 * HOUR) for index in range(1, 12)] + [Trace("news")])

    timeline = triage.get("/agents/timeline", agent="support", range=time_range, utc_offset=330)

    assert (timeline["interval"], sum(item["runs"] for item in timeline["items"])) == (interval, 22)
    for item in timeline["items"]:
        runs = triage.list_items("/runs", agent="support", **{"from": item["from"], "to": item["to"]})
        assert (item["runs"], item["failed_share"]) == (len(runs), 0.5)
        assert (datetime.fromisoformat(item["to"]) - datetime.fromisoformat(item["from"])).total_seconds() == seconds


def test_each_release_is_compared_with_the_previous_one(triage):
    releases = [("9", 100, 5), ("10", 100, 8), ("11", 100, 30), ("12", 100, 4), ("13", 10, 6)]
    for index, (version, count, failed_count) in enumerate(releases):
        error = "prompt is too long" if version == "11" else "card declined"
        triage.store_traces(build_runs(count, failed_count, error=error, service_version=version, age=100 - index * 10))
    triage.store_traces([*build_runs(1, 0, agent="news", service_version="2", age=9 * DAY), Trace()])

    items = triage.get("/releases")["items"]

    assert [
        (item["version"], item["previous_version"], item["change"], item["new_error_groups"]) for item in items
    ] == [
        ("13", "12", "unknown", 0),
        ("12", "11", "better", 0),
        ("11", "10", "worse", 1),
        ("10", "9", "unchanged", 0),
        ("9", None, "unknown", 1),
    ]
    assert (items[2]["failed_share"], items[2]["previous_failed_share"]) == (0.3, 0.08)
    assert [item["version"] for item in triage.get("/releases", range="30d", agent="news")["items"]] == ["2"]
