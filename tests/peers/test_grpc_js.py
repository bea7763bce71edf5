"""The gRPC client's conformance suite against a grpc-js server. This needs Node.js and npm."""

import shutil
from pathlib import Path

import pytest

from tests.support.grpc_conformance import GrpcConformanceSuite
from tests.support.programs import is_listening, run_command, run_server
from tests.support.sidecar import find_free_port


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = shutil.copytree(Path(__file__).with_name("grpc_js"), tmp_path_factory.mktemp("grpc_js") / "server")
    run_command("npm", "install", "--ignore-scripts", "--no-audit", cwd=directory)
    port = find_free_port()
    with run_server(["node", "server.mjs", port], directory, lambda _: is_listening(port)):
        yield f"grpc://127.0.0.1:{port}"


class TestGrpcJs(GrpcConformanceSuite):
    pass
