# Datadog's direct intake, which accepts HTTP only. DD_SITE selects the region.
# A 403 means a wrong key or site, or that the intake is not open to your organisation.
# To go through a Datadog Agent, turn on its OTLP receiver, name that as the endpoint and remove the headers.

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
  otlp_http/datadog:
    endpoint: https://otlp.${env:DD_SITE:-datadoghq.com}
    headers:
      dd-api-key: ${env:DD_API_KEY}
      compute_stats: "true"  # direct intake computes no trace metrics otherwise
      # For its LLM views:
      # dd-otlp-source: llmobs
  triage:

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
      exporters: [otlp_http/datadog, triage]
    logs: {receivers: [otlp], exporters: [triage]}  # some frameworks send messages as log records
