"""Outbox timelines: events arrive at given seconds, and messages are expected as (second, notice count)."""

import sqlite3
from contextlib import closing
from itertools import product
from pathlib import Path
from string import ascii_lowercase

import pytest
from msgspec.structs import replace

from collector.errors import UserError
from collector.exporter import RetryLater
from collector.records import RunWithdrawn
from collector.support.option_parser import parse_options
from exporters.notifications import IncidentChanged, WebhookOptions
from exporters.notifications.notices import create_notices
from exporters.notifications.outbox import Outbox
from exporters.notifications.record_batcher import MAX_MESSAGE_BYTES
from tests.support.exporting import TIME, TRACE_ID, build_finding_event, build_run_closed
from tests.support.notification_services import ROUTING_KEY

JSON, SLACK = {}, {"format": "slack"}
PAGERDUTY = {"format": "pagerduty", "routing_key": ROUTING_KEY}


class ReopeningOutbox:
    """Reopens the outbox for each step, so every timeline also verifies that its state persists across restarts."""

    def __init__(self, directory, options, max_bytes=1 << 24):
        self.path, self.max_bytes = directory / "outbox.sqlite", max_bytes
        self.options = parse_options(WebhookOptions, {"endpoint": "https://hooks.test", **options})

    def open_outbox(self):
        return closing(Outbox(self.path, self.options, self.max_bytes, fsync=False))

    def add_events(self, events, now=0):
        with self.open_outbox() as outbox:
            return outbox.add_notices([*create_notices(event, self.options) for event in events], now)

    def send_until(self, end_time=10_000):
        messages = []
        with self.open_outbox() as outbox:
            while (due_time := outbox.get_next_due_time()) is not None and due_time <= end_time:
                assert outbox.claim_message(due_time - 0.001) is None
                messages.append(outbox.claim_message(due_time))
                outbox.complete_message(messages[-1], due_time)
        return messages


def send_all(outbox):
    messages = []
    with outbox.open_outbox() as opened:
        while message := opened.claim_message(5, ignore_timers=True):
            messages.append(message)
            opened.complete_message(message, 5)
    return messages


def build_incident(severity, state="opened"):
    return IncidentChanged(
        id="7", state=state, title="Loop", agent="support", detector="stuck_loop", severity=severity, time=TIME
    )


def build_finding_events(count):
    return [build_finding_event(f"f{index}") for index in range(count)]


