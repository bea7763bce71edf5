"""Two replicas on one PostgreSQL, each sent its share of the trace ids as a load-balancing Collector would."""

from contextlib import ExitStack

import pytest

from collector.testing import request_of
from tests.exporters.triage.harness import USERS, Api
from tests.support.postgres import POSTGRES_MISSING_REASON, Postgres, find_postgres_directory
from tests.support.sample_runs import RUNS, build_run_spans
from tests.support.sidecar import Sidecar, wait_until

VERDICTS = dict(enumerate([*RUNS] * 4, 1))
"""By trace id. With three verdicts and two replicas, each replica gets every verdict."""


def count_stored_spans(api):
    return sum(run["span_count"] for run in api.list_items("/runs"))


@pytest.fixture(scope="module")
def consoles(tmp_path_factory):
    if not find_postgres_directory():
        pytest.skip(POSTGRES_MISSING_REASON)
    with ExitStack() as stack:
        triage = {
            "endpoint": "127.0.0.1:0",
            "database": stack.enter_context(Postgres()).create_database(),
            "users": USERS,
        }
        replicas = [Sidecar(tmp_path_factory.mktemp("replica"), {"triage": triage}) for _ in range(2)]
        for replica in replicas:
            stack.enter_context(replica)
        apis = [Api(replica.console_url) for replica in replicas]
        for api in apis:
            wait_until(lambda api=api: api.send_request("GET", "/runs").status == 200)
        spans = {trace: build_run_spans(verdict, trace) for trace, verdict in VERDICTS.items()}
        # The worst reordering: each root arrives alone, and its run is stored before the other spans arrive.
        for is_root in (True, False):
            for trace, run_spans in spans.items():
                batch = [span for span in run_spans if (not span.parent_span_id) == is_root]
                assert replicas[trace % 2].post(request_of(batch)) == 200
            expected_count = len(spans) if is_root else sum(map(len, spans.values()))
            wait_until(lambda count=expected_count: count_stored_spans(apis[0]) == count)
        assert [replica.get_metric("spantriage_runs_total") for replica in replicas] == [6, 6]
        yield apis


def test_each_replica_shows_the_runs_of_both(consoles):
    for api in consoles:
        assert {int(run["trace_id"], 16): run["verdict"] for run in api.list_items("/runs")} == VERDICTS
        assert api.get("/errors")["total_errors"] == 4 * 2 + 4


def test_findings_from_both_join_one_incident_that_either_can_resolve(consoles):
    first, second = consoles
    wait_until(lambda: len(first.list_items("/findings", detector="faulty_tool")) == 8)
    (incident,) = [incident for incident in first.list_items("/incidents") if incident["detector"] == "faulty_tool"]

    second.post(f"/incidents/{incident['id']}/resolve", note="The card reader is back.")

    assert first.get(f"/incidents/{incident['id']}")["status"] == "resolved"
    assert first.list_items("/findings", detector="faulty_tool") == []
