import asyncio

import aiohttp
import grpc
import pytest

from collector.config import OtlpReceiverOptions
from collector.otlp.consumer import ExportResult
from collector.receivers import OtlpReceiver
from collector.receivers.in_flight_limiter import InFlightLimiter, InFlightLimits
from collector.receivers.metrics import ReceiverMetrics
from collector.support.metrics import MetricsRegistry
from collector.support.option_parser import parse_options

EXPORT_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


class ReceiverHarness:
    """A receiver on ephemeral ports, with a recording consumer and a client for each transport."""

    def __init__(self, options, limits):
        self.requests = []
        self.arrival_count = 0
        self.result = ExportResult()
        self.request_arrived = asyncio.Event()
        self.unblocked = asyncio.Event()
        self.unblocked.set()
        self.registry = MetricsRegistry()
        self.limiter = InFlightLimiter(limits)
        self.receiver = OtlpReceiver(options, self, ReceiverMetrics(self.registry), self.limiter)

    async def consume_request(self, signal, payload):
        self.arrival_count += 1
        self.request_arrived.set()
        await self.unblocked.wait()
        if isinstance(self.result, Exception):
            raise self.result
        self.requests.append((signal, payload))
        return self.result

    def get_port(self, protocol):
        return self.receiver.endpoints[protocol].port

    def get_refusal_count(self, transport, reason):
        labels = {"transport": transport, "reason": reason}
        return self.registry.get_sample_value("spantriage_receiver_refused_requests_total", labels)

    async def send_http(self, body, *, path="/v1/traces", method="POST", tls=None, **headers):
        headers = {"Content-Type": "application/x-protobuf"} | {
            name.replace("_", "-").title(): value for name, value in headers.items()
        }
        url = f"{'https' if tls else 'http'}://127.0.0.1:{self.get_port('http')}{path}"
        async with aiohttp.ClientSession() as client:
            response = await client.request(method, url, data=body, headers=headers, ssl=tls or True)
            response.body = await response.read()
            return response

    def open_channel(self, credentials=None, options=()):
        address, options = f"127.0.0.1:{self.get_port('grpc')}", [("grpc.enable_http_proxy", 0), *options]
        if credentials:
            return grpc.aio.secure_channel(address, credentials, options)
        return grpc.aio.insecure_channel(address, options)

    async def send_grpc(self, payload, *, credentials=None, options=(), **arguments):
        """Return the response bytes, or the error. An iterator of messages is sent as a stream."""
        async with self.open_channel(credentials, options) as channel:
            method = channel.unary_unary if isinstance(payload, bytes) else channel.stream_unary
            try:
                return await method(EXPORT_METHOD)(payload, timeout=30, **arguments)
            except grpc.aio.AioRpcError as error:
                return error


@pytest.fixture
async def start_receiver():
    harnesses = []

    async def start_harness(*, grpc=None, http=None, limits=None, **shared_options):
        shared_options = {"endpoint": "127.0.0.1:0"} | shared_options
        protocols = {"grpc": shared_options | (grpc or {}), "http": shared_options | (http or {})}
        options = parse_options(OtlpReceiverOptions, {"protocols": protocols})
        # On a loaded machine, the default timeouts would make tests of other behaviour flaky.
        limits = {"wait_timeout": 60, "blocked_timeout": 60} | (limits or {})
        harnesses.append(ReceiverHarness(options, InFlightLimits(**limits)))
        await harnesses[-1].receiver.start()
        return harnesses[-1]

    yield start_harness
    for harness in harnesses:
        await harness.receiver.shutdown(grace=0)
