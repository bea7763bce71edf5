"""A store with the recent runs of a shop's agents, in which further runs keep arriving."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from collector.records import FallbackRecord
from exporters.triage.options import SurgeOptions
from exporters.triage.store import search_index, surges, tasks
from exporters.triage.store.database import Database
from tests.exporters.triage.harness import serve_triage
from tests.exporters.triage.traces import DAY, HOUR, MINUTE, Trace, build_healthy_trace, format_time_ago

TRACE_ID = "7d3e91c04ab85f26b1c9e0d47a52f638"
CONVERSATION_ID = "ticket/4821 ü+#?"
USER_ID = "customer+7@example.com"
LONG_NAME = "warehouse_inventory_reconciliation_and_supplier_escalation_agent_eu_central"
ARRIVAL_INTERVAL_SECONDS = 2


def build_runs(agent, run_count, failed_count, **options):
    traces = [Trace(agent, **options) for _ in range(run_count)]
    for trace in traces[:failed_count]:
        trace.add_tool_call("charge", error="gateway unavailable")
    return traces


def build_conversation():
    options = {"conversation_id": CONVERSATION_ID, "user_id": USER_ID}
    failed = Trace("returns", age=3 * HOUR, cost_usd=0.00002, **options)
    failed.id = TRACE_ID
    failed.spans[0].trace_id = bytes.fromhex(TRACE_ID)
    span_id = failed.add_tool_call(
        "print_label", {"gen_ai.tool.call.arguments": '{"parcel": "PX-77"}'}, error="printer is offline"
    )
    failed.add_finding(span_id, detector="faulty_tool", tool="print_label", title="print_label failed once")
    failed.add_exchange("My kettle arrived broken", "I have emailed your return label.")
    fallback = FallbackRecord(failed_model="gpt-4o", to="gpt-4o-mini", span_ids=[])
    succeeded = Trace("returns", age=10 * MINUTE, cost_usd=0.00007, fallbacks=[fallback], **options)
    succeeded.add_exchange("No email came", "A courier will collect it tomorrow.")
    return [failed, succeeded]


def build_long_text_trace():
    trace = Trace(
        LONG_NAME, conversation_id=LONG_NAME, user_id=LONG_NAME, service_version="3f9c2ab" * 6, cost_usd=1234.5
    )
    url = "https://example.com/" + "segment_" * 40
    span_id = trace.add_tool_call(LONG_NAME, {"gen_ai.tool.call.arguments": url}, error=f"cannot fetch {url}")
    trace.add_finding(span_id, id="long", tool=LONG_NAME, title=f"{LONG_NAME} called 6 times")
    trace.add_exchange(url, "在庫を確認しました。" * 40)
    return trace


def store_history(server):
    """Incident 1 belongs to `LONG_NAME`."""
    server.store_traces([build_long_text_trace()])
    server.store_traces(
        [
            *build_conversation(),
            *build_runs("checkout", 60, 1, service_version="1.0", age=5 * HOUR, cost_usd=0.5),
            *build_runs("checkout", 40, 20, service_version="1.1", age=2 * MINUTE, cost_usd=0.5),
            *build_runs("checkout", 2, 2, service_version="1.2", age=MINUTE, cost_usd=0.5),
            Trace("returns", age=20 * DAY),
        ]
    )
    server.post("/changes", kind="deploy", title=LONG_NAME, time=format_time_ago(2 * DAY))
    server.post("/mutes", agent=LONG_NAME, tool=LONG_NAME, reason=LONG_NAME)
    search_index.index_due_runs(server.database)
    with server.database.begin_write() as connection:
        surges.update_surges(connection, SurgeOptions())


@contextmanager
def serve_shop_history(directory):
    stopped = Event()

    def store_arriving_runs():
        while not stopped.wait(ARRIVAL_INTERVAL_SECONDS):
            server.store_traces([build_healthy_trace("catalog", age=1)])

    database = Database.open_sqlite(directory / "triage.sqlite", fsync=False)
    with serve_triage(database) as server, ThreadPoolExecutor(1) as executor:
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(tasks, "INITIAL_DELAY_MS", 0)
            store_history(server)
        arrivals = executor.submit(store_arriving_runs)
        try:
            yield server
        finally:
            stopped.set()
            arrivals.result()
