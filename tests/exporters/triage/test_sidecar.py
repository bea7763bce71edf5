"""Triage inside the real `spantriage` command: a crash, a database outage, the first start and the demo."""

import os
import pty
import re
import subprocess
import time

import pytest
import yaml

from collector.testing import agent, chat, request_of, spans_of, step, tool
from tests.exporters.triage.harness import USERS, Api
from tests.exporters.triage.traces import encode_logged_exchange
from tests.support.backends import GrpcBackend, WebhookSink
from tests.support.postgres import Postgres
from tests.support.sidecar import COMMAND, Sidecar, build_grpc_exporter_config, wait_until

TRIAGE_OPTIONS = {"endpoint": "127.0.0.1:0", "users": USERS}
LOOP_SPAN_COUNT = 7
START_TIME_NS = time.time_ns()


def build_loop_request(trace):
    """Build a stuck-loop request. It is deterministic for a given `trace` number."""
    calls = [tool("search_orders", {"query": "kettle"}, "[]") for _ in range(LOOP_SPAN_COUNT - 2)]
    return request_of(build_recent_spans(agent(*calls, chat("There is no such order.")), trace))


def build_recent_spans(tree, trace):
    spans = spans_of(tree, trace=trace)
    offset_ns = START_TIME_NS - spans[0].start_time_unix_nano
    for span in spans:
        span.start_time_unix_nano += offset_ns
        span.end_time_unix_nano += offset_ns
    return spans


def send_and_wait(sidecar, *traces):
    for trace in traces:
        assert sidecar.post(build_loop_request(trace)) == 200
    api = Api(sidecar.console_url)
    wait_until(lambda: set(traces) <= {int(run["trace_id"], 16) for run in api.list_items("/runs")})
    return api


def get_findings_by_trace(api):
    return {int(item["trace_id"], 16): item for item in api.list_items("/findings", status="all")}


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_crash_and_redelivery_preserve_user_decisions(tmp_path, request, database):
    options = {} if database == "sqlite" else {"database": request.getfixturevalue("postgres").create_database()}
    with Sidecar(tmp_path, {"triage": TRIAGE_OPTIONS | options}) as sidecar:
        api = send_and_wait(sidecar, 1, 2)
        api.patch(f"/findings/{get_findings_by_trace(api)[2]['id']}", status="dismissed")
        (resolved_incident,) = api.list_items("/incidents")
        api.post(f"/incidents/{resolved_incident['id']}/resolve")

        sidecar.kill()
        api = send_and_wait(sidecar.start(), 1, 2, 3)

        statuses = {trace: finding["status"] for trace, finding in get_findings_by_trace(api).items()}
        assert statuses == {1: "resolved", 2: "dismissed", 3: "open"}
        incidents = [
            (item["id"] == resolved_incident["id"], item["status"], item["finding_count"])
            for item in api.list_items("/incidents")
        ]
        assert incidents == [(False, "open", 1), (True, "resolved", 2)]
        assert api.send_request("POST", f"/incidents/{resolved_incident['id']}/reopen").status_and_code == (
            409,
            "incident_already_open",
        )
        assert (len(api.list_items("/runs")), len(api.list_items("/spans"))) == (3, 3 * LOOP_SPAN_COUNT)


@pytest.mark.usefixtures("postgres")
def test_forwarding_continues_during_a_database_outage_and_the_store_recovers(tmp_path):
    with Postgres() as server, GrpcBackend() as backend:
        exporters = {
            "otlp_grpc": build_grpc_exporter_config(backend),
            "triage": TRIAGE_OPTIONS | {"database": server.url()},
        }
        with Sidecar(tmp_path, exporters) as sidecar:
            api = send_and_wait(sidecar, 1)

            server.stop()
            for trace in range(2, 21):
                assert sidecar.post(build_loop_request(trace)) == 200
            backend.wait_for_spans(20 * LOOP_SPAN_COUNT)
            wait_until(lambda: "database is unavailable" in sidecar.log)
            assert (sidecar.get("/readyz")[0], api.send_request("GET", "/runs").status) == (200, 503)

            server.start()
            wait_until(
                lambda: len(api.list_items("/runs")) == 20 and len(api.list_items("/spans")) == 20 * LOOP_SPAN_COUNT
            )

            assert [item["finding_count"] for item in api.list_items("/incidents")] == [20]
            assert server.password not in sidecar.log


