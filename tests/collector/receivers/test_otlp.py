import asyncio
import socket
import ssl

import aiohttp
import grpc
import pytest
import trustme
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

from collector.errors import UserError
from collector.otlp.consumer import ExportResult, UnavailableError
from collector.support.tls import ClientTls, create_client_context
from tests.support.wire import parse_span_names

SDK_EXPORTERS = {
    "grpc": lambda port, **options: GrpcExporter(
        f"127.0.0.1:{port}", insecure=True, compression=grpc.Compression.Gzip, **options
    ),
    "http": lambda port, **options: HttpExporter(
        f"http://127.0.0.1:{port}/v1/traces", compression=Compression.Deflate, **options
    ),
}


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


async def export_span(harness, protocol, **arguments):
    span = TracerProvider(shutdown_on_exit=False).get_tracer("test").start_span("work")
    span.end()
    exporter = SDK_EXPORTERS[protocol](harness.get_port(protocol), **arguments)
    try:
        return await asyncio.to_thread(exporter.export, [span])
    finally:
        exporter.shutdown()


@pytest.mark.parametrize("protocol", SDK_EXPORTERS)
async def test_the_sdk_retries_after_back_pressure(start_receiver, protocol):
    harness = await start_receiver(auth={"bearer_token": "right"})
    harness.result = UnavailableError("full")
    export_task = asyncio.create_task(export_span(harness, protocol, headers={"authorization": "Bearer right"}))
    await harness.request_arrived.wait()
    harness.result = ExportResult()

    assert await export_task is SpanExportResult.SUCCESS
    assert [parse_span_names(payload) for _, payload in harness.requests] == [["work"]]


HEADERS = {
    "bearer right": True,
    "Bearer wrong": False,
    "Bearer righ": False,
    "right": False,
    "Basic right": False,
    "": False,
}


@pytest.mark.parametrize(("header", "admitted"), HEADERS.items())
async def test_bearer_tokens(start_receiver, header, admitted):
    harness = await start_receiver(auth={"bearer_token": "right\n"})
    headers = {"authorization": header} if header else {}

    response = await harness.send_http(b"", **headers)
    result = await harness.send_grpc(b"", metadata=tuple(headers.items()))
    if admitted:
        assert (response.status, result) == (200, b"")
    else:
        assert (response.status, result.code(), harness.requests) == (401, grpc.StatusCode.UNAUTHENTICATED, [])


@pytest.fixture(scope="module")
def pem_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    trusted_ca, untrusted_ca = trustme.CA(), trustme.CA()
    trusted_ca.cert_pem.write_to_path(directory / "ca")
    untrusted_ca.cert_pem.write_to_path(directory / "other_ca")
    issued = {
        "server": trusted_ca.issue_cert("127.0.0.1", "sidecar.test"),
        "client": trusted_ca.issue_cert("client.test"),
        "untrusted_client": untrusted_ca.issue_cert("client.test"),
    }
    for name, certificate in issued.items():
        certificate.cert_chain_pems[0].write_to_path(directory / name)
        certificate.private_key_pem.write_to_path(directory / f"{name}.key")
    return directory


def get_certificate_options(pem_directory, name):
    return {"cert_file": pem_directory / name, "key_file": pem_directory / f"{name}.key"} if name else {}


def create_channel_credentials(tls):
    files = (tls.ca_file, tls.key_file, tls.cert_file)
    return grpc.ssl_channel_credentials(*(path and path.read_bytes() for path in files))


async def is_http_accepted(harness, context):
    try:
        return (await harness.send_http(b"", tls=context)).status == 200
    except aiohttp.ClientError:
        return False


HANDSHAKES = {
    "TLS": (False, "ca", None, True),
    "a server from another CA": (False, "other_ca", None, False),
    "a server not in the system trust store": (False, None, None, False),
    "mutual TLS": (True, "ca", "client", True),
    "no client certificate": (True, "ca", None, False),
    "a client from another CA": (True, "ca", "untrusted_client", False),
}