MEDIUM = {"severity": "medium"}
RUNS = {"runs": ["failed"]}
TIMELINES = {
    "json batches during group_wait": (
        JSON,
        {0: [build_finding_event("a")], 4: [build_finding_event("b")], 6: [build_finding_event("c")]},
        [(5, 2), (11, 1)],
    ),
    "json posts each revision": (
        JSON,
        {0: [build_finding_event()], 9: [build_finding_event(revision=2)]},
        [(5, 1), (14, 1)],
    ),
    "duplicate event is posted once": (
        JSON,
        {0: [build_finding_event()] * 2, 1: [build_finding_event()], 9: [build_finding_event()]},
        [(5, 1)],
    ),
    "json posts updates below min_severity only for a posted finding": (
        {"min_severity": "high"},
        {
            0: [build_finding_event("a"), build_finding_event("b", **MEDIUM)],
            9: [build_finding_event(id, revision=2, **MEDIUM) for id in "ab"],
        },
        [(5, 1), (14, 1)],
    ),
    "detectors filters findings": (
        {"detectors": ["runaway"]},
        {0: [build_finding_event(), build_finding_event("b", detector="runaway")]},
        [(5, 1)],
    ),
    "runs are not posted by default": (JSON, {0: [build_run_closed()]}, []),
    "runs are filtered by status and deduplicated": (
        RUNS,
        {0: [build_run_closed(), build_run_closed("ok", status="success", run_id="2")], 9: [build_run_closed()]},
        [(5, 1)],
    ),
    "json posts the provisional and the final verdict": (
        RUNS,
        {0: [build_run_closed(guess=True)], 9: [build_run_closed()]},
        [(5, 1), (14, 1)],
    ),
    "1000 findings are grouped into one message": (SLACK, {0: build_finding_events(1000)}, [(5, 1000)]),
    "later findings wait for group_interval": (
        SLACK,
        {0: [build_finding_event("a")], 10: [build_finding_event("b")], 200: [build_finding_event("c")]},
        [(5, 1), (305, 2)],
    ),
    "only group_wait applies after group_interval has elapsed": (
        SLACK,
        {0: [build_finding_event("a")], 400: [build_finding_event("b")]},
        [(5, 1), (405, 1)],
    ),
    "each agent and detector has its own timers": (
        SLACK,
        {
            0: [build_finding_event("a")],
            10: [build_finding_event("b", agent="billing", trace_id="1" * 32)],
            20: [build_finding_event("c", detector="runaway", trace_id="2" * 32)],
        },
        [(5, 1), (15, 1), (25, 1)],
    ),
    "update without higher severity is not posted": (
        SLACK,
        {0: [build_finding_event()], 9: [build_finding_event(revision=2), build_finding_event(revision=3, **MEDIUM)]},
        [(5, 1)],
    ),
    "higher severity is posted": (
        SLACK,
        {0: [build_finding_event(**MEDIUM)], 9: [build_finding_event(revision=2)]},
        [(5, 1), (305, 1)],
    ),
    "higher severity counts once within a message": (
        SLACK,
        {0: [build_finding_event(**MEDIUM)], 1: [build_finding_event(revision=2)]},
        [(5, 1)],
    ),
    "finding retracted during group_wait is not posted": (
        SLACK,
        {0: [build_finding_event()], 1: [build_finding_event(state="retracted")]},
        [],
    ),
    "slack omits low severity": (
        SLACK,
        {0: [build_finding_event("a", severity="low"), build_finding_event("b", **MEDIUM)]},
        [(5, 1)],
    ),
    "pagerduty omits medium severity": (
        PAGERDUTY,
        {0: [build_finding_event("a", **MEDIUM), build_finding_event("b")]},
        [(5, 1)],
    ),
    "grouped formats wait until pages is true": (
        PAGERDUTY,
        {0: [build_finding_event(live=True, pages=False)], 60: [build_finding_event(live=True, revision=2)]},
        [(65, 1)],
    ),
    "json ignores pages": (JSON, {0: [build_finding_event(live=True, pages=False)]}, [(5, 1)]),
    "incident is posted at each severity without group_interval": (
        SLACK,
        {0: [build_incident("medium")], 10: [build_incident("medium")], 20: [build_incident("high", "worsened")]},
        [(5, 1), (25, 1)],
    ),
}


@pytest.mark.parametrize(("options", "arrivals", "expected"), TIMELINES.values(), ids=TIMELINES.keys())
def test_messages_are_sent_at_the_expected_times(tmp_path, options, arrivals, expected):
    outbox, messages = ReopeningOutbox(tmp_path, options), []
    for second, events in arrivals.items():
        messages += outbox.send_until(second)
        outbox.add_events(events, second)
    messages += outbox.send_until()

    assert [(message.time, message.count) for message in messages] == expected
    assert len({message.id for message in messages}) == len(messages)


@pytest.mark.parametrize("options", [JSON, SLACK], ids=["json", "slack"])
def test_sealed_message_is_unchanged_after_a_restart(tmp_path, options):
    outbox = ReopeningOutbox(tmp_path, options)
    outbox.add_events([build_finding_event("a")])
    with outbox.open_outbox() as first:
        message = first.claim_message(5)

    outbox.add_events([build_finding_event("a"), build_finding_event("b")], 6)

    with outbox.open_outbox() as second:
        assert (second.claim_message(900), second.count_notices()) == (message, 2)


def test_equal_incident_ids_on_different_replicas_have_distinct_message_ids(tmp_path_factory):
    replicas = [ReopeningOutbox(tmp_path_factory.mktemp("replica"), JSON) for _ in range(2)]
    for replica, agent in zip(replicas, ("support", "billing"), strict=True):
        replica.add_events([replace(build_incident("high"), agent=agent)])

    assert len({message.id for replica in replicas for message in replica.send_until()}) == 2


def test_long_json_queue_is_split_into_ordered_messages(tmp_path):
    outbox = ReopeningOutbox(tmp_path, JSON)
    outbox.add_events(build_finding_events(200))

    messages = outbox.send_until()

    assert [notice.subject for message in messages for notice in message.notices] == [
        f"f{index}" for index in range(200)
    ]
    assert 3 < len(messages) < 8
    assert all(len(str([notice.entry for notice in message.notices])) < MAX_MESSAGE_BYTES * 1.2 for message in messages)


