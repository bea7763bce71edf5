"""Runs a `Service` in the test process, and sends to it over HTTP."""

import asyncio
import sqlite3
import threading
from contextlib import asynccontextmanager

import aiohttp
import pytest
import yaml

from collector.config import load_config
from collector.config.shortcuts import STANDARD_PROCESSORS
from collector.engine import Engine
from collector.errors import UserError
from collector.otlp.files import read_requests
from collector.service import checkpointer
from collector.service.service import Service
from collector.support import runtime
from collector.testing import agent, chat, request_of, spans_of, tool
from tests.support.wire import parse_spans

TIMEOUT_SECONDS = 60
RETRY_TREE = agent(tool("fetch", {"a": 1}, error="timed out"), tool("fetch", {"a": 1}, "fine"), chat("Done."))


@pytest.fixture(autouse=True)
def _keep_garbage_collector_settings(monkeypatch):
    monkeypatch.setattr(runtime, "tune_garbage_collection", lambda: None)


@asynccontextmanager
async def run_service(directory, stop_event=None):
    """Yield the service and a coroutine function that posts spans and returns the HTTP status."""
    directory.mkdir(exist_ok=True)
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": "127.0.0.1:0"}}}},
        "processors": dict.fromkeys(STANDARD_PROCESSORS),
        "exporters": {"file": {"path": str(directory / "spans.jsonl")}},
        "service": {
            "storage": {"directory": str(directory / "storage"), "fsync": False},
            "telemetry": {"endpoint": "127.0.0.1:0"},
            "pipelines": {
                "traces": {"receivers": ["otlp"], "processors": list(STANDARD_PROCESSORS), "exporters": ["file"]}
            },
        },
    }
    (config_path := directory / "config.yaml").write_text(yaml.safe_dump(config))
    service = Service(load_config(config_path))
    async with (
        asyncio.timeout(TIMEOUT_SECONDS),
        service.run_lifecycle(stop_event or asyncio.Event()),
        aiohttp.ClientSession(headers={"Content-Type": "application/x-protobuf"}) as session,
    ):

        async def post_spans(spans):
            url = f"http://127.0.0.1:{service.endpoints['http'].port}/v1/traces"
            async with session.post(url, data=request_of(spans)) as response:
                return response.status

        yield service, post_spans


def read_exported_spans(directory):
    return [*parse_spans(request.payload) for request in read_requests([directory / "spans.jsonl"])]


def get_pipeline_metric(service, name):
    return service.registry.get_sample_value(f"spantriage_{name}", {"pipeline": "traces"})


async def test_a_reload_keeps_open_runs_held_spans_and_counters(tmp_path):
    spans, stop_event = spans_of(RETRY_TREE), asyncio.Event()
    async with run_service(tmp_path, stop_event) as (service, post_spans):
        assert await post_spans(spans[:1]) == 200
        original_pipeline = service.pipelines["traces"]

        await service.reload_config(lambda: service.config)

        assert service.pipelines["traces"] is not original_pipeline
        assert get_pipeline_metric(service, "held_spans") == 1
        assert await post_spans(spans[1:]) == 200
        assert get_pipeline_metric(service, "pipeline_received_items_total") == len(spans)
        assert not stop_event.is_set()

    assert {span.span_id for span in read_exported_spans(tmp_path)} >= {span.span_id for span in spans}
    run_counts = [*metric.samples for metric in service.registry.collect() if metric.name == "spantriage_runs"]
    assert [(sample.labels["verdict"], sample.value) for sample in run_counts] == [("recovered", 1)]


async def test_requests_concurrent_with_reloads_are_accepted_and_exported(tmp_path):
    traces = [spans_of(agent(chat("Done.")), trace=number) for number in range(1, 41)]
    async with run_service(tmp_path) as (service, post_spans), asyncio.TaskGroup() as group:
        requests = [group.create_task(post_spans(spans)) for spans in traces]
        for request in requests[::8]:
            await request
            await service.reload_config(lambda: service.config)

    assert {request.result() for request in requests} == {200}
    exported_ids = {(span.trace_id, span.span_id) for span in read_exported_spans(tmp_path)}
    assert exported_ids == {(span.trace_id, span.span_id) for spans in traces for span in spans}


async def test_a_reload_that_cannot_be_undone_raises_and_rejects_requests(tmp_path):
    async with run_service(tmp_path) as (service, post_spans):
        (tmp_path / "storage/pipelines/traces/format").write_text("2\n")

        with pytest.raises(UserError, match="has format 2"):
            await service.reload_config(lambda: service.config)

        assert await post_spans(spans_of(RETRY_TREE)) == 503


