"""The export queue sheds spans for a triage process that cannot keep up."""

import asyncio

from collector.exporter import Batch
from exporters.triage import TriageExporter
from tests.exporters.triage.harness import USERS, Api
from tests.exporters.triage.processes import ANY_PORT
from tests.exporters.triage.traces import build_failing_trace, build_healthy_trace
from tests.support.exporting import enqueue_batch, run_export_queues

TRACE_COUNT = 170
TRACES_PER_EXPORT = 3


async def test_overloaded_store_keeps_every_run_and_the_spans_of_failed_runs(tmp_path):
    permits, exports = asyncio.Semaphore(0), asyncio.Queue()

    class SteppedExporter(TriageExporter):
        max_request_bytes, batch_interval = 25_000, 0

        async def export(self, batch):
            await super().export(batch)
            exports.put_nowait((self.url, batch))
            await permits.acquire()

    traces = [(build_healthy_trace if number % 10 else build_failing_trace)() for number in range(TRACE_COUNT)]
    unsent, pending_event_count = list(traces), sum(len(trace.build_events()) for trace in traces)
    options = {"max_size_mib": 4, "endpoint": ANY_PORT, "users": USERS}
    async with run_export_queues(tmp_path, SteppedExporter, **options) as (_, queue):
        while pending_event_count:
            for trace in unsent[:TRACES_PER_EXPORT]:
                trace.add_span("bulk", {"prompt": "x" * 10_000})
                await enqueue_batch(queue, Batch("traces", trace.encode_payload(), len(trace.spans)))
                await enqueue_batch(queue, Batch("traces", events=trace.build_events()))
            del unsent[:TRACES_PER_EXPORT]
            url, batch = await asyncio.wait_for(exports.get(), 60)
            pending_event_count -= len(batch.events)
            permits.release()

        stored_traces = [Api(url).get(f"/runs/{trace.id}", attributes="false") for trace in traces]

    assert [len(stored["runs"]) for stored in stored_traces] == [1] * TRACE_COUNT
    shed_indexes = [
        index for index, stored in enumerate(stored_traces) if stored["span_count"] < len(traces[index].spans)
    ]
    assert shed_indexes
    assert all(index % 10 for index in shed_indexes)
