"""The exporter with its real child process: start-up, tokens, notifications and fault recovery."""

import socket
import stat

import psutil
import pytest

from collector.errors import UserError
from collector.exporter import BadData, Batch, RetryLater
from collector.options import ConfigErrors
from collector.support.option_parser import parse_options
from exporters.triage import TriageExporter, TriageOptions
from tests.exporters.triage.harness import USERS, Api
from tests.exporters.triage.processes import ANY_PORT, build_batch, export_with_retry, find_triage_process
from tests.exporters.triage.traces import build_failing_trace, build_finding
from tests.support.backends import WebhookSink
from tests.support.exporting import start_exporter
from tests.support.postgres import Postgres
from tests.support.sidecar import wait_until


async def test_first_start_generates_a_private_token_that_persists(tmp_path, caplog):
    caplog.set_level("INFO")
    trace = build_failing_trace()
    async with start_exporter(TriageExporter, tmp_path, endpoint=ANY_PORT) as exporter:
        await exporter.export(build_batch(trace))
        token = (tmp_path / "token").read_text().strip()
        assert exporter.sign_in_link == f"{exporter.url}/ui/#token={token}"
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
        assert find_triage_process().nice() > psutil.Process().nice() or psutil.Process().nice() == 19

    async with start_exporter(TriageExporter, tmp_path, endpoint=ANY_PORT) as exporter:
        api = Api(exporter.url, token)
        assert api.get("/me")["role"] == "admin"
        assert [run["trace_id"] for run in api.list_items("/runs")] == [trace.id]
    assert exporter.url in caplog.text
    assert token not in caplog.text


async def test_configured_users_disable_the_generated_token(tmp_path):
    (tmp_path / "token").write_text("earlier\n")

    async with start_exporter(TriageExporter, tmp_path, endpoint=ANY_PORT, users=USERS) as exporter:
        assert Api(exporter.url, "earlier").send_request("GET", "/me").status == 401
        assert (Api(exporter.url, "viewer-token").get("/me")["role"], exporter.sign_in_link) == ("viewer", None)


async def test_port_conflict_fails_start_and_names_the_option(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as occupied_socket,
        pytest.raises(UserError, match=r"cannot listen on .*port.*exporters\.test/"),
    ):
        async with start_exporter(TriageExporter, tmp_path, endpoint=f"127.0.0.1:{occupied_socket.getsockname()[1]}"):
            pass


async def test_killed_process_is_restarted_and_an_invalid_batch_is_isolated(tmp_path):
    async with start_exporter(TriageExporter, tmp_path, endpoint=ANY_PORT, users=USERS) as exporter:
        with pytest.raises(BadData):
            await exporter.export(Batch("traces", b"\xff", 1))
        await exporter.export(build_batch(build_failing_trace()))

        find_triage_process().kill()
        await export_with_retry(exporter, build_batch(build_failing_trace()))

        assert len(Api(exporter.url).list_items("/runs")) == 2


@pytest.mark.usefixtures("postgres")
async def test_database_outage_is_retryable(tmp_path):
    with Postgres() as server:
        server.stop()
        async with start_exporter(
            TriageExporter, tmp_path, endpoint=ANY_PORT, users=USERS, database=server.url()
        ) as exporter:
            with pytest.raises(RetryLater, match="unavailable") as outage:
                await exporter.export(build_batch(build_failing_trace()))
            response = Api(exporter.url).send_request("GET", "/runs")

            server.start()
            await exporter.export(build_batch(build_failing_trace()))

            assert response.status_and_code == (503, "database_unavailable")
            assert server.password not in f"{outage.value} {response.body}"
            assert len(Api(exporter.url).list_items("/runs")) == 1


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_notify_posts_when_an_incident_opens_or_escalates(tmp_path, request, database):
    options = {} if database == "sqlite" else {"database": request.getfixturevalue("postgres").create_database()}
    events = [
        build_finding("a", severity="low"),
        build_finding("b", severity="low"),
        build_finding("c", severity="high"),
    ]
    with WebhookSink() as sink:
        notify = {"endpoint": sink.url, "group_wait": "0s"}
        async with start_exporter(
            TriageExporter, tmp_path, endpoint=ANY_PORT, users=USERS, notify=notify, **options
        ) as exporter:
            await exporter.export(Batch("traces", events=events[:2]))
            wait_until(lambda: sink.list_entries("incidents"))
            for _ in range(2):
                await exporter.export(Batch("traces", events=events))
            Api(exporter.url).post("/incidents", title="Manual", severity="critical")
            await exporter.drain()

        assert [(entry["title"], entry["state"], entry["severity"]) for entry in sink.list_entries("incidents")] == [
            ("stuck_loop in support", "opened", "low"),
            ("stuck_loop in support", "worsened", "high"),
            ("Manual", "opened", "critical"),
        ]


INVALID_OPTIONS = {
    "another database": ({"database": "mysql://me:hunter2@db/x"}, "postgresql://"),
    "a bare @ in a password": ({"database": "postgresql://me:hunter2@x@db/x"}, "%40"),
    "an empty token": ({"users": [{"name": "a", "role": "admin", "token": " "}]}, "empty"),
    "a shared token": ({"users": [{"name": name, "role": "admin", "token": "hunter2"} for name in "ab"]}, "same"),
    "an unknown role": ({"users": [{"name": "a", "role": "root", "token": "hunter2"}]}, "viewer"),
    "a short token beyond loopback": (
        {"endpoint": "0.0.0.0:4319", "users": [{"name": "a", "role": "admin", "token": "hunter2"}]},
        "16",
    ),
    "a share as a percentage": ({"surges": {"max_failed_share": 30}}, "below 1, got 30"),
    "no retention": ({"retention": {"spans": "0s"}}, "longer than 0s"),
}


@pytest.mark.parametrize(("options", "expected_message"), INVALID_OPTIONS.values(), ids=INVALID_OPTIONS.keys())
def test_option_errors_do_not_contain_secrets(options, expected_message):
    with pytest.raises(ConfigErrors, match=expected_message) as raised:
        parse_options(TriageOptions, options)

    assert "hunter2" not in str(raised.value)
