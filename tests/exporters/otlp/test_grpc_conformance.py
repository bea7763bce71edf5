"""The gRPC client against grpcio, directly and through nginx. tests/peers runs the same suite against grpc-js."""

import shutil

import pytest

from tests.support.backends import GrpcBackend
from tests.support.grpc_conformance import MAX_MESSAGE_BYTES, GrpcConformanceSuite, reply_from_script
from tests.support.programs import is_listening, run_server
from tests.support.sidecar import find_free_port

NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    client_max_body_size {max_bytes};
    keepalive_requests 10;
    server {{
        listen 127.0.0.1:{port} http2;
        location / {{ grpc_pass {upstream}; }}
    }}
}}
"""


@pytest.fixture(scope="module")
def backend():
    server_options = {"grpc.max_receive_message_length": MAX_MESSAGE_BYTES}
    with GrpcBackend(rule=reply_from_script, server_options=server_options) as backend:
        yield backend


@pytest.fixture(scope="module")
def nginx_url(backend, tmp_path_factory):
    executable = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin") or pytest.skip("nginx is missing")
    directory, port = tmp_path_factory.mktemp("nginx"), find_free_port()
    config_path = directory / "nginx.conf"
    config_path.write_text(NGINX_CONFIG.format(port=port, upstream=backend.url, max_bytes=MAX_MESSAGE_BYTES))
    command = [executable, "-p", directory, "-c", config_path, "-e", "stderr"]
    with run_server(command, directory, lambda _: is_listening(port)):
        yield f"grpc://127.0.0.1:{port}"


class TestGrpcio(GrpcConformanceSuite):
    @pytest.fixture
    def server(self, backend):
        return backend.url


class TestNginx(GrpcConformanceSuite):
    @pytest.fixture
    def server(self, nginx_url):
        return nginx_url
