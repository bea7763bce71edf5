# The image's default config. It listens on every interface, since a container's loopback is not reachable from outside.

receivers:
  otlp:
    protocols:
      grpc: {endpoint: ":4317"}
      http: {endpoint: ":4318"}
processors:
  error_classifier:
  retry_collapser:
  recovered_marker:
  cost_estimator:
  detectors:
exporters:
  debug:
  triage: {endpoint: ":4319"}
service:
  telemetry: {endpoint: ":13133"}
  pipelines:
    traces:
      receivers: [otlp]
      processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
      exporters: [debug, triage]
    logs: {receivers: [otlp], exporters: [triage]}  # some frameworks send messages as log records