def test_grouped_message_samples_the_most_severe_findings(tmp_path):
    outbox = ReopeningOutbox(tmp_path, SLACK)
    outbox.add_events([build_finding_event("worst"), *(build_finding_event(id, **MEDIUM) for id in "abcd")])

    assert [notice.subject for notice in outbox.send_until()[0].notices] == ["worst", "d", "c"]


@pytest.mark.parametrize("options", [JSON, SLACK], ids=["json", "slack"])
def test_full_outbox_evicts_the_oldest_and_stays_within_max_bytes(tmp_path, options):
    outbox, evicted_count = ReopeningOutbox(tmp_path, options, max_bytes=500_000), 0
    for start in range(0, 5000, 500):
        evicted_count += outbox.add_events(
            build_finding_event(f"f{index}", agent=f"agent {index}") for index in range(start, start + 500)
        )["shed"]
        assert outbox.path.stat().st_size <= 500_000

    messages = outbox.send_until()
    listed_subjects = {notice.subject for message in messages for notice in message.notices}

    assert 0 < evicted_count < 5000
    assert sum(message.total_count for message in messages) == 5000 - evicted_count
    assert listed_subjects <= {f"f{index}" for index in range(evicted_count, 5000)}


def test_required_outbox_rejects_notices_while_full(tmp_path):
    outbox = ReopeningOutbox(tmp_path, {"required": True}, max_bytes=20_000)
    assert outbox.add_events(build_finding_events(30)) == {"queued": 30}

    with pytest.raises(RetryLater, match="full"):
        outbox.add_events([build_finding_event("late")])
    outbox.send_until()

    assert outbox.add_events([build_finding_event("late")]) == {"queued": 1}


def test_newer_format_is_rejected_and_not_modified(tmp_path):
    outbox = ReopeningOutbox(tmp_path, JSON)
    with closing(sqlite3.connect(outbox.path)) as database:
        database.execute("PRAGMA user_version = 99")
    original_content = outbox.path.read_bytes()

    with pytest.raises(UserError, match="has format 99"):
        outbox.open_outbox()
    assert outbox.path.read_bytes() == original_content


def build_revision(verdict, status, revision, run_id="a", replaces=()):
    return replace(build_run_closed(verdict, status=status, revision=revision, run_id=run_id), replaces=list(replaces))


FAILED = build_revision("failed", "failed", 1)
RECOVERED = build_revision("recovered", "warning", 2)
RENAMED = build_revision("failed", "failed", 2, "b", replaces="a")
WITHDRAWN = RunWithdrawn(TRACE_ID, "a")
RETRACTED = build_finding_event(state="retracted", revision=2)

SELECTION_CASES = {
    "failed selects a suspect run": ("failed", "suspect", "failed", True),
    "failed selects a declared failure": ("failed", "ok", "failed", True),
    "failed skips a declared success": ("failed", "failed", "success", False),
    "failed skips a recovered run": ("failed", "recovered", "warning", False),
    "suspect selects its verdict": ("suspect", "suspect", "failed", True),
    "suspect skips another failure": ("suspect", "unrecovered", "failed", False),
    "suspect skips a declared success": ("suspect", "suspect", "success", False),
    "warning selects its status": ("warning", "cancelled", "warning", True),
}


@pytest.mark.parametrize(("selector", "verdict", "status", "expected"), SELECTION_CASES.values(), ids=SELECTION_CASES)
def test_runs_option_selects_by_status_or_verdict(tmp_path, selector, verdict, status, expected):
    outcomes = ReopeningOutbox(tmp_path, {"runs": [selector]}).add_events([build_revision(verdict, status, 1)])

    assert bool(outcomes) == expected


JSON_REVISION_CASES = {
    "a run that stops matching": ([FAILED, RECOVERED, FAILED, RECOVERED], [("a", 1, []), ("a", 2, [])]),
    "a run that never matched": ([build_revision("ok", "success", 1), RECOVERED, WITHDRAWN], []),
    "a new id that does not match": (
        [FAILED, build_revision("ok", "success", 2, "b", replaces="a")],
        [("a", 1, []), ("b", 2, ["a"])],
    ),
    "a withdrawn run that returns": (
        [FAILED, WITHDRAWN, WITHDRAWN, RECOVERED],
        [("a", 1, []), "withdrawn_runs", ("a", 2, [])],
    ),
}


