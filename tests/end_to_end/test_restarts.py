"""Shutdowns, crashes, and recovery from the storage directory."""

import os
import sqlite3
from contextlib import closing

import pytest

from collector.testing import agent, attributes_of, request_of, spans_of, step, tool
from tests.support.backends import Reply
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, run_spantriage, wait_until
from tests.support.traffic import FAST_RETRY_OPTIONS, build_large_request, build_looping_run, list_trace_ids

TIMED_OUT_CALL = {"arguments": {"url": "a"}, "error": "timed out"}
RETRY_SPANS = spans_of(
    agent(tool("fetch", **TIMED_OUT_CALL), tool("fetch", **TIMED_OUT_CALL), tool("fetch", {"url": "a"}, "the page"))
)
LONG_HOLD = {"runs": {"max_hold": "1h", "idle": "1h"}}


@pytest.fixture
def sidecar(tmp_path, backend, sink):
    webhook = {"endpoint": sink.url, "group_wait": "10ms", "runs": ["recovered", "unrecovered", "failed"]}
    exporters = {"otlp_grpc": build_grpc_exporter_config(backend, **FAST_RETRY_OPTIONS), "webhook": webhook}
    with Sidecar(tmp_path, exporters, service=LONG_HOLD) as sidecar:
        yield sidecar


def list_attributes_by_end_time(spans):
    return [attributes_of(span) for span in sorted(spans, key=lambda span: span.end_time_unix_nano)]


def test_attempts_that_are_held_survive_a_kill(sidecar, backend):
    assert sidecar.post(request_of(RETRY_SPANS[:2])) == 200
    sidecar.kill()
    assert sidecar.start().post(request_of(RETRY_SPANS[2:])) == 200

    *attempts, root = list_attributes_by_end_time(backend.wait_for_spans(4))
    assert [(attempt["retry.attempt"], attempt["retry.attempts"]) for attempt in attempts] == [(1, 3), (2, 3), (3, 3)]
    assert {attempt["retry.chain"] for attempt in attempts} == {RETRY_SPANS[0].span_id.hex()}
    assert root["run.verdict"] == "recovered"


def test_sigterm_releases_held_attempts_and_their_run_resumes_after_the_restart(sidecar, backend, sink):
    assert sidecar.post(request_of(RETRY_SPANS[:2])) == 200
    assert sidecar.stop() == 0
    assert len(backend.list_spans()) == 2
    assert sidecar.start().post(request_of(RETRY_SPANS[2:])) == 200

    *attempts, root = list_attributes_by_end_time(backend.wait_for_spans(4))
    assert [attempt["retry.attempt"] for attempt in attempts] == [1, 2, 3]
    assert [attempt.get("retry.attempts") for attempt in attempts] == [None, None, 3]
    assert {attempt["retry.chain"] for attempt in attempts} == {RETRY_SPANS[0].span_id.hex()}
    assert root["run.verdict"] == "recovered"
    (run,) = sink.wait_for_runs(1)
    assert (run["span_count"], run["retries"][0]["attempts"]) == (4, 3)
    assert "WARNING" not in sidecar.log.upper()


@pytest.mark.parametrize("terminate", [Sidecar.kill, Sidecar.stop])
def test_a_request_resent_after_a_restart_is_forwarded_again_and_counted_once(sidecar, backend, sink, terminate):
    spans = spans_of(agent(tool("refund", {"order": 1}, error="declined"), error="declined"))
    for _ in range(2):
        assert sidecar.post(request_of(spans)) == 200
    sink.wait_for_runs(1)
    backend.wait_for_spans(4)
    wait_until(lambda: not sidecar.get_metric("spantriage_exporter_backlog_items"))
    terminate(sidecar)
    assert sidecar.start().post(request_of(spans)) == 200
    backend.wait_for_spans(6)
    assert sidecar.stop() == 0

    assert len(backend.list_spans()) == 6
    assert len({span.SerializeToString() for span in backend.list_spans()}) == 2
    bodies = {request.headers["webhook-id"]: request.json() for request in sink.requests}.values()
    (run,), findings = (
        [entry for body in bodies for entry in body["data"].get(kind, ())] for kind in ("runs", "findings")
    )
    assert (len(run["errors"]), run["retries"]) == (1, [])
    assert [finding["detector"] for finding in findings] == ["faulty_tool"]


def test_a_live_finding_keeps_its_id_across_a_kill(sidecar, sink):
    *calls, root = build_looping_run()
    assert sidecar.post(request_of(calls)) == 200
    sink.wait_for_findings(1)
    sidecar.kill()
    assert sidecar.start().post(request_of([root])) == 200

    wait_until(lambda: not sink.list_entries("findings")[-1]["live"])
    findings = sink.list_entries("findings")
    assert {(finding["id"], finding["revision"], finding["state"]) for finding in findings} == {
        (findings[0]["id"], 1, "opened"),
        (findings[0]["id"], 2, "updated"),
    }


