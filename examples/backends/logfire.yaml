# Pydantic Logfire. In the EU, set LOGFIRE_REGION=eu.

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
  otlp_http/logfire:
    endpoint: https://logfire-${env:LOGFIRE_REGION:-us}.pydantic.dev
    headers:
      authorization: ${env:LOGFIRE_TOKEN}  # a write token, with no `Bearer`
  triage:

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
      exporters: [otlp_http/logfire, triage]
    logs: {receivers: [otlp], exporters: [otlp_http/logfire, triage]}
    metrics: {receivers: [otlp], exporters: [otlp_http/logfire]}
