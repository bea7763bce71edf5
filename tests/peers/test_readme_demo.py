"""Runs the README's first command in a fresh clone of the last commit. The default ports must be free."""

import re
from pathlib import Path

from tests.exporters.triage.harness import Api
from tests.support.programs import run_command, run_server
from tests.support.project import ROOT
from tests.support.sidecar import wait_until


def test_one_command_sets_up_the_demo_and_its_console_has_runs(tmp_path):
    run_command("git", "clone", ROOT, clone := tmp_path / "clone")
    install_command, _, start_command = re.search(r"```sh\n(.*demo)\n```", (clone / "README.md").read_text())[
        1
    ].rpartition(" && ")

    with run_server(
        ["sh", "-c", f"{install_command} && exec {start_command}"], clone, lambda log: "is ready" in log
    ) as demo:
        token = Path(re.search(r"token is in (\S+)", (clone / "log").read_text())[1]).read_text().strip()
        console = Api("http://localhost:4319", token)

        assert wait_until(lambda: console.get("/runs", verdict="recovered")["items"])

    assert demo.returncode == 0
