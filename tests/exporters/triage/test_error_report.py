"""The error report and change markers, on both databases."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.exporters.triage.traces import (
    DAY,
    HOUR,
    MINUTE,
    Trace,
    build_failing_trace,
    build_finding,
    build_healthy_trace,
    build_stray_error,
    format_time_ago,
)

CLASSES = ["tool_error", "rate_limit", "timeout", "other"]
AGENTS, MODELS, TOOLS, ENVIRONMENTS = ["support", "news"], ["gpt-4o", "mini"], ["refund", "fetch"], ["prod", "test"]
RANGES = {"24h": 1, "7d": 7, "30d": 30, "90d": 90}


def get_counts(rows, key):
    return {row[key]: row["count"] for row in rows}


def test_identical_messages_from_one_source_are_grouped(triage):
    first, last = build_failing_trace(age=2 * HOUR), build_failing_trace(age=MINUTE)
    triage.store_batches(
        first,
        last,
        build_failing_trace(age=HOUR),
        build_failing_trace("news"),
        build_failing_trace(error="card expired"),
    )

    report = triage.get("/errors")

    top_group = report["groups"][0]
    assert (report["total_errors"], [group["count"] for group in report["groups"]]) == (5, [3, 1, 1])
    assert (top_group["message"], top_group["agent"], top_group["tool"], top_group["class"]) == (
        "card declined",
        "support",
        "refund",
        "tool_error",
    )
    assert (top_group["first_seen"], top_group["last_seen"]) == (first.errors[0].time, last.errors[0].time)
    assert (top_group["sample_trace_id"], top_group["sample_span_id"]) == (last.id, last.errors[0].span_id)
    assert get_counts(report["by_agent"], "agent") == {"support": 4, "news": 1}
    assert get_counts(report["by_tool"], "tool") == {"refund": 5}


def test_groups_outside_the_page_are_summed_as_other(triage):
    triage.store_batches(
        *(build_stray_error(f"error {name}") for name, size in (("x", 1), ("y", 2), ("z", 3)) for _ in range(size))
    )

    first = triage.get("/errors", limit=2)
    second = triage.get("/errors", limit=2, cursor=first["next"])

    assert get_counts(first["groups"], "message") == {"error z": 3, "error y": 2, None: 1}
    assert (first["groups"][-1]["id"], first["total_groups"]) == ("other", 3)
    assert (get_counts(second["groups"], "message"), second["next"]) == ({"error x": 1, None: 5}, None)


def test_only_new_keeps_groups_first_seen_in_the_range(triage):
    triage.store_batches(
        build_stray_error("chronic", age=3 * DAY), build_stray_error("chronic"), build_stray_error("fresh")
    )

    all_errors, new_errors = triage.get("/errors", range="24h"), triage.get("/errors", range="24h", only_new="true")

    assert {group["message"]: group["new"] for group in all_errors["groups"]} == {"chronic": False, "fresh": True}
    assert (get_counts(new_errors["groups"], "message"), new_errors["total_errors"]) == ({"fresh": 1}, 1)


def test_model_error_rate_requires_11_calls(triage):
    trace = Trace(age=3 * HOUR)
    for model, calls in (("busy", 11), ("rare", 10)):
        trace.add_model_call(model, error="429")
        for _ in range(calls - 1):
            trace.add_model_call(model)
    triage.store_batches(trace)

    assert triage.get("/errors")["by_model"] == [{"model": "busy", "count": 1, "calls": 11, "rate": 1 / 11}]
    assert triage.get("/errors", **{"from": format_time_ago(3 * HOUR + 2 * MINUTE)})["by_model"][0]["calls"] == 11
    assert triage.get("/errors", **{"from": format_time_ago(3 * HOUR - 2 * MINUTE)})["by_model"] == []


def test_rate_limit_heatmap_applies_utc_offset(triage):
    rate_limit_event = build_stray_error(error_class="rate_limit", age=DAY)
    triage.store_batches(rate_limit_event, build_stray_error(age=DAY))

    for offset in (0, -480, 780):
        local = datetime.fromisoformat(rate_limit_event.error.time) + timedelta(minutes=offset)
        heatmap = triage.get("/errors", utc_offset=offset)["rate_limit_heatmap"]
        assert heatmap == [{"weekday": local.weekday(), "hour": local.hour, "count": 1}]


def test_change_markers_come_from_the_api_and_from_new_versions(triage):
    time = format_time_ago(HOUR)
    manual_change = triage.with_role("operator").post("/changes", kind="prompt", title="Shorter prompt", time=time)
    versions = [
        build_healthy_trace(service_version=version, age=age) for version, age in (("1", 30), ("2", 20), ("1", 10))
    ]
    triage.store_batches(*versions, *versions)

    changes = triage.get("/errors")["changes"]

    assert changes[0] == manual_change
    assert [(change["kind"], change["title"], change["time"], change["actor"]) for change in changes] == [
        ("prompt", "Shorter prompt", time, "operator"),
        ("deploy", "shop 2 in prod", versions[1].build_closed_event().run.start, "spantriage"),
    ]


def test_facets_list_filter_values(triage):
    triage.store_batches(
        build_healthy_trace("news"),
        Trace("silent", service_version="1.2"),
        build_stray_error(model="mini", environment="test"),
        build_stray_error(model="old", age=9 * DAY),
    )

    facets = triage.get("/facets")

    assert {"stuck_loop", "failure_surge"} <= set(facets.pop("detectors"))
    assert facets == {
        "services": ["shop"],
        "versions": ["1.2"],
        "agents": ["news", "silent", "support"],
        "models": ["gpt-4o", "mini"],
        "environments": ["prod", "test"],
    }


FILTERS = st.fixed_dictionaries(
    {},
    optional={
        "class": st.sampled_from(CLASSES),
        "agent": st.sampled_from(AGENTS),
        "model": st.sampled_from(MODELS),
        "tool": st.sampled_from(TOOLS),
        "environment": st.sampled_from(ENVIRONMENTS),
        "range": st.sampled_from(list(RANGES)),
        "from": st.integers(30 * HOUR, 50 * DAY),
        "to": st.integers(0, 30 * HOUR),
        "only_new": st.sampled_from(["true", "false"]),
        "utc_offset": st.sampled_from([-210, 0, 345]),
        "limit": st.integers(1, 60),
    },
)


def test_aggregates_have_the_same_total_for_any_filter(triage):
    """The total is also compared with a direct count of the events."""
    rng = Random(5)
    now = datetime.now(UTC)
    events = [
        build_stray_error(
            f"message {'x' * int(rng.expovariate(0.7))}",
            # Offset by half an hour, so that no error crosses a range boundary during the test.
            age=int(rng.expovariate(1 / 200)) * HOUR + HOUR / 2,
            error_class=rng.choice(CLASSES),
            agent=rng.choice(AGENTS),
            model=rng.choice([*MODELS, None]),
            tool=rng.choice([*TOOLS, None]),
            environment=rng.choice([*ENVIRONMENTS, None]),
        )
        for _ in range(1500)
    ]
    triage.store_batches(*events, *events[::3])
    errors = [(datetime.fromisoformat(event.error.time), event.error, event.environment) for event in events]

    def get_group_key(error):
        return error.agent, error.model, error.tool, error.message

    @settings(max_examples=80, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(FILTERS)
    def check_report(filters):
        bounds = {
            key: now.replace(microsecond=0) - timedelta(seconds=filters[key]) for key in ("from", "to") & filters.keys()
        }
        end = bounds.get("to", now)
        start = bounds.get("from", end - timedelta(days=RANGES[filters.get("range", "7d")]))
        excluded_groups = {
            get_group_key(error) for time, error, _ in errors if time < start and filters.get("only_new") == "true"
        }
        expected = Counter(
            error.error_class
            for time, error, environment in errors
            if start <= time < end
            and get_group_key(error) not in excluded_groups
            and filters.get("environment", environment) == environment
            and filters.get("class", error.error_class) == error.error_class
            and all(filters[key] == getattr(error, key) for key in ("agent", "model", "tool") & filters.keys())
        )

        report = triage.get("/errors", **filters | {key: bound.isoformat() for key, bound in bounds.items()})

        assert report["total_errors"] == expected.total()
        assert get_counts(report["by_class"], "class") == expected
        assert sum((Counter(hour["by_class"]) for hour in report["timeline"]), Counter()) == expected
        for part in ("groups", "timeline", "by_agent"):
            assert sum(row["count"] for row in report[part]) == expected.total(), part
        assert sum(cell["count"] for cell in report["rate_limit_heatmap"]) == expected["rate_limit"]
        assert len(report["groups"]) == min(report["total_groups"], filters.get("limit", 50) + 1)

    check_report()


def test_failed_and_answered_calls_count_under_the_requested_model(triage):
    trace = Trace()
    for index in range(20):
        trace.add_model_call(error="429" if index < 2 else None)
    for call in trace.calls[1:]:
        call.requested_model, call.model = "gpt-4o", "gpt-4o-2024-08-06"
    trace.errors[1].model = "gpt-4o-2024-08-06"
    triage.store_batches(trace)

    assert triage.get("/errors")["by_model"] == [{"model": "gpt-4o", "count": 2, "calls": 20, "rate": 0.1}]


def test_first_seen_is_not_limited_to_the_range(triage):
    first, last = build_stray_error(age=3 * DAY), build_stray_error()
    triage.store_batches(first, last)

    (group,) = triage.get("/errors", range="1h")["groups"]

    assert (group["count"], group["first_seen"], group["last_seen"]) == (1, first.error.time, last.error.time)


@pytest.mark.parametrize("utc_offset", [330, 345, -210])
def test_timeline_hours_are_local_and_agree_with_their_drill_down(triage, utc_offset):
    ages = [index * 7 * MINUTE for index in range(1, 30)]
    triage.store_batches(*(build_stray_error(age=age) for age in ages), *(build_finding(age=age) for age in ages))

    error_hours = triage.get("/errors", utc_offset=utc_offset)["timeline"]
    finding_hours = triage.get("/findings/summary", utc_offset=utc_offset)["timeline"]

    for hour, finding_hour in zip(error_hours, finding_hours, strict=True):
        start = datetime.fromisoformat(hour["time"])
        interval = {"from": hour["time"], "to": (start + timedelta(hours=1)).isoformat()}
        assert ((start + timedelta(minutes=utc_offset)).minute, finding_hour["time"]) == (0, hour["time"])
        assert triage.get("/errors", **interval)["total_errors"] == hour["count"]
        assert len(triage.list_items("/findings", **interval)) == finding_hour["by_detector"]["stuck_loop"]
    assert sum(hour["count"] for hour in error_hours) == 29


def test_markers_follow_the_agent_and_environment_filters(triage):
    triage.post("/changes", kind="config", title="global", time=format_time_ago(HOUR))
    for agent, service, environment in (("support", "shop", "prod"), ("news", "digest", "test")):
        for version in "12":
            triage.store_batches(Trace(agent, service=service, environment=environment, service_version=version))

    def list_titles(**filters):
        return [change["title"] for change in triage.get("/errors", **filters)["changes"]]

    assert list_titles() == ["global", "shop 2 in prod", "digest 2 in test"]
    assert list_titles(agent="news") == list_titles(environment="test") == ["global", "digest 2 in test"]


def test_marker_can_be_corrected_and_deleted(triage):
    marker = triage.post("/changes", kind="deploy", title="v2")
    path, time = f"/changes/{marker['id']}", format_time_ago(HOUR)

    corrected = triage.patch(path, title="v3", time=time)

    assert triage.get("/changes")["items"] == [corrected] == [marker | {"title": "v3", "time": time}]
    assert (triage.delete(path), triage.get("/changes")["items"]) == (corrected, [])
    actions = [entry["action"] for entry in triage.list_items("/audit")]
    assert actions == ["change.delete", "change.update", "change.create"]
