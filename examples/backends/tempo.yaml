# Grafana Tempo, over gRPC. It accepts traces only.
# For Grafana Cloud, remove `tls` and set the header `authorization: Basic <base64 of INSTANCE_ID:TOKEN>`.

receivers:
  otlp:

processors:
  error_classifier:
  retry_collapser:
    group: true  # a chain of retries becomes one row that expands
  recovered_marker:
  cost_estimator:
  detectors:

exporters:
  otlp_grpc/tempo:
    endpoint: ${env:TEMPO_ENDPOINT:-tempo:4317}
    tls:
      insecure: true
    # With multi-tenancy:
    # headers: {x-scope-orgid: my-tenant}
  triage:

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
      exporters: [otlp_grpc/tempo, triage]
    logs: {receivers: [otlp], exporters: [triage]}  # some frameworks send messages as log records
