# Honeycomb, over gRPC with TLS. In the EU, set HONEYCOMB_ENDPOINT=api.eu1.honeycomb.io:443.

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
  otlp_grpc/honeycomb:
    endpoint: ${env:HONEYCOMB_ENDPOINT:-api.honeycomb.io:443}
    headers:
      x-honeycomb-team: ${env:HONEYCOMB_API_KEY}
  triage:

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
      exporters: [otlp_grpc/honeycomb, triage]
    logs: {receivers: [otlp], exporters: [otlp_grpc/honeycomb, triage]}
