# Arize Phoenix, over HTTP on the port of its UI. It accepts traces only.
# On one machine both default to port 4317, so start Phoenix with PHOENIX_GRPC_PORT=14317.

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
  otlp_http/phoenix:
    endpoint: ${env:PHOENIX_URL:-http://localhost:6006}
    # With authentication on:
    # headers: {authorization: "Bearer ${env:PHOENIX_API_KEY}"}
  triage:

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
      exporters: [otlp_http/phoenix, triage]
    logs: {receivers: [otlp], exporters: [triage]}  # some frameworks send messages as log records
