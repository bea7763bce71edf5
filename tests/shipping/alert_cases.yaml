# For `promtool test rules`. Each alert fires under its failure condition, and none fires for a healthy sidecar.
rule_files: [../../deploy/prometheus/alerts.yaml]
tests:
  - name: a healthy sidecar, whose only failures are old
    interval: 1m
    input_series:
      - {series: 'up{job="spantriage"}', values: 1x60}
      - {series: 'spantriage_exporter_backlog_items{exporter="otlp"}', values: 40x60}
      - {series: 'spantriage_exporter_sent_items_total{exporter="otlp"}', values: 0+500x60}
      - {series: 'spantriage_exporter_dropped_items_total{exporter="otlp",reason="refused"}', values: 3x60}
      - {series: 'spantriage_receiver_refused_requests_total{reason="unavailable"}', values: 2x60}
      - {series: 'spantriage_webhook_notices_total{outcome="refused"}', values: 1x60}
      - {series: 'spantriage_processor_faults_total{component="detectors"}', values: 1x60}
      - {series: spantriage_journal_damaged_ranges_total, values: 0x60}
      - {series: spantriage_journal_bytes, values: 1e7x60}
      - {series: spantriage_runs_degraded_total, values: 5x60}
      - {series: 'spantriage_runs_total{agent="a",verdict="recovered",status="warning"}', values: 0+20x60}
      - {series: 'spantriage_runs_total{agent="a",verdict="failed",status="failed"}', values: 0+1x60}
      - {series: 'spantriage_runs_total{agent="a",verdict="unrecovered",status="success"}', values: 0+9x60}
      - {series: 'spantriage_config_reloads_total{result="failure"}', values: 1x60}
      - {series: 'spantriage_exporter_deferred_items{exporter="otlp"}', values: 0x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 60m, exp_samples: []}

  - name: every failure at once, the rare ones as a series that has just appeared
    interval: 1m
    input_series:
      - {series: 'up{job="spantriage"}', values: 0x60}
      - {series: 'spantriage_exporter_backlog_items{exporter="otlp"}', values: 40x60}
      - {series: 'spantriage_exporter_dropped_items_total{exporter="otlp",reason="refused"}', values: _x55 3x5}
      - {series: 'spantriage_receiver_refused_requests_total{reason="unavailable"}', values: 0+1x60}
      - {series: 'spantriage_receiver_refused_requests_total{reason="malformed"}', values: 0+1x60}
      - {series: 'spantriage_webhook_notices_total{outcome="refused"}', values: _x55 1x5}
      - {series: 'spantriage_processor_faults_total{component="detectors"}', values: _x55 1x5}
      - {series: spantriage_journal_damaged_ranges_total, values: 1x60}
      - {series: spantriage_journal_bytes, values: 5e8x60}
      - {series: spantriage_runs_degraded_total, values: 0+1x60}
      - {series: 'spantriage_runs_total{agent="a",verdict="ok",status="success"}', values: 0+4x60}
      - {series: 'spantriage_runs_total{agent="a",verdict="suspect",status="failed"}', values: 0+1x60}
      - {series: 'spantriage_config_reloads_total{result="failure"}', values: _x55 1x5}
      - {series: 'spantriage_exporter_deferred_items{exporter="otlp"}', values: 2x60}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 60m
        exp_samples: [{labels: "{}", value: 13}]

  - name: revisions count towards AgentRunsFailing in both directions
    interval: 1m
    input_series:
      - {series: 'spantriage_runs_total{agent="late failure",verdict="ok",status="success"}', values: 0+4x60}
      - {series: 'spantriage_runs_revised_total{agent="late failure",from="ok",to="unrecovered"}', values: 0+1x60}
      - {series: 'spantriage_runs_total{agent="late recovery",verdict="unrecovered",status="failed"}', values: 0+4x60}
      - {series: 'spantriage_runs_revised_total{agent="late recovery",from="unrecovered",to="recovered"}', values: 0+4x60}
      - {series: 'spantriage_runs_total{agent="still failed",verdict="suspect",status="failed"}', values: 0+4x60}
      - {series: 'spantriage_runs_revised_total{agent="still failed",from="suspect",to="unrecovered"}', values: 0+4x60}
    alert_rule_test:
      - alertname: AgentRunsFailing
        eval_time: 60m
        exp_alerts:
          - exp_labels: {agent: late failure, severity: warning}
            exp_annotations: {summary: "25% of the runs of late failure have the status failed"}
          - exp_labels: {agent: still failed, severity: warning}
            exp_annotations: {summary: "100% of the runs of still failed have the status failed"}
