# Langfuse, which accepts traces over HTTP only. LANGFUSE_URL selects another region or your own server.
#   export LANGFUSE_AUTH=$(printf '%s:%s' "$LANGFUSE_PUBLIC_KEY" "$LANGFUSE_SECRET_KEY" | base64 | tr -d '\n')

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
  otlp_http/langfuse:
    endpoint: ${env:LANGFUSE_URL:-https://cloud.langfuse.com}/api/public/otel
    headers:
      authorization: Basic ${env:LANGFUSE_AUTH}
      x-langfuse-ingestion-version: "4"  # without it, spans can take ten minutes to show
  triage:

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
      exporters: [otlp_http/langfuse, triage]
    logs: {receivers: [otlp], exporters: [triage]}  # some frameworks send messages as log records
