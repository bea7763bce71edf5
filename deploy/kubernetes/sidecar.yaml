# An agent with spantriage beside it in each pod. It needs Kubernetes 1.29 or later, and this secret:
#   kubectl create secret generic spantriage \
#     --from-literal=TRIAGE_DATABASE=postgresql://USER:PASSWORD@HOST/triage \
#     --from-literal=TRIAGE_TOKEN="$(openssl rand -hex 24)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: spantriage
data:
  config.yaml: |
    receivers:
      otlp:  # on the pod's loopback
    processors:
      error_classifier:
      retry_collapser:
      recovered_marker:
      cost_estimator:
      detectors:
    exporters:
      otlp_grpc:
        endpoint: tempo.observability:4317  # your backend
        tls: {insecure: true}
      triage:
        database: ${env:TRIAGE_DATABASE}
        users:
          - {name: admin, role: admin, token: "${env:TRIAGE_TOKEN}"}
    service:
      shutdown_timeout: 25s
      storage:
        directory: /var/lib/spantriage/data  # below the mount, so that its mode can be 0700
        max_size_mib: 1024
      telemetry: {endpoint: ":13133"}
      pipelines:
        traces:
          receivers: [otlp]
          processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
          exporters: [otlp_grpc, triage]
        logs: {receivers: [otlp], exporters: [triage]}  # some frameworks send messages as log records
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      # The agent stops first, then spantriage: allow 30 s for the agent plus shutdown_timeout.
      terminationGracePeriodSeconds: 60
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: agent
          image: registry.example.com/agent:1.0.0  # your agent
          env:
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://localhost:4318"}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: http/protobuf}
      initContainers:
        - name: spantriage
          image: registry.example.com/spantriage:0.2.0  # built from deploy/Dockerfile
          restartPolicy: Always  # a sidecar: it starts before the agent, and stops after it
          envFrom:
            - secretRef: {name: spantriage}
          ports:
            - {name: telemetry, containerPort: 13133}
          startupProbe:  # a start replays the journal's tail
            httpGet: {path: /readyz, port: telemetry}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: telemetry}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: telemetry}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 768Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: spantriage-config, mountPath: /etc/spantriage, readOnly: true}
            - {name: spantriage-storage, mountPath: /var/lib/spantriage}
            - {name: spantriage-tmp, mountPath: /tmp}
      volumes:
        - name: spantriage-config
          configMap: {name: spantriage}
        - name: spantriage-tmp
          emptyDir: {}
        - name: spantriage-storage  # it outlives a restart of the container, but not the pod
          emptyDir: {sizeLimit: 2Gi}
