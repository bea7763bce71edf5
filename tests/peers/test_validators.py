"""The deployment files, each checked by a validator of its format."""

import shutil
import sys

import pytest

from tests.support.programs import find_peer_executable, run_command
from tests.support.project import ROOT


@pytest.mark.parametrize("version", ["1.29", "1.37"])
@pytest.mark.parametrize(("path", "object_count"), [("kubernetes/sidecar.yaml", 2), ("fleet/replicas.yaml", 4)])
def test_kubernetes(path, object_count, version):
    report = run_command(
        find_peer_executable("validators", "kubernetes-validate"), "--strict", "-k", version, ROOT / "deploy" / path
    )

    assert report.count(" passed ") == object_count


def test_compose():
    schema = "--builtin-schema=vendor.compose-spec"

    assert "ok" in run_command(
        find_peer_executable("validators", "check-jsonschema"), schema, ROOT / "deploy/compose/compose.yaml"
    )


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd(tmp_path):
    unit = (ROOT / "deploy/systemd/spantriage.service").read_text()
    (tmp_path / "spantriage.service").write_text(unit.replace("/opt/spantriage", sys.prefix))

    # Without this option, a misspelt key is only a warning.
    assert run_command("systemd-analyze", "verify", "--recursive-errors=no", tmp_path / "spantriage.service") == ""
