# Scrape service.telemetry.endpoint (port 13133) under the job name `spantriage`.
#
# A counter with labels appears at its first event, which increase() cannot see. So a rule about rare events also
# asks for a series that is new: `X unless X offset 15m`.

groups:
  - name: spantriage
    rules:
      - alert: SpantriageDown
        expr: up{job="spantriage"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "spantriage at {{ $labels.instance }} is unreachable, so its agents' spans are not being received"

      - alert: SpantriageRefusesSenders
        expr: sum by (instance) (rate(spantriage_receiver_refused_requests_total{reason="unavailable"}[5m])) > 0
        for: 6m
        labels: {severity: critical}
        annotations:
          summary: "Storage or memory is full at {{ $labels.instance }}, and SDKs drop spans after about 10 s of that"

      - alert: SpantriageBadRequests
        expr: |
          sum by (instance, reason) (
            rate(spantriage_receiver_refused_requests_total{reason=~"malformed|unauthenticated|too_large"}[5m])
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A sender's requests to {{ $labels.instance }} keep being refused as {{ $labels.reason }}"

      - alert: SpantriageExporterStalled
        expr: |
          sum by (instance, exporter) (spantriage_exporter_backlog_items) > 0
          unless sum by (instance, exporter) (rate(spantriage_exporter_sent_items_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.exporter }} at {{ $labels.instance }} is not delivering, and has a backlog of {{ $value }} items"

      - alert: SpantriageExporterDefersItems
        expr: sum by (instance, exporter) (spantriage_exporter_deferred_items) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The backend of {{ $labels.exporter }} at {{ $labels.instance }} keeps failing on {{ $value }} items"

      # Journals may use three quarters of service.storage.max_size_mib. This is half of that, for the default 1024.
      - alert: SpantriageStorageFilling
        expr: sum by (instance) (spantriage_journal_bytes) > 384 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The journal at {{ $labels.instance }} holds {{ $value | humanize1024 }}B; once full, senders are refused"

      - alert: SpantriageExporterDropsItems
        expr: |
          sum by (instance, exporter, reason) (
            increase(spantriage_exporter_dropped_items_total[15m]) > 0
            or (spantriage_exporter_dropped_items_total unless spantriage_exporter_dropped_items_total offset 15m) > 0
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.exporter }} at {{ $labels.instance }} did not deliver items: {{ $labels.reason }}"

      - alert: SpantriageNotificationsLost
        expr: |
          sum by (instance, exporter, outcome) (
            increase(spantriage_webhook_notices_total{outcome=~"refused|gave_up|shed|discarded"}[15m]) > 0
            or (
              spantriage_webhook_notices_total{outcome=~"refused|gave_up|shed|discarded"}
              unless spantriage_webhook_notices_total offset 15m
            ) > 0
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.exporter }} at {{ $labels.instance }} lost notifications: {{ $labels.outcome }}"

      # Damage is mostly found at a start, before the first scrape, so this fires until the next start.
      - alert: SpantriageJournalDamaged
        expr: spantriage_journal_damaged_ranges_total > 0
        labels: {severity: warning}
        annotations:
          summary: "Part of the journal at {{ $labels.instance }} could not be read; check its disk"

      - alert: SpantriageProcessorFaults
        expr: |
          sum by (instance, component) (
            increase(spantriage_processor_faults_total[15m]) > 0
            or (spantriage_processor_faults_total unless spantriage_processor_faults_total offset 15m) > 0
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} raised at {{ $labels.instance }}, so spans were exported without its result"

      - alert: SpantriageRunsDegraded
        expr: sum by (instance) (rate(spantriage_runs_degraded_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Runs at {{ $labels.instance }} lost facts, so their verdicts are guesses; check storage.max_size_mib"

      - alert: SpantriageReloadFailed
        expr: |
          increase(spantriage_config_reloads_total{result="failure"}[15m]) > 0
          or (spantriage_config_reloads_total{result="failure"} unless spantriage_config_reloads_total offset 15m) > 0
        labels: {severity: warning}
        annotations:
          summary: "A reload at {{ $labels.instance }} failed, so it runs with its earlier config"

  - name: agents
    rules:
      # runs_total has each run's first verdict, so revisions to and from a verdict of failure are applied to it.
      - alert: AgentRunsFailing
        expr: |
          sum by (agent) (
            increase(spantriage_runs_total{status="failed"}[30m])
            or increase(spantriage_runs_revised_total{
              from!~"failed|unrecovered|suspect", to=~"failed|unrecovered|suspect"
            }[30m])
            or -increase(spantriage_runs_revised_total{
              from=~"failed|unrecovered|suspect", to!~"failed|unrecovered|suspect"
            }[30m])
          ) / sum by (agent) (increase(spantriage_runs_total[30m])) > 0.1
          and sum by (agent) (increase(spantriage_runs_total[30m])) >= 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.agent }} have the status failed"
