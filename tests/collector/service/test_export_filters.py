"""Sampling, redaction and shedding in the export queue."""

import asyncio
from dataclasses import replace

import pytest

from collector.exporter import Batch, Exporter
from collector.otlp.wire import Envelope, encode_request
from collector.testing import request_of, spans_of, step, tool
from exporters.file import FileExporter
from exporters.otlp import OtlpHttpExporter
from tests.support.backends import REQUESTS, HttpBackend, Reply
from tests.support.exporting import (
    build_run_closed,
    enqueue_batch,
    get_counter_value,
    run_export_queues,
    wait_for_condition,
)
from tests.support.wire import parse_span_names

ADDRESS = "jane@example.com"
DROP_HEALTHY = {"sample": {"healthy": 0}}


@pytest.fixture
def backend():
    with HttpBackend() as backend:
        yield backend


@pytest.fixture
def open_queues(tmp_path, backend):
    defaults = {"endpoint": backend.url, "retry_on_failure": {"initial_interval": "1ms", "max_interval": "2ms"}}
    return lambda **options: run_export_queues(tmp_path, OtlpHttpExporter, **defaults | options)


def build_batch(name, trace, status=None, padding=0):
    """One span whose parent has not arrived, and optionally the record of its run."""
    spans = spans_of(step("parent", step(name, attributes={"text": "x" * padding}), sent=False), trace=trace)
    events = [build_run_closed(trace_id=f"{trace:032x}", status=status, errors=[])] if status else []
    return Batch("traces", request_of(spans), 1, events)


def build_log_batch(*traces):
    records = [{"trace_id": trace.to_bytes(16) if trace else b"", "severity_text": str(trace)} for trace in traces]
    request = REQUESTS["logs"](resource_logs=[{"scope_logs": [{"log_records": records}]}])
    return Batch("logs", request.SerializeToString(), len(traces))


def list_logged_traces(backend):
    scopes = [*resource.scope_logs for message in backend.list_messages("logs") for resource in message.resource_logs]
    return sorted(int(record.severity_text) for scope in scopes for record in scope.log_records)


def list_delivered_names(backend):
    return sorted(span.name for span in backend.list_spans())


async def process_batch(queue, batch):
    await enqueue_batch(queue, batch)
    await wait_for_condition(lambda: not queue.consumers[0].count_backlog())


async def test_log_records_and_late_spans_follow_their_trace_across_a_restart(backend, open_queues):
    async with open_queues(signals=["logs", "traces"], **DROP_HEALTHY) as (context, logs, traces):
        await process_batch(logs, build_log_batch(1, 2, 0))
        await process_batch(traces, build_batch("healthy", 1, "success", padding=10_000))
        await process_batch(traces, build_batch("first", 2))
        assert (list_logged_traces(backend), list_delivered_names(backend)) == ([0], [])
        for signal in ("logs", "traces"):
            assert get_counter_value("exporter_sampled_out_items", context, signal=signal) == 1
            labels = {"exporter": "test", "signal": signal}
            assert context.registry.get_sample_value("spantriage_exporter_sampling_waiting_items", labels) == 1
        assert 10_000 < get_counter_value("exporter_sampled_out_bytes", context, signal="traces") < 10_100

    async with open_queues(signals=["logs", "traces"], **DROP_HEALTHY) as (context, logs, traces):
        await process_batch(traces, build_batch("late and healthy", 1))
        await process_batch(traces, build_batch("second", 2, "failed"))
        await wait_for_condition(lambda: list_logged_traces(backend) == [0, 2])
        await process_batch(logs, build_log_batch(1, 2))
        assert get_counter_value("exporter_sampled_out_items", context, signal="traces") == 1

    assert (list_logged_traces(backend), list_delivered_names(backend)) == ([0, 2, 2], ["first", "second"])


async def test_log_records_are_not_sampled_without_a_traces_pipeline(backend, open_queues):
    async with open_queues(signals=["logs"], **DROP_HEALTHY) as (_, logs):
        await process_batch(logs, build_log_batch(1))

    assert list_logged_traces(backend) == [1]


async def test_max_wait_keeps_an_undecided_trace_without_further_traffic(backend, open_queues):
    async with open_queues(sample={"healthy": 0, "max_wait": "50ms"}) as (_, queue):
        await enqueue_batch(queue, build_batch("undecided", 1))
        await wait_for_condition(lambda: list_delivered_names(backend) == ["undecided"])


async def test_draining_keeps_undecided_traces(backend, open_queues):
    async with open_queues(**DROP_HEALTHY) as (_, queue):
        await enqueue_batch(queue, build_batch("undecided", 1))
        await enqueue_batch(queue, build_batch("healthy", 2, "success"))
        await queue.consumers[0].wait_until_drained()

    assert list_delivered_names(backend) == ["undecided"]


async def test_removing_sample_delivers_the_waiting_spans_and_deletes_the_store(backend, open_queues):
    async with open_queues(**DROP_HEALTHY) as (_, queue):
        await process_batch(queue, build_batch("waiting", 1))
    async with open_queues() as (context, queue):
        await enqueue_batch(queue, build_batch("healthy", 2, "success"))
        await queue.consumers[0].wait_until_drained()

    assert (list_delivered_names(backend), list(context.directory.iterdir())) == (["healthy", "waiting"], [])


