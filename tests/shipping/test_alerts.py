import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.backends import WebhookSink
from tests.support.project import ROOT
from tests.support.sidecar import Sidecar

RULES = ROOT / "deploy/prometheus/alerts.yaml"
CHECKS = {
    "accepts the rules": ["check", "rules", RULES],
    "passes the alert cases": ["test", "rules", Path(__file__).with_name("alert_cases.yaml")],
}


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is missing (on Debian: apt-get install prometheus)")
@pytest.mark.parametrize("arguments", CHECKS.values(), ids=CHECKS.keys())
def test_promtool(arguments):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr


def test_a_sidecar_serves_each_metric_that_the_rules_read(tmp_path):
    with WebhookSink() as sink, Sidecar(tmp_path, {"webhook": {"endpoint": sink.url}}) as sidecar:
        served = set(re.findall(r"# TYPE (\w+)", sidecar.get("/metrics")[1]))

    assert set(re.findall(r"\bspantriage_\w+", RULES.read_text())) - served == set()
