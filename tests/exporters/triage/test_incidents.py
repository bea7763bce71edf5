"""Findings, incidents and the audit log, on both databases."""

import pytest
from msgspec import structs

from exporters.triage.store import incident_actions, timestamps
from tests.exporters.triage.traces import DAY, build_finding


def get_statuses(triage):
    return {finding["id"]: finding["status"] for finding in triage.list_items("/findings", status="all")}


def get_history(incident):
    return [(event["actor"], event["action"], event["note"]) for event in reversed(incident["events"])]


def test_findings_are_filtered_and_counted(triage):
    triage.store_batches(
        build_finding("loop", age=1),
        build_finding("tool", age=2, detector="faulty_tool", tool="refund", severity="low", agent="billing"),
        build_finding("count", age=3, detector="summary_mismatch", tool=None, severity="medium"),
        build_finding("noise", age=4),
        build_finding("old", age=8 * DAY),
    )
    updated = triage.with_role("operator").patch("/findings/noise", status="dismissed")

    assert (updated["id"], updated["status"]) == ("noise", "dismissed")
    for query, expected in [
        ({}, ["loop", "tool", "count"]),
        ({"status": "all", "range": "30d", "limit": 2}, ["loop", "tool", "count", "noise", "old"]),
        ({"status": "dismissed"}, ["noise"]),
        ({"status": "resolved"}, []),
        *(
            ({key: value}, ["tool"])
            for key, value in {"detector": "faulty_tool", "agent": "billing", "tool": "refund"}.items()
        ),
    ]:
        assert [finding["id"] for finding in triage.list_items("/findings", **query)] == expected, query
    summary = triage.get("/findings/summary")
    assert summary["by_detector"] == {"stuck_loop": 1, "faulty_tool": 1}
    assert [(row["severity"], row["count"], row["in_incidents"]) for row in summary["open_by_severity"]] == [
        ("high", 1, 1),
        ("medium", 1, 0),
        ("low", 1, 1),
    ]
    assert [(row["tool"], row["worst_severity"]) for row in summary["by_tool"]] == [
        ("refund", "low"),
        ("search_orders", "high"),
    ]
    (entry,) = triage.list_items("/audit", action="finding.status")
    assert [entry[key] for key in ("actor", "target", "before", "after")] == ["operator", "noise", "open", "dismissed"]


def test_uncounted_finding_is_stored_without_an_incident(sqlite_triage):
    sqlite_triage.store_batches(structs.replace(build_finding("a", detector="uninstalled"), counted=False))

    assert sqlite_triage.get("/findings/a")["incident_id"] is None
    assert sqlite_triage.list_items("/incidents") == []


def test_findings_are_grouped_by_agent_and_detector(triage):
    triage.store_batches(
        build_finding(), build_finding(), build_finding(agent="news"), build_finding(detector="summary_mismatch")
    )
    triage.post("/incidents/1/acknowledge")
    triage.store_batches(build_finding())

    assert [(item["title"], item["status"], item["finding_count"]) for item in triage.list_items("/incidents")] == [
        ("stuck_loop in news", "open", 1),
        ("stuck_loop in support", "acknowledged", 3),
    ]


def test_incident_severity_is_the_maximum_and_never_decreases(triage):
    severities = []
    for id, revision, severity in [
        ("a", 1, "low"),
        ("b", 1, "medium"),
        ("a", 2, "high"),
        ("a", 3, "low"),
        ("c", 1, "low"),
    ]:
        triage.store_batches(build_finding(id, revision=revision, severity=severity))
        severities.append(triage.get("/incidents/1")["severity"])

    assert severities == ["low", "medium", "high", "high", "high"]
    assert triage.get("/findings/a")["severity"] == "low"
    assert [(item["before"], item["after"]) for item in triage.list_items("/audit", action="incident.severity")] == [
        ("medium", "high"),
        ("low", "medium"),
    ]


