"""Connection-level behaviour of gRPC servers and proxies: GOAWAY, RST_STREAM and responses that are not gRPC."""

import asyncio
import gzip
import struct
from compression import zstd
from contextlib import asynccontextmanager

import cramjam
import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame

from collector.exporter import PartialSuccess, Refused, RetryLater, TooLarge
from exporters.otlp import OtlpGrpcExporter
from exporters.otlp.http2 import Http2Connection
from tests.support.backends import GrpcBackend, Reply, build_success_body
from tests.support.exporting import build_span_batch, serve_connections, start_exporter


@asynccontextmanager
async def run_scripted_server(*script):
    """Handle each request with the next `handler(h2, stream_id, writer)`, using the default window and frame sizes.

    Yields the URL and a list of the request bodies received on each connection.
    """
    handlers, connections = list(script), []

    async def handle_connection(reader, writer):
        h2, bodies = H2Connection(H2Configuration(client_side=False, normalize_outbound_headers=False)), []
        connections.append(bodies)
        h2.initiate_connection()
        while data := await reader.read(1 << 16):
            for event in h2.receive_data(data):
                if isinstance(event, events.RequestReceived):
                    bodies.append(b"")
                elif isinstance(event, events.DataReceived):
                    bodies[-1] += event.data
                    h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, events.StreamEnded):
                    writer.write(h2.data_to_send())
                    handlers.pop(0)(h2, event.stream_id, writer)
            writer.write(h2.data_to_send())

    async with serve_connections(handle_connection) as port:
        yield f"grpc://127.0.0.1:{port}", connections


def send_success(h2, stream_id, writer, message=b"", encoding="identity"):
    h2.send_headers(stream_id, [(":status", "200"), ("content-type", "application/grpc"), ("grpc-encoding", encoding)])
    h2.send_data(stream_id, struct.pack(">?I", encoding != "identity", len(message)) + message)
    h2.send_headers(stream_id, [("grpc-status", "0")], end_stream=True)


def send_goaway_then_success(h2, stream_id, writer):
    writer.write(GoAwayFrame(last_stream_id=2**31 - 1).serialize() + GoAwayFrame(last_stream_id=stream_id).serialize())
    send_success(h2, stream_id, writer)


def send_goaway_unprocessed(h2, stream_id, writer):
    writer.write(GoAwayFrame(last_stream_id=0).serialize())


def build_reset_handler(code):
    return lambda h2, stream_id, writer: h2.reset_stream(stream_id, code)


def build_status_handler(status):
    return lambda h2, stream_id, writer: h2.send_headers(stream_id, [(":status", str(status))], end_stream=True)


SUCCESS_CASES = {
    "one connection serves both calls": ([send_success, send_success], [2]),
    "response after GOAWAY is accepted": ([send_goaway_then_success, send_success], [1, 1]),
    "call above last_stream_id is resent": ([send_goaway_unprocessed, send_success, send_success], [1, 2]),
    "REFUSED_STREAM is resent": ([build_reset_handler(ErrorCodes.REFUSED_STREAM), send_success, send_success], [1, 2]),
}


@pytest.mark.parametrize(("script", "expected_calls_per_connection"), SUCCESS_CASES.values(), ids=SUCCESS_CASES.keys())
async def test_connection_reuse_and_transparent_retry(tmp_path, script, expected_calls_per_connection):
    batch = build_span_batch(("a", 300_000))
    async with (
        run_scripted_server(*script) as (url, connections),
        start_exporter(OtlpGrpcExporter, tmp_path, endpoint=url, compression="none") as exporter,
    ):
        await exporter.export(batch)
        await exporter.export(batch)

    assert [len(bodies) for bodies in connections] == expected_calls_per_connection
    assert connections[-1][-1] == struct.pack(">?I", False, len(batch.payload)) + batch.payload


