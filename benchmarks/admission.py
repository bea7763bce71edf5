"""Verdicts and memory when more requests arrive than the in-flight limit admits.

python -m benchmarks.admission verdicts [--senders 200]
python -m benchmarks.admission grpc-memory [--senders 8]
"""

import argparse
import asyncio
import io
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import aiohttp
import grpc

from benchmarks import harness
from benchmarks.verdicts import read_root_verdicts
from collector.testing import agent, chat, request_of, spans_of, step, tool
from tests.support.backends import SERVICES, GrpcBackend
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, wait_until

RUNS_PER_SENDER = 20
_TIMEOUT_SECONDS = 300


class Result(NamedTuple):
    verdicts: Counter[str]
    refusal_count: int
    peak_mib: float


def build_requests(sender_index: int, batch_bytes: int) -> tuple[bytes, bytes]:
    """Return a batch of about `batch_bytes` in which each run has an unrecovered error, and a batch of their roots."""
    tree = agent(
        tool("read", {"page": 1}, "a" * (batch_bytes // RUNS_PER_SENDER)),
        tool("fetch", {"page": 2}, error="timed out"),
        chat("Done."),
    )
    runs = [spans_of(tree, trace=sender_index * RUNS_PER_SENDER + index + 1) for index in range(RUNS_PER_SENDER)]
    return request_of([*spans[:-1] for spans in runs]), request_of([spans[-1] for spans in runs])


async def send_concurrently(url: str, requests: list[tuple[bytes, bytes]]) -> int:
    """Each sender posts its roots just after its batch, without awaiting the response. Return the refusal count."""

    async def post_until_accepted(payload: bytes, delay: float) -> int:
        await asyncio.sleep(delay)
        refusal_count = 0
        while True:
            async with session.post(url, data=io.BytesIO(payload)) as response:
                if response.status == 200:
                    return refusal_count
                assert response.status == 503, await response.read()
            refusal_count += 1
            await asyncio.sleep(float(response.headers["Retry-After"]))

    connector, headers = aiohttp.TCPConnector(limit=0), {"Content-Type": "application/x-protobuf"}
    async with (
        asyncio.timeout(_TIMEOUT_SECONDS),
        aiohttp.ClientSession(connector=connector, headers=headers) as session,
    ):
        posts = [*(post_until_accepted(batch, 0), post_until_accepted(roots, 0.1)) for batch, roots in requests]
        return sum(await asyncio.gather(*posts))


def measure_verdicts(directory: Path, sender_count: int, batch_bytes: int = 826_000) -> Result:
    requests = [build_requests(index, batch_bytes) for index in range(sender_count)]
    with (
        GrpcBackend() as backend,
        Sidecar(
            directory, {"otlp_grpc": build_grpc_exporter_config(backend)}, service={"runs": {"grace": "1s"}}
        ) as sidecar,
    ):
        refusal_count = asyncio.run(send_concurrently(f"{sidecar.http_url}/v1/traces", requests))
        wait_until(lambda: sidecar.get_metric("spantriage_runs_total") >= sender_count * RUNS_PER_SENDER)
        peak_mib = harness.Program(sidecar.process.pid, "", "").get_peak_mib()
        wait_until(lambda: not sidecar.get_metric("spantriage_exporter_backlog_items"), _TIMEOUT_SECONDS)
        assert sidecar.stop() == 0, sidecar.log
        return Result(Counter(read_root_verdicts(backend.list_spans()).values()), refusal_count, peak_mib)


def measure_grpc_memory(connection_count: int) -> float:
    """Return the peak memory in MiB while each connection sends a request of 60 MiB."""
    span_tree = step("work", attributes={"padding": "a" * harness.MIB})
    payload = request_of([*spans_of(span_tree, trace=trace) for trace in range(1, 61)])

    def send_until_accepted(endpoint: str) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        with grpc.insecure_channel(endpoint, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            export = channel.unary_unary(f"/{SERVICES['traces']}/Export")
            while error := export.future(payload, timeout=60).exception():
                assert error.code() is grpc.StatusCode.UNAVAILABLE and time.monotonic() < deadline, error
                time.sleep(1)

    with (
        harness.Backend() as backend,
        harness.run_spantriage_sidecar(harness.build_grpc_exporters(backend)) as program,
        ThreadPoolExecutor(connection_count) as pool,
    ):
        list(pool.map(send_until_accepted, [program.grpc_endpoint] * connection_count))
        return program.get_peak_mib()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=("verdicts", "grpc-memory"))
    parser.add_argument("--senders", type=int)
    arguments = parser.parse_args()
    if arguments.case == "grpc-memory":
        print(f"peak memory: {measure_grpc_memory(arguments.senders or 8):.0f} MiB")
        return
    with TemporaryDirectory() as directory:
        result = measure_verdicts(Path(directory), arguments.senders or 200)
    print(f"roots: {dict(result.verdicts)}; {result.refusal_count} refusals; peak memory: {result.peak_mib:.0f} MiB")
    assert result.verdicts.keys() == {"unrecovered"}


if __name__ == "__main__":
    main()
