# A spantriage configuration. Check it with `spantriage validate --config config.example.yaml`.
# Values are the defaults unless a comment says otherwise. A key with no value uses all defaults.
# docs/configuration.md describes the file. SIGHUP reloads it.

receivers:
  otlp:
    protocols:
      # Only the listed protocols start. To accept spans from another container or machine, use 0.0.0.0.
      grpc:
        endpoint: localhost:4317
        # tls: {cert_file: server.pem, key_file: server.key, client_ca_file: clients.pem}
        # auth: {bearer_token: "${env:RECEIVER_TOKEN}"}
      http:
        endpoint: localhost:4318

processors:
  # Determines which spans failed, and classifies each failure.
  error_classifier:
    # Custom rules take precedence. The class `none` treats the span as successful.
    # rules:
    #   - {match: {exception_type: "^QuotaSpent$"}, class: rate_limit}

  # Groups attempts of the same call into a retry chain.
  retry_collapser:
    match: auto   # or same_input, which excludes calls with corrected arguments
    group: false  # true adds a parent span to each chain, so that a backend shows one row

  # Determines which failures were recovered, and assigns each run's verdict.
  recovered_marker:
    slow_threshold: 1500ms

  # Estimates the cost of model calls from bundled list prices.
  cost_estimator:

  # Each detector has `enabled`, and its thresholds as options.
  detectors:
    stuck_loop:
      enabled: true
      ignore_tools: []

exporters:
  # Your tracing backend. TLS is enabled unless `insecure` is set.
  otlp_grpc:
    endpoint: ${env:BACKEND_ENDPOINT:-backend:4317}
    compression: gzip
    tls:
      insecure: false
    # headers: {authorization: "Bearer ${env:BACKEND_KEY}"}
    # sample: {healthy: 0.1}   # every trace with a run that did not succeed, and a tenth of the healthy ones
    # redact: {content: mask}  # or remove, which sends no prompts, replies, arguments or results

  # The same over HTTP. An exporter runs only if a pipeline below lists it.
  # otlp_http:
  #   endpoint: https://backend:4318

  # Posts findings as they are detected. The formats are json, slack, pagerduty and alertmanager.
  # webhook:
  #   endpoint: https://hooks.example.com/spantriage
  #   format: json
  #   secret: ${env:WEBHOOK_SECRET}

  # The console at /ui/, with its API. It uses SQLite in the storage directory unless `database` is set.
  triage:
    endpoint: localhost:4319

  # The enriched spans as OTLP/JSON, one request per line.
  # file:
  #   path: spans.jsonl

  # Prints one line per run to standard output.
  debug:

service:
  runs:
    grace: 1s           # a run closes this long after its root arrives
    max_hold: 30s       # the maximum time that a span is held while its run is open
    idle: 5m            # a run with no new span for this long closes with a provisional verdict
    resume_window: 24h  # how long a later span or log record can revise a closed run
  shutdown_timeout: 10s
  storage:
    # directory: /var/lib/spantriage  # the default is your user's state directory
    max_size_mib: 1024
    fsync: true
  memory_limit_mib: 256
  telemetry:
    endpoint: localhost:13133  # /healthz, /readyz and /metrics

  pipelines:
    traces:
      receivers: [otlp]
      processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
      exporters: [otlp_grpc, triage, debug]
    # Logs and metrics are forwarded unchanged. The triage store reads the messages of model calls from logs.
    logs:
      receivers: [otlp]
      exporters: [otlp_grpc, triage]
    metrics:
      receivers: [otlp]
      exporters: [otlp_grpc]