@pytest.mark.parametrize("status", ["resolved", "dismissed"])
def test_updated_finding_reopens_neither_itself_nor_its_incident(triage, status):
    triage.store_batches(build_finding("a", severity="low"))
    triage.patch("/findings/a", status=status)
    triage.post("/incidents/1/resolve")

    triage.store_batches(build_finding("a", revision=2, state="updated", severity="high"))

    assert get_statuses(triage) == {"a": status}
    assert triage.list_items("/incidents", status="unresolved") == []


def test_incident_lifecycle_is_audited(triage):
    operator = triage.with_role("operator")
    triage.store_batches(build_finding("a"), build_finding("b"))
    operator.patch("/findings/b", status="dismissed")

    assert operator.patch("/incidents/1", owner="viewer")["owner"] == "viewer"
    assert operator.post("/incidents/1/acknowledge")["acknowledged_at"]
    operator.post("/incidents/1/notes", note="n" * 4000)
    resolved = operator.post("/incidents/1/resolve", note="rolled back")
    assert (resolved["status"], bool(resolved["resolved_at"])) == ("resolved", True)
    assert get_statuses(triage) == {"a": "resolved", "b": "dismissed"}
    assert operator.send_request("POST", "/incidents/1/acknowledge").status_and_code == (409, "incident_resolved")
    reopened = operator.post("/incidents/1/reopen")
    assert (reopened["status"], reopened["resolved_at"], reopened["acknowledged_at"]) == ("open", None, None)

    assert get_history(reopened) == [
        ("spantriage", "incident.open", None),
        ("operator", "incident.owner", None),
        ("operator", "incident.acknowledge", None),
        ("operator", "incident.note", "n" * 4000),
        ("operator", "incident.resolve", "rolled back"),
        ("operator", "incident.reopen", None),
    ]
    assert [(item["target"], item["after"]) for item in triage.list_items("/audit", action="finding.status")] == [
        ("a", "resolved"),
        ("b", "dismissed"),
    ]


def test_repeated_transition_saves_only_the_note(triage):
    triage.store_batches(build_finding())
    first = triage.post("/incidents/1/resolve")

    second = triage.with_role("operator").post("/incidents/1/resolve", note="me too")

    assert second["resolved_at"] == first["resolved_at"]
    assert get_history(second)[1:] == [("admin", "incident.resolve", None), ("operator", "incident.note", "me too")]


def test_second_unresolved_incident_is_rejected(triage):
    triage.store_batches(build_finding())
    triage.post("/incidents/1/resolve")
    triage.store_batches(build_finding())

    manual_incident = {"title": "Again", "agent": "support", "detector": "stuck_loop"}
    assert triage.send_request("POST", "/incidents/1/reopen").status_and_code == (409, "incident_already_open")
    assert triage.send_request("POST", "/incidents", manual_incident).status_and_code == (409, "incident_already_open")
    triage.post("/incidents/2/resolve")
    assert triage.post("/incidents/1/reopen")["status"] == "open"


def test_findings_join_a_manual_incident(triage):
    opened = triage.post(
        "/incidents", title="Loops", severity="critical", agent="support", detector="stuck_loop", note="hm"
    )
    triage.post("/incidents", title="No agent")
    triage.post("/incidents", title="No agent either")
    triage.store_batches(build_finding("a"))

    incident = triage.get(f"/incidents/{opened['id']}")

    assert (incident["source"], incident["severity"], incident["findings"][0]["id"]) == ("manual", "critical", "a")
    assert get_history(incident) == [("admin", "incident.open", "hm")]
    assert len(triage.list_items("/incidents")) == 3


@pytest.mark.parametrize(("acknowledged", "status"), [(False, "resolved"), (True, "acknowledged")])
def test_retraction_hides_the_finding_and_resolves_an_unattended_incident(triage, acknowledged, status):
    live = build_finding("a", live=True, run_id=None)
    triage.store_batches(live)
    if acknowledged:
        triage.post("/incidents/1/acknowledge")

    triage.store_batches(build_finding("a", revision=2, state="retracted"))
    triage.store_batches(live)

    assert get_statuses(triage) == {}
    assert [(item["status"], item["finding_count"]) for item in triage.list_items("/incidents")] == [(status, 0)]


