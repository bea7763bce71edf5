"""Installs the last commit outside the checkout, and runs it with no config. The default ports must be free."""

import os
import re
import sys
from urllib.parse import urljoin

import pytest

from collector.testing import request_of
from tests.exporters.triage.harness import Api
from tests.support.backends import HttpBackend
from tests.support.programs import create_environment, run_command, run_server, run_uv
from tests.support.project import ROOT
from tests.support.sample_runs import build_run_spans, list_verdicts
from tests.support.sidecar import TIMEOUT_SECONDS, wait_until


def install_wheel(directory):
    run_command("git", "clone", ROOT, directory / "clone")
    run_uv("build", "--out-dir", directory / "dist", directory / "clone")
    return create_environment(directory / "environment", *directory.glob("dist/*.whl")) / "bin"


def install_from_git(directory):
    tool_directories = {"UV_TOOL_DIR": str(directory / "tools"), "UV_TOOL_BIN_DIR": str(directory / "bin")}
    run_uv("tool", "install", "--python", sys.executable, f"git+{ROOT.as_uri()}", env=os.environ | tool_directories)
    return directory / "bin"


def install_with_lowest_dependencies(directory):
    run_command("git", "clone", ROOT, directory / "clone")
    project = directory / "clone/pyproject.toml"
    return (
        create_environment(directory / "environment", "--resolution=lowest-direct", "-r", project, directory / "clone")
        / "bin"
    )


def is_ready(log):
    return "is ready" in log


@pytest.mark.parametrize("install", [install_wheel, install_from_git, install_with_lowest_dependencies])
def test_it_forwards_an_annotated_run_and_serves_the_console(tmp_path, install):
    spantriage = install(tmp_path) / "spantriage"
    spans = build_run_spans("recovered")
    (tmp_path / "run.pb").write_bytes(request_of(spans))
    isolated_environment = {"HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path), "PYTHONPATH": ""}
    with (
        HttpBackend() as backend,
        run_server([spantriage, "run", "--forward", backend.url], tmp_path, is_ready, isolated_environment) as sidecar,
    ):
        run_command(spantriage, "send", "run.pb", cwd=tmp_path)
        assert list_verdicts(backend.wait_for_spans(len(spans), TIMEOUT_SECONDS)) == ["recovered"]

        console = Api("http://localhost:4319", next(tmp_path.glob("**/spantriage/token")).read_text().strip())
        assert [record["verdict"] for record in wait_until(lambda: console.list_items("/runs"))] == ["recovered"]
        assets = re.findall(r'(?:src|href)="([^":#]+)"', console.get("/ui/").decode())
        assert any(asset.endswith(".js") for asset in assets)
        for asset in assets:
            assert console.get(urljoin("/ui/", asset))

    assert sidecar.returncode == 0