async def test_a_damaged_sampling_store_is_quarantined(backend, open_queues):
    async with open_queues(**DROP_HEALTHY) as (context, queue):
        await process_batch(queue, build_batch("healthy", 1, "success"))
    (context.directory / "sampling.sqlite").write_bytes(b"not a database" * 1000)
    async with open_queues(**DROP_HEALTHY) as (_, queue):
        await process_batch(queue, build_batch("failed", 2, "failed"))

    assert list_delivered_names(backend) == ["failed"]
    assert (context.directory / "sampling.damaged").exists()


async def test_a_refused_span_does_not_block_a_sampled_exporter(backend, open_queues):
    backend.rule = lambda request: Reply(500) if b"poison" in request.body else None
    async with open_queues(**DROP_HEALTHY) as (_, queue):
        await enqueue_batch(queue, build_batch("poison", 1, "failed"))
        await wait_for_condition(lambda: backend.attempts)
        await process_batch(queue, build_batch("valid", 2, "failed"))

    assert list_delivered_names(backend) == ["valid"]


def build_private_batch(*names):
    return Batch("traces", request_of(spans_of(*(tool(name, {"to": ADDRESS}) for name in names))), len(names))


@pytest.mark.parametrize("content", ["mask", "remove"])
async def test_no_attempt_and_no_stored_request_is_unredacted(tmp_path, backend, open_queues, content):
    backend.rule = lambda request: Reply(
        400 if b"invalid" in request.body else 500 if b"poison" in request.body else 200
    )
    async with open_queues(redact={"content": content}) as (_, queue):
        await process_batch(queue, build_private_batch("poison", "invalid", "valid", "other"))
        await wait_for_condition(lambda: len(list(tmp_path.rglob("*.pb"))) == 2)

    payloads = [
        *(attempt.body for attempt in backend.attempts),
        *map(type(tmp_path).read_bytes, tmp_path.rglob("*.pb")),
    ]
    assert list_delivered_names(backend) == ["execute_tool other", "execute_tool valid"]
    assert not any(ADDRESS.encode() in payload for payload in payloads)


async def test_a_request_deferred_before_redact_was_set_is_redacted(backend, open_queues):
    backend.rule = lambda request: Reply(500) if b"poison" in request.body else None
    async with open_queues() as (_, queue):
        await process_batch(queue, build_private_batch("poison", "valid"))
    backend.stop()
    backend.rule = None
    backend.start()
    async with open_queues(redact={"content": "mask"}):
        await wait_for_condition(lambda: len(backend.requests) == 2)

    assert [ADDRESS.encode() in request.body for request in backend.requests] == [True, False]


async def test_the_file_exporter_omits_only_the_span_that_cannot_be_redacted(tmp_path):
    path, batch = tmp_path / "spans.jsonl", build_private_batch("first", "second")
    unparsable_request = encode_request([(Envelope(b"", b""), [b"\x2a\x7f" + ADDRESS.encode()])])
    async with run_export_queues(tmp_path, FileExporter, path=path, redact={"content": "mask"}) as (context, queue):
        await process_batch(queue, replace(batch, payload=batch.payload + unparsable_request, count=3))

    assert [text in path.read_text() for text in ("first", "second", ADDRESS)] == [True, True, False]
    assert get_counter_value("exporter_dropped_items", context, signal="traces", reason="redaction_failed") == 1
    assert not (tmp_path / "rejected").exists()


class SteppedExporter(Exporter):
    """Accepts one batch per permit."""

    takes_events = True
    max_request_bytes = 25_000

    async def start(self):
        self.permits, self.batches = asyncio.Semaphore(0), asyncio.Queue()
        self.instances.append(self)

    async def export(self, batch):
        self.batches.put_nowait(batch)
        await self.permits.acquire()


async def run_slow_exporter(directory, *, appends_per_batch, trace_count):
    """Every tenth run fails. The backlog limit is about 97 traces. Return the span names once all events arrived."""
    exporter_class = type("Exporter", (SteppedExporter,), {"instances": []})
    names, event_count = [], 0
    async with run_export_queues(directory, exporter_class, max_size_mib=4, required=False) as (_, queue):
        (exporter,), trace = exporter_class.instances, 0
        while event_count < trace_count:
            for trace in range(trace + 1, min(trace + appends_per_batch, trace_count) + 1):  # noqa: B020
                status = "success" if trace % 10 else "failed"
                batch = build_batch(status, trace, status, padding=10_000)
                await enqueue_batch(queue, replace(batch, events=()))
                await enqueue_batch(queue, Batch("traces", events=batch.events))
            batch = await asyncio.wait_for(exporter.batches.get(), 60)
            names += parse_span_names(batch.payload)
            event_count += len(batch.events)
            exporter.permits.release()
    return names


async def test_a_growing_backlog_sheds_the_spans_of_healthy_runs_first_and_no_event(tmp_path):
    names = await run_slow_exporter(tmp_path, appends_per_batch=3, trace_count=190)

    assert names.count("failed") == 19
    assert 100 < names.count("success") < 171


async def test_a_shrinking_backlog_sheds_nothing(tmp_path):
    assert len(await run_slow_exporter(tmp_path, appends_per_batch=90, trace_count=90)) == 90
