"""The README's output is real, and its test command is the one that CI runs. `tests/peers` runs its other command."""

import re
import shlex

from tests.support.project import ROOT
from tests.support.sidecar import run_spantriage

README = (ROOT / "README.md").read_text()


def test_the_output_is_what_the_command_prints():
    command, output = re.search(r"```console\n\$ spantriage (analyze .*)\n((?s:.*?))```", README).groups()

    assert run_spantriage(*shlex.split(command), cwd=ROOT).stdout == output


def test_ci_runs_the_test_command():
    command = re.search(r"```sh\n(.*pytest)\n```", README)[1]

    assert command in (ROOT / ".ci/run").read_text().splitlines()
