import base64
import ssl
import stat
import urllib.request

import grpc
import pytest
import trustme
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

from collector.testing import request_of
from tests.support.backends import SERVICES, GrpcBackend, HttpBackend, Reply
from tests.support.invalid_requests import PROTOBUF
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, find_free_port, wait_until
from tests.support.traffic import build_looping_run


def test_mutual_tls_both_ways_and_a_bearer_token(tmp_path, monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        # The SDK's HTTP client would prefer these to its `certificate_file`.
        monkeypatch.delenv(name, raising=False)
    authority = trustme.CA()
    identity = authority.issue_cert("127.0.0.1")
    pems = authority.cert_pem, identity.private_key_pem, identity.cert_chain_pems[0]
    ca, key, cert = (pem.bytes() for pem in pems)
    ca_file, key_file, cert_file = paths = [str(tmp_path / name) for name in ("ca", "key", "cert")]
    for pem, path in zip(pems, paths, strict=True):
        pem.write_to_path(path)
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca_file)
    server_context.load_cert_chain(cert_file, key_file)
    server_context.verify_mode = ssl.CERT_REQUIRED
    certificate_options = {"cert_file": cert_file, "key_file": key_file}
    listener = {"tls": certificate_options | {"client_ca_file": ca_file}, "auth": {"bearer_token": "right"}}

    with (
        GrpcBackend(
            credentials=grpc.ssl_server_credentials([(key, cert)], ca, require_client_auth=True)
        ) as grpc_backend,
        HttpBackend(tls=server_context) as http_backend,
        Sidecar(
            tmp_path,
            {
                "otlp_grpc": {"endpoint": grpc_backend.endpoint, "tls": certificate_options | {"ca_file": ca_file}},
                "otlp_http": {"endpoint": http_backend.url, "tls": certificate_options | {"ca_file": ca_file}},
            },
            receivers={"otlp": {"protocols": {"grpc": listener, "http": listener}}},
        ) as sidecar,
    ):
        url, credentials = f"https://{sidecar.http_endpoint}/v1/traces", grpc.ssl_channel_credentials(ca, key, cert)
        for token, result in (("wrong", SpanExportResult.FAILURE), ("right", SpanExportResult.SUCCESS)):
            options = {"headers": {"authorization": f"Bearer {token}"}, "timeout": 60}
            files = {"certificate_file": ca_file, "client_key_file": key_file, "client_certificate_file": cert_file}
            for exporter in (
                GrpcExporter(sidecar.grpc_endpoint, credentials=credentials, **options),
                HttpExporter(url, **files, **options),
            ):
                (span := TracerProvider().get_tracer("test").start_span(token)).end()
                assert exporter.export([span]) == result

        payload, token = request_of(build_looping_run()), {"authorization": "Bearer right"}
        with pytest.raises(OSError):
            anonymous = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca_file))
            opener = urllib.request.build_opener(anonymous, urllib.request.ProxyHandler({}))
            opener.open(urllib.request.Request(url, payload, PROTOBUF | token)).close()
        with grpc.secure_channel(sidecar.grpc_endpoint, grpc.ssl_channel_credentials(ca)) as channel:
            export = channel.unary_unary(f"/{SERVICES['traces']}/Export")
            assert export.future(payload, metadata=tuple(token.items())).code() == grpc.StatusCode.UNAVAILABLE

        for backend in (grpc_backend, http_backend):
            assert [span.name for span in backend.wait_for_spans(2)] == ["right", "right"]
        assert sidecar.get_metric("spantriage_pipeline_received_items_total") == 2
        assert "Traceback" not in sidecar.log


def test_no_secret_is_logged_or_stored_and_every_file_is_owner_only(tmp_path, backend, http_backend, sink):
    secret = "hunter2hunter2hunter2hunter2"
    signing_key = base64.b64encode(secret.encode()).decode()
    for server in (backend, http_backend, sink):
        server.queue_replies(Reply(401, f"the key {secret} is not valid"))
        server.always = Reply(400, f"the request with the key {secret} is not valid")
    exporters = {
        "otlp_grpc": build_grpc_exporter_config(backend, headers={"x-key": "${env:KEY}"}),
        "otlp_http": {"endpoint": http_backend.url, "headers": {"authorization": "Bearer ${env:KEY}"}},
        "otlp_http/dead": {"endpoint": f"http://user:{secret}@127.0.0.1:{find_free_port()}/{secret}"},
        "webhook": {"endpoint": f"{sink.url}/{secret}", "secret": f"whsec_{signing_key}", "group_wait": "10ms"},
        "file": {"path": str(tmp_path / "storage" / "spans.jsonl")},
        "triage": {"endpoint": f"127.0.0.1:{find_free_port()}"},
    }
    receivers = {"otlp": {"protocols": {"http": {"auth": {"bearer_token": "${env:KEY}"}}}}}
    service = {"shutdown_timeout": "500ms"}
    with Sidecar(tmp_path, exporters, receivers=receivers, service=service, env={"KEY": secret}) as sidecar:
        assert sidecar.post(request_of(build_looping_run()), headers={"Authorization": f"Basic {secret}"}) == 401
        assert sidecar.post(request_of(build_looping_run()), headers={"Authorization": f"Bearer {secret}"}) == 200
        wait_until(lambda: sidecar.get_metric("spantriage_exporter_dropped_items_total") == 16)
        wait_until(lambda: sidecar.get_metric("spantriage_webhook_notices_total", outcome="refused"))
        wait_until(lambda: sidecar.get_metric("spantriage_exporter_sent_items_total", exporter="triage"))
        exposed_text = sidecar.get("/metrics")[1]
        assert sidecar.stop() == 0

    paths = [sidecar.storage, *sidecar.storage.rglob("*")]
    assert {".log", ".cursor", ".sqlite", ".pb", ".jsonl"} <= {path.suffix for path in paths}
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    exposed_text += sidecar.log + sidecar.output + repr(paths)
    exposed_text += "".join(path.read_text("latin-1") for path in paths if path.is_file())
    assert secret not in exposed_text
    assert signing_key not in exposed_text