@pytest.mark.parametrize("zero_count", [0, 50_000], ids=["truncated", "ending in zeros"])
def test_a_damaged_journal_delivers_its_intact_records_and_logs_the_damage(sidecar, backend, zero_count):
    backend.always = Reply(503)
    for trace in (1, 2, 3):
        assert sidecar.post(build_large_request(trace)) == 200
    sidecar.kill()
    (path,) = sidecar.storage.glob("pipelines/traces/*.log")
    os.truncate(path, 250_000)
    os.truncate(path, 250_000 + zero_count)
    backend.stop()
    backend.always = None
    backend.start()
    assert sidecar.start().post(build_large_request(4)) == 200

    backend.wait_for_spans(3)
    assert list_trace_ids(backend) == [1, 2, 4]
    assert sidecar.log.count("is damaged") == sidecar.get_metric("spantriage_journal_damaged_ranges_total") == 1


def corrupt_header(path):
    path.write_bytes(b"no database" + path.read_bytes())


def corrupt_pages(path):
    """Overwrite only the `states` table, so that the corruption is detected when states are read."""
    with closing(sqlite3.connect(path)) as db:
        pages = db.execute("SELECT rootpage FROM sqlite_schema WHERE tbl_name = 'states'").fetchall()
        (page_size,) = db.execute("PRAGMA page_size").fetchone()
    with path.open("r+b") as file:
        for (page,) in pages:
            os.pwrite(file.fileno(), b"\xff" * page_size, (page - 1) * page_size)


def corrupt_row(path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE states SET header = x'c1c1'")


def test_a_damaged_checkpoint_does_not_prevent_start_up(sidecar, backend):
    for trace, corrupt in enumerate([corrupt_header, corrupt_pages, corrupt_row], 1):
        assert sidecar.post(request_of(build_looping_run(trace)[:-1])) == 200
        assert sidecar.stop() == 0
        corrupt(sidecar.storage / "pipelines/traces/runs.sqlite")
        log_offset = len(sidecar.log)
        sidecar.start()
        # A state is read only when it is needed.
        wait_until(lambda trace=trace: sidecar.post(request_of(build_looping_run(trace)[-1:])) == 200)
        wait_until(lambda trace=trace: sidecar.post(build_large_request(100 + trace)) == 200)
        wait_until(lambda trace=trace: 100 + trace in list_trace_ids(backend))
        assert "is set aside" in sidecar.log[log_offset:]
    assert "Traceback" not in sidecar.log


def test_sigterm_in_an_outage_logs_the_backlog_and_a_renamed_exporter_delivers_it(sidecar, backend):
    sidecar.config["service"]["shutdown_timeout"] = "500ms"
    assert sidecar.reload()
    backend.stop()
    assert sidecar.post(request_of(RETRY_SPANS)) == 200
    assert sidecar.stop() == 0
    assert "otlp_grpc: 4 spans stay in the journal" in sidecar.log

    backend.start()
    sidecar.config["exporters"]["otlp/new"] = sidecar.config["exporters"].pop("otlp_grpc")
    sidecar.config["service"]["pipelines"]["traces"]["exporters"] = ["otlp/new", "webhook"]
    sidecar.start()
    assert list_attributes_by_end_time(backend.wait_for_spans(4))[-1]["run.verdict"] == "recovered"


def test_an_exporter_of_another_type_does_not_inherit_a_backlog(sidecar, backend):
    backend.stop()
    assert sidecar.post(request_of(RETRY_SPANS)) == 200
    wait_until(
        lambda: sidecar.get_metric("spantriage_exporter_backlog_items", exporter="otlp_grpc") == len(RETRY_SPANS)
    )
    sidecar.kill()

    path = sidecar.directory / "spans.jsonl"
    sidecar.config["exporters"] = {"file": {"path": str(path)}}
    sidecar.config["service"]["pipelines"]["traces"]["exporters"] = ["file"]
    assert sidecar.start().post(request_of(spans_of(step("later"), trace=99))) == 200
    assert sidecar.stop() == 0

    assert "otlp_grpc is no longer in pipeline traces" in sidecar.log
    assert "later" in path.read_text()
    assert RETRY_SPANS[-2].span_id.hex() not in path.read_text()


def test_a_second_process_on_the_storage_directory_exits_and_the_first_is_unaffected(sidecar, backend):
    second = run_spantriage("run", "--config", sidecar.directory / "config.yaml")

    assert second.returncode == 2
    assert f"another spantriage is using {sidecar.storage}" in second.stderr
    assert sidecar.post(request_of(RETRY_SPANS)) == 200
    backend.wait_for_spans(4)


def test_an_unusable_storage_directory_is_named_in_the_error(tmp_path):
    sidecar = Sidecar(tmp_path)
    sidecar.storage.mkdir()
    (sidecar.storage / "pipelines").touch()

    assert sidecar.launch().process.wait(60) == 2
    assert f"cannot use {sidecar.storage / 'pipelines'}" in sidecar.log
    assert "Traceback" not in sidecar.log