@pytest.mark.parametrize(("events", "expected"), JSON_REVISION_CASES.values(), ids=JSON_REVISION_CASES)
def test_json_posts_the_revisions_of_a_posted_run_in_order(tmp_path, events, expected):
    outbox = ReopeningOutbox(tmp_path, RUNS)
    outbox.add_events(events)

    messages = send_all(outbox)

    assert [
        tuple(notice.entry[name] for name in ("run_id", "revision", "replaces")) if kind == "runs" else kind
        for message in messages
        for kind in [message.notices[0].kind]
        for notice in message.notices
    ] == expected


RETRACTION_CASES = {
    "retracted finding": ([[build_finding_event()], [RETRACTED], [RETRACTED]], "+-", "+-"),
    "severity falls below min_severity": (
        [[build_finding_event()], [build_finding_event(state="updated", revision=2, severity="low")]],
        "+-",
        "+-",
    ),
    "another finding remains": ([[build_finding_event(), build_finding_event("b")], [RETRACTED]], "+-", "+"),
    "the last finding was never sent": (
        [[build_finding_event()], [build_finding_event("b"), RETRACTED, build_finding_event("b", state="retracted")]],
        "+-",
        "+-",
    ),
    "reopened before the retraction is sent": (
        [[build_finding_event()], [RETRACTED, build_finding_event(revision=3)]],
        "++",
        "++",
    ),
    "run recovers": ([[FAILED], [RECOVERED]], "+-", "+-"),
    "run recovers during group_wait": ([[FAILED, RECOVERED]], "", ""),
    "run is withdrawn": ([[FAILED], [WITHDRAWN]], "+-", "+-"),
    "run gets a new id": ([[FAILED], [RENAMED]], "+", "+"),
    "run gets a new id and is withdrawn": ([[FAILED], [RENAMED], [RunWithdrawn(TRACE_ID, "b")]], "+-", "+-"),
    "queued run gets a new id and is withdrawn": ([[FAILED, RENAMED, RunWithdrawn(TRACE_ID, "b")]], "", ""),
    "incident is resolved and reopened": (
        [[build_incident("high")], [build_incident("high", "resolved")], [build_incident("high")]],
        "+-+",
        "+-+",
    ),
    "incident is resolved during group_wait": ([[build_incident("high"), build_incident("high", "resolved")]], "", ""),
    "incident was sent by another replica": ([[build_incident("high", "resolved")]], "-", "-"),
}


@pytest.mark.parametrize(
    ("batches", "expected_slack", "expected_pagerduty"), RETRACTION_CASES.values(), ids=RETRACTION_CASES
)
def test_retractions(tmp_path_factory, batches, expected_slack, expected_pagerduty):
    """In the expected sequences, `+` is a report and `-` a retraction."""
    for options, expected in ((SLACK, expected_slack), (PAGERDUTY, expected_pagerduty)):
        outbox, messages = ReopeningOutbox(tmp_path_factory.mktemp("outbox"), options | RUNS), []
        for index, events in enumerate(batches):
            outbox.add_events(events, index * 1000)
            messages += outbox.send_until()

        assert "".join("-" if message.is_retraction else "+" for message in messages) == expected


def build_tool_finding(detector, span_ids=("a1",), **overrides):
    fields = {"severity": "medium", "tool": "refund", "evidence": {"span_ids": list(span_ids)}} | overrides
    return build_finding_event(detector, detector=detector, **fields)


