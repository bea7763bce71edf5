"""The verdicts of a service whose in-flight limit is far below the load."""

import asyncio
from functools import partial

import pytest

from benchmarks.admission import RUNS_PER_SENDER, build_requests, send_concurrently
from benchmarks.verdicts import read_root_verdicts
from collector.receivers.in_flight_limiter import InFlightLimiter, InFlightLimits
from collector.service import service as service_module
from collector.support import runtime
from tests.collector.service.test_service import read_exported_spans, run_service

SENDER_COUNT = 6


@pytest.mark.parametrize("max_waiting_requests", [256, 0], ids=["batches wait", "batches are refused"])
async def test_roots_do_not_overtake_the_batches_that_hold_their_errors(tmp_path, monkeypatch, max_waiting_requests):
    # One batch and all the roots fit at once. Refused batches are admitted one per `Retry-After`, beyond `grace`.
    limits = InFlightLimits(max_bytes=150_000, max_waiting_requests=max_waiting_requests, wait_timeout=30)
    monkeypatch.setattr(service_module, "InFlightLimiter", partial(InFlightLimiter, limits))
    monkeypatch.setattr(runtime, "tune_garbage_collection", lambda: None)
    requests = [build_requests(index, batch_bytes=100_000) for index in range(SENDER_COUNT)]

    async with run_service(tmp_path) as (service, _):
        url = f"http://127.0.0.1:{service.endpoints['http'].port}/v1/traces"
        refusal_count = await send_concurrently(url, requests)

    verdicts = read_root_verdicts(await asyncio.to_thread(read_exported_spans, tmp_path))
    assert list(verdicts.values()) == ["unrecovered"] * SENDER_COUNT * RUNS_PER_SENDER
    assert bool(refusal_count) is (max_waiting_requests == 0)
