from benchmarks import sampling
from collector.testing import agent, attributes_of, chat, request_of, spans_of, tool
from tests.support.sidecar import Sidecar, build_grpc_exporter_config, wait_until
from tests.support.traffic import build_looping_run, list_trace_ids


def test_kills_lose_no_unhealthy_trace_and_split_none(tmp_path):
    report = sampling.inject_faults(tmp_path, kill_count=3, seed=1)

    assert report.unhealthy_count
    assert report.kept_healthy_count
    assert report.faults == dict.fromkeys(report.faults, 0)


def test_sampling_and_redaction_apply_to_one_exporter_and_after_the_analysis(tmp_path, backend, http_backend):
    healthy_spans = spans_of(agent(tool("read", {"page": 1}, "text"), chat("Here is the summary.")), trace=1)
    looping_spans = build_looping_run(trace=2)
    vendor = build_grpc_exporter_config(backend, sample={"healthy": 0}, redact={"content": "remove"})
    with Sidecar(tmp_path, {"otlp_grpc": vendor, "otlp_http": {"endpoint": http_backend.url}}) as sidecar:
        assert sidecar.post(request_of(healthy_spans + looping_spans)) == 200
        http_backend.wait_for_spans(len(healthy_spans + looping_spans))
        spans = backend.wait_for_spans(len(looping_spans))
        wait_until(lambda: sidecar.get_metric("spantriage_exporter_sampled_out_items_total") == len(healthy_spans))
        assert sidecar.get_metric("spantriage_runs_total") == 2

    (root,) = [span for span in spans if not span.parent_span_id]
    assert list_trace_ids(backend) == [2] * len(looping_spans)
    assert attributes_of(root)["sample.rate"] == 1
    assert "stuck_loop" in attributes_of(root)["run.findings"]
    assert not any(b"private words" in request.body for request in backend.attempts)
    assert any(b"private words" in request.body for request in http_backend.attempts)


def test_a_revision_after_a_kill_sends_a_dropped_trace_whole(tmp_path, backend):
    *spans, late_span, root = spans_of(agent(chat("Here is the summary."), tool("refund", error="declined")))
    with Sidecar(tmp_path, {"otlp_grpc": build_grpc_exporter_config(backend, sample={"healthy": 0})}) as sidecar:
        assert sidecar.post(request_of([*spans, root])) == 200
        wait_until(lambda: sidecar.get_metric("spantriage_exporter_sampled_out_items_total") == 2)
        sidecar.kill()
        assert sidecar.start().post(request_of([late_span])) == 200

        expected_names = {span.name for span in (*spans, late_span, root)} | {"triage.revision"}
        backend.wait_for(lambda: {span.name for span in backend.list_spans()} == expected_names)
        wait_until(lambda: sidecar.get_metric("spantriage_exporter_sampling_revised_traces_total", outcome="sent") == 1)
