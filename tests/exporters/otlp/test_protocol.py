"""One suite for every OTLP transport, through `RetrySender` to a real server."""

import asyncio
import socket
import ssl
from contextlib import asynccontextmanager, closing
from email.utils import formatdate

import grpc
import pytest
import trustme

from collector.delivery.rejected import RejectedStore
from collector.delivery.retry_sender import RetrySender
from collector.exporter import BadData, Batch, PartialSuccess, Refused, RetryLater, TooLarge
from exporters.otlp import OtlpGrpcExporter, OtlpHttpExporter
from tests.support.backends import REQUESTS, GrpcBackend, HttpBackend, Reply
from tests.support.exporting import (
    SkippingClock,
    build_context,
    build_span_batch,
    get_counter_value,
    serve_connections,
    start_exporter,
)
from tests.support.wire import parse_span_names

MIB = 1 << 20
TRANSPORTS = {
    "grpc": (GrpcBackend, OtlpGrpcExporter, {}),
    "grpc uncompressed": (GrpcBackend, OtlpGrpcExporter, {"compression": "none"}),
    "http": (HttpBackend, OtlpHttpExporter, {}),
    "http json uncompressed": (HttpBackend, OtlpHttpExporter, {"encoding": "json", "compression": "none"}),
}
only_grpc = pytest.mark.parametrize("transport", ["grpc"])
only_http = pytest.mark.parametrize("transport", ["http"])


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture
def backend(transport):
    with TRANSPORTS[transport][0]() as backend:
        yield backend


@pytest.fixture
def context(tmp_path):
    return build_context(tmp_path)


@pytest.fixture
def open_exporter(transport, context):
    _, exporter_class, defaults = TRANSPORTS[transport]
    return lambda url, **options: start_exporter(
        exporter_class, context.directory, context=context, endpoint=url, **defaults | options
    )


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
def open_sender(open_exporter, tmp_path, clock):
    @asynccontextmanager
    async def open_retry_sender(url):
        async with open_exporter(url) as exporter:
            rejected_store = RejectedStore(tmp_path / "rejected", 64 * MIB, exporter.context.registry)
            yield RetrySender(exporter.context.id, exporter, rejected_store, clock)

    return open_retry_sender


async def test_concurrent_exports_deliver_all_signals_unchanged(backend, open_exporter):
    requests = {
        "traces": REQUESTS["traces"].FromString(build_span_batch(("a", 3 * MIB)).payload),
        "logs": REQUESTS["logs"](resource_logs=[{"scope_logs": [{"log_records": [{"severity_text": "é"}]}]}]),
        "metrics": REQUESTS["metrics"](resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "m"}]}]}]),
    }
    async with open_exporter(backend.url, headers={"X-Api-Key": "k3y\n"}) as exporter:
        batches = [Batch(signal, request.SerializeToString(), 1) for signal, request in requests.items()]
        assert await asyncio.gather(*map(exporter.export, batches)) == [None] * 3

    assert {request.signal: request.decode_message() for request in backend.requests} == requests
    assert {request.headers["x-api-key"] for request in backend.requests} == {"k3y"}
    assert asyncio.all_tasks() == {asyncio.current_task()}


ERRORS_BY_STATUS = {
    400: BadData,
    401: Refused,
    403: Refused,
    404: Refused,
    413: TooLarge,
    500: Refused,
    502: RetryLater,
    503: RetryLater,
    504: RetryLater,
}


async def test_error_status_maps_to_exception_with_redacted_message(backend, open_exporter):
    async with open_exporter(backend.url, headers={"Authorization": "Bearer s3cret"}) as exporter:
        for status, expected_error in ERRORS_BY_STATUS.items():
            backend.queue_replies(Reply(status, "too large or bad token s3cret\x1b"))
            with pytest.raises(expected_error, match=r"127\.0\.0\.1.*bad token \[hidden\]") as raised:
                await exporter.export(build_span_batch("a"))
            assert (raised.type, str(raised.value).isprintable()) == (expected_error, True)