def build_provisional_finding(id, **changes):
    """A finding reported before the arrival of the root span that names its agent."""
    return build_finding(id, live=True, run_id=None, agent="shop", **changes)


def build_final_finding(id, agent="support"):
    return build_finding(id, revision=2, agent=agent)


AGENT_RESOLUTION_CASES = {
    "the finding's incident is renamed": (
        [build_provisional_finding("a"), build_final_finding("a")],
        [("support", "open", 1)],
    ),
    "later runs of an outage join the same incident": (
        [
            build_provisional_finding("a"),
            build_final_finding("a"),
            build_provisional_finding("b"),
            build_provisional_finding("c"),
            build_final_finding("b"),
        ],
        [("support", "open", 3)],
    ),
    "a different tool opens a separate incident": (
        [build_final_finding("a"), build_provisional_finding("b", tool="refund")],
        [("support", "open", 1), ("shop", "open", 1)],
    ),
    "a misrouted finding moves to its agent's incident": (
        [build_final_finding("a"), build_provisional_finding("b"), build_final_finding("b", "billing")],
        [("support", "open", 1), ("billing", "open", 1)],
    ),
    "a misrouted finding of an unnamed agent moves too": (
        [build_final_finding("a"), build_provisional_finding("b"), build_final_finding("b", "shop")],
        [("support", "open", 1), ("shop", "open", 1)],
    ),
    "findings of two agents are separated": (
        [
            build_provisional_finding("a"),
            build_provisional_finding("b"),
            build_final_finding("a"),
            build_final_finding("b", "billing"),
        ],
        [("billing", "open", 1), ("support", "open", 1)],
    ),
    "an emptied incident is resolved": (
        [build_provisional_finding("a"), build_final_finding("b"), build_final_finding("a")],
        [("shop", "resolved", 0), ("support", "open", 2)],
    ),
}


@pytest.mark.parametrize("single_batch", [False, True], ids=["one by one", "in one batch"])
@pytest.mark.parametrize(("events", "expected"), AGENT_RESOLUTION_CASES.values(), ids=AGENT_RESOLUTION_CASES.keys())
def test_live_finding_moves_to_its_agents_incident(triage, events, expected, single_batch):
    for batch in [events] * 2 if single_batch else [[event] for event in events * 2]:
        triage.store_batches(*batch)

    incidents = sorted(triage.list_items("/incidents"), key=lambda item: item["id"])
    assert [(item["agent"], item["status"], item["finding_count"]) for item in incidents] == expected
    assert [item["title"] for item in incidents] == [f"stuck_loop in {agent}" for agent, *_ in expected]


def test_incident_views_and_summary(triage, monkeypatch):
    now = timestamps.get_current_time()

    def set_clock(days_ago, minutes=0):
        monkeypatch.setattr(
            timestamps, "get_current_time", lambda: now - days_ago * timestamps.DAY_MS + minutes * timestamps.MINUTE_MS
        )

    for title, severity, days_ago in [
        ("ancient", "high", 60),
        ("gone", "low", 10),
        ("fixed", "low", 2),
        ("mine", "critical", 1),
    ]:
        set_clock(days_ago)
        id = triage.post("/incidents", title=title, severity=severity)["id"]
        if title != "ancient":
            set_clock(days_ago, 4 * id)
            triage.post(f"/incidents/{id}/acknowledge")
        if severity == "low":
            set_clock(days_ago, 30)
            triage.post(f"/incidents/{id}/resolve")
    set_clock(0)
    triage.patch("/incidents/4", owner="admin")

    for query, expected in [
        ({"limit": 1}, ["mine", "ancient", "fixed"]),
        ({"range": "30d", "status": "resolved"}, ["fixed", "gone"]),
        ({"view": "mine"}, ["mine"]),
        ({"view": "unowned_critical"}, ["ancient"]),
        ({"severity": "critical", "owner": "admin"}, ["mine"]),
    ]:
        assert [item["title"] for item in triage.list_items("/incidents", **query)] == expected, query
    noon_offset = 720 - now % timestamps.DAY_MS // timestamps.MINUTE_MS
    summary = triage.get("/incidents/summary", utc_offset=noon_offset)
    assert [summary[key] for key in ("open", "acknowledged", "resolved", "unresolved")] == [1, 1, 1, 2]
    assert (summary["median_ms_to_acknowledge"], summary["median_ms_to_resolve"]) == (14 * 60_000, 30 * 60_000)
    assert [day["open"] for day in summary["days"]] == [1, 1, 1, 2, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2]


