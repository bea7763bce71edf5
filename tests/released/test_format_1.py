"""Storage written by release 0.1.0, at `kill -9` with its backend and webhook down, opens with nothing missing.

Traces 1 (a loop) and 2 (a retry) are closed and in the backlog. Traces 3 (a held failure) and 4 (a loop with a live
finding) are open in the checkpoint. Trace 5 (a held failure) is only in the journal. `remaining_spans.json` completes
traces 3 to 5. Never regenerate these files.
"""

import json
import lzma
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from collector.testing import attributes_of
from tests.exporters.triage.harness import USERS, Api
from tests.support.backends import GrpcBackend, WebhookSink
from tests.support.postgres import POSTGRES_MISSING_REASON, Postgres, find_postgres_directory
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, wait_until

DATA_DIRECTORY = Path(__file__).with_name("format_1")
CENTURY = "876000h"
TRIAGE = {"endpoint": "127.0.0.1:0", "users": USERS, "retention": {"spans": CENTURY, "records": CENTURY}}
CLOSED_LOOP_FINDING_ID = "0e0b0520ebc86035fad07a7611763ccf"
LIVE_LOOP_FINDING_ID = "0777409a3c89bd089131c70255674632"


@pytest.fixture
def storage(tmp_path):
    with tarfile.open(DATA_DIRECTORY / "storage.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path / "storage"


def assert_triage_history(api):
    incident = api.get("/incidents/1")
    assert (incident["status"], incident["detector"]) == ("acknowledged", "stuck_loop")
    assert [note["note"] for note in incident["notes"]] == ["The search index is empty."]
    assert {finding["id"] for finding in incident["findings"]} == {CLOSED_LOOP_FINDING_ID, LIVE_LOOP_FINDING_ID}
    traces = [api.get(f"/runs/{number:032x}") for number in (1, 2)]
    assert [(trace["runs"][0]["verdict"], len(trace["spans"])) for trace in traces] == [("ok", 8), ("recovered", 4)]


def test_backlog_open_runs_outbox_and_triage_store_are_recovered(tmp_path, storage):
    with GrpcBackend() as backend, WebhookSink() as sink:
        exporters = {
            "otlp_grpc": build_grpc_exporter_config(backend),
            "webhook": {"endpoint": sink.url, "group_wait": "100ms"},
            "triage": TRIAGE,
        }
        with Sidecar(tmp_path, exporters) as sidecar:
            api = Api(sidecar.console_url)
            assert_triage_history(api)

            remaining = (DATA_DIRECTORY / "remaining_spans.json").read_bytes()
            assert sidecar.post(remaining, headers={"Content-Type": "application/json"}) == 200
            spans = backend.wait_for_spans(28)
            wait_until(lambda: all(api.get(f"/runs/{number:032x}")["runs"] for number in (3, 4, 5)))
            runs = {number: api.get(f"/runs/{number:032x}")["runs"][0] for number in (3, 4, 5)}
            sink.wait_for(lambda: CLOSED_LOOP_FINDING_ID in json.dumps(sink.list_bodies()))

    assert len({(span.trace_id, span.span_id) for span in spans}) == len(spans) == 28
    failures = [attributes for span in spans if "error.class" in (attributes := attributes_of(span))]
    assert [(failure["recovered"], failure["retry.attempts"]) for failure in failures] == [(True, 2)] * 3
    assert [(runs[number]["verdict"], runs[number]["guess"]) for number in (3, 5)] == [("recovered", False)] * 2
    assert (runs[4]["span_count"], runs[4]["findings"][0]["id"]) == (8, LIVE_LOOP_FINDING_ID)


def test_undecodable_trace_is_set_aside(tmp_path, storage):
    pipeline_directory = storage / "pipelines/traces"
    with closing(sqlite3.connect(pipeline_directory / "runs.sqlite")) as database, database:
        (state,) = database.execute("SELECT state FROM traces WHERE id = ?", [(3).to_bytes(16)]).fetchone()
        database.execute("UPDATE traces SET state = ? WHERE id = ?", [b"\xc1" + state[1:], (3).to_bytes(16)])

    with Sidecar(tmp_path) as sidecar:
        assert "cannot be decoded" in sidecar.log

    (path,) = pipeline_directory.glob("trace-*.damaged")
    assert path.read_bytes()[1:] == state[1:]


@pytest.mark.skipif(not find_postgres_directory(), reason=POSTGRES_MISSING_REASON)
def test_postgresql_dump_is_recovered(tmp_path):
    with Postgres() as server:
        server.execute(lzma.decompress((DATA_DIRECTORY / "triage.sql.xz").read_bytes()))
        with Sidecar(tmp_path, {"triage": TRIAGE | {"database": server.url()}}) as sidecar:
            api = Api(sidecar.console_url)
            wait_until(lambda: api.send_request("GET", "/incidents/1").status == 200)
            assert_triage_history(api)
