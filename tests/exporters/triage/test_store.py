"""Replays, several sidecars, retention, redaction and migrations, on both databases."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from random import Random

import pytest
from sqlalchemy import insert, inspect, select, sql, text

from collector.records import StrayError
from collector.support.redact_options import RedactOptions
from exporters.triage.store import blocks, eviction, migrations, retention, schema, timestamps
from tests.exporters.triage.harness import dump_store, serve_triage
from tests.exporters.triage.traces import (
    DAY,
    Trace,
    build_failing_trace,
    build_finding,
    build_healthy_trace,
    build_stray_error,
    format_time_ago,
)

MIB = 1 << 20
LIST_QUERIES = {"/runs": {}, "/spans": {}, "/findings": {"status": "all"}, "/incidents": {}, "/audit": {}}


def get_snapshot(triage):
    errors = {key: value for key, value in triage.get("/errors").items() if key not in ("from", "to")}
    return (
        errors,
        triage.get("/failures"),
        {path: triage.list_items(path, **query) for path, query in LIST_QUERIES.items()},
    )


def enforce_retention(triage, max_bytes=1024 * MIB):
    retention.enforce_limits(
        triage.database,
        retention.Limits(
            max_span_age_ms=7 * timestamps.DAY_MS, max_record_age_ms=90 * timestamps.DAY_MS, max_bytes=max_bytes
        ),
    )


def test_block_written_by_the_zstandard_package_is_readable(open_database):
    """Release 0.1.0 compressed blocks with `zstandard.ZstdCompressor(level=1)`."""
    body = bytes.fromhex("28b52ffd2064fd0000a80a620a00125e0a00125a0a10011208022a3c6162630300d61d0ddca1035f")
    block = blocks.Block(body=body, terms=b"", trace_ids={b"\x01" * 16}, received=1, oldest=1, newest=1)
    with serve_triage(open_database()) as server:
        with server.database.begin_write() as connection:
            blocks.save_blocks(connection, [block])

        assert [span["name"] for span in server.get("/runs/" + "01" * 16)["spans"]] == ["abc" * 20]


def test_replay_is_idempotent(triage):
    busy = Trace(service_version="2")
    for _ in range(12):
        busy.add_model_call(error="429")
    parts = [
        build_healthy_trace(service_version="1"),
        busy,
        build_failing_trace(),
        build_failing_trace("news"),
        build_stray_error(),
        build_finding("a"),
    ]
    triage.store_batches(*parts)
    triage.post("/incidents/1/resolve")
    triage.patch("/findings/a", status="dismissed")
    snapshot = get_snapshot(triage)

    for _ in range(2):
        triage.store_batches(*parts)

    assert get_snapshot(triage) == snapshot
    assert (snapshot[0]["total_errors"], snapshot[0]["by_model"][0]["calls"]) == (15, 15)


@pytest.mark.parametrize("order", ["0", "01", "012", "0120", "01201", "012012", "2012"])
def test_final_record_replaces_guesses_in_any_replay_order(triage, order):
    trace = Trace()
    for _ in range(11):
        trace.add_model_call(error="429")
    first, second = (span.span_id.hex() for span in trace.spans[1:3])
    reports = [
        trace.build_closed_event(run_id=second, guess=True, span_count=10),
        trace.build_closed_event(run_id=first, guess=True, span_count=11, replaces=[second]),
        trace.build_closed_event(replaces=[first]),
    ]

    for index in order:
        triage.store_batches(reports[int(index)])

    report = triage.get("/errors")
    assert [run["run_id"] for run in triage.list_items("/runs")] == [reports[int(max(order))].run.run_id]
    assert (report["total_errors"], report["by_model"][0]["calls"]) == (11, 11)


@pytest.mark.parametrize("complete_first", [True, False])
def test_partial_run_is_kept_only_if_it_has_its_own_errors(triage, complete_first):
    trace = build_failing_trace()
    resent = trace.build_closed_event(run_id=trace.calls[0].span_id, guess=True, span_count=2)
    other_sidecar_run = trace.build_closed_event(run_id="e" * 16, guess=True, errors=[build_stray_error().error])

    for part in (trace, resent, other_sidecar_run)[:: 1 if complete_first else -1]:
        triage.store_batches(part)

    assert {run["run_id"] for run in triage.list_items("/runs")} == {trace.root, "e" * 16}
    assert triage.get("/errors")["total_errors"] == 2
    triage.store_batches(trace.build_closed_event(replaces=["e" * 16]))
    assert ([run["run_id"] for run in triage.list_items("/runs")], triage.get("/errors")["total_errors"]) == (
        [trace.root],
        1,
    )


def test_an_error_that_is_reported_alone_and_with_its_run_counts_once(triage):
    trace = build_failing_trace()
    stray_event = StrayError(trace.id, "shop", "prod", trace.errors[0])

    for part in (stray_event, trace, stray_event):
        triage.store_batches(part)
        assert triage.get("/errors")["total_errors"] == 1


def test_sidecars_on_one_database_share_traces_and_incidents(open_database):
    trace = build_failing_trace()
    spans = list(trace.spans)
    with ExitStack() as stack, ThreadPoolExecutor(3) as threads:
        sidecars = [stack.enter_context(serve_triage(open_database())) for _ in range(3)]

        def report_findings(sidecar):
            for agent in range(10):
                sidecar.store_batches(build_finding(agent=f"agent {agent}"))

        list(threads.map(report_findings, sidecars))
        for number, sidecar in enumerate(sidecars):
            trace.spans = spans[number : number + 2]
            sidecar.ingest_batch(trace.encode_payload())

        for sidecar in sidecars:
            assert [item["finding_count"] for item in sidecar.list_items("/incidents")] == [3] * 10
            assert [span["name"] for span in sidecar.get(f"/runs/{trace.id}")["spans"]] == [span.name for span in spans]


def test_spans_expire_after_7_days_and_records_after_90(triage, monkeypatch):
    unresolved, resolved = build_failing_trace("unresolved"), build_failing_trace("settled")
    triage.store_batches(unresolved, resolved)
    triage.post("/incidents/2/resolve")
    triage.post("/incidents/1/notes", note="still on it")
    triage.post("/changes", kind="deploy", title="v2")
    start = timestamps.get_current_time()

    def count_rows_after(days):
        monkeypatch.setattr(timestamps, "get_current_time", lambda: start + int(days * timestamps.DAY_MS))
        enforce_retention(triage)
        with triage.database.begin_read() as connection:
            counts = {
                name: len(connection.execute(select(table)).all()) for name, table in schema.metadata.tables.items()
            }
        return {name: count for name, count in counts.items() if count and name != "notifications"}

    initial_counts = count_rows_after(6.9)
    assert triage.get(f"/runs/{unresolved.id}")["span_count"] == 3
    assert initial_counts.keys() - count_rows_after(7.2).keys() == {
        "span_blocks",
        "span_bodies",
        "trace_blocks",
        "run_outcomes",
    }
    assert triage.get(f"/runs/{unresolved.id}")["runs"]
    assert count_rows_after(89.9)["runs"] == 2
    assert count_rows_after(91.1) == {"incidents": 1, "findings": 1, "audit": 2}
    assert triage.get("/incidents/1")["notes"][0]["note"] == "still on it"


def test_retention_of_an_old_recording_starts_at_arrival(triage):
    trace = build_failing_trace(age=200 * DAY)
    triage.store_batches(trace)

    enforce_retention(triage)

    result = triage.get(f"/runs/{trace.id}")
    assert (result["span_count"], len(result["runs"]), len(result["findings"])) == (3, 1, 1)


def add_padding(trace, rng):
    trace.add_span("bulk", {"prompt": rng.randbytes(20_000)})
    return trace


def test_size_limit_evicts_healthy_runs_first(triage):
    rng = Random(1)
    traces = [
        add_padding((build_failing_trace if number % 10 == 0 else build_healthy_trace)(age=200 - number), rng)
        for number in range(100)
    ]
    for start_index in range(0, 100, 10):
        batch = traces[start_index : start_index + 10]
        triage.store_traces(batch)

    enforce_retention(triage, MIB)

    has_spans = [triage.get(f"/runs/{trace.id}", attributes="false")["span_count"] == 4 for trace in traces]
    with triage.database.begin_read() as connection:
        assert MIB / 2 < sum(eviction.measure_usage(connection)) <= MIB
    assert all(has_spans[::10]), "every failed run keeps its spans"
    assert not any(has_spans[1:10]), "the oldest healthy spans are evicted"
    assert all(has_spans[-10:]), "the newest spans are retained"


def test_size_limit_evicts_failed_runs_but_not_incidents(triage):
    traces = [build_failing_trace(age=2000 - number) for number in range(1000)]
    triage.store_traces(traces)

    enforce_retention(triage, MIB)

    remaining_ids = [run["trace_id"] for run in triage.list_items("/runs", limit=1000)]
    with triage.database.begin_read() as connection:
        assert sum(eviction.measure_usage(connection)) <= MIB
    assert len(remaining_ids) > 100
    assert remaining_ids == [trace.id for trace in reversed(traces)][: len(remaining_ids)]
    assert triage.get("/incidents/1")["finding_count"] == 1000


def test_store_content_false_stores_no_prompt_argument_or_result(triage):
    secret = "tangerine"
    trace = Trace(failure_reason=secret)
    trace.add_model_call(
        values={"gen_ai.input.messages": secret, "llm.input_messages.0.message.content": secret, "own": secret}
    )
    trace.add_tool_call(
        "refund", {"gen_ai.tool.call.arguments": secret, "output.value": secret}, error=f"no card {secret}"
    )
    trace.spans[-1].links.add(attributes=trace.spans[-1].attributes)

    triage.store_batches(trace, build_stray_error(secret), store_content=False)

    assert secret not in dump_store(triage)
    _, chat, tool = triage.get(f"/runs/{trace.id}")["spans"]
    assert (chat["model"]["input_tokens"], tool["subject"], tool["error"]["exception_type"]) == (
        1200,
        "refund",
        "ValueError",
    )
    assert triage.get("/errors")["total_errors"] == 2
    triage.store_batches(trace)
    assert secret in dump_store(triage), "the check must detect stored content"


def inspect_schema(connection):
    """Return the indexes, columns, foreign keys and schema version from the database's catalog."""
    catalog = {
        "sqlite": "sqlite_master WHERE type IN ('index', 'trigger') OR name = 'run_words'",
        "postgresql": "pg_indexes",
    }[connection.dialect.name]
    definition = "sql" if connection.dialect.name == "sqlite" else "indexdef"
    indexes = connection.scalars(text(f"SELECT {definition} FROM {catalog}"))
    columns = inspect(connection).get_multi_columns().items()
    return (
        {item for item in indexes if item},
        {
            (table, item["name"], str(item["type"]), item["nullable"])
            for table, table_columns in columns
            for item in table_columns
        },
        inspect(connection).get_multi_foreign_keys(),
        inspect(connection).get_multi_pk_constraint(),
        connection.scalar(text(f"SELECT version_num FROM {migrations.VERSION_TABLE}")),
    )