def test_sign_in_link_is_printed_to_a_terminal_and_never_logged(tmp_path):
    with Sidecar(tmp_path, {"triage": {"endpoint": "127.0.0.1:0"}}) as sidecar:
        config = tmp_path / "on-a-terminal.yaml"
        config.write_text(yaml.safe_dump(sidecar.config))
        token = (sidecar.storage / "token").read_text().strip()
        assert Api(sidecar.console_url, None).send_request("GET", "/runs").status == 401
        assert sidecar.stop() == 0
        assert token not in sidecar.log + sidecar.output
        assert str(sidecar.storage / "token") in sidecar.log
    (sidecar.storage / "token").unlink()

    primary_fd, secondary_fd = pty.openpty()
    with (
        open(primary_fd) as lines,
        subprocess.Popen([COMMAND, "run", "--config", config], stderr=secondary_fd) as process,
    ):
        os.close(secondary_fd)
        try:
            url, printed_token = next(
                link for line in lines if (link := re.search(r"(\S+)/ui/#token=(\S+)", line))
            ).groups()

            assert printed_token == (sidecar.storage / "token").read_text().strip() != token
            assert Api(url, printed_token).get("/me")["role"] == "admin"
        finally:
            process.kill()


def test_demo_produces_data_for_every_page(tmp_path):
    with Sidecar(tmp_path, {"triage": TRIAGE_OPTIONS}, command="demo") as sidecar:
        api = Api(sidecar.console_url)

        def get_verdicts_and_detectors():
            runs = api.list_items("/runs")
            return {run["verdict"] for run in runs} | {item["detector"] for run in runs for item in run["findings"]}

        verdicts = {"ok", "recovered", "unrecovered", "failed"}
        detectors = {"stuck_loop", "faulty_tool", "silent_failure", "context_degradation"}
        wait_until(lambda: get_verdicts_and_detectors() >= verdicts | detectors)

        assert all(api.get("/failures")["totals"].values())
        assert all(api.get("/errors")[part] for part in ("groups", "by_tool", "by_model", "rate_limit_heatmap"))
        assert all(api.get(path)["items"] for path in ("/spans", "/findings", "/incidents", "/audit"))
        assert sidecar.stop() == 0


def test_late_spans_and_log_records_revise_the_store_and_a_surge_is_notified(tmp_path):
    error = {"error": "card declined", "exception": "PaymentError"}
    *run_spans, server_span = build_recent_spans(
        step("POST /chat", agent(tool("refund", **error), **error), **error), 1
    )
    late_call, reply, root = build_recent_spans(agent(tool("pay", error="timed out"), chat("Done.")), 2)
    logs = encode_logged_exchange(reply.trace_id.hex(), reply.span_id.hex(), "Pay for the kettle", "Done.")
    pipelines = {"logs": {"receivers": ["otlp"], "exporters": ["triage"]}}
    with WebhookSink() as sink:
        notify = {"endpoint": sink.url, "group_wait": "0s", "detectors": ["failure_surge"]}
        options = TRIAGE_OPTIONS | {"notify": notify, "surges": {"max_failed_share": 0.9, "min_runs": 2}}
        with Sidecar(tmp_path, {"triage": options}, service={"pipelines": pipelines}) as sidecar:
            api = Api(sidecar.console_url)
            assert sidecar.post(logs, "logs") == sidecar.post(request_of([reply, root])) == 200
            (first,) = wait_until(lambda: api.list_items("/runs", q="kettle"))
            assert sidecar.post(request_of([server_span])) == 200
            wait_until(lambda: api.get("/errors")["total_errors"])

            assert sidecar.post(request_of([*run_spans, late_call])) == 200

            (incident,) = wait_until(lambda: sink.list_entries("incidents"))
            (revised,) = wait_until(lambda: api.list_items("/runs", q="kettle", status="failed"))
            groups = api.get("/errors")["groups"]

    assert (first["status"], revised["revision"] > first["revision"]) == ("success", True)
    assert sorted((group["tool"], group["count"]) for group in groups) == [("pay", 1), ("refund", 1)]
    assert incident["summary"].startswith("2 of 2 runs")
