"""Held spans share their resource on disk and in the memory estimate."""

import sqlite3
from contextlib import closing

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from collector.engine.run_state import HeldSpan, RunState
from collector.engine.state_store import Interval
from collector.otlp.wire import Envelope
from collector.state_store import SqliteStateStore
from collector.testing import Timeline, agent, request_of, spans_of, tool

RESOURCE_BYTES = 200_000


def measure_used_bytes(store):
    query = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    return store._database.execute(query).fetchone()[0]


def test_a_resource_is_stored_once_and_deleted_after_its_last_span():
    failures = [tool("fetch", {"page": page}, error="refused") for page in range(20)]
    spans = [*spans_of(agent(*failures, sent=False), trace=trace) for trace in (1, 2)]
    request = ExportTraceServiceRequest.FromString(request_of(spans))
    resource = request.resource_spans[0].resource
    resource.attributes.add(key="manifest").value.string_value = "x" * RESOURCE_BYTES
    timeline = Timeline().send(request.SerializeToString())
    assert 2 * RESOURCE_BYTES < timeline.engine.estimated_bytes < 3 * RESOURCE_BYTES

    timeline.engine.save_states()
    timeline.wait(2)
    assert timeline.engine.estimated_bytes < RESOURCE_BYTES < measure_used_bytes(timeline.store) < 2 * RESOURCE_BYTES

    (released,) = ExportTraceServiceRequest.FromString(
        timeline.engine.process_timers(30).encode_released_spans()
    ).resource_spans
    assert (released.resource, len(released.scope_spans[0].spans)) == (resource, 40)
    timeline.finish()
    assert measure_used_bytes(timeline.store) < RESOURCE_BYTES


def test_a_rollback_forgets_the_resources_that_it_removed(tmp_path):
    with closing(SqliteStateStore(tmp_path / "runs.sqlite", fsync=False)) as store:
        for _ in range(2):
            store.recover_from(sqlite3.OperationalError("disk I/O error"))
            state = RunState(1, bytes(16))
            state.hold_span(held := HeldSpan(b"id", 0, False, 0, Envelope(b"resource", b"scope"), b"span"))
            store.save_states([state])
        store.delete_expired_states(before=0)

        assert store.pop_payload(held) == ((b"resource", b"scope"), b"span")


def test_format_2_keeps_its_held_spans_and_intervals(tmp_path):
    SqliteStateStore(path := tmp_path / "runs.sqlite", fsync=False).close()
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            """DROP TABLE held_spans; DROP TABLE envelope_parts; DROP INDEX hosts_by_duration;
            CREATE TABLE held_spans (
                id INTEGER PRIMARY KEY, trace_id BLOB NOT NULL, resource BLOB NOT NULL, scope BLOB NOT NULL,
                span BLOB NOT NULL);
            INSERT INTO held_spans VALUES (4, x'01', x'0a', x'0b', x'0c'), (9, x'01', x'0a', x'', x'0d');
            INSERT INTO intervals VALUES (x'01', 0, 1, 0, 9000000, x'aa', 7);
            PRAGMA user_version = 2"""
        )
    SqliteStateStore(path, fsync=False).close()

    with closing(SqliteStateStore(path, fsync=False)) as store:
        payloads = [store.pop_payload(HeldSpan(b"", 0, False, 0, None, b"", payload_id)) for payload_id in (4, 9)]
        orphan = Interval(0, False, 10**9, 2 * 10**9, b"other tree")

        assert payloads == [((b"\x0a", b"\x0b"), b"\x0c"), ((b"\x0a", b""), b"\x0d")]
        assert store.open_partition_index().find_adoption_candidates(b"\x01", orphan) == {7}
