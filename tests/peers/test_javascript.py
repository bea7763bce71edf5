"""The OpenTelemetry JavaScript SDK sends a run through each of its exporters. This needs Node.js and npm."""

import os
import shutil
from pathlib import Path

import pytest

from collector.testing import attributes_of
from tests.support.backends import GrpcBackend
from tests.support.programs import run_command
from tests.support.sidecar import TIMEOUT_SECONDS, Sidecar, build_grpc_exporter_config


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = shutil.copytree(Path(__file__).with_name("javascript"), tmp_path_factory.mktemp("javascript") / "agent")
    run_command("npm", "install", "--ignore-scripts", "--no-audit", cwd=directory)
    return directory


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("exporter", ["http", "proto", "grpc"])
def test_javascript_run_is_annotated(project, tmp_path, exporter, compression):
    with GrpcBackend() as backend, Sidecar(tmp_path, {"otlp_grpc": build_grpc_exporter_config(backend)}) as sidecar:
        endpoint = sidecar.grpc_endpoint if exporter == "grpc" else sidecar.http_endpoint
        settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{endpoint}", "OTEL_EXPORTER_OTLP_COMPRESSION": compression}
        run_command("node", "agent.mjs", exporter, cwd=project, env=os.environ | settings)
        spans = backend.wait_for_spans(4, TIMEOUT_SECONDS)

    (root,) = [span for span in spans if not span.parent_span_id]
    first, second, chat = sorted((span for span in spans if span != root), key=lambda span: span.start_time_unix_nano)
    assert attributes_of(root).items() >= {"run.verdict": "recovered", "run.retry_count": 1}.items()
    assert attributes_of(first)["error.class"] == "timeout"
    assert attributes_of(second, "gen_ai.tool.call.")["result"].rstrip("\ufffd") == "News "
    assert attributes_of(chat, "gen_ai.usage.") == {"input_tokens": 120}