LIVE_FAILURE = build_tool_finding("faulty_tool", live=True, agent="shop")
CLOSING_FAILURE = build_tool_finding("silent_failure")
SAME_CALL_CASES = {
    "the same call": ([[CLOSING_FAILURE]], ""),
    "a higher severity": ([[build_tool_finding("silent_failure", severity="high")]], "+"),
    "another call": ([[build_tool_finding("silent_failure", ["b2"])]], "+"),
    "another trace": ([[build_tool_finding("silent_failure", trace_id="1" * 32)]], "+"),
    "further calls": ([[build_tool_finding("stuck_loop", ["a1", "b2"])]], "+"),
    "a finding without a tool": ([[build_tool_finding("silent_failure", tool=None)]], "+"),
    "both are retracted": (
        [
            [CLOSING_FAILURE],
            [build_tool_finding(name, state="retracted") for name in ("silent_failure", "faulty_tool")],
        ],
        "-",
    ),
    "after a retraction": ([[build_tool_finding("faulty_tool", state="retracted")], [CLOSING_FAILURE]], "-+"),
}


@pytest.mark.parametrize(("batches", "expected"), SAME_CALL_CASES.values(), ids=SAME_CALL_CASES)
def test_chat_does_not_repeat_a_tool_call_that_a_live_finding_reported(tmp_path, batches, expected):
    outbox, messages = ReopeningOutbox(tmp_path, SLACK), []
    for index, events in enumerate([[LIVE_FAILURE], *batches]):
        outbox.add_events(events, index * 1000)
        messages += outbox.send_until()

    assert "".join("-" if message.is_retraction else "+" for message in messages) == f"+{expected}"


def test_retractions_of_one_trace_are_one_chat_message_without_its_new_findings(tmp_path):
    outbox = ReopeningOutbox(tmp_path, SLACK)
    outbox.add_events([LIVE_FAILURE, CLOSING_FAILURE])
    outbox.send_until()
    retractions = [build_tool_finding(name, state="retracted") for name in ("faulty_tool", "silent_failure")]
    outbox.add_events([*retractions, build_tool_finding("stuck_loop", ["b2"])], 1000)

    messages = outbox.send_until()

    assert sorted((message.is_retraction, message.total_count) for message in messages) == [(False, 1), (True, 2)]


def build_distinct_findings(agents, **overrides):
    return [
        build_finding_event(f"f{index}", agent=agent, trace_id=f"{index:032x}", **overrides)
        for index, agent in enumerate(agents)
    ]


def test_agent_names_with_ids_share_one_message_and_do_not_delay_a_real_agent(tmp_path):
    outbox = ReopeningOutbox(tmp_path, SLACK)
    outbox.add_events(build_distinct_findings(f"worker-{index}" for index in range(3000)))
    outbox.add_events([build_finding_event("real", agent="billing")], 1)

    counts = [(message.notices[0].agent, message.count) for message in send_all(outbox)]

    assert (len(counts), dict(counts)["worker-*"], counts[-1]) == (7, 2995, ("billing", 1))


def test_arbitrary_agent_names_are_bounded_and_do_not_absorb_a_higher_severity(tmp_path):
    outbox = ReopeningOutbox(tmp_path, SLACK)
    outbox.add_events(build_distinct_findings(map("".join, product(ascii_lowercase, repeat=2)), **MEDIUM))
    outbox.add_events([build_finding_event("real", agent="billing")], 1)

    counts = {message.notices[0].agent: message.count for message in send_all(outbox)}

    assert (len(counts), counts["(other agents)"], counts["billing"]) == (52, 626, 1)


def test_incidents_of_one_trace_are_one_chat_message_but_separate_pages(tmp_path_factory):
    first = replace(build_incident("high"), trace_id=TRACE_ID)
    for options, expected_counts in ((SLACK, [2]), (PAGERDUTY, [1, 1])):
        outbox = ReopeningOutbox(tmp_path_factory.mktemp("outbox"), options)
        outbox.add_events([first, replace(first, id="8", detector="faulty_tool")])

        assert [message.total_count for message in send_all(outbox)] == expected_counts


def test_format_1_outbox_keeps_its_message_notices_and_log(tmp_path):
    """The dump is of release 0.1.0's outbox, with the finding `sealed` in flight and `kept` and `retracted` queued."""
    outbox = ReopeningOutbox(tmp_path, SLACK)
    with closing(sqlite3.connect(outbox.path)) as database:
        database.executescript(Path(__file__).with_name("outbox_format_1.sql").read_text())

    outcomes = outbox.add_events([build_finding_event("sealed"), build_finding_event("retracted", state="retracted")])

    assert outcomes == {"withdrawn": 1}
    assert [[notice.subject for notice in message.notices] for message in send_all(outbox)] == [["sealed"], ["kept"]]