@only_grpc
async def test_retryable_grpc_codes_include_bare_resource_exhausted(backend, open_exporter):
    retried_codes = set()
    async with open_exporter(backend.url) as exporter:
        for code in set(grpc.StatusCode) - {grpc.StatusCode.OK}:
            backend.queue_replies(Reply(code))
            with pytest.raises((RetryLater, Refused, TooLarge)) as raised:
                await exporter.export(build_span_batch("a"))
            retried_codes |= {code.name} if raised.type is RetryLater else set()

    assert retried_codes == {
        "RESOURCE_EXHAUSTED",
        "CANCELLED",
        "DEADLINE_EXCEEDED",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNAVAILABLE",
        "DATA_LOSS",
    }


SIZE_LIMIT_CASES = {
    "grpc-go": (Reply(429, "grpc: received message after decompression larger than max (5 vs. 4)"), TooLarge),
    "grpc-java": (Reply(429, "Decompressed gRPC message exceeds maximum size 4194304"), TooLarge),
    "grpc-dotnet": (Reply(429, "Received message exceeds the maximum configured message size."), TooLarge),
    "tonic": (Reply(grpc.StatusCode.OUT_OF_RANGE, "Error, decoded message length too large: found 5 bytes"), TooLarge),
    "rate limit": (
        Reply(429, "RATE_LIMITED: ingestion rate limit (100 bytes) exceeded while adding 9 bytes"),
        RetryLater,
    ),
    "memory limiter": (Reply(429, "data refused due to high memory usage"), RetryLater),
    "RetryInfo": (Reply(429, "backlog too large", retry_after=1), RetryLater),
}


@only_grpc
@pytest.mark.parametrize(("reply", "expected_error"), SIZE_LIMIT_CASES.values(), ids=SIZE_LIMIT_CASES.keys())
async def test_a_size_limit_is_told_from_throttling(backend, open_exporter, reply, expected_error):
    backend.queue_replies(reply)
    async with open_exporter(backend.url) as exporter:
        with pytest.raises(expected_error):
            await exporter.export(build_span_batch("a"))


async def test_headers_in_the_list_form_are_sent(backend, open_exporter):
    async with open_exporter(backend.url, headers=[{"name": "X-Api-Key", "value": "k3y"}]) as exporter:
        await exporter.export(build_span_batch("a"))

    assert backend.requests[0].headers["x-api-key"] == "k3y"


@only_http
@pytest.mark.parametrize("tls", [{"insecure": False}, {"insecure_skip_verify": True}], ids=str)
async def test_http_url_sends_no_plaintext_if_the_tls_section_requests_tls(backend, open_exporter, tls):
    async with open_exporter(backend.url, tls=tls, timeout="2s") as exporter:
        with pytest.raises(RetryLater):
            await exporter.export(build_span_batch("a"))

    assert backend.requests == []


@pytest.mark.parametrize("transport", ["http"])
async def test_http_url_uses_tls_with_a_ca_file(transport, open_exporter, certificate_authority, tmp_path):
    tls = {"insecure": True, "ca_file": str(tmp_path / "ca_file")}
    with create_tls_backend(transport, certificate_authority, "127.0.0.1", mutual=False) as backend:
        async with open_exporter(backend.url.replace("https:", "http:"), tls=tls) as exporter:
            await exporter.export(build_span_batch("a"))

    assert len(backend.list_spans()) == 1


async def test_retry_after_is_honored_and_the_batch_is_delivered_once(backend, open_sender, clock):
    backend.queue_replies(Reply(429, retry_after=2), Reply(503, retry_after=7.5))

    async with open_sender(backend.url) as sender:
        await sender.deliver_batch(build_span_batch("a"))

    assert clock.waits == [2, 7.5]
    assert [span.name for span in backend.list_spans()] == ["a"]


@only_http
async def test_retry_after_date_is_relative_to_the_date_header(backend, open_sender, clock):
    backend.queue_replies(Reply(503, retry_after=formatdate(1030, usegmt=True), headers={"Date": formatdate(1000)}))

    async with open_sender(backend.url) as sender:
        await sender.deliver_batch(build_span_batch("a"))

    assert clock.waits == [30]


@pytest.mark.parametrize(
    "reply", [Reply(rejected=2, message="too old"), Reply(message="a warning")], ids=["rejected spans", "warning only"]
)
async def test_partial_success_is_returned(backend, open_exporter, reply):
    backend.queue_replies(reply)
    async with open_exporter(backend.url) as exporter:
        assert await exporter.export(build_span_batch("a", "b", "c")) == PartialSuccess(reply.rejected, reply.message)


