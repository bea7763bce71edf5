"""A small volume, a corrupt database file and a hung process."""

import signal
import sqlite3
from contextlib import closing, suppress
from random import Random

import psutil
import pytest

from collector.exporter import Batch, RetryLater
from exporters.triage import TriageExporter, supervisor
from exporters.triage.store import volume
from exporters.triage.store.database import Database
from tests.exporters.triage.harness import USERS, Api, serve_triage
from tests.exporters.triage.processes import ANY_PORT, build_batch, export_with_retry, find_triage_process
from tests.exporters.triage.traces import build_failing_trace, build_finding, build_healthy_trace
from tests.support.backends import Reply, WebhookSink
from tests.support.exporting import start_exporter

MIB = 1 << 20


@pytest.mark.parametrize("has_auto_vacuum", [True, False], ids=["new file", "file of release 0.1.0"])
def test_store_returns_space_to_a_small_volume(tmp_path, monkeypatch, has_auto_vacuum):
    def get_free_bytes(directory):
        return 16 * MIB - sum(path.stat().st_size for path in directory.iterdir())

    monkeypatch.setattr(volume, "get_free_bytes", get_free_bytes)
    if not has_auto_vacuum:
        with closing(sqlite3.connect(tmp_path / "triage.sqlite")) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
    rng = Random(1)
    traces = [(build_healthy_trace if number else build_failing_trace)() for number in range(120)]
    with serve_triage(Database.open_sqlite(tmp_path / "triage.sqlite", fsync=False)) as triage:
        for trace in traces:
            trace.add_span("bulk", {"prompt": rng.randbytes(200_000)})
            triage.store_batches(trace)
            volume.ensure_free_space(triage.database, tmp_path, 6 * MIB)
            assert get_free_bytes(tmp_path) > 4 * MIB

        span_counts = [triage.get(f"/runs/{trace.id}", attributes="false")["span_count"] for trace in traces]
    assert get_free_bytes(tmp_path) >= 6 * MIB
    assert (span_counts[0], span_counts[1], set(span_counts[-20:])) == (4, 0, {4})


@pytest.mark.parametrize("offset", [0, 4096], ids=["header", "pages"])
async def test_corrupt_database_is_set_aside_and_incident_ids_are_not_reused(tmp_path, capfd, offset):
    path = tmp_path / "triage.sqlite"
    with serve_triage(Database.open_sqlite(path, fsync=False)) as triage:
        triage.store_batches(build_failing_trace())
    content = path.read_bytes()
    path.write_bytes(content := content[:offset].ljust(len(content), b"\xa5"))
    trace = build_failing_trace()

    async with start_exporter(TriageExporter, tmp_path, endpoint=ANY_PORT, users=USERS) as exporter:
        await export_with_retry(exporter, build_batch(trace))

        assert [run["trace_id"] for run in Api(exporter.url).list_items("/runs")] == [trace.id]
        assert Api(exporter.url).list_items("/incidents")[0]["id"] > 1
    assert (tmp_path / "triage.sqlite.corrupt").read_bytes() == content
    assert "triage database is corrupt" in capfd.readouterr().err


async def test_hung_process_is_restarted(tmp_path, monkeypatch, caplog):
    async with start_exporter(TriageExporter, tmp_path, endpoint=ANY_PORT, users=USERS) as exporter:
        with monkeypatch.context() as patch:
            await exporter.export(build_batch(build_failing_trace()))
            # Start-up can take longer than this timeout, which applies from the next message.
            patch.setattr(supervisor, "HEARTBEAT_TIMEOUT_SECONDS", 3.0)
            process = find_triage_process()
            await export_with_retry(exporter, Batch("traces"))
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGSTOP)
            with pytest.raises(RetryLater):
                await exporter.export(build_batch(build_failing_trace()))
        await export_with_retry(exporter, build_batch(build_failing_trace()))

        assert len(Api(exporter.url).list_items("/runs")) == 2
    assert "sent no heartbeat" in caplog.text


async def test_dropped_notification_is_counted_in_the_sidecars_registry(tmp_path):
    with WebhookSink() as sink:
        sink.always = Reply(400)
        notify = {"endpoint": sink.url, "group_wait": "0s"}
        async with start_exporter(TriageExporter, tmp_path, endpoint=ANY_PORT, users=USERS, notify=notify) as exporter:
            await exporter.export(Batch("traces", events=[build_finding()]))
            await exporter.drain()

    labels = {"exporter": f"{exporter.context.id}/notify", "outcome": "refused"}
    assert exporter.context.registry.get_sample_value("spantriage_webhook_notices_total", labels) == 1
