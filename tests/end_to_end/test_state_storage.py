"""The state store's share of the storage, in the real process."""

from collector.testing import agent, attributes_of, chat, request_of, spans_of, tool
from tests.support.backends import GrpcBackend
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, wait_until


def test_open_runs_that_exceed_the_storage_become_guesses_and_forwarding_continues(tmp_path):
    tree = agent(tool("refund", {"id": 1}, error="refused"), *(chat(f"Reply {index}. " * 150) for index in range(8)))
    runs = [spans_of(tree, trace=trace) for trace in range(1, 401)]
    with GrpcBackend() as backend:
        exporters = {"otlp_grpc": build_grpc_exporter_config(backend)}
        with Sidecar(tmp_path, exporters, service={"storage": {"max_size_mib": 16}}) as sidecar:
            for first in range(0, len(runs), 20):
                request = request_of([*spans[:-1] for spans in runs[first : first + 20]])
                wait_until(lambda request=request: sidecar.post(request) == 200)
            wait_until(lambda: sidecar.get_metric("spantriage_runs_closed_early_total"))
            assert sidecar.post(request_of([spans[-1] for spans in runs])) == 200
            spans = backend.wait_for_spans(len(runs) * 10)
            degraded_count = sidecar.get_metric("spantriage_runs_degraded_total")

    statuses = [attributes_of(span)["run.status"] for span in spans if not span.parent_span_id]
    assert 0 < degraded_count < len(runs)
    assert statuses.count("failed") >= len(runs) - degraded_count
    assert "success" not in statuses
    assert "its verdict is a guess" in sidecar.log