UNDECODABLE_SUCCESSES = {
    "JSON response to a protobuf request": Reply(body=b'{"id": "job-1"}', headers={"Content-Type": "application/json"}),
    "JSON with the protobuf content type": Reply(body=b'{"id": "job-1"}'),
    "unexpected JSON schema": Reply(body=b"[1]", headers={"Content-Type": "application/json"}),
    "202 with plain text": Reply(202, body=b"ok", headers={"Content-Type": "text/plain"}),
    "oversized body": Reply(body=b"\xff" * MIB),
}


@pytest.mark.parametrize("reply", UNDECODABLE_SUCCESSES.values(), ids=UNDECODABLE_SUCCESSES.keys())
@pytest.mark.parametrize("transport", ["grpc", "http"])
async def test_undecodable_success_response_counts_as_success(backend, open_sender, reply):
    backend.queue_replies(reply)

    async with open_sender(backend.url) as sender:
        await sender.deliver_batch(build_span_batch("a"))

    assert (sender.sent_count, len(backend.attempts)) == (1, 1)


@only_http
async def test_no_redirect_is_followed(backend, open_exporter):
    backend.queue_replies(Reply(307, headers={"Location": "/elsewhere"}))
    async with open_exporter(backend.url) as exporter:
        with pytest.raises(Refused, match="307"):
            await exporter.export(build_span_batch("a"))

    assert len(backend.attempts) == 1


@pytest.mark.parametrize("max_bytes", [4 * MIB, MIB])
async def test_large_batch_is_split_and_only_the_oversized_span_is_rejected(
    transport, open_sender, context, tmp_path, max_bytes
):
    spans = [(f"span {index}", 100_000) for index in range(60)]
    # The gRPC server's own size limit rejects a request while it is still being sent.
    backend_options = (
        {"server_options": {"grpc.max_receive_message_length": max_bytes}}
        if "grpc" in transport
        else {"max_bytes": max_bytes}
    )

    with TRANSPORTS[transport][0](**backend_options) as backend:
        async with open_sender(backend.url) as sender:
            await sender.deliver_batch(build_span_batch(*spans[:30], ("huge", 5 * MIB), *spans[30:]))

    assert [span.name for span in backend.list_spans()] == [name for name, _ in spans]
    assert [parse_span_names(path.read_bytes()) for path in tmp_path.rglob("*.traces.pb")] == [["huge"]]
    assert get_counter_value("exporter_dropped_items", context, signal="traces", reason="too_large") == 1


async def test_reconnects_immediately_after_a_backend_restart(backend, open_exporter):
    async with open_exporter(backend.url) as exporter:
        await exporter.export(build_span_batch("before"))
        await asyncio.to_thread(backend.stop)
        # This call may still use the old connection, if the client has not yet read its end.
        with pytest.raises(RetryLater):
            await exporter.export(build_span_batch("during"))
        with pytest.raises(RetryLater, match="Connection refused"):
            await exporter.export(build_span_batch("during"))
        backend.start()
        await exporter.export(build_span_batch("after"))

    assert [span.name for span in backend.list_spans()] == ["before", "after"]


async def test_stalled_response_times_out(backend, open_exporter):
    backend.always = Reply(stall=True)
    async with open_exporter(backend.url, timeout="100ms") as exporter:
        with pytest.raises(RetryLater, match=r"request timed out|DEADLINE_EXCEEDED|RST_STREAM"):
            await exporter.export(build_span_batch("a"))


async def test_blocked_write_times_out(open_exporter):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with open_exporter(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout="100ms") as exporter:
            with pytest.raises(RetryLater, match="request timed out"):
                await exporter.export(build_span_batch(("a", 8 * MIB)))


async def test_protocol_mismatch_is_retryable(transport, open_exporter):
    with HttpBackend() if "grpc" in transport else GrpcBackend() as other:
        async with open_exporter(f"http://127.0.0.1:{other.port}") as exporter:
            with pytest.raises(RetryLater):
                await exporter.export(build_span_batch("a"))


