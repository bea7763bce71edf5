# Replicas that serve many agents and share one PostgreSQL. collector.yaml sends each its traces. They need:
#   kubectl create secret generic spantriage \
#     --from-literal=TRIAGE_DATABASE=postgresql://USER:PASSWORD@HOST/triage \
#     --from-literal=TRIAGE_TOKEN="$(openssl rand -hex 24)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: spantriage-fleet
data:
  config.yaml: |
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
      otlp_grpc:
        endpoint: tempo.observability:4317  # your backend
        tls: {insecure: true}
      triage:
        endpoint: ":4319"
        database: ${env:TRIAGE_DATABASE}
        users:
          - {name: admin, role: admin, token: "${env:TRIAGE_TOKEN}"}
    service:
      shutdown_timeout: 25s
      runs:
        grace: 10s  # each service's SDK flushes every 5 s, so a root often arrives before its children
      memory_limit_mib: 1024
      storage:
        directory: /var/lib/spantriage/data  # below the mount, so that its mode can be 0700
        max_size_mib: 8192
      telemetry: {endpoint: ":13133"}
      pipelines:
        traces:
          receivers: [otlp]
          processors: [error_classifier, retry_collapser, recovered_marker, cost_estimator, detectors]
          exporters: [otlp_grpc, triage]
        logs: {receivers: [otlp], exporters: [triage]}  # some frameworks send messages as log records
---
# A headless service gives each replica a stable DNS name, such as spantriage-0.spantriage.
apiVersion: v1
kind: Service
metadata:
  name: spantriage
spec:
  clusterIP: None
  selector: {app: spantriage}
  ports:
    - {name: otlp-grpc, port: 4317}
---
# Any replica shows the whole fleet.
apiVersion: v1
kind: Service
metadata:
  name: spantriage-console
spec:
  selector: {app: spantriage}
  ports:
    - {name: console, port: 4319}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spantriage
spec:
  serviceName: spantriage
  replicas: 2  # collector.yaml names each one
  selector:
    matchLabels: {app: spantriage}
  template:
    metadata:
      labels: {app: spantriage}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: spantriage
          image: registry.example.com/spantriage:0.2.0  # built from deploy/Dockerfile
          envFrom:
            - secretRef: {name: spantriage}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: console, containerPort: 4319}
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
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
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
          configMap: {name: spantriage-fleet}
        - name: spantriage-tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: spantriage-storage
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