async def test_a_call_that_is_cancelled_as_its_response_arrives_closes_its_connection(tmp_path, monkeypatch):
    handle_event, connections = Http2Connection._handle_event, []

    def cancel_after_response(connection, event):
        handle_event(connection, event)
        if isinstance(event, events.StreamEnded):
            connections.append(connection)
            call.cancel()

    monkeypatch.setattr(Http2Connection, "_handle_event", cancel_after_response)
    async with (
        run_scripted_server(send_success) as (url, _),
        start_exporter(OtlpGrpcExporter, tmp_path, endpoint=url) as exporter,
    ):
        call = asyncio.create_task(exporter.export(build_span_batch("a")))
        with pytest.raises(asyncio.CancelledError):
            await call
        assert [connection._transport.is_closing() for connection in connections] == [True]


FAILURE_CASES = {
    "RST_STREAM": (build_reset_handler(ErrorCodes.INTERNAL_ERROR), RetryLater),
    "connection closed without a response": (lambda h2, stream_id, writer: writer.close(), RetryLater),
    "invalid frame": (lambda h2, stream_id, writer: writer.write(b"HTTP/1.1 400 Bad Request"), RetryLater),
    "200 with no gRPC status": (build_status_handler(200), RetryLater),
    "a proxy's 502": (build_status_handler(502), RetryLater),
    "a proxy's 413": (build_status_handler(413), TooLarge),
    "a proxy's 403": (build_status_handler(403), Refused),
}


@pytest.mark.parametrize(("handler", "expected_error"), FAILURE_CASES.values(), ids=FAILURE_CASES.keys())
async def test_channel_recovers_after_a_failed_call(tmp_path, handler, expected_error):
    async with (
        run_scripted_server(handler, send_success) as (url, _),
        start_exporter(OtlpGrpcExporter, tmp_path, endpoint=url) as exporter,
    ):
        with pytest.raises(expected_error):
            await exporter.export(build_span_batch("a"))
        assert await exporter.export(build_span_batch("a")) is None


@pytest.mark.parametrize(
    ("options", "codec"),
    [({}, gzip), ({"compression": "zstd"}, zstd), ({"compression": "snappy"}, cramjam.snappy)],
    ids=["gzip by default", "zstd", "snappy"],
)
async def test_request_and_response_are_compressed(tmp_path, options, codec):
    batch, encoding = build_span_batch(("a", 10_000)), options.get("compression", "gzip")
    reply = bytes(codec.compress(build_success_body(Reply(rejected=1, message="late"))))
    async with (
        run_scripted_server(lambda *call: send_success(*call, reply, encoding)) as (url, connections),
        start_exporter(OtlpGrpcExporter, tmp_path, endpoint=url, **options) as exporter,
    ):
        assert await exporter.export(batch) == PartialSuccess(1, "late")

    [[body]] = connections
    assert (body[0], bytes(codec.decompress(body[5:]))) == (1, batch.payload)


async def test_keepalive_closes_a_silent_connection_before_the_request_timeout(tmp_path):
    async def discard_input(reader, writer):
        await reader.read()

    keepalive = {"time": "20ms", "timeout": "20ms"}
    async with (
        serve_connections(discard_input) as port,
        start_exporter(
            OtlpGrpcExporter, tmp_path, endpoint=f"grpc://127.0.0.1:{port}", keepalive=keepalive
        ) as exporter,
    ):
        with pytest.raises(RetryLater, match="no response to a PING"):
            await exporter.export(build_span_batch("a"))


async def test_max_connection_age_causes_no_loss_or_duplicates(tmp_path):
    server_options = {"grpc.max_connection_age_ms": 20, "grpc.keepalive_time_ms": 10}
    with GrpcBackend(server_options=server_options) as backend:
        async with start_exporter(OtlpGrpcExporter, tmp_path, endpoint=backend.url, compression="none") as exporter:
            for index in range(300):
                await exporter.export(build_span_batch((str(index), 100_000)))

    assert [span.name for span in backend.list_spans()] == [str(index) for index in range(300)]
