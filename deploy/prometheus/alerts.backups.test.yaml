# These take days, so the rules are evaluated only once an hour.

rule_files: [alerts.yaml]
evaluation_interval: 1h

tests:
  - name: a restart does not hide that backups have stopped, and having none is no alert
    interval: 1h
    input_series:
      - series: 'tidelog_last_backup_timestamp_seconds{instance="bad"}'
        values: 1x10 0x40
      - series: 'tidelog_last_backup_timestamp_seconds{instance="good"}'
        values: 0x50
    alert_rule_test:
      - {alertname: TidelogBackupsStopped, eval_time: 47h, exp_alerts: []}
      - alertname: TidelogBackupsStopped
        eval_time: 49h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "The latest backup of bad is over two days old."}

  - name: the latest backup counts, through whichever node, even one that has gone
    interval: 1h
    input_series:
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="bad"}', values: 1x60}
      - {series: 'tidelog_cluster_node_info{instance="b", cluster_id="bad"}', values: 1x12}
      - {series: 'tidelog_cluster_node_info{instance="x", cluster_id="good"}', values: 1x60}
      - {series: 'tidelog_last_backup_timestamp_seconds{instance="a"}', values: 1x60}
      - {series: 'tidelog_last_backup_timestamp_seconds{instance="b"}', values: 0x9 36000x2}
      - {series: 'tidelog_last_backup_timestamp_seconds{instance="x"}', values: 0x60}
    alert_rule_test:
      - {alertname: TidelogBackupsStopped, eval_time: 57h, exp_alerts: []}
      - alertname: TidelogBackupsStopped
        eval_time: 59h
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad}
            exp_annotations: {summary: "The latest backup of bad is over two days old."}
