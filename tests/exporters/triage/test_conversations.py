"""Conversations, on both databases."""

from urllib.parse import quote

from tests.exporters.triage.traces import DAY, build_failing_trace, build_healthy_trace

TICKET = "ticket/{7} é"


def test_turns_are_in_order_and_a_failed_one_shows_a_later_success(triage):
    builders = [build_failing_trace, build_healthy_trace, build_failing_trace]
    turns = [
        build(conversation_id=TICKET, cost_usd=0.25, age=age)
        for build, age in zip(builders, (9 * DAY, 20, 10), strict=True)
    ]
    triage.store_batches(*reversed(turns), build_healthy_trace(conversation_id="other", age=5))
    path = f"/conversations/{quote(TICKET, safe='')}"

    conversation = triage.get(path)

    assert [(run["trace_id"], run["later_success"]) for run in conversation["runs"]] == [
        (turns[0].id, True),
        (turns[1].id, False),
        (turns[2].id, False),
    ]
    assert [conversation[key] for key in ("id", "turns", "failed_turns", "cost_usd")] == [TICKET, 3, 2, 0.75]
    assert triage.get(path, cursor=triage.get(path, limit=2)["next"])["runs"] == conversation["runs"][2:]
    assert triage.send_request("GET", "/conversations/none").status_and_code == (404, "not_found")


def test_later_turn_with_only_a_warning_is_a_success(sqlite_triage):
    failed, later = build_failing_trace(conversation_id="c", age=50), build_healthy_trace(conversation_id="c", age=30)
    sqlite_triage.store_batches(failed, later.build_closed_event(verdict="ok", status="warning"))

    assert [run["later_success"] for run in sqlite_triage.get("/conversations/c")["runs"]] == [True, False]


def test_conversations_are_listed_and_filtered_by_their_last_turn(triage):
    triage.store_batches(
        build_failing_trace(conversation_id="recovered", age=50),
        build_healthy_trace(conversation_id="recovered", age=30, user_id="u1"),
        build_failing_trace("news", conversation_id="failed", age=40),
        build_healthy_trace(conversation_id="old", age=9 * DAY),
        build_healthy_trace(),
    )

    def list_ids(**filters):
        return [item["id"] for item in triage.list_items("/conversations", limit=1, **filters)]

    assert (list_ids(), list_ids(range="30d")) == (["recovered", "failed"], ["recovered", "failed", "old"])
    assert list_ids(status="failed") == list_ids(agent="news") == ["failed"]
    assert list_ids(user_id="u1") == ["recovered"]