def test_an_incident_shows_its_newest_500_events_and_keeps_older_notes(sqlite_triage):
    sqlite_triage.post("/incidents", title="Busy", note="the first note")
    with sqlite_triage.database.begin_write() as connection:
        for number in range(510):
            incident_actions.add_incident_event(connection, 1, "admin", "owner", after=str(number))

    incident = sqlite_triage.get("/incidents/1")

    assert [event["after"] for event in incident["events"]] == [str(number) for number in range(509, 9, -1)]
    assert [note["note"] for note in incident["notes"]] == ["the first note"]


def test_reopened_finding_joins_the_unresolved_incident(triage):
    triage.store_batches(build_finding("a"))
    triage.post("/incidents/1/resolve")
    triage.store_batches(build_finding("b"))

    assert triage.patch("/findings/a", status="open")["incident_id"] == 2
    assert [(item["id"], item["finding_count"]) for item in triage.list_items("/incidents")] == [(2, 2), (1, 0)]


def test_summary_follows_every_filter_of_the_list(triage):
    triage.store_batches(
        build_finding(), build_finding(tool="lookup", severity="low"), build_finding(detector="faulty_tool", tool="pay")
    )

    for filters in ({"detector": "faulty_tool"}, {"tool": "lookup"}, {"severity": "low"}, {"incident_id": 2}):
        summary = triage.get("/findings/summary", **filters)
        (finding,) = triage.list_items("/findings", **filters)
        assert summary["by_detector"] == summary["timeline"][0]["by_detector"] == {finding["detector"]: 1}
        assert [(item["tool"], item["count"]) for item in summary["by_tool"]] == [(finding["tool"], 1)]
        assert [item["count"] for item in summary["open_by_severity"]] == [1]


def test_unowned_critical_view_excludes_resolved_incidents(triage):
    triage.store_batches(build_finding(), build_finding(agent="news"))
    triage.post("/incidents/1/resolve")

    assert [item["id"] for item in triage.list_items("/incidents", view="unowned_critical")] == [2]


def test_typed_agent_and_detector_are_matched_to_known_names(triage):
    triage.store_batches(build_finding(detector="faulty_tool"))

    incident = triage.post("/incidents", title="Loops", agent=" Support ", detector="Stuck loop ")
    triage.store_batches(build_finding())

    assert triage.get(f"/incidents/{incident['id']}")["finding_count"] == 1
    assert triage.post("/incidents", title="Other", agent=" New agent ")["agent"] == "New agent"


def test_title_is_corrected_without_changing_the_owner(triage):
    triage.post("/incidents", title="Lops", owner="admin")

    incident = triage.patch("/incidents/1", title="Loops")

    event = incident["events"][0]
    assert (incident["title"], incident["owner"]) == ("Loops", "admin")
    assert (event["action"], event["before"], event["after"]) == ("incident.title", "Lops", "Loops")


def test_undo_reverts_one_transition_and_only_the_findings_that_it_resolved(triage):
    triage.store_batches(build_finding("open"), build_finding("resolved"), build_finding("dismissed"))
    for status in ("resolved", "dismissed"):
        triage.patch(f"/findings/{status}", status=status)
    triage.post("/incidents/1/acknowledge")
    unacknowledged = triage.post("/incidents/1/undo")
    assert (unacknowledged["status"], unacknowledged["acknowledged_at"]) == ("open", None)
    acknowledged = triage.post("/incidents/1/acknowledge")
    triage.post("/incidents/1/resolve")

    restored = triage.post("/incidents/1/undo")

    for key in ("status", "acknowledged_at", "resolved_at", "findings"):
        assert restored[key] == acknowledged[key]
    assert triage.send_request("POST", "/incidents/1/undo").status_and_code == (409, "nothing_to_undo")
