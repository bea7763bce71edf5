# For an OpenTelemetry Collector (the contrib or k8s distribution), not for spantriage.
# It sends all of a trace to one replica. Releases before mid-2026 call the exporter `loadbalancing`.

receivers:
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}
      http: {endpoint: "0.0.0.0:4318"}

exporters:
  load_balancing:
    # Log records can carry a model call's messages, so they go by trace too. Their default is by service.
    routing_key: traceID
    resolver:
      # With fixed names, a replica that restarts keeps its traces and resumes their runs. A `dns` or `k8s` resolver
      # would move them to another replica meanwhile, and split those runs.
      static:
        hostnames:
          - spantriage-0.spantriage:4317
          - spantriage-1.spantriage:4317
    protocol:
      otlp:
        tls: {insecure: true}
        retry_on_failure: {max_elapsed_time: 0s}
        # One consumer keeps the batches in order. With several, a root can overtake its children during a retry.
        sending_queue: {queue_size: 10000, num_consumers: 1}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [load_balancing]}
    logs: {receivers: [otlp], exporters: [load_balancing]}
