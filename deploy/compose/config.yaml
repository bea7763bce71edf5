receivers:
  otlp:
    protocols:
      grpc: {endpoint: ":4317"}
      http: {endpoint: ":4318"}
processors:
  error_classifier:
  retry_collapser: {group: true}
  recovered_marker:
  cost_estimator:
  detectors:
exporters:
  otlp_http/phoenix: {endpoint: "http://phoenix:6006"}
  debug:
  triage: {endpoint: ":4319"}
service:
  telemetry: {endpoint: ":13133"}
  pipelines:
    traces:
      receivers: [otlp]
      processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
      exporters: [otlp_http/phoenix, debug, triage]
    logs: {receivers: [otlp], exporters: [triage]}  # some frameworks send messages as log records
