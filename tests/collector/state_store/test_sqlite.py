"""What the state store writes, and its recovery from corruption even if the disk fails meanwhile."""

import sqlite3
from contextlib import closing

import pytest

from collector.config import load_processing
from collector.engine import Engine
from collector.engine.run_state import RunState
from collector.semconv.convention import create_partial_span
from collector.state_store import SqliteStateStore
from collector.testing import agent, request_of, spans_of, tool

TRACE_ID = bytes(range(16))


@pytest.fixture
def path(tmp_path):
    """A store with one state, whose id is 1."""
    with closing(SqliteStateStore(path := tmp_path / "runs.sqlite", fsync=False)) as store:
        store.save_states([RunState(store.allocate_state_id(), TRACE_ID)])
        store.commit_checkpoint(7, 1.0)
    return path


def test_an_undecodable_header_that_cannot_be_quarantined_loses_only_its_facts(path, caplog):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE states SET header = x'c1'")
    path.with_name(f"trace-{TRACE_ID.hex()}.damaged").mkdir()

    with closing(SqliteStateStore(path, fsync=False)) as store:
        assert store.load_state(1).lost_facts
    assert f"stored trace {TRACE_ID.hex()} cannot be decoded" in caplog.text


def test_a_corrupt_store_is_replaced_once_a_new_file_can_be_created(path, monkeypatch):
    corruption = sqlite3.DatabaseError("database disk image is malformed")
    corruption.sqlite_errorcode = sqlite3.SQLITE_CORRUPT

    def raise_disk_full(*_, **__):
        raise sqlite3.OperationalError("database or disk is full")

    with closing(SqliteStateStore(path, fsync=False)) as store:
        with monkeypatch.context() as patch:
            patch.setattr(store, "_create_tables", raise_disk_full)
            store.recover_from(corruption)
        with pytest.raises(sqlite3.DatabaseError) as failure:
            store.read_checkpoint()

        store.recover_from(failure.value)

        assert store.read_checkpoint() == (0, 0)
    assert path.with_suffix(".damaged").exists()


def test_tool_arguments_and_results_are_stored_only_as_digests(path):
    processing, logged_call = load_processing({}), create_partial_span("tool")
    logged_call.result = "secret-3"
    with closing(SqliteStateStore(path, fsync=False)) as store:
        engine = Engine(processing.processors, processing.runs, store)
        engine.accept_request(request_of(spans_of(agent(tool("read_key", {"key": "secret-1"}, "secret-2")))), 0)
        engine.add_log_attributes({TRACE_ID: {b"call-1": logged_call}}, 0)
        engine.save_states()
        store.commit_checkpoint(8, 2.0)

    assert b"read_key" in path.read_bytes()
    assert b"secret" not in path.read_bytes()
