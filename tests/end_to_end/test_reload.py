"""SIGHUP, through the real command."""

import copy
import http.client
import ssl
from contextlib import closing

import grpc
import psutil
import pytest
import trustme
import yaml

from benchmarks.reloads import run_reloads
from collector.testing import agent, chat, request_of, spans_of
from tests.support.backends import SERVICES, HttpBackend, Reply
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, find_free_port, merge_config
from tests.support.traffic import FAST_RETRY_OPTIONS, build_large_request, build_log_request, list_trace_ids


def test_reloads_under_load_lose_nothing_and_change_no_verdict(tmp_path):
    assert run_reloads(tmp_path, reload_count=8).run_count >= 8


def test_a_new_key_delivers_the_backlog_and_the_triage_process_keeps_running(tmp_path, backend, http_backend):
    backend.rule = lambda request: Reply(200 if request.headers["api-key"] == "new" else 503)
    exporters = {
        "otlp_grpc": build_grpc_exporter_config(backend, headers={"api-key": "old"}, **FAST_RETRY_OPTIONS),
        "triage": {"endpoint": f"127.0.0.1:{find_free_port()}"},
    }
    with Sidecar(tmp_path, exporters) as sidecar:
        assert sidecar.post(build_large_request(1)) == 200
        backend.wait_for_attempts(1)
        [triage_process] = psutil.Process(sidecar.process.pid).children()

        changes = {
            "exporters": {"otlp_grpc": {"headers": {"api-key": "new"}}, "otlp_http": {"endpoint": http_backend.url}},
            "service": {"pipelines": {"logs": {"receivers": ["otlp"], "exporters": ["otlp_http"]}}},
        }
        merge_config(sidecar.config, changes)
        assert sidecar.reload()
        assert "stay in the journal" not in sidecar.log

        backend.wait_for_spans(1)
        assert set(list_trace_ids(backend)) == {1}
        assert sidecar.post(build_log_request("text"), "logs", {"Content-Type": "application/json"}) == 200
        assert http_backend.wait_for_requests(1)[0].signal == "logs"
        assert psutil.Process(sidecar.process.pid).children() == [triage_process]

        sidecar.config["exporters"]["triage"]["store_content"] = False
        assert sidecar.reload()
        assert not triage_process.is_running()
        assert sidecar.stop() == 0


def test_a_config_that_cannot_be_applied_is_logged_and_the_previous_one_stays(tmp_path, backend):
    exporters = {"otlp_grpc": build_grpc_exporter_config(backend, headers={"api-key": "old"})}
    with Sidecar(tmp_path, exporters) as sidecar:
        changes_by_message = {
            'did you mean "grace"': {"service": {"runs": {"grase": "1s"}}},
            "a restart is needed to change service.storage.fsync, receivers.otlp.protocols.http.endpoint\n": {
                "service": {"storage": {"fsync": False}},
                "receivers": {"otlp": {"protocols": {"http": {"endpoint": "127.0.0.1:0"}}}},
            },
            "cannot read the TLS file": {"exporters": {"otlp_grpc": {"tls": {"ca_file": str(tmp_path / "missing")}}}},
            "the port is already in use": {
                "exporters": {"triage": {"endpoint": sidecar.telemetry_endpoint}},
                "service": {"pipelines": {"traces": {"exporters": ["otlp_grpc", "triage"]}}},
            },
        }
        for trace, (message, changes) in enumerate(changes_by_message.items(), 1):
            config = merge_config(copy.deepcopy(sidecar.config), changes)
            config["exporters"]["otlp_grpc"]["headers"]["api-key"] = "new"

            assert not sidecar.reload(yaml.safe_dump(config))
            assert message in sidecar.log
            assert sidecar.post(request_of(spans_of(agent(chat("Done.")), trace=trace))) == 200

        assert sidecar.stop() == 0
        assert set(list_trace_ids(backend)) == {1, 2, 3, 4}
        assert {request.headers["api-key"] for request in backend.attempts} == {"old"}
        assert "Traceback" not in sidecar.log


def write_identity(directory, authority):
    identity = authority.issue_cert("127.0.0.1")
    pems = {"ca": authority.cert_pem, "cert": identity.cert_chain_pems[0], "key": identity.private_key_pem}
    for name, pem in pems.items():
        pem.write_to_path(directory / name)


def connect_https(sidecar, authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    return closing(http.client.HTTPSConnection(sidecar.http_endpoint, context=context, timeout=60))


def post_https(connection, token, payload=b""):
    headers = {"Content-Type": "application/x-protobuf", "Authorization": f"Bearer {token}"}
    connection.request("POST", "/v1/traces", payload, headers)
    with connection.getresponse() as response:
        response.read()
        return response.status


def send_grpc(sidecar, authority, token):
    credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    with grpc.secure_channel(sidecar.grpc_endpoint, credentials, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        export = channel.unary_unary(f"/{SERVICES['traces']}/Export")
        return export.future(b"", timeout=60, metadata=[("authorization", f"Bearer {token}")]).code()


def test_rotated_certificates_and_tokens_are_read_again(tmp_path):
    old_authority, new_authority = trustme.CA(), trustme.CA()
    write_identity(tmp_path, old_authority)
    backend_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    new_authority.issue_cert("127.0.0.1").configure_cert(backend_context)
    tls = {"cert_file": str(tmp_path / "cert"), "key_file": str(tmp_path / "key")}
    listener = {"tls": tls, "auth": {"bearer_token": "old"}}
    with (
        HttpBackend(tls=backend_context) as backend,
        Sidecar(
            tmp_path,
            {"otlp_http": {"endpoint": backend.url, "tls": {"ca_file": str(tmp_path / "ca")}, **FAST_RETRY_OPTIONS}},
            receivers={"otlp": {"protocols": {"grpc": listener, "http": listener}}},
        ) as sidecar,
        connect_https(sidecar, old_authority) as open_connection,
    ):
        assert post_https(open_connection, "old", build_large_request(1)) == 200
        (tmp_path / "key").write_text("incomplete")
        assert not sidecar.reload()
        assert (send_grpc(sidecar, old_authority, "old"), backend.attempts) == (grpc.StatusCode.OK, [])

        write_identity(tmp_path, new_authority)
        for options in sidecar.config["receivers"]["otlp"]["protocols"].values():
            options["auth"]["bearer_token"] = "new"
        assert sidecar.reload()
        assert "stay in the journal" not in sidecar.log

        backend.wait_for_spans(1)
        assert [post_https(open_connection, token) for token in ("new", "old")] == [200, 401]
        with connect_https(sidecar, new_authority) as connection:
            assert post_https(connection, "new") == 200
        with connect_https(sidecar, old_authority) as connection, pytest.raises(ssl.SSLCertVerificationError):
            connection.connect()
        assert send_grpc(sidecar, new_authority, "new") is grpc.StatusCode.OK
        assert send_grpc(sidecar, new_authority, "old") is grpc.StatusCode.UNAUTHENTICATED
        assert send_grpc(sidecar, old_authority, "new") is grpc.StatusCode.UNAVAILABLE
        assert sidecar.stop() == 0
