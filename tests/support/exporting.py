"""Batch and event builders, a fake clock and setup helpers for exporter and delivery tests."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from collector.config import StorageOptions
from collector.delivery.rejected import RejectedStore
from collector.exporter import Batch, ExporterContext
from collector.journal import Record
from collector.records import ErrorRecord, FindingChanged, FindingRecord, RunClosed, RunRecord
from collector.service.event_codec import encode_events
from collector.service.export_queue import ExportQueue
from collector.service.storage import Storage
from collector.support.backoff import Clock
from collector.support.faults import FaultCounter
from collector.support.option_parser import parse_options

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
TIME = "2027-01-04T10:00:00.120Z"


class SkippingClock(Clock):
    """Advances instantly on `sleep`, and records each duration in `waits`."""

    def __init__(self):
        self.waits = []
        self._now = time.time()

    def now(self):
        return self._now

    async def sleep(self, seconds):
        self.waits.append(seconds)
        self._now += seconds
        await asyncio.sleep(0)


def build_span_batch(*spans, events=()):
    """Each span is a name, or a tuple of a name and a prompt length in bytes."""
    request = ExportTraceServiceRequest()
    resource = request.resource_spans.add()
    resource.resource.attributes.add(key="service.name").value.string_value = "shop"
    scope = resource.scope_spans.add()
    for span_number, span in enumerate(spans, 1):
        name, prompt_bytes = (span, 0) if isinstance(span, str) else span
        message = scope.spans.add(name=name, trace_id=bytes.fromhex(TRACE_ID), span_id=span_number.to_bytes(8))
        message.attributes.add(key="prompt").value.string_value = "x" * prompt_bytes
    return Batch("traces", request.SerializeToString(), len(spans), events)


def build_finding_event(id="f1", *, state="opened", repeats=6, pages=True, **overrides):
    fields = {
        "revision": 1,
        "detector": "stuck_loop",
        "signals": ["repeat"],
        "severity": "high",
        "title": "search_orders called 6 times",
        "trace_id": TRACE_ID,
        "run_id": "00f067aa0ba902b7",
        "agent": "support",
        "service": "shop",
        "environment": "prod",
        "tool": "search_orders",
        "live": False,
        "time": TIME,
        "evidence": {"span_ids": ["53995c3f42cd8ad8"], "repeats": repeats},
    }
    return FindingChanged(FindingRecord(id=id, **fields | overrides), state, pages=pages)


def build_run_closed(verdict="failed", **overrides):
    error = ErrorRecord(
        span_id="53995c3f42cd8ad8",
        error_class="tool_error",
        cause="other",
        code="unknown",
        message="card 4242 was declined",
        agent="support",
        tool="refund",
        model=None,
        recovered=False,
        time=TIME,
    )
    fields = {
        **dict.fromkeys(["service_version", "conversation_id", "input_tokens", "output_tokens", "cost_usd"]),
        **{name: [] for name in ("retries", "fallbacks", "findings", "blind")},
        "trace_id": TRACE_ID,
        "run_id": "00f067aa0ba902b7",
        "name": "invoke_agent support",
        "agent": "support",
        "service": "shop",
        "environment": "prod",
        "start": TIME,
        "duration_ms": 5120.4,
        "guess": False,
        "status": "failed",
        "root_status": "error",
        "failure_reason": "refund: card 4242 was declined",
        "slow": True,
        "span_count": 4,
        "model_calls": 2,
        "tool_calls": 1,
        "retry_count": 0,
        "repeated_calls": 0,
        "errors": [error],
    }
    return RunClosed(RunRecord(verdict=verdict, **fields | overrides))


def build_context(directory, max_bytes=1 << 24):
    return ExporterContext(f"test/{directory.name}", directory, directory, max_bytes, fsync=False)


@asynccontextmanager
async def start_exporter(exporter_class, directory, *, context=None, **options):
    """`options` are unparsed, as in a config file."""
    exporter = exporter_class(parse_options(exporter_class.Options, options), context or build_context(directory))
    await exporter.start()
    try:
        yield exporter
    finally:
        await exporter.shutdown()


@asynccontextmanager
async def run_export_queues(directory, exporter_class, *, signals=("traces",), max_size_mib=64, **options):
    """Yield the context of one exporter, and then a running queue to it for each signal. It can be restarted."""
    storage = Storage(StorageOptions(directory=directory, max_size_mib=max_size_mib, fsync=False), signals)
    context = ExporterContext("test", directory, storage.ensure_directory("exporters", "test"), 0, fsync=False)
    rejected_store = RejectedStore(directory / "rejected", storage.rejected_bytes, context.registry)
    shared = {"storage": storage, "rejected_store": rejected_store, "registry": context.registry}
    async with AsyncExitStack() as stack:
        stack.callback(storage.close)
        exporter = await stack.enter_async_context(
            start_exporter(exporter_class, directory, context=context, **options)
        )
        queues = [ExportQueue(signal, signal, [exporter], **shared, faults=FaultCounter()) for signal in signals]
        for queue in queues:
            stack.callback(queue.close)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(queue.run_consumer(*queue.consumers)) for queue in queues]
            yield context, *queues
            for task in tasks:
                task.cancel()


async def enqueue_batch(queue, batch):
    events, event_count = encode_events(batch.events, FaultCounter())
    queue.journal.append(Record(item_count=batch.count, event_count=event_count, passed=batch.payload, events=events))
    await queue.commit_records()


async def wait_for_condition(condition, timeout=60):
    """Poll without blocking the event loop."""
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.01)


def get_counter_value(name, context, **labels):
    return context.registry.get_sample_value(f"spantriage_{name}_total", {"exporter": context.id, **labels}) or 0


@asynccontextmanager
async def serve_connections(handle_connection):
    """Yield a loopback port. Run `handle_connection(reader, writer)` per connection; await all on exit."""
    async with asyncio.TaskGroup() as connections:

        async def handle_and_close(reader, writer):
            with closing(writer), suppress(ConnectionError):
                await handle_connection(reader, writer)

        def accept_connection(reader, writer):
            connections.create_task(handle_and_close(reader, writer))

        async with await asyncio.start_server(accept_connection, "127.0.0.1", 0) as server:
            yield server.sockets[0].getsockname()[1]