def drop_schema(connection):
    schema.metadata.drop_all(connection)
    connection.execute(text("DROP TABLE IF EXISTS run_words"))
    connection.execute(text(f"DELETE FROM {migrations.VERSION_TABLE}"))


def test_migrations_produce_the_current_schema(open_database):
    with closing(open_database()) as database, database.begin_write() as connection:
        expected_schema = inspect_schema(connection)
        drop_schema(connection)

        migrations.run_revisions(connection)

        assert inspect_schema(connection) == expected_schema


def test_newer_schema_version_is_rejected(open_database):
    with closing(open_database()) as database, database.begin_write() as connection:
        connection.execute(text(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '9999'"))

    with serve_triage(open_database()) as server:
        response = server.send_request("GET", "/runs")

    assert response.status_and_code == (503, "database_unavailable")
    assert "upgrade spantriage" in response.body["message"]


def test_upgrade_from_0001_derives_filters_groups_and_rollups(open_database):
    traces = [
        build_failing_trace(error=f"order {number} not found", conversation_id="ticket", service_version="1")
        for number in range(3)
    ]
    with serve_triage(open_database()) as server:
        server.store_batches(*traces)
        expected = [server.get(path) for path in ("/agents", "/releases", "/conversations", "/runs?version=1")]
        with server.database.begin_write() as connection:
            rows = {name: connection.execute(select(schema.metadata.tables[name])).all() for name in ("runs", "errors")}
            drop_schema(connection)
            migrations.run_revisions(connection, "0001")
            for name, table_rows in rows.items():
                keys = [item["name"] for item in inspect(connection).get_columns(name)]
                # Release 0.1.0 gave each distinct message its own group.
                values = [row._asdict() | {"group_id": index} for index, row in enumerate(table_rows)]
                connection.execute(
                    insert(sql.table(name, *map(sql.column, keys))), [{key: row[key] for key in keys} for row in values]
                )

    with serve_triage(open_database()) as server:
        assert [server.get(path) for path in ("/agents", "/releases", "/conversations", "/runs?version=1")] == expected
        assert [group["count"] for group in server.get("/errors", to=format_time_ago(-DAY))["groups"]] == [3]


def test_credentials_are_masked_before_storage(triage):
    secret = "sk-proj-" + "Zq7" * 12
    trace = Trace(failure_reason=f"bad key {secret}")
    arguments = {"gen_ai.tool.call.arguments": '{"user": "u1", "password": "tangerine"}'}
    header = {"http.request.header.authorization": "Bearer tangerine"}
    trace.add_tool_call("login", arguments | header, error=f"Incorrect API key provided: {secret}")

    triage.store_batches(trace, build_stray_error(f"rejected {secret}"))

    stored = dump_store(triage)
    assert "Incorrect API key provided" in stored
    assert [text for text in (secret, "tangerine") if text in stored] == []


def test_redact_option_removes_keys_and_masks_patterns(sqlite_triage):
    trace = Trace()
    trace.add_tool_call("refund", {"user.email": "tangerine", "region": "north"}, error="ORD-77 not found")

    sqlite_triage.store_batches(
        trace, redact=RedactOptions(content="mask", keys=("user.email",), patterns=(re.compile("ORD-[0-9]+"),))
    )

    assert [text for text in ("tangerine", "ORD-77", "north") if text in dump_store(sqlite_triage)] == ["north"]
