# Each alert fires for the instance `bad`, at the right time, and for no other instance.
# A series has a value each minute.

rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a restart is no outage
    interval: 1m
    input_series:
      - series: 'up{instance="bad", job="tidelog"}'
        values: 1 0x10
      - series: 'up{instance="good", job="tidelog"}'
        values: 1 1 1 1 0 1x5
      - series: 'up{instance="good", job="other"}'
        values: 0x10
    alert_rule_test:
      - {alertname: TidelogDown, eval_time: 2m, exp_alerts: []}
      - alertname: TidelogDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, job: tidelog}
            exp_annotations: {summary: "bad cannot be scraped."}

  - name: the target has gone from discovery
    interval: 1m
    input_series:
      - series: 'up{instance="bad", job="tidelog"}'
        values: 1x10 stale
    alert_rule_test:
      - {alertname: TidelogNotScraped, eval_time: 10m, exp_alerts: []}
      - {alertname: TidelogNotScraped, eval_time: 14m, exp_alerts: []}
      - alertname: TidelogNotScraped
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, job: tidelog}
            exp_annotations: {summary: "Prometheus knows of no broker."}

  - name: one restart is no crash loop
    interval: 1m
    input_series:
      - series: 'tidelog_uptime_seconds{instance="bad"}'
        values: 900 5 65 5 65 5+60x40
      - series: 'tidelog_uptime_seconds{instance="good"}'
        values: 900 5+60x44
    alert_rule_test:
      - {alertname: TidelogRestarting, eval_time: 4m, exp_alerts: []}
      - alertname: TidelogRestarting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad has restarted 3 times in half an hour."}
      - {alertname: TidelogRestarting, eval_time: 40m, exp_alerts: []}

  - name: the listeners share one limit
    interval: 1m
    input_series:
      - series: 'tidelog_connections{instance="bad", listener="grpc"}'
        values: 50x10
      - series: 'tidelog_connections{instance="good", listener="grpc"}'
        values: 50x10
      - series: 'tidelog_connections{instance="bad", listener="kafka"}'
        values: 40x10
      - series: 'tidelog_connections{instance="good", listener="kafka"}'
        values: 20x10
      - series: 'tidelog_max_connections{instance="bad"}'
        values: 100x10
      - series: 'tidelog_max_connections{instance="good"}'
        values: 100x10
    alert_rule_test:
      - {alertname: TidelogConnectionsNearLimit, eval_time: 4m, exp_alerts: []}
      - alertname: TidelogConnectionsNearLimit
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad uses 90% of its connections."}

  - name: old refusals do not count
    interval: 1m
    input_series:
      - series: 'tidelog_connections_refused_total{instance="bad", listener="kafka"}'
        values: 0 0 0 1x20
      - series: 'tidelog_connections_refused_total{instance="good", listener="kafka"}'
        values: 7x23
    alert_rule_test:
      - {alertname: TidelogConnectionsRefused, eval_time: 2m, exp_alerts: []}
      - alertname: TidelogConnectionsRefused
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, listener: kafka}
            exp_annotations: {summary: "bad has refused kafka connections."}
      - {alertname: TidelogConnectionsRefused, eval_time: 20m, exp_alerts: []}

  - name: a partition that recovers at once does not count
    interval: 1m
    input_series:
      - series: 'tidelog_partitions_out_of_service{instance="bad"}'
        values: 0 2x5
      - series: 'tidelog_partitions_out_of_service{instance="good"}'
        values: 0 0 0 1 0 0
    alert_rule_test:
      - {alertname: TidelogPartitionOutOfService, eval_time: 1m, exp_alerts: []}
      - alertname: TidelogPartitionOutOfService
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "bad has 2 logs out of service."}

  - name: clients' mistakes do not count
    interval: 1m
    input_series:
      - series: 'tidelog_errors_total{instance="bad", kind="corrupt"}'
        values: 0 0 0 1x20
      - series: 'tidelog_errors_total{instance="good", kind="corrupt"}'
        values: 0x23
      - series: 'tidelog_errors_total{instance="good", kind="topic_not_found"}'
        values: 0+50x23
    alert_rule_test:
      - {alertname: TidelogStorageErrors, eval_time: 2m, exp_alerts: []}
      - alertname: TidelogStorageErrors
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, kind: corrupt}
            exp_annotations: {summary: "Calls to bad have failed with corrupt."}
      - {alertname: TidelogStorageErrors, eval_time: 20m, exp_alerts: []}

  - name: a moment's room does not end it
    interval: 1m
    input_series:
      - series: 'tidelog_disk_full{instance="bad"}'
        values: 0 0 1 0 1 0x10
      - series: 'tidelog_disk_full{instance="good"}'
        values: 0x14
    alert_rule_test:
      - {alertname: TidelogDiskFull, eval_time: 1m, exp_alerts: []}
      - alertname: TidelogDiskFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "bad refuses records for want of space."}
      - {alertname: TidelogDiskFull, eval_time: 12m, exp_alerts: []}

  - name: a full disk has its own alert
    interval: 1m
    input_series:
      - series: 'tidelog_disk_low{instance="bad"}'
        values: 1x10
      - series: 'tidelog_disk_low{instance="good"}'
        values: 0x10
      - series: 'tidelog_disk_full{instance="bad"}'
        values: 0x10
      - series: 'tidelog_disk_full{instance="good"}'
        values: 0x10
      - series: 'tidelog_disk_low{instance="full"}'
        values: 1x10
      - series: 'tidelog_disk_full{instance="full"}'
        values: 1x10
    alert_rule_test:
      - {alertname: TidelogDiskLow, eval_time: 4m, exp_alerts: []}
      - alertname: TidelogDiskLow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad has less free space than data.warn_free."}

  - name: a disk that fills slowly does not count
    interval: 1m
    input_series:
      - series: 'tidelog_disk_free_bytes{instance="bad"}'
        values: 20000-100x60
      - series: 'tidelog_disk_free_bytes{instance="good"}'
        values: 20000-10x60
      - series: 'tidelog_disk_reserve_bytes{instance="bad"}'
        values: 128x60
      - series: 'tidelog_disk_reserve_bytes{instance="good"}'
        values: 128x60
    alert_rule_test:
      - {alertname: TidelogDiskFillingUp, eval_time: 20m, exp_alerts: []}
      - alertname: TidelogDiskFillingUp
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "At this rate, the disk of bad is full within four hours."}

  - name: passes that succeed do not count
    interval: 1m
    input_series:
      - series: 'tidelog_compactions_total{instance="bad", outcome="failed"}'
        values: 0 0 0 1x40
      - series: 'tidelog_compactions_total{instance="good", outcome="failed"}'
        values: 0x43
      - series: 'tidelog_compactions_total{instance="good", outcome="ok"}'
        values: 0+1x43
    alert_rule_test:
      - {alertname: TidelogCompactionFailing, eval_time: 2m, exp_alerts: []}
      - alertname: TidelogCompactionFailing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, outcome: failed}
            exp_annotations: {summary: "A compaction has failed on bad."}
      - {alertname: TidelogCompactionFailing, eval_time: 40m, exp_alerts: []}

  - name: a rare slow sync does not count
    interval: 1m
    input_series:
      - series: 'tidelog_fsync_duration_seconds_bucket{instance="bad", file="journal", le="0.5"}'
        values: 0+950x30
      - series: 'tidelog_fsync_duration_seconds_bucket{instance="bad", file="journal", le="1.0"}'
        values: 0+1000x30
      - series: 'tidelog_fsync_duration_seconds_bucket{instance="bad", file="journal", le="+Inf"}'
        values: 0+1000x30
      - series: 'tidelog_fsync_duration_seconds_bucket{instance="good", file="journal", le="0.5"}'
        values: 0+995x30
      - series: 'tidelog_fsync_duration_seconds_bucket{instance="good", file="journal", le="1.0"}'
        values: 0+1000x30
      - series: 'tidelog_fsync_duration_seconds_bucket{instance="good", file="journal", le="+Inf"}'
        values: 0+1000x30
    alert_rule_test:
      - {alertname: TidelogSlowFsync, eval_time: 9m, exp_alerts: []}
      - alertname: TidelogSlowFsync
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, file: journal}
            exp_annotations: {summary: "Over 1% of journal syncs on bad take over 0.5 s."}

  - name: long polls do not count
    interval: 1m
    input_series:
      - series: 'tidelog_request_duration_seconds_bucket{instance="bad", listener="grpc", kind="produce", le="1.0"}'
        values: 0+950x30
      - series: 'tidelog_request_duration_seconds_bucket{instance="bad", listener="grpc", kind="produce", le="2.5"}'
        values: 0+1000x30
      - series: 'tidelog_request_duration_seconds_bucket{instance="bad", listener="grpc", kind="produce", le="+Inf"}'
        values: 0+1000x30
      - series: 'tidelog_request_duration_seconds_bucket{instance="good", listener="grpc", kind="produce", le="1.0"}'
        values: 0+995x30
      - series: 'tidelog_request_duration_seconds_bucket{instance="good", listener="grpc", kind="produce", le="2.5"}'
        values: 0+1000x30
      - series: 'tidelog_request_duration_seconds_bucket{instance="good", listener="grpc", kind="produce", le="+Inf"}'
        values: 0+1000x30
      - series: 'tidelog_request_duration_seconds_bucket{instance="good", listener="grpc", kind="fetch", le="1.0"}'
        values: 0+0x30
      - series: 'tidelog_request_duration_seconds_bucket{instance="good", listener="grpc", kind="fetch", le="2.5"}'
        values: 0+1000x30
      - series: 'tidelog_request_duration_seconds_bucket{instance="good", listener="grpc", kind="fetch", le="+Inf"}'
        values: 0+1000x30
    alert_rule_test:
      - {alertname: TidelogSlowProduce, eval_time: 9m, exp_alerts: []}
      - alertname: TidelogSlowProduce
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, listener: grpc, kind: produce}
            exp_annotations: {summary: "Over 1% of grpc writes to bad take over 1 s."}

  - name: quotas and short waits do not count
    interval: 1m
    input_series:
      - series: 'tidelog_backpressure_seconds_total{instance="bad", cause="disk"}'
        values: 0+50x30
      - series: 'tidelog_backpressure_seconds_total{instance="good", cause="disk"}'
        values: 0+5x30
      - series: 'tidelog_backpressure_seconds_total{instance="good", cause="quota"}'
        values: 0+60x30
    alert_rule_test:
      - {alertname: TidelogBackpressure, eval_time: 9m, exp_alerts: []}
      - alertname: TidelogBackpressure
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, cause: disk}
            exp_annotations: {summary: "Clients of bad are waiting for disk."}

  - name: a group that catches up does not count
    interval: 1m
    input_series:
      - series: 'tidelog_group_lag_seconds{instance="bad", group="billing", topic="orders"}'
        values: 0+60x20
      - series: 'tidelog_group_lag_seconds{instance="good", group="billing", topic="orders"}'
        values: 0+60x13 0x6
    alert_rule_test:
      - {alertname: TidelogGroupLagging, eval_time: 13m, exp_alerts: []}
      - alertname: TidelogGroupLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, group: billing, topic: orders}
            exp_annotations: {summary: "billing is 20m 0s behind on orders."}

  - name: a queue that is behind, has dead letters and loses records, beside one that lost some long ago
    interval: 1m
    input_series:
      - series: 'tidelog_queue_oldest_seconds{instance="bad", queue="mailer"}'
        values: 1200x10
      - series: 'tidelog_queue_dead_records{instance="bad", queue="mailer"}'
        values: 3x10
      - series: 'tidelog_queue_expired_records{instance="bad", queue="mailer"}'
        values: 0x4 9x5
      - series: 'tidelog_queue_oldest_seconds{instance="good", queue="mailer"}'
        values: 30x10
      - series: 'tidelog_queue_dead_records{instance="good", queue="mailer"}'
        values: 0x10
      - series: 'tidelog_queue_expired_records{instance="good", queue="mailer"}'
        values: 7x10
    alert_rule_test:
      - {alertname: TidelogQueueBehind, eval_time: 4m, exp_alerts: []}
      - alertname: TidelogQueueBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, queue: mailer}
            exp_annotations: {summary: "A record has waited 20m 0s for a worker of mailer."}
      - {alertname: TidelogDeadLetters, eval_time: 4m, exp_alerts: []}
      - alertname: TidelogDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, queue: mailer}
            exp_annotations: {summary: "mailer has 3 dead letters."}
      - {alertname: TidelogQueueExpiring, eval_time: 4m, exp_alerts: []}
      - alertname: TidelogQueueExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, queue: mailer}
            exp_annotations: {summary: "Records of mailer have expired unhandled."}

  - name: short transactions do not count
    interval: 1m
    input_series:
      - series: 'tidelog_oldest_transaction_seconds{instance="bad"}'
        values: 0+60x10
      - series: 'tidelog_oldest_transaction_seconds{instance="good"}'
        values: 30x10
    alert_rule_test:
      - {alertname: TidelogTransactionStuck, eval_time: 5m, exp_alerts: []}
      - alertname: TidelogTransactionStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "A transaction has held readers of bad back for over 5 minutes."}

  - name: the fourteenth day before begins at 5m
    interval: 1m
    input_series:
      - series: 'tidelog_tls_certificate_expiry_timestamp_seconds{instance="bad"}'
        values: 1209900x10
      - series: 'tidelog_tls_certificate_expiry_timestamp_seconds{instance="good"}'
        values: 7776000x10
    alert_rule_test:
      - {alertname: TidelogCertificateExpiring, eval_time: 4m, exp_alerts: []}
      - alertname: TidelogCertificateExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "The certificate of bad has less than 14 days left."}

  - name: a few typing mistakes do not count
    interval: 1m
    input_series:
      - series: 'tidelog_login_failures_total{instance="bad", listener="http"}'
        values: 0+5x20
      - series: 'tidelog_login_failures_total{instance="good", listener="http"}'
        values: 0 1 2 3x17
    alert_rule_test:
      - {alertname: TidelogLoginFailures, eval_time: 2m, exp_alerts: []}
      - alertname: TidelogLoginFailures
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, listener: http}
            exp_annotations: {summary: "Many http logins to bad are failing."}

  - name: old losses do not count
    interval: 1m
    input_series:
      - series: 'tidelog_audit_lost_events_total{instance="bad"}'
        values: 0 0 0 1x40
      - series: 'tidelog_audit_lost_events_total{instance="good"}'
        values: 4x43
    alert_rule_test:
      - {alertname: TidelogAuditEventsLost, eval_time: 2m, exp_alerts: []}
      - alertname: TidelogAuditEventsLost
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "The audit log of bad lacks events."}
      - {alertname: TidelogAuditEventsLost, eval_time: 40m, exp_alerts: []}

  - name: a broker within its limits is quiet
    interval: 1m
    input_series:
      - series: 'tidelog_metrics_omitted{instance="bad", kind="topic"}'
        values: 12x40
      - series: 'tidelog_metrics_omitted{instance="good", kind="topic"}'
        values: 0x40
    alert_rule_test:
      - {alertname: TidelogMetricsOmitted, eval_time: 29m, exp_alerts: []}
      - alertname: TidelogMetricsOmitted
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: info, instance: bad, kind: topic}
            exp_annotations: {summary: "bad leaves out 12 topics from its metrics."}
