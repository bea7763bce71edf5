"""Error fingerprints, the limit on agent names, and mutes."""

from random import Random
from uuid import UUID

import pytest

from exporters.triage.store import timestamps
from exporters.triage.store.fingerprints import fingerprint_message
from tests.exporters.triage.traces import HOUR, build_failing_trace, build_finding, build_stray_error, format_time_ago

EQUIVALENT_MESSAGES = {
    "numbers": ("Limit 30000, Used 29012. Try again in 1.2s.", "Limit 30000, Used 7. Try again in 6m0s."),
    "UUIDs": ("no order 0b0e7a52-abcd-4e0f-9d55-3f1c2a7b8e90", "no order f47ac10b-58cc-4372-a567-0e02b2c3d479"),
    "prefixed ids": ("request req_011CXabQ failed", "request req_QkzPwLmNoTrsUv failed"),
    "ISO times": ("expired at 2027-01-04T10:00:00Z", "expired at 2027-01-05 23:59:01.120+02:00"),
    "HTTP dates": ("retry after Mon, 04 Jan 2027 10:00:00 GMT", "retry after Tue, 2 Feb 2027 09:30:00 GMT"),
    "IP addresses": ("cannot reach 10.0.0.7:443", "cannot reach fe80::a:1"),
    "URLs": ("GET https://a.example/items/one timed out", "GET https://b.example/?q=two timed out"),
    "e-mail addresses": ("unknown user a@example.com", "unknown user b.c@example.org"),
    "Japanese": ("注文12が見つかりません", "注文3456が見つかりません"),
    "truncation": tuple(f"used {count} tokens{' of the quota' * 20}"[:200] for count in (5, 50_000)),
}
DISTINCT_MESSAGES = {
    "another word": ("card declined", "card expired"),
    "another exception": ("ConnectionRefusedError: 1", "ConnectionResetError: 1"),
    "another key": ("KeyError: 'email'", "KeyError: 'amount'"),
    "another module": ("cannot import app.tools", "cannot import app.models"),
    "Japanese": ("注文12が見つかりません", "顧客12が見つかりません"),
}


@pytest.mark.parametrize(("first", "second"), EQUIVALENT_MESSAGES.values(), ids=EQUIVALENT_MESSAGES.keys())
def test_variable_parts_do_not_change_the_fingerprint(first, second):
    assert fingerprint_message(first) == fingerprint_message(second)


@pytest.mark.parametrize(("first", "second"), DISTINCT_MESSAGES.values(), ids=DISTINCT_MESSAGES.keys())
def test_other_differences_change_the_fingerprint(first, second):
    assert fingerprint_message(first) != fingerprint_message(second)


def test_5000_errors_that_differ_in_numbers_form_one_group(sqlite_triage):
    messages = [f"Rate limit: used {index * 7}, try again in {index}ms" for index in range(5000)]
    sqlite_triage.store_batches(*map(build_stray_error, messages))

    (group,) = sqlite_triage.get("/errors")["groups"]
    assert (group["count"], group["message"] in messages) == (5000, True)


def test_names_with_ids_share_one_incident_and_leave_room_for_real_agents(triage):
    rng = Random(1)
    names = [f"worker-{UUID(int=rng.getrandbits(128))}" for _ in range(3000)]
    for start in range(0, 3000, 1000):
        triage.store_batches(*(build_finding(agent=name) for name in names[start : start + 1000]))
    triage.store_batches(
        build_failing_trace("billing"), build_failing_trace("worker-77"), build_finding(agent=names[0])
    )

    counts = {item["agent"]: item["finding_count"] for item in triage.list_items("/incidents", detector="stuck_loop")}
    assert counts == dict.fromkeys(names[:10], 1) | {names[0]: 2, "worker-*": 2990}
    assert [(run["agent"], run["name"]) for run in triage.list_items("/runs")] == [
        ("worker-*", "invoke_agent worker-77"),
        ("billing", "invoke_agent billing"),
    ]


def test_names_beyond_max_agents_share_one_name_until_others_are_inactive(triage, monkeypatch):
    triage.store_batches(*(build_failing_trace(name) for name in ("a", "b", "c", "d", "a")), max_agents=2)
    counts = {item["agent"]: item["runs"] for item in triage.get("/agents")["items"]}
    later = timestamps.get_current_time() + 8 * timestamps.DAY_MS
    monkeypatch.setattr(timestamps, "get_current_time", lambda: later)
    triage.store_batches(build_failing_trace("e"), max_agents=2)

    assert counts == {"a": 2, "b": 1, "(other)": 2}
    assert triage.list_items("/runs", range="30d")[0]["agent"] == "e"


def test_muted_finding_is_stored_without_an_incident(triage):
    triage.store_batches(build_failing_trace())
    body = {"agent": " Support ", "detector": "Stuck loop", "tool": "search_orders", "reason": "known"}
    mute, repeated = (triage.with_role("operator").post("/mutes", **body) for _ in range(2))
    triage.store_batches(
        build_finding("muted"),
        build_finding("live", agent="shop", run_id=None, live=True),
        build_finding("other-agent", agent="news"),
        build_finding("other-tool", tool="lookup"),
    )

    assert triage.get("/mutes")["items"] == [mute] == [repeated]
    assert triage.delete(f"/mutes/{mute['id']}") == mute
    triage.store_batches(build_finding("after"))
    findings = {item["id"]: item for item in triage.list_items("/findings", detector="stuck_loop")}
    assert {id for id, item in findings.items() if item["muted"]} == {"muted", "live"}
    assert {id for id, item in findings.items() if item["incident_id"]} == {"other-agent", "other-tool", "after"}
    actions = [entry["action"] for entry in triage.list_items("/audit")]
    assert [action for action in actions if action.startswith("mute")] == ["mute.delete", "mute.create"]


def test_mute_ends_at_its_until_time(sqlite_triage, monkeypatch):
    assert sqlite_triage.send_request("POST", "/mutes", {"until": format_time_ago(1)}).status == 400
    sqlite_triage.post("/mutes", until=format_time_ago(-HOUR))
    sqlite_triage.store_batches(build_finding())
    assert sqlite_triage.list_items("/incidents") == []

    later = timestamps.get_current_time() + 2 * timestamps.HOUR_MS
    monkeypatch.setattr(timestamps, "get_current_time", lambda: later)
    sqlite_triage.store_batches(build_finding())

    assert (len(sqlite_triage.list_items("/incidents")), sqlite_triage.list_items("/mutes")) == (1, [])
