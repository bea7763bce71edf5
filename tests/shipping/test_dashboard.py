"""Each query of the Grafana dashboard returns data from a real Prometheus that scrapes the demo."""

import json
import math
import re
import shutil
import subprocess
from contextlib import suppress
from urllib.parse import urlencode

import pytest

from collector.testing import request_of
from tests.support.project import ROOT
from tests.support.sample_runs import build_run_spans
from tests.support.sidecar import Sidecar, fetch_json, find_free_port, is_serving, wait_until

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
QUERIES = {panel["title"]: target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]}
VARIABLES = {"$agent": ".*", "$__rate_interval": "5m", "$__range": "1h"}


def send_revised_run(sidecar):
    """The demo's spans arrive in order, so it revises no verdict."""
    spans = build_run_spans("unrecovered")
    assert sidecar.post(request_of([span for span in spans if not span.parent_span_id])) == 200
    wait_until(lambda: spans[0].trace_id.hex() in sidecar.output)
    assert sidecar.post(request_of([span for span in spans if span.parent_span_id])) == 200


@pytest.fixture(scope="module")
def query_prometheus(tmp_path_factory):
    if not shutil.which("prometheus"):
        pytest.skip("requires Prometheus (Debian: prometheus)")
    directory = tmp_path_factory.mktemp("dashboard")
    exporters = {"debug": None, "file": {"path": str(directory / "spans.jsonl"), "sample": {"healthy": 0}}}
    address = f"127.0.0.1:{find_free_port()}"

    def run_query(query):
        return fetch_json(f"http://{address}/api/v1/query?{urlencode({'query': query})}")["data"]["result"]

    with Sidecar(directory, exporters, command="demo") as sidecar:
        job = {"job_name": "spantriage", "static_configs": [{"targets": [sidecar.telemetry_endpoint]}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (directory / "prometheus.yml").write_text(json.dumps(config))
        arguments = [f"--config.file={directory}/prometheus.yml", f"--storage.tsdb.path={directory}/prometheus"]
        command = ["prometheus", *arguments, f"--web.listen-address={address}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                send_revised_run(sidecar)
                wait_until(lambda: is_serving(f"http://{address}/-/ready") and run_query("up == 1"))
                yield run_query
            finally:
                process.kill()


def test_each_query_returns_a_finite_value(query_prometheus):
    pending = {title: re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], query) for title, query in QUERIES.items()}

    def have_all_returned_data():
        for title, query in list(pending.items()):
            if any(math.isfinite(float(series["value"][1])) for series in query_prometheus(query)):
                del pending[title]
        return not pending

    with suppress(AssertionError):
        wait_until(have_all_returned_data)

    assert pending == {}


def test_each_legend_and_variable_names_an_existing_label(query_prometheus):
    (variable,) = [variable for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
    selectors = [re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()]
    selectors += [
        (re.search(r"spantriage_\w+", target["expr"])[0], label)
        for panel in DASHBOARD["panels"]
        for target in panel["targets"]
        for label in re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))
    ]

    for metric, label in selectors:
        wait_until(lambda metric=metric, label=label: query_prometheus(f'{metric}{{{label}!=""}}'))
