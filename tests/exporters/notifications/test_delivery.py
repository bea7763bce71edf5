"""Webhook delivery to servers on loopback."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing
from email.utils import formatdate

import msgspec
import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from collector.exporter import Batch, RetryLater
from collector.options import ConfigErrors
from collector.support.option_parser import parse_options
from collector.testing import Timeline, agent, chat, spans_of, tool
from exporters.notifications import IncidentChanged, Notifier, WebhookOptions
from exporters.webhook import WebhookExporter
from tests.support.backends import TIMEOUT_SECONDS, Reply, WebhookSink
from tests.support.exporting import (
    TIME,
    TRACE_ID,
    SkippingClock,
    build_context,
    build_finding_event,
    build_run_closed,
    get_counter_value,
    start_exporter,
)
from tests.support.notification_services import ROUTING_KEY, PagerDuty, Slack, find_slack_commands, run_alertmanager

SECRET = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="
TRACE_URL = "https://traces.test/t/{trace_id}?agent={agent}&a=b"
MARKUP_TEXT = "<!channel> @here <https://evil.test|click> *x* &amp;\n\x1b"
INCIDENT = IncidentChanged(
    id="7", state="opened", title="Slow", agent=None, detector=None, severity="critical", time=TIME
)


@pytest.fixture
def context(tmp_path):
    return build_context(tmp_path)


@pytest.fixture
def sink():
    with WebhookSink() as sink:
        yield sink


@asynccontextmanager
async def start_notifier(directory, clock=None, context=None, **options):
    notifier = Notifier(parse_options(WebhookOptions, options), context or build_context(directory), clock)
    await notifier.start()
    try:
        yield notifier
    finally:
        await notifier.shutdown()


async def post_events(directory, events, **options):
    """Post `events`, and return the duration of each sleep."""
    clock = SkippingClock()
    async with start_notifier(directory, clock, group_wait="0s", **options) as notifier:
        await notifier.notify(events)
        await asyncio.wait_for(notifier.drain(), TIMEOUT_SECONDS)
    return clock.waits


def count_outcomes(context, outcome):
    return get_counter_value("webhook_notices", context, outcome=outcome)


async def test_a_finding_is_posted_signed_after_group_wait(sink, tmp_path):
    options = {"secret": SECRET, "group_wait": "10ms", "headers": {"X-Team": "a"}, "trace_url": TRACE_URL}
    async with start_exporter(WebhookExporter, tmp_path, endpoint=sink.url, **options) as exporter:
        await exporter.export(Batch("traces", events=[build_finding_event(agent="é"), build_run_closed()]))
        [request] = await asyncio.to_thread(sink.wait_for_requests, 1)

    body = Webhook(SECRET).verify(request.body, request.headers)
    link = f"https://traces.test/t/{TRACE_ID}?agent=%C3%A9&a=b"
    entry = {**msgspec.to_builtins(build_finding_event(agent="é").finding), "state": "opened", "trace_url": link}
    assert body == {"type": "findings", "timestamp": body["timestamp"], "data": {"findings": [entry]}}
    assert (request.headers["content-type"], request.headers["x-team"]) == ("application/json", "a")
    with pytest.raises(WebhookVerificationError):
        Webhook(b"another key").verify(request.body, request.headers)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert [path.stat().st_mode & 0o077 for path in tmp_path.glob("outbox.sqlite")] == [0]


@pytest.mark.parametrize("include_messages", [False, True])
async def test_runs_contain_error_messages_only_with_include_messages(sink, tmp_path, include_messages):
    await post_events(
        tmp_path, [build_run_closed()], endpoint=sink.url, runs=["failed"], include_messages=include_messages
    )

    assert [run["errors"][0]["class"] for run in sink.list_entries("runs")] == ["tool_error"]
    assert sink.requests[0].body.count(b"card 4242") == 2 * include_messages


async def test_included_messages_contain_no_credentials(sink, tmp_path):
    event = build_run_closed(failure_reason="login: password=Zq81xVb7")
    event.run.errors[0].message = event.run.errors[0].code = "401 for api_key=Zq81xVb7"
    await post_events(tmp_path, [event], endpoint=sink.url, runs=["failed"], include_messages=True)

    [run] = sink.list_entries("runs")
    assert run["failure_reason"] == "login: password=[REDACTED]"
    assert run["errors"][0]["message"] == run["errors"][0]["code"] == "401 for api_key=[REDACTED]"


async def test_retries_honor_retry_after_with_the_same_id_and_new_signatures(sink, tmp_path):
    date_reply = Reply(503, retry_after=formatdate(1030, usegmt=True), headers={"Date": formatdate(1000)})
    sink.queue_replies(Reply(429, retry_after=2), date_reply)

    assert await post_events(tmp_path, [build_finding_event()], endpoint=sink.url, secret=SECRET) == [2, 30]

    distinct_counts = {
        name: len({attempt.headers[name] for attempt in sink.attempts}) for name in sink.attempts[0].headers
    }
    assert (
        distinct_counts["webhook-id"],
        distinct_counts["webhook-timestamp"],
        distinct_counts["webhook-signature"],
    ) == (1, 3, 3)
    assert [
        Webhook(SECRET).verify(attempt.body, attempt.headers) for attempt in sink.attempts
    ] == sink.list_bodies() * 3


STATUS_CASES = {
    204: (1, "delivered"),
    302: (2, "delivered"),
    401: (2, "delivered"),
    403: (2, "delivered"),
    404: (2, "delivered"),
    408: (2, "delivered"),
    500: (2, "delivered"),
    400: (1, "refused"),
}


@pytest.mark.parametrize(("status", "expected"), STATUS_CASES.items())
async def test_response_status_determines_retry_and_outcome(sink, tmp_path, context, caplog, status, expected):
    expected_attempt_count, expected_outcome = expected
    sink.queue_replies(Reply(status, "Cannot POST /T0/s3cret", headers={"Location": "/elsewhere"}))

    await post_events(tmp_path, [build_finding_event()], context=context, endpoint=f"{sink.url}/T0/s3cret")

    assert [attempt.path for attempt in sink.attempts] == ["/T0/s3cret"] * expected_attempt_count
    assert count_outcomes(context, expected_outcome) == 1
    assert get_counter_value("exporter_retries", context) == expected_attempt_count - 1
    assert "s3cret" not in caplog.text


async def test_status_410_stops_posting_and_keeps_the_queue(sink, tmp_path, caplog):
    sink.queue_replies(Reply(410))
    await post_events(tmp_path, [build_finding_event(), build_run_closed()], endpoint=sink.url, runs=["failed"])
    assert len(sink.attempts) == 1
    assert "2 notices remain" in caplog.text

    await post_events(tmp_path, [], endpoint=sink.url)

    assert len(sink.list_entries("findings") + sink.list_entries("runs")) == 2


async def test_stalled_endpoint_does_not_block_notify_and_the_message_id_is_stable(sink, tmp_path):
    sink.queue_replies(Reply(stall=True))
    async with start_notifier(tmp_path, endpoint=sink.url, group_wait="0s") as notifier:
        await notifier.notify([build_finding_event("a")])
        await asyncio.to_thread(sink.wait_for_attempts, 1)
        await notifier.notify([build_finding_event("b")])

    await post_events(tmp_path, [build_finding_event("a"), build_finding_event("b")], endpoint=sink.url)

    assert [entry["id"] for entry in sink.list_entries("findings")] == ["a", "b"]
    assert sink.attempts[0].headers["webhook-id"] == sink.attempts[1].headers["webhook-id"]


async def test_unreachable_endpoint_leaks_no_secret_to_log_or_storage(sink, tmp_path, context, caplog):
    sink.stop()
    options = {"format": "pagerduty", "routing_key": ROUTING_KEY, "retry_on_failure": {"max_elapsed_time": "1m"}}

    await post_events(tmp_path, [build_finding_event()], context=context, endpoint=f"{sink.url}/s3cret", **options)

    assert count_outcomes(context, "gave_up") == 1
    assert "Connection refused" in caplog.text
    stored = "".join(path.read_text("latin-1") for path in tmp_path.iterdir())
    assert not [secret for secret in ("s3cret", ROUTING_KEY) if secret in caplog.text + stored]


async def test_drain_does_not_wait_for_the_timers(sink, tmp_path):
    async with start_notifier(tmp_path, endpoint=sink.url, group_wait="1h") as notifier:
        await notifier.notify([build_finding_event()])
        await asyncio.wait_for(notifier.drain(), TIMEOUT_SECONDS)

    assert len(sink.list_entries("findings")) == 1


async def test_outbox_corrupt_at_startup_is_replaced(sink, tmp_path, caplog):
    (tmp_path / "outbox.sqlite").write_bytes(b"not a database" * 100)

    await post_events(tmp_path, [build_finding_event()], endpoint=sink.url)

    assert len(sink.list_entries("findings")) == 1
    assert "outbox is corrupt" in caplog.text


async def test_outbox_corrupted_after_startup_is_replaced(sink, tmp_path):
    async with start_notifier(tmp_path, endpoint=sink.url, group_wait="1h") as notifier:
        with (tmp_path / "outbox.sqlite").open("r+b") as file:
            file.write(b"\xff" * 100)
        await notifier.notify([build_finding_event()])
        await asyncio.wait_for(notifier.drain(), TIMEOUT_SECONDS)

    assert len(sink.list_entries("findings")) == 1


async def test_a_statement_error_is_retried_and_keeps_the_queued_notices(sink, tmp_path):
    async with start_notifier(tmp_path, endpoint=sink.url, group_wait="1h") as notifier:
        await notifier.notify([build_finding_event("a")])
        with closing(sqlite3.connect(tmp_path / "outbox.sqlite")) as database:
            database.execute("CREATE TRIGGER fail BEFORE INSERT ON waiting BEGIN SELECT raise(ABORT, 'failed'); END")
        with pytest.raises(RetryLater):
            await notifier.notify([build_finding_event("b")])
        await asyncio.wait_for(notifier.drain(), TIMEOUT_SECONDS)

    assert [entry["id"] for entry in sink.list_entries("findings")] == ["a"]


async def test_format_change_discards_incompatible_notices(sink, tmp_path, context):
    async with start_notifier(tmp_path, endpoint=sink.url, format="slack") as notifier:
        await notifier.notify([build_finding_event("a")])

    await post_events(tmp_path, [build_finding_event("b")], context=context, endpoint=sink.url)

    assert ([entry["id"] for entry in sink.list_entries("findings")], count_outcomes(context, "discarded")) == (
        ["b"],
        1,
    )


def build_event_with_text(text):
    return build_finding_event(agent=text, title=text, service=text, environment=text, detector=text)


async def test_slack_gets_one_message_with_a_count_and_a_link(tmp_path):
    with Slack() as slack:
        events = [build_finding_event(f"f{index}") for index in range(1000)]
        await post_events(tmp_path, events, endpoint=slack.url, format="slack", trace_url=TRACE_URL)

    [body] = slack.list_bodies()
    assert body["text"] == "1000 stuck_loop findings in support: search_orders called 6 times"
    assert set(find_slack_commands(body)) == {
        f"https://traces.test/t/{TRACE_ID}?agent=support&amp;a=b|trace {TRACE_ID}"
    }


@pytest.mark.parametrize(
    "text", [MARKUP_TEXT, "&<" * 5000, "🙂" * 5000, ""], ids=["markup", "escapes", "long", "empty"]
)
async def test_names_cannot_inject_mentions_or_links_or_exceed_limits(tmp_path, text):
    with Slack() as slack, PagerDuty() as pagerduty:
        events = [build_event_with_text(text)]
        await post_events(tmp_path / "s", events, endpoint=slack.url, format="slack", trace_url=TRACE_URL)
        await post_events(tmp_path / "p", events, endpoint=pagerduty.url, format="pagerduty", routing_key=ROUTING_KEY)

    assert (len(slack.requests), len(pagerduty.requests)) == (1, 1)
    for command in find_slack_commands(slack.list_bodies()[0]):
        assert command.startswith("https://traces.test/t/")
        assert command.split("|")[1:] == [f"trace {TRACE_ID}"]


async def test_slack_is_limited_to_one_message_per_second(tmp_path):
    with Slack() as slack:
        events = [build_finding_event("a", trace_id="1" * 32), build_run_closed(), INCIDENT]
        assert await post_events(tmp_path, events, endpoint=slack.url, format="slack", runs=["failed"]) == [1, 1]

    assert {body["text"] for body in slack.list_bodies()} > {
        "1 failed run in support: invoke_agent support: failed",
        "Critical incident: Slow (opened)",
    }


async def test_pagerduty_dedup_key_is_identical_across_replicas(tmp_path):
    replicas = {
        "one": build_finding_event("a"),
        "two": build_finding_event("b", service="shop-eu"),
        "three": build_finding_event("c", agent="billing"),
    }
    with PagerDuty() as pagerduty:
        for name, event in replicas.items():
            await post_events(
                tmp_path / name, [event], endpoint=pagerduty.url, format="pagerduty", routing_key=ROUTING_KEY
            )

    first, second, other_agent = pagerduty.list_bodies()
    assert first["dedup_key"] == second["dedup_key"] != other_agent["dedup_key"]
    assert (first["payload"]["severity"], first["payload"]["custom_details"]["count"]) == ("error", 1)


async def test_a_real_alertmanager_shows_one_alert_for_an_agent_and_detector(tmp_path):
    with run_alertmanager(tmp_path) as server:
        options = {"endpoint": server.url, "format": "alertmanager", "labels": {"team": "ai"}, "trace_url": TRACE_URL}
        await post_events(tmp_path / "one", [build_finding_event("a"), INCIDENT], **options)
        await post_events(
            tmp_path / "two",
            [build_finding_event("b", time="2020-01-01T00:00:00.000Z"), build_finding_event("c")],
            **options,
        )
        await post_events(tmp_path / "three", [build_event_with_text(MARKUP_TEXT)], **options)
        alerts = server.list_alerts()

    assert [alert["status"]["state"] for alert in alerts] == ["active"] * 3
    [loop_alert] = [alert for alert in alerts if alert["labels"].get("agent") == "support"]
    assert loop_alert["labels"] == {
        "alertname": "SpantriageFinding",
        "agent": "support",
        "detector": "stuck_loop",
        "team": "ai",
        "triage_severity": "high",
        "triage_environment": "prod",
    }
    assert (loop_alert["annotations"]["count"], loop_alert["annotations"]["severity"]) == ("2", "high")
    assert loop_alert["generatorURL"].startswith(f"https://traces.test/t/{TRACE_ID}")
    assert "<" not in str(alerts)


async def test_alert_end_time_is_extended_after_an_outage(sink, tmp_path):
    sink.queue_replies(Reply(503, retry_after=3000))

    await post_events(tmp_path, [build_finding_event()], endpoint=sink.url, format="alertmanager")

    [first], [second] = (attempt.json() for attempt in sink.attempts)
    assert first["startsAt"] == second["startsAt"] < first["endsAt"] < second["endsAt"]


INVALID_OPTIONS = {
    "no endpoint": ({"endpoint": None}, "endpoint: is required"),
    "an endpoint with no scheme": ({"endpoint": "hooks.test/s3cret"}, "must be a URL"),
    "a secret that is not base64": ({"secret": "my s3cret!"}, "is not base64"),
    "an empty secret": ({"secret": ""}, "is empty"),
    "pagerduty with no key": ({"format": "pagerduty"}, "routing_key: is required"),
    "routing_key with another format": ({"routing_key": "s3cret"}, "requires format: pagerduty"),
    "invalid label name": ({"format": "alertmanager", "labels": {"a-b": "c"}}, "label name must match"),
    "an unknown placeholder": ({"trace_url": "https://t/{traceId}"}, "supported: trace_id"),
    "javascript URL": ({"trace_url": "javascript:{trace_id}"}, "must be a URL"),
}


@pytest.mark.parametrize(("options", "expected_error"), INVALID_OPTIONS.values(), ids=INVALID_OPTIONS.keys())
def test_config_errors_omit_secret_values(options, expected_error):
    with pytest.raises(ConfigErrors, match=expected_error) as raised:
        parse_options(WebhookOptions, {"endpoint": "https://hooks.test"} | options)

    assert "s3cret" not in str(raised.value)


def test_trace_url_preserves_json_braces():
    options = parse_options(WebhookOptions, {"endpoint": "http://h", "trace_url": 'https://g/?p={"q":"{trace_id}"}'})

    assert options.render_trace_url(trace_id="ab") == "https://g/?p=%7B%22q%22:%22ab%22%7D"


def summarize_alerts(body):
    return {(alert["labels"]["triage_severity"], alert["status"]) for alert in body["alerts"]}


async def test_a_real_alertmanager_notifies_when_an_incident_grows_worse_and_when_it_is_resolved(sink, tmp_path):
    states = [("opened", "medium"), ("worsened", "critical"), ("resolved", "critical")]
    with run_alertmanager(tmp_path, sink.url) as server:
        options = {"endpoint": server.url, "format": "alertmanager", "labels": {"severity": "page"}}
        for count, (state, severity) in enumerate(states, 1):
            incident = msgspec.structs.replace(INCIDENT, state=state, severity=severity)
            await post_events(tmp_path / "outbox", [incident], **options)
            await asyncio.to_thread(sink.wait_for_requests, count)
        assert server.list_alerts() == []

    assert [summarize_alerts(body) for body in sink.list_bodies()] == [
        {("medium", "firing")},
        {("medium", "firing"), ("critical", "firing")},
        {("medium", "resolved"), ("critical", "resolved")},
    ]


async def test_environments_have_separate_alerts_and_a_retraction_resolves_only_its_own(tmp_path):
    opened = [build_finding_event(name, environment=name) for name in ("staging", "prod")]
    retracted = [build_finding_event("staging", environment="staging", state="retracted", revision=2)]
    with PagerDuty() as pagerduty, run_alertmanager(tmp_path) as server:
        for events in (opened, retracted):
            await post_events(tmp_path / "a", events, endpoint=server.url, format="alertmanager")
            await post_events(
                tmp_path / "p", events, endpoint=pagerduty.url, format="pagerduty", routing_key=ROUTING_KEY
            )
        assert [alert["labels"]["triage_environment"] for alert in server.list_alerts()] == ["prod"]

    *triggers, resolution = pagerduty.list_bodies()
    keys = {trigger["payload"]["group"]: trigger["dedup_key"] for trigger in triggers}
    assert keys["prod"] != keys["staging"]
    assert (resolution["event_action"], resolution["dedup_key"]) == ("resolve", keys["staging"])


async def test_slack_gets_a_correction_when_a_posted_run_is_revised(tmp_path):
    with Slack() as slack:
        for event in (build_run_closed("suspect"), build_run_closed("recovered", status="warning", revision=2)):
            await post_events(tmp_path, [event], endpoint=slack.url, format="slack", runs=["failed"])

    assert [body["text"] for body in slack.list_bodies()] == [
        "1 suspect run in support: invoke_agent support: suspect",
        "Retracted: 1 suspect run in support: invoke_agent support: recovered",
    ]


async def test_one_failed_tool_is_one_slack_message(tmp_path, context):
    run = agent(tool("refund", {"id": 7}, error="card declined"), chat("Have a nice day."))
    events = Timeline().send(spans_of(run)).finish().events
    with Slack() as slack:
        await post_events(tmp_path, events, context=context, endpoint=slack.url, format="slack", runs=["failed"])

    [body] = slack.list_bodies()
    assert all(topic in str(body) for topic in ("faulty_tool", "silent_failure", "unrecovered run"))
    assert count_outcomes(context, "delivered") == count_outcomes(context, "queued") == 3


async def test_a_surge_is_posted_with_its_summary_and_its_resolution(tmp_path):
    surge = msgspec.structs.replace(
        INCIDENT, title="Failures rose", agent="support", detector="failure_surge", summary="30% failed, up from 5%."
    )
    with Slack() as slack:
        for event in (surge, msgspec.structs.replace(surge, state="resolved", summary=None)):
            await post_events(tmp_path, [event], endpoint=slack.url, format="slack")

    assert [body["text"] for body in slack.list_bodies()] == [
        "Critical incident in support: Failures rose (opened). 30% failed, up from 5%.",
        "Resolved: Critical incident in support: Failures rose (resolved)",
    ]


async def test_late_spans_that_recover_a_run_resolve_its_pages(tmp_path):
    *early_spans, late_span = sorted(
        spans_of(agent(tool("refund", {"id": 7}, error="timeout"), tool("refund", {"id": 7}, "done"), chat("Sent."))),
        key=lambda span: b"done" in span.SerializeToString(),
    )
    timeline = Timeline()
    with PagerDuty() as pagerduty:
        options = {"format": "pagerduty", "routing_key": ROUTING_KEY, "runs": ["failed"], "min_severity": "medium"}
        for spans in (early_spans, [late_span]):
            timeline.events.clear()
            await post_events(tmp_path, timeline.send(spans).wait(60).events, endpoint=pagerduty.url, **options)

    triggered, resolved = (
        {body["dedup_key"] for body in pagerduty.list_bodies() if body["event_action"] == action}
        for action in ("trigger", "resolve")
    )
    assert len(triggered) == 3
    assert resolved == triggered
