import asyncio

import h2.connection
import h2.events
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import Compression, StatusCode
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2, logs_service_pb2_grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from collector.otlp.consumer import ExportResult, MalformedRequestError, NoPipelineError, UnavailableError
from collector.receivers.grpc import MAX_CONCURRENT_STREAMS

MIB = 1024 * 1024
EXPORT_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


@pytest.mark.parametrize("compression", Compression)
@pytest.mark.parametrize("payload", [b"", b"\xffnot yet validated", bytes(12 * MIB)], ids=["empty", "small", "large"])
async def test_a_request_reaches_the_consumer_as_bytes(start_receiver, compression, payload):
    harness = await start_receiver()

    assert await harness.send_grpc(payload, compression=compression) == b""
    assert harness.requests == [("traces", payload)]


async def test_logs_and_metrics(start_receiver):
    harness = await start_receiver()
    harness.result = ExportResult(1, "why")
    async with harness.open_channel() as channel:
        logs = await logs_service_pb2_grpc.LogsServiceStub(channel).Export(logs_service_pb2.ExportLogsServiceRequest())
        metrics = await metrics_service_pb2_grpc.MetricsServiceStub(channel).Export(
            metrics_service_pb2.ExportMetricsServiceRequest()
        )

    assert harness.requests == [("logs", b""), ("metrics", b"")]
    assert (logs.partial_success.rejected_log_records, metrics.partial_success.rejected_data_points) == (1, 1)


async def test_a_warning_is_a_partial_success_with_no_count(start_receiver):
    harness = await start_receiver()
    harness.result = ExportResult(0, "repaired")

    partial = ExportTraceServiceResponse.FromString(await harness.send_grpc(b"")).partial_success
    assert (partial.rejected_spans, partial.error_message) == (0, "repaired")


@pytest.mark.parametrize(
    ("result", "code"),
    [(MalformedRequestError("why"), StatusCode.INVALID_ARGUMENT), (NoPipelineError("why"), StatusCode.UNIMPLEMENTED)],
)
async def test_permanent_errors_have_no_retry_info(start_receiver, result, code):
    harness = await start_receiver()
    harness.result = result

    error = await harness.send_grpc(b"")
    assert (error.code(), error.details(), list(error.trailing_metadata())) == (code, "why", [])


async def test_back_pressure_has_retry_info_in_both_trailers(start_receiver):
    harness = await start_receiver()
    harness.result = UnavailableError("full")

    error = await harness.send_grpc(b"")
    status = Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
    retry_info = RetryInfo.FromString(error.trailing_metadata()["google.rpc.retryinfo-bin"])
    assert (error.code(), status.code, status.message) == (StatusCode.UNAVAILABLE, 14, "full")
    assert RetryInfo.FromString(status.details[0].value) == retry_info == RetryInfo(retry_delay={"seconds": 1})


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
async def test_the_limit_counts_decompressed_bytes(start_receiver, caplog, compression):
    harness = await start_receiver(grpc={"max_recv_msg_size_mib": 1})

    error = await harness.send_grpc(bytes(MIB + 1), compression=compression)
    assert (error.code(), list(error.trailing_metadata())) == (StatusCode.RESOURCE_EXHAUSTED, [])
    assert await harness.send_grpc(bytes(MIB), compression=compression) == b""
    assert (len(harness.requests), caplog.text) == (1, "")


async def test_a_call_without_a_message_is_rejected(start_receiver):
    harness = await start_receiver()

    assert ((await harness.send_grpc(iter([]))).code(), harness.requests) == (StatusCode.INVALID_ARGUMENT, [])


async def test_a_stalled_client_times_out_without_blocking_others(start_receiver):
    harness = await start_receiver(read_timeout="3s")
    async with harness.open_channel() as channel:
        stalled_call = channel.stream_unary(EXPORT_METHOD)()
        await channel.channel_ready()

        assert await harness.send_grpc(b"") == b""
        assert not stalled_call.done()
        assert await stalled_call.details() == "request body not received within read_timeout (3s)"
        assert harness.get_refusal_count("grpc", "stalled") == 1


async def test_calls_over_the_stream_limit_are_queued_and_succeed(start_receiver):
    harness = await start_receiver()
    async with harness.open_channel() as channel:
        export = channel.unary_unary(EXPORT_METHOD)
        await export(b"")  # The client now has the server's HTTP/2 settings.
        harness.unblocked.clear()
        calls = [export(b"", timeout=30) for _ in range(MAX_CONCURRENT_STREAMS + 4)]
        async with asyncio.timeout(30):
            while harness.arrival_count < 1 + MAX_CONCURRENT_STREAMS:
                harness.request_arrived.clear()
                await harness.request_arrived.wait()
        # A round trip on another connection gives any excess call time to arrive.
        await harness.send_grpc(iter([]), options=[("grpc.use_local_subchannel_pool", 1)])

        assert harness.arrival_count == 1 + MAX_CONCURRENT_STREAMS
        harness.unblocked.set()
        assert await asyncio.gather(*calls) == [b""] * len(calls)


@pytest.mark.parametrize("encoding", ["zstd", "snappy"])
async def test_an_unsupported_compression_is_counted_and_logged(start_receiver, caplog, encoding):
    harness = await start_receiver()
    reader, writer = await asyncio.open_connection("127.0.0.1", harness.get_port("grpc"))
    client, responses = h2.connection.H2Connection(), []
    client.initiate_connection()
    headers = {":method": "POST", ":scheme": "http", ":path": EXPORT_METHOD, ":authority": "localhost"}
    headers |= {"te": "trailers", "content-type": "application/grpc", "grpc-encoding": encoding}
    client.send_headers(1, list(headers.items()))
    client.send_data(1, b"\x01\x00\x00\x00\x01a", end_stream=True)
    async with asyncio.timeout(30):
        while not responses:
            writer.write(client.data_to_send())
            events = client.receive_data(await reader.read(65536))
            responses = [dict(event.headers) for event in events if isinstance(event, h2.events.ResponseReceived)]
        while not harness.get_refusal_count("grpc", "aborted"):
            await asyncio.sleep(0.005)
    writer.close()

    assert responses[0][b"grpc-status"] == b"13"
    assert "for zstd or snappy, send OTLP/HTTP" in caplog.text
    assert (harness.requests, harness.limiter.refusal_times) == ([], {})