@pytest.fixture
def certificate_authority(tmp_path):
    """An intermediate CA. Its root is in no trust store."""
    authority = trustme.CA().create_child_ca()
    client = authority.issue_cert("client")
    authority.cert_pem.write_to_path(tmp_path / "ca_file")
    client.cert_chain_pems[0].write_to_path(tmp_path / "cert_file")
    client.private_key_pem.write_to_path(tmp_path / "key_file")
    return authority


def create_tls_backend(transport, authority, host, mutual):
    certificate = authority.issue_cert(host)
    if "grpc" in transport:
        pair = (certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())
        chain = authority.cert_pem.bytes() + authority.parent_cert.cert_pem.bytes()
        return GrpcBackend(credentials=grpc.ssl_server_credentials([pair], chain, mutual))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    authority.configure_trust(context)
    authority.parent_cert.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
    return HttpBackend(tls=context)


TLS_CASES = {
    "a trusted server": ("127.0.0.1", False, ["ca_file"], {}, None),
    "ca_file with insecure": ("127.0.0.1", False, ["ca_file"], {"insecure": True}, None),
    "an unknown authority": ("127.0.0.1", False, [], {}, "not trusted"),
    "another host's certificate": ("backend.test", False, ["ca_file"], {}, "not trusted"),
    "server_name_override": ("backend.test", False, ["ca_file"], {"server_name_override": "backend.test"}, None),
    "insecure_skip_verify": ("backend.test", False, [], {"insecure_skip_verify": True}, None),
    "TLS 1.3 required": ("127.0.0.1", False, ["ca_file"], {"min_version": "1.3"}, None),
    "mutual TLS": ("127.0.0.1", True, ["ca_file", "cert_file", "key_file"], {}, None),
    "no client certificate": ("127.0.0.1", True, ["ca_file"], {}, "127.0.0.1"),
}


@pytest.mark.parametrize(
    ("host", "mutual", "files", "tls_options", "expected_error"), TLS_CASES.values(), ids=TLS_CASES.keys()
)
@pytest.mark.parametrize("transport", ["grpc uncompressed", "http"])
async def test_tls_verification(
    transport, open_exporter, certificate_authority, tmp_path, host, mutual, files, tls_options, expected_error
):
    with create_tls_backend(transport, certificate_authority, host, mutual) as backend:
        async with open_exporter(
            backend.url, tls={key: str(tmp_path / key) for key in files} | tls_options
        ) as exporter:
            if expected_error:
                with pytest.raises(RetryLater, match=expected_error):
                    await exporter.export(build_span_batch("a"))
            else:
                await exporter.export(build_span_batch(("a", MIB)))

    assert len(backend.list_spans()) == (0 if expected_error else 1)


@asynccontextmanager
async def run_connect_proxy(port):
    """Tunnel every CONNECT to `port` on loopback. Yields the proxy port and the received request heads."""
    request_heads = []

    async def relay_bytes(reader, writer):
        with closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def handle_connection(reader, writer):
        request_heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        upstream = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(relay_bytes(reader, upstream[1]), relay_bytes(upstream[0], writer), return_exceptions=True)

    async with serve_connections(handle_connection) as proxy_port:
        yield proxy_port, request_heads


@pytest.mark.parametrize("transport", ["grpc", "http"])
async def test_tls_through_a_proxy(transport, open_exporter, certificate_authority, tmp_path, monkeypatch):
    with create_tls_backend(transport, certificate_authority, "backend.test", False) as backend:
        async with run_connect_proxy(backend.port) as (port, request_heads):
            monkeypatch.setenv("https_proxy", f"http://me:pw@127.0.0.1:{port}")
            monkeypatch.setenv("no_proxy", "other.test")
            async with open_exporter(
                "https://backend.test:4317",
                tls={"ca_file": str(tmp_path / "ca_file")},
                headers={"x-api-key": "backend-key"},
            ) as exporter:
                await exporter.export(build_span_batch("a"))

    assert len(backend.list_spans()) == 1
    assert "backend-key" not in request_heads[0]
    assert request_heads[0].startswith("CONNECT backend.test:4317 ")
    assert "Basic bWU6cHc=" in request_heads[0]
