# docs/monitoring.md says what to do about each. After a change, run:
#
#   promtool test rules deploy/prometheus/alerts.test.yaml

groups:
  - name: tidelog-availability
    rules:
      - alert: TidelogDown
        expr: up{job="tidelog"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: TidelogNotScraped
        expr: absent(up{job="tidelog"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no broker.

      - alert: TidelogRestarting
        expr: resets(tidelog_uptime_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in half an hour."

      - alert: TidelogConnectionsNearLimit
        expr: sum without (listener) (tidelog_connections) / tidelog_max_connections > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its connections."

      - alert: TidelogConnectionsRefused
        expr: increase(tidelog_connections_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused {{ $labels.listener }} connections."

  - name: tidelog-storage
    rules:
      - alert: TidelogPartitionOutOfService
        expr: tidelog_partitions_out_of_service > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} logs out of service."

      - alert: TidelogStorageErrors
        expr: increase(tidelog_errors_total{kind=~"corrupt|outcome_unknown"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Calls to {{ $labels.instance }} have failed with {{ $labels.kind }}."

      # Expiry can free a little at a time, so a disk that is full need not be so at every scrape.
      - alert: TidelogDiskFull
        expr: max_over_time(tidelog_disk_full[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses records for want of space."

      - alert: TidelogDiskLow
        expr: tidelog_disk_low == 1 unless tidelog_disk_full == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has less free space than data.warn_free."

      - alert: TidelogDiskFillingUp
        expr: predict_linear(tidelog_disk_free_bytes[1h], 4 * 3600) < tidelog_disk_reserve_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate, the disk of {{ $labels.instance }} is full within four hours."

      - alert: TidelogCompactionFailing
        expr: increase(tidelog_compactions_total{outcome="failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A compaction has failed on {{ $labels.instance }}."

  - name: tidelog-delays
    rules:
      - alert: TidelogSlowFsync
        expr: histogram_quantile(0.99, rate(tidelog_fsync_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of {{ $labels.file }} syncs on {{ $labels.instance }} take over 0.5 s."

      # Not fetches or joins, which wait on purpose.
      - alert: TidelogSlowProduce
        expr: |
          histogram_quantile(0.99, rate(tidelog_request_duration_seconds_bucket{kind="produce"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of {{ $labels.listener }} writes to {{ $labels.instance }} take over 1 s."

      # Not quotas, which hold users back on purpose.
      - alert: TidelogBackpressure
        expr: rate(tidelog_backpressure_seconds_total{cause!="quota"}[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.instance }} are waiting for {{ $labels.cause }}."

      - alert: TidelogGroupLagging
        expr: tidelog_group_lag_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}."

      - alert: TidelogTransactionStuck
        expr: tidelog_oldest_transaction_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "A transaction has held readers of {{ $labels.instance }} back for over 5 minutes."

      - alert: TidelogBackupsStopped
        expr: time() - (max_over_time(tidelog_last_backup_timestamp_seconds[7d]) > 0) > 2 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The latest backup of {{ $labels.instance }} is over two days old."

  - name: tidelog-security
    rules:
      - alert: TidelogCertificateExpiring
        expr: tidelog_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has less than 14 days left."

      - alert: TidelogLoginFailures
        expr: increase(tidelog_login_failures_total[10m]) > 20
        labels: {severity: warning}
        annotations:
          summary: "Many {{ $labels.listener }} logins to {{ $labels.instance }} are failing."

      - alert: TidelogAuditEventsLost
        expr: increase(tidelog_audit_lost_events_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The audit log of {{ $labels.instance }} lacks events."

  - name: tidelog-metrics
    rules:
      - alert: TidelogMetricsOmitted
        expr: tidelog_metrics_omitted > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} leaves out {{ $value }} {{ $labels.kind }}s from its metrics."
