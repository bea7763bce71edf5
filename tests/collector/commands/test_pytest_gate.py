import os
import subprocess
import sys
from pathlib import Path

from tests.support.project import ROOT
from tests.support.sidecar import COMMAND, TIMEOUT_SECONDS


def test_example_suite_passes(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(COMMAND).parent), prepend=os.pathsep)
    # The project's own pytest options would start parallel workers.
    options = ["--config-file", os.devnull, "--disable-plugin-autoload", "-p", "no:cacheprovider", "-W", "error"]
    command = [sys.executable, "-m", "pytest", *options]

    result = subprocess.run(
        command, cwd=ROOT / "examples/pytest_gate", capture_output=True, text=True, timeout=TIMEOUT_SECONDS * 3
    )

    assert result.returncode == 0, result.stdout
    assert "3 passed" in result.stdout
