# Jaeger, over gRPC. It accepts traces only.
# On one machine both default to ports 4317 and 4318, so move Jaeger's and set JAEGER_ENDPOINT.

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
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER_ENDPOINT:-jaeger:4317}
    tls:
      insecure: true
  triage:

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
      exporters: [otlp_grpc/jaeger, triage]
    logs: {receivers: [otlp], exporters: [triage]}  # some frameworks send messages as log records
