"""Admission through real listeners, and the congestion that it reports."""

import asyncio
import gzip
import io
import random
import time

import grpc
import pytest

from collector.otlp.consumer import ExportResult, MalformedRequestError, UnavailableError
from collector.receivers.in_flight_limiter import InFlightLimiter, InFlightLimits
from collector.service.congestion import CongestionMonitor

MIB = 1024 * 1024
EXPORT_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


async def wait_until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def count_waiting(harness):
    return sum(bool(request.admission) for request in harness.limiter.incomplete)


def is_congested_after(harness, seconds):
    return CongestionMonitor(harness.limiter, lambda: time.monotonic() + seconds).is_congested


async def send_request(harness, transport, payload):
    """Return whether the request was accepted. Any failure must be retryable."""
    if transport == "grpc":
        result = await harness.send_grpc(payload)
        assert result == b"" or result.code() is grpc.StatusCode.UNAVAILABLE
        return result == b""
    if transport == "gzip":
        response = await harness.send_http(gzip.compress(payload), content_encoding="gzip")
    else:
        response = await harness.send_http(io.BytesIO(payload))
    assert response.status in (200, 503)
    return response.status == 200


async def start_blocked_request(harness, size):
    """Return the task of a request that holds `size` bytes until `harness.unblocked` is set."""
    harness.unblocked.clear()
    task = asyncio.create_task(send_request(harness, "http", bytes(size)))
    await harness.request_arrived.wait()
    return task


@pytest.mark.parametrize("small_transport", ["http", "grpc"])
@pytest.mark.parametrize("large_transport", ["http", "gzip", "grpc"])
async def test_a_small_request_waits_behind_an_earlier_large_one(start_receiver, large_transport, small_transport):
    harness = await start_receiver(limits={"max_bytes": MIB})
    tasks = [await start_blocked_request(harness, 600_000)]
    for transport, size in [(large_transport, MIB), (small_transport, 10)]:
        tasks.append(asyncio.create_task(send_request(harness, transport, bytes(size))))
        await wait_until(lambda: count_waiting(harness) == len(tasks) - 1)

    assert (harness.arrival_count, is_congested_after(harness, 0.1)) == (1, True)
    harness.unblocked.set()
    assert await asyncio.gather(*tasks) == [True] * 3
    assert [len(payload) for _, payload in harness.requests] == [600_000, MIB, 10]
    assert not is_congested_after(harness, 0.1)


@pytest.mark.parametrize("transport", ["http", "gzip", "grpc"])
@pytest.mark.parametrize("limits", [{"wait_timeout": 0.05}, {"max_waiting_requests": 0}], ids=["timeout", "count"])
async def test_a_request_is_refused_at_the_limits_of_waiting(start_receiver, transport, limits):
    harness = await start_receiver(limits={"max_bytes": 1000} | limits)
    first = await start_blocked_request(harness, 1000)

    assert not await send_request(harness, transport, b"second")
    assert (is_congested_after(harness, -60), is_congested_after(harness, 8)) == (True, False)
    harness.unblocked.set()
    assert await first
    assert await send_request(harness, transport, b"second")


async def test_at_most_two_grpc_messages_are_read_at_once(start_receiver):
    harness = await start_receiver()
    async with harness.open_channel() as channel:
        calls = [channel.stream_unary(EXPORT_METHOD)() for _ in range(8)]
        await wait_until(lambda: len(harness.limiter.incomplete) == 8)

        assert count_waiting(harness) == 6
        for call in calls:
            await call.write(b"message")
        assert await asyncio.gather(*calls) == [b""] * 8


async def test_stalled_reads_that_block_others_are_interrupted_except_the_oldest(start_receiver):
    harness = await start_receiver(read_timeout="60s", limits={"blocked_timeout": 0.5})
    async with harness.open_channel() as channel:
        calls = []
        for _ in range(2):
            calls.append(channel.stream_unary(EXPORT_METHOD)())
            await wait_until(lambda: len(harness.limiter.incomplete) == len(calls))
        assert is_congested_after(harness, 0.5)

        assert await harness.send_grpc(b"later") == b""
        assert await calls[1].code() is grpc.StatusCode.UNAVAILABLE
        await calls[0].write(b"oldest")
        assert await calls[0] == b""


CONGESTION_CASES = {
    "an accepted request": ("traces", ExportResult(), False),
    "a permanent error": ("traces", MalformedRequestError(), False),
    "refused spans": ("traces", UnavailableError(), True),
    "refused logs": ("logs", UnavailableError(), True),
    "refused metrics, which no verdict depends on": ("metrics", UnavailableError(), False),
}


@pytest.mark.parametrize(("signal", "result", "expected"), CONGESTION_CASES.values(), ids=CONGESTION_CASES.keys())
async def test_only_an_expected_retry_is_congestion(start_receiver, signal, result, expected):
    harness = await start_receiver()
    harness.result = result
    await harness.send_http(b"", path=f"/v1/{signal}")

    assert is_congested_after(harness, -60) is expected


async def test_a_request_that_is_being_stored_is_not_congestion(start_receiver):
    harness = await start_receiver()
    task = await start_blocked_request(harness, 5 * MIB)

    assert not is_congested_after(harness, 60)
    harness.unblocked.set()
    assert await task


@pytest.mark.parametrize("seed", range(5))
async def test_growing_and_cancelled_requests_neither_deadlock_nor_leak(seed):
    rng, limiter = random.Random(seed), InFlightLimiter(InFlightLimits(max_bytes=100, wait_timeout=30))
    reservations, peak_bytes = [], 0

    async def handle_request(sizes):
        nonlocal peak_bytes
        with limiter.track_request("traces") as reservation:
            reservations.append(reservation)
            for size in sizes:
                await limiter.reserve_bytes(reservation, size)
                peak_bytes = max(peak_bytes, sum(other.reserved_bytes for other in reservations))
                await asyncio.sleep(0)

    tasks = [asyncio.create_task(handle_request(sorted(rng.sample(range(1, 150), 3)))) for _ in range(200)]
    cancelled_tasks = rng.sample(tasks, 40)
    for task in cancelled_tasks:
        await asyncio.sleep(0)
        task.cancel()
    await asyncio.wait(tasks)

    assert all(task.result() is None for task in tasks if task not in cancelled_tasks)
    assert peak_bytes <= 100 + 150
    with limiter.track_request("traces") as first, limiter.track_request("traces") as second:
        assert limiter.try_reserve_bytes(first, 99) and limiter.try_reserve_bytes(second, 1)
