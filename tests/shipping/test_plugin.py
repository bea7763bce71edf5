import re
import subprocess
import sys

import pytest

from collector.testing import agent, chat, request_of, spans_of, tool
from tests.support.backends import WebhookSink
from tests.support.project import ROOT
from tests.support.sidecar import TIMEOUT_SECONDS, Sidecar

PLUGIN_DIRECTORY = ROOT / "examples/plugin"


@pytest.fixture(scope="module")
def plugin_environment(tmp_path_factory):
    """Build the example offline into a temporary directory, and return the variables that make it importable."""
    directory = tmp_path_factory.mktemp("plugin")
    install = [
        "pip",
        "install",
        "--quiet",
        "--no-index",
        "--no-build-isolation",
        "--target",
        directory,
        PLUGIN_DIRECTORY,
    ]
    subprocess.run([sys.executable, "-m", *install], check=True, timeout=TIMEOUT_SECONDS * 3)
    return {"PYTHONPATH": str(directory)}


def test_plugin_finding_reaches_the_webhook(plugin_environment, tmp_path):
    options = {"detectors": {"unchecked_action": {"checks": {"refund": "get_order"}}}}
    run = agent(tool("refund", {"id": 7}, "done"), chat("Your money is on its way."))
    with WebhookSink() as sink:
        webhook = {"webhook": {"endpoint": sink.url, "group_wait": "10ms"}}
        with Sidecar(tmp_path, webhook, env=plugin_environment, processors=options) as sidecar:
            assert sidecar.post(request_of(spans_of(run))) == 200
            (finding,) = sink.wait_for_findings(1, TIMEOUT_SECONDS)

    assert (finding["detector"], finding["severity"], finding["tool"]) == ("unchecked_action", "high", "refund")
    assert finding["title"] == "refund ran without get_order before it"


def test_plugin_tests_pass(plugin_environment, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", plugin_environment["PYTHONPATH"])
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "no:cacheprovider"]

    result = subprocess.run(command, cwd=PLUGIN_DIRECTORY, capture_output=True, text=True, timeout=TIMEOUT_SECONDS * 3)

    assert result.returncode == 0, result.stdout


def test_the_guide_quotes_the_plugin_source():
    blocks = re.findall(r"```(?:python|toml)\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)
    sources = "".join(path.read_text() for path in PLUGIN_DIRECTORY.iterdir() if path.is_file())

    assert blocks
    assert [block for block in blocks if block not in sources] == []
