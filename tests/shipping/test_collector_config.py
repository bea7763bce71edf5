"""A config of the kind that the Collector's own guides give, pasted with only its addresses changed."""

import yaml

from collector.testing import request_of
from tests.support.backends import GrpcBackend
from tests.support.sample_runs import build_run_spans
from tests.support.sidecar import Sidecar, merge_config, run_spantriage

COLLECTOR_CONFIG = """\
extensions:
  health_check:
  pprof: {endpoint: "localhost:1777"}
  zpages:
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318
  prometheus:
    config: {scrape_configs: []}
processors:
  batch:
  memory_limiter: {check_interval: 5s, limit_mib: 1500, spike_limit_mib: 512}
  attributes:
    actions: [{key: user.email, action: delete}]
connectors:
  spanmetrics:
exporters:
  otlp/backend:
    endpoint: backend:4317
    tls: {insecure: true}
    sending_queue: {enabled: true, num_consumers: 4}
  debug: {verbosity: basic}
  zipkin: {endpoint: "http://zipkin:9411"}
service:
  extensions: [health_check, pprof, zpages]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp/backend, debug]
"""


def test_collector_config_forwards_and_each_ignored_component_is_logged(tmp_path):
    spans = build_run_spans("recovered")
    with GrpcBackend() as backend:
        sidecar = Sidecar(tmp_path)
        addresses = {
            "receivers": sidecar.config["receivers"],
            "exporters": {"otlp/backend": {"endpoint": backend.endpoint}},
            "service": {key: sidecar.config["service"][key] for key in ("storage", "telemetry")},
        }
        sidecar.config = merge_config(yaml.safe_load(COLLECTOR_CONFIG), addresses)
        with sidecar:
            assert sidecar.post(request_of(spans)) == 200
            forwarded = backend.wait_for_spans(len(spans))

    assert {span.span_id for span in forwarded} == {span.span_id for span in spans}
    for component in ("health_check", "pprof", "zpages", "batch", "memory_limiter", "sending_queue", "verbosity"):
        assert f".{component}: " in sidecar.log


def test_unsupported_components_that_change_the_output_are_all_reported_at_once(tmp_path):
    config_text = COLLECTOR_CONFIG.replace("[otlp]", "[otlp, prometheus]").replace("batch]", "batch, attributes]")
    (tmp_path / "config.yaml").write_text(config_text.replace("debug]", "zipkin, spanmetrics]"))

    result = run_spantriage("validate", "--config", tmp_path / "config.yaml")

    assert result.returncode == 2
    for component in ("receivers.prometheus", "processors.attributes", "exporters.zipkin", "spanmetrics"):
        assert any(component in line and "Collector" in line for line in result.stderr.splitlines()), result.stderr