async def test_two_services_in_one_process_have_separate_metrics(tmp_path):
    async with run_service(tmp_path / "a") as (first, post_spans), run_service(tmp_path / "b") as (second, _):
        await post_spans(spans_of(agent(chat("Done."))))

        assert get_pipeline_metric(first, "pipeline_received_items_total") == 2
        assert get_pipeline_metric(second, "pipeline_received_items_total") is None
        assert second.registry.get_sample_value("process_resident_memory_bytes") > 0


async def wait_for_exported_spans(service, span_count):
    labels = {"exporter": "file", "signal": "traces"}
    while (service.registry.get_sample_value("spantriage_exporter_sent_items_total", labels) or 0) < span_count:
        await asyncio.sleep(0.01)


async def test_the_timers_of_a_cancelled_request_expire(tmp_path):
    """gRPC cancels a handler at its client's deadline, but the engine still takes the request."""
    async with run_service(tmp_path) as (service, _):
        pipeline, is_cancelled = service.pipelines["traces"], threading.Event()
        pipeline._worker.run_job(is_cancelled.wait)
        request = asyncio.create_task(pipeline.consume_traces(request_of(spans_of(agent(chat("Done."))))))
        await asyncio.sleep(0)
        request.cancel()
        await asyncio.wait([request])
        is_cancelled.set()
        await pipeline._worker.run_job(lambda: None)
        assert get_pipeline_metric(service, "pipeline_received_items_total") == 2

        await wait_for_exported_spans(service, 2)


async def test_a_store_error_in_the_timers_after_a_request_does_not_refuse_it(tmp_path, monkeypatch):
    """The request is already in the journal, so the client's retry would export its spans twice."""
    spans = spans_of(agent(chat("Done.")))
    accept_request, process_timers = Engine.accept_request, Engine.process_timers
    errors = [sqlite3.OperationalError("disk I/O error")]

    def process_timers_or_raise(*arguments, **options):
        if errors:
            raise errors.pop()
        return process_timers(*arguments, **options)

    async with run_service(tmp_path) as (service, post_spans):
        clock = service.pipelines["traces"]._runner.clock

        def accept_request_slowly(engine, payload, now):
            clock.resume_from(now + 2)
            return accept_request(engine, payload, now)

        monkeypatch.setattr(Engine, "process_timers", process_timers_or_raise)
        with monkeypatch.context() as patch:
            patch.setattr(Engine, "accept_request", accept_request_slowly)
            assert await post_spans(spans) == 200
        assert not errors
        await wait_for_exported_spans(service, 2)

    assert sorted(span.span_id for span in read_exported_spans(tmp_path)) == sorted(span.span_id for span in spans)


async def test_requests_are_served_during_a_checkpoint_and_survive_it(tmp_path, monkeypatch):
    """Each run's failure arrives before the checkpoint, and for one run the rest arrives in the middle of it."""
    runs = [spans_of(RETRY_TREE, trace=number) for number in range(1, 301)]
    calls, is_saving, has_request = [], threading.Event(), threading.Event()
    accept_request, save_states = Engine.accept_request, Engine.save_states

    def record_request(*arguments):
        calls.append("request")
        return accept_request(*arguments)

    def record_save(*arguments):
        calls.append("save")
        is_saving.set()
        has_request.wait(TIMEOUT_SECONDS)
        save_states(*arguments)

    async with run_service(tmp_path) as (service, post_spans):
        assert await post_spans([spans[0] for spans in runs]) == 200
        pipeline = service.pipelines["traces"]
        monkeypatch.setattr(checkpointer, "_MAX_YIELDING_SECONDS", TIMEOUT_SECONDS)
        monkeypatch.setattr(Engine, "accept_request", record_request)
        monkeypatch.setattr(Engine, "save_states", record_save)
        checkpoint = asyncio.create_task(pipeline.flush_state())
        await asyncio.to_thread(is_saving.wait)
        request = asyncio.create_task(pipeline.consume_traces(request_of(runs[0][1:])))
        await asyncio.sleep(0)
        has_request.set()
        await asyncio.gather(checkpoint, request)
        assert calls[:3] == ["save", "request", "save"]

        await service.reload_config(lambda: service.config)
        assert await post_spans([*spans[1:] for spans in runs[1:]]) == 200

    run_counts = [*metric.samples for metric in service.registry.collect() if metric.name == "spantriage_runs"]
    assert [(sample.labels["verdict"], sample.value) for sample in run_counts] == [("recovered", len(runs))]
