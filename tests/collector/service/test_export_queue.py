"""The journal, a consumer and a real OTLP exporter, against a backend that fails."""

import random
from contextlib import asynccontextmanager

import grpc
import pytest

from exporters.otlp import OtlpGrpcExporter, OtlpHttpExporter
from tests.support.backends import GrpcBackend, HttpBackend, Reply
from tests.support.exporting import (
    build_span_batch,
    enqueue_batch,
    get_counter_value,
    run_export_queues,
    wait_for_condition,
)
from tests.support.wire import parse_span_names

EXPORTER_CLASSES = {GrpcBackend: OtlpGrpcExporter, HttpBackend: OtlpHttpExporter}
ERROR_STATUSES = {
    GrpcBackend: [code for code in grpc.StatusCode if code != grpc.StatusCode.OK],
    HttpBackend: [*range(300, 309), *range(400, 432), *range(500, 512)],
}
INVALID_DATA_STATUSES = {400, 413, 422, grpc.StatusCode.INVALID_ARGUMENT}


@pytest.fixture(params=EXPORTER_CLASSES)
def backend(request):
    with request.param() as backend:
        yield backend


@pytest.fixture
def open_queue(tmp_path, backend):
    @asynccontextmanager
    async def run_queue(**options):
        options |= {"endpoint": backend.url, "retry_on_failure": {"initial_interval": "1ms", "max_interval": "2ms"}}
        async with run_export_queues(tmp_path, EXPORTER_CLASSES[type(backend)], **options) as context_and_queue:
            yield context_and_queue

    return run_queue


def list_delivered_names(backend):
    return sorted(span.name for span in backend.list_spans())


def list_stored_names(directory):
    return sorted([*parse_span_names(path.read_bytes()) for path in directory.rglob("*.pb")])


def refuse_poison(request):
    return Reply(500) if b"poison" in request.body else None


@pytest.mark.parametrize("status", [401, 404, 429, 500])
async def test_the_backlog_stays_in_the_journal_while_the_backend_refuses_everything(
    tmp_path, backend, open_queue, status
):
    names = [f"span {index:03}" for index in range(100)]
    backend.always = Reply(status)
    async with open_queue() as (_, queue):
        for index in range(0, 100, 10):
            await enqueue_batch(queue, build_span_batch(*names[index : index + 10]))
        await wait_for_condition(lambda: len(backend.attempts) > 30)
        assert queue.consumers[0].count_backlog() == {"traces": 100}
        backend.always = None
        await queue.consumers[0].wait_until_drained()

    assert (list_delivered_names(backend), list_stored_names(tmp_path)) == (names, [])


async def test_a_span_that_always_draws_a_500_is_deferred_and_delivered_after_a_restart(tmp_path, backend, open_queue):
    backend.rule = refuse_poison
    async with open_queue() as (context, queue):
        await enqueue_batch(queue, build_span_batch("a", "poison", "b"))
        await enqueue_batch(queue, build_span_batch("c"))
        await queue.consumers[0].wait_until_drained()
        labels = {"exporter": "test", "pipeline": "traces"}
        assert context.registry.get_sample_value("spantriage_exporter_deferred_items", labels) == 1
    assert (list_delivered_names(backend), list_stored_names(context.directory)) == (["a", "b", "c"], ["poison"])

    backend.rule = None
    async with open_queue() as (context, queue):
        await wait_for_condition(lambda: not queue.consumers[0].deferred_bytes)
    assert (list_delivered_names(backend), list_stored_names(tmp_path)) == (["a", "b", "c", "poison"], [])


async def test_deferred_spans_are_evicted_only_when_the_journal_needs_their_space(tmp_path, backend, open_queue):
    backend.rule = refuse_poison
    async with open_queue(max_size_mib=4) as (context, queue):
        for index in range(4):
            await enqueue_batch(queue, build_span_batch((f"poison {index}", 500_000), "valid"))
            await queue.consumers[0].wait_until_drained()
        assert list_stored_names(context.directory) == [f"poison {index}" for index in range(4)]

        backend.always = Reply(503)
        await enqueue_batch(queue, build_span_batch(("backlog", 1_400_000)))
        assert get_counter_value("exporter_dropped_items", context, signal="traces", reason="refused") == 1
        assert len(list_stored_names(tmp_path / "rejected")) == 1


@pytest.mark.parametrize("seed", range(2))
async def test_under_random_statuses_each_span_is_delivered_once_or_was_itself_called_invalid(
    tmp_path, backend, open_queue, seed
):
    rng, statuses = random.Random(seed), ERROR_STATUSES[type(backend)]
    script = []
    for status in rng.sample(statuses, len(statuses)):
        script += [Reply(status)] * rng.choice([1, 1, 2, 8]) + [Reply()] * rng.choice([0, 0, 1, 3])
    backend.queue_replies(*script)
    names = []
    async with open_queue(max_request_bytes=1024) as (_, queue):
        (consumer,) = queue.consumers
        while len(backend.attempts) < len(script):
            for _ in range(3):
                batch_names = [f"span {len(names) + index}" for index in range(rng.randint(1, 6))]
                names += batch_names
                await enqueue_batch(queue, build_span_batch(*batch_names))
            await consumer.wait_until_drained()
        await wait_for_condition(lambda: not consumer.deferred_bytes)

    rejected_names = list_stored_names(tmp_path / "rejected")
    invalid_requests = [
        parse_span_names(attempt.body)
        for attempt, reply in zip(backend.attempts, script, strict=False)
        if reply.status in INVALID_DATA_STATUSES
    ]
    assert sorted(list_delivered_names(backend) + rejected_names) == sorted(names)
    assert all([name] in invalid_requests for name in rejected_names)
