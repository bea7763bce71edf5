"""Forwards to a real Arize Phoenix, and reads the result back through its API."""

import re
from itertools import count
from types import SimpleNamespace

import pytest
import yaml

from collector.testing import request_of
from tests.exporters.triage.harness import Api
from tests.support.programs import run_phoenix
from tests.support.project import ROOT
from tests.support.sample_runs import RUNS, build_run_spans
from tests.support.sidecar import Sidecar, wait_until

TRACE_IDS = count(1)
SEARCH_QUERY = """query ($filter: String) {
  projects(first: 10) {
    edges { node { spans(filterCondition: $filter, first: 100) { edges { node { context { traceId } } } } } }
  }
}"""


@pytest.fixture(scope="module")
def phoenix(tmp_path_factory):
    with run_phoenix(tmp_path_factory.mktemp("phoenix")) as server:
        yield SimpleNamespace(api=Api(f"http://127.0.0.1:{server.http_port}", token=None), grpc_port=server.grpc_port)


@pytest.fixture(scope="module", params=["the example config", "grpc"])
def traces(request, phoenix, tmp_path_factory):
    """A trace id for each verdict, once Phoenix has all their spans."""
    example = yaml.safe_load((ROOT / "examples/backends/phoenix.yaml").read_text())
    if request.param == "grpc":
        setup = {"arguments": ["--forward", f"grpc://127.0.0.1:{phoenix.grpc_port}"]}
    else:
        exporter = example["exporters"]["otlp_http/phoenix"]
        setup = {"exporters": {"otlp_http/phoenix": exporter}, "env": {"PHOENIX_URL": phoenix.api.url}}
    trace_ids = {verdict: next(TRACE_IDS) for verdict in RUNS}
    with Sidecar(tmp_path_factory.mktemp("sidecar"), processors=example["processors"], **setup) as sidecar:
        for verdict, trace in trace_ids.items():
            spans = build_run_spans(verdict, trace)
            assert sidecar.post(request_of(spans)) == 200
            expected_count = len(spans) + (verdict == "recovered")
            wait_until(
                lambda trace=trace, expected_count=expected_count: (
                    len(fetch_spans(phoenix, f"{trace:032x}")) == expected_count
                )
            )
    return {verdict: f"{trace:032x}" for verdict, trace in trace_ids.items()}


def fetch_spans(phoenix, trace_id):
    response = phoenix.api.send_request("GET", "/v1/projects/default/spans", trace_id=trace_id)
    return sorted(response.body["data"], key=lambda span: span["start_time"])


def test_each_root_has_its_verdict(phoenix, traces):
    for verdict, trace_id in traces.items():
        (root,) = [span for span in fetch_spans(phoenix, trace_id) if not span["parent_id"]]

        assert root["attributes"]["triage.run.verdict"] == verdict


def test_a_retry_is_one_row_above_its_attempts(phoenix, traces):
    spans = fetch_spans(phoenix, traces["recovered"])
    (group,) = [span for span in spans if span["name"] == "fetch_article · 3 attempts · recovered"]
    attempts = [span for span in spans if span["parent_id"] == group["context"]["span_id"]]

    assert group["parent_id"] == spans[0]["context"]["span_id"]
    assert [span["attributes"]["triage.retry.attempt"] for span in attempts] == [1, 2, 3]
    assert [span["attributes"].get("triage.error.class") for span in attempts] == ["timeout", "timeout", None]
    assert [span["status_code"] for span in attempts] == ["ERROR", "ERROR", "UNSET"]


def test_the_query_in_the_docs_finds_the_unrecovered_run(phoenix, traces):
    (query,) = re.findall(r"^\| Phoenix .*`(attributes.*?)`", (ROOT / "docs/backends.md").read_text(), re.MULTILINE)

    body = {"query": SEARCH_QUERY, "variables": {"filter": query}}
    response = phoenix.api.send_request("POST", "/graphql", body, headers={"Content-Type": "application/json"})

    assert "errors" not in response.body
    edges = [
        edge for project in response.body["data"]["projects"]["edges"] for edge in project["node"]["spans"]["edges"]
    ]
    assert {edge["node"]["context"]["traceId"] for edge in edges} & {*traces.values()} == {traces["unrecovered"]}
