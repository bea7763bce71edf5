"""Rotel, an OTLP collector written in Rust, upstream and downstream of spantriage."""

from contextlib import contextmanager

import pytest

from collector.testing import request_of
from tests.support.backends import GrpcBackend
from tests.support.programs import find_peer_executable, is_listening, run_server
from tests.support.sample_runs import build_run_spans, list_verdicts
from tests.support.sidecar import TIMEOUT_SECONDS, Sidecar, build_grpc_exporter_config, find_free_port, run_spantriage

pytestmark = pytest.mark.parametrize("protocol", ["grpc", "http"])


@pytest.fixture(scope="module")
def executable():
    return find_peer_executable("rotel", "rotel-agent")


@pytest.fixture
def rotel(executable, tmp_path):
    @contextmanager
    def run_rotel(endpoint, protocol):
        """Yields Rotel's receiver URL for each protocol."""
        ports = {"grpc": find_free_port(), "http": find_free_port()}
        command = [executable, "start", f"--otlp-exporter-endpoint=http://{endpoint}"]
        command += [f"--otlp-exporter-protocol={protocol}"]
        command += [f"--otlp-{name}-endpoint=127.0.0.1:{port}" for name, port in ports.items()]
        with run_server(command, tmp_path, lambda _: all(map(is_listening, ports.values()))):
            yield {name: f"{name}://127.0.0.1:{port}" for name, port in ports.items()}

    return run_rotel


def assert_annotated_and_complete(backend, sent):
    spans = backend.wait_for_spans(len(sent), TIMEOUT_SECONDS)
    assert sorted(span.span_id for span in spans) == sorted(span.span_id for span in sent)
    assert list_verdicts(spans) == ["recovered"]


def test_rotel_upstream(rotel, tmp_path, protocol):
    spans = build_run_spans("recovered")
    (tmp_path / "run.pb").write_bytes(request_of(spans))
    with (
        GrpcBackend() as backend,
        Sidecar(tmp_path / "sidecar", {"otlp_grpc": build_grpc_exporter_config(backend)}) as sidecar,
        rotel(getattr(sidecar, f"{protocol}_endpoint"), protocol) as urls,
    ):
        assert run_spantriage("send", tmp_path / "run.pb", "--endpoint", urls["http"]).returncode == 0
        assert_annotated_and_complete(backend, spans)


def test_rotel_downstream(rotel, tmp_path, protocol):
    spans = build_run_spans("recovered")
    with (
        GrpcBackend() as backend,
        rotel(backend.endpoint, "grpc") as urls,
        Sidecar(tmp_path / "sidecar", arguments=["--forward", urls[protocol]]) as sidecar,
    ):
        assert sidecar.post(request_of(spans)) == 200
        assert_annotated_and_complete(backend, spans)