@pytest.mark.parametrize(("mutual", "ca_name", "client", "succeeds"), HANDSHAKES.values(), ids=HANDSHAKES.keys())
async def test_handshakes(start_receiver, pem_directory, mutual, ca_name, client, succeeds):
    harness = await start_receiver(
        tls=get_certificate_options(pem_directory, "server")
        | {"client_ca_file": pem_directory / "ca" if mutual else None}
    )
    tls = ClientTls(ca_file=ca_name and pem_directory / ca_name, **get_certificate_options(pem_directory, client))

    assert await is_http_accepted(harness, create_client_context(tls)) is succeeds
    assert (await harness.send_grpc(b"", credentials=create_channel_credentials(tls)) == b"") is succeeds
    assert len(harness.requests) == 2 * succeeds


async def test_a_tls_listener_rejects_plaintext(start_receiver, pem_directory):
    harness = await start_receiver(tls=get_certificate_options(pem_directory, "server"))

    assert not await is_http_accepted(harness, None)
    assert await harness.send_grpc(b"") != b""


async def test_min_version_and_insecure_skip_verify(start_receiver, pem_directory):
    harness = await start_receiver(
        http={"tls": get_certificate_options(pem_directory, "server") | {"min_version": "1.3"}}
    )
    newest, old = (create_client_context(ClientTls(insecure_skip_verify=True)) for _ in range(2))
    old.maximum_version = ssl.TLSVersion.TLSv1_2

    assert await is_http_accepted(harness, newest)
    assert not await is_http_accepted(harness, old)


BAD_FILES = {
    "a missing file": ({"key_file": "none"}, "cannot read the TLS file .*none: No such file"),
    "a mismatched key": ({"key_file": "client.key"}, "are not a PEM certificate and its unencrypted key"),
    "a key as the CA file": ({"client_ca_file": "client.key"}, "contains no PEM certificate"),
    "a key in place of its path": ({"key_file": "-----BEGIN PRIVATE KEY----- abc"}, "^a TLS option contains PEM text"),
}


@pytest.mark.parametrize("protocol", ["grpc", "http"])
@pytest.mark.parametrize(("files", "message"), BAD_FILES.values(), ids=BAD_FILES.keys())
async def test_bad_tls_files(start_receiver, pem_directory, protocol, files, message):
    tls = get_certificate_options(pem_directory, "server") | {key: pem_directory / name for key, name in files.items()}

    with pytest.raises(UserError, match=message):
        await start_receiver(**{protocol: {"tls": tls}})


@pytest.mark.parametrize("protocol", ["grpc", "http"])
async def test_start_fails_if_one_address_of_the_host_is_in_use(start_receiver, protocol):
    port = (await start_receiver()).get_port(protocol)

    with pytest.raises(UserError, match=f"localhost:{port}: the port is already in use.*{protocol}.endpoint"):
        await start_receiver(**{protocol: {"endpoint": f"localhost:{port}"}})


async def test_a_failed_start_leaves_nothing_listening(start_receiver):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    with pytest.raises(UserError):
        await start_receiver(endpoint=f"127.0.0.1:{port}")
    assert (await start_receiver(grpc={"endpoint": f"127.0.0.1:{port}"})).get_port("grpc") == port


@pytest.mark.parametrize("protocol", SDK_EXPORTERS)
async def test_shutdown_waits_for_requests_in_flight(start_receiver, protocol):
    harness = await start_receiver()
    harness.unblocked.clear()
    export_task = asyncio.create_task(export_span(harness, protocol, timeout=5))
    await harness.request_arrived.wait()

    shutdown_task = asyncio.create_task(harness.receiver.shutdown())
    await asyncio.wait([shutdown_task], timeout=0.2)
    harness.unblocked.set()
    await shutdown_task

    assert await export_task is SpanExportResult.SUCCESS
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", harness.get_port(protocol)))
