# docs/monitoring.md says what to do about each. After a change, run:
#
#   promtool test rules deploy/prometheus/*.test.yaml
#
# What concerns a whole cluster fires once, with the label cluster_id in place of instance.

groups:
  - name: tidelog-cluster
    rules:
      # The nodes whose view of the cluster is current. A node that is cut off keeps its last one.
      - record: instance:tidelog_cluster_in_touch:info
        expr: |
          group by (job, instance, cluster_id) (
            tidelog_cluster_node_info and on (job, instance) tidelog_cluster_cut_off == 0
          )

      # Without a majority, no node can check the scraper's login, so this goes by which cluster each
      # target was last seen in.
      - alert: TidelogNoController
        expr: |
          group by (job, cluster_id) (
            last_over_time(tidelog_cluster_node_info[1d])
            and on (job, instance) up
            unless on (job, instance) instance:tidelog_cluster_in_touch:info
          )
          unless on (job, cluster_id) instance:tidelog_cluster_in_touch:info
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of cluster {{ $labels.cluster_id }} is in touch with a controller."

      - alert: TidelogLeaderless
        expr: |
          max by (job, cluster_id) (
            tidelog_cluster_leaderless_logs
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Cluster {{ $labels.cluster_id }} has {{ $value }} logs without a leader."

      - alert: TidelogUnderReplicated
        expr: |
          max by (job, cluster_id) (
            tidelog_cluster_under_replicated_logs
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster_id }} has {{ $value }} logs with too few copies in sync."

      - alert: TidelogNodeDown
        expr: |
          max by (job, cluster_id) (
            tidelog_cluster_nodes{state="down"}
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster_id }} has {{ $value }} nodes down."

      - alert: TidelogNodeLost
        expr: |
          max by (job, cluster_id) (
            tidelog_cluster_lost_nodes
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Cluster {{ $labels.cluster_id }} has given up on {{ $value }} nodes."

      - alert: TidelogNodeCutOff
        expr: tidelog_cluster_cut_off == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost touch with the majority of its cluster."

      # A bad disk can recover for moments. TidelogDiskFull covers a full one.
      - alert: TidelogDiskTrouble
        expr: max_over_time(tidelog_cluster_disk_trouble{reason!="full"}[2m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The cluster does without the disk of {{ $labels.instance }}, which is {{ $labels.reason }}."

      # As many moves can begin as end, but then the nodes' counts of copies change.
      - alert: TidelogMoveStuck
        expr: |
          max by (job, cluster_id) (
            tidelog_cluster_moving_logs
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 0
          unless max by (job, cluster_id) (
            (changes(tidelog_cluster_moving_logs[15m]) + changes(tidelog_cluster_hosted_partitions[15m]))
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster_id }} has {{ $value }} moves, and none has ended for an hour."

      - alert: TidelogNodeDrained
        expr: tidelog_cluster_draining == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been drained or leaving for four hours."

      - alert: TidelogMixedReleases
        expr: |
          count by (job, cluster_id) (
            max by (job, cluster_id, version) (
              tidelog_build_info
              * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
            )
          ) > 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster_id }} runs {{ $value }} releases."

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

      # In a cluster, a failover also leaves the outcome of a write unknown.
      - alert: TidelogStorageErrors
        expr: |
          increase(tidelog_errors_total{kind="corrupt"}[10m]) > 0
          or (
            increase(tidelog_errors_total{kind="outcome_unknown"}[10m]) > 0
            unless on (job, instance) last_over_time(tidelog_cluster_node_info[10m])
          )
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

      # In a cluster, the series move from node to node with the groups' coordinator.
      - alert: TidelogGroupLagging
        expr: |
          (tidelog_group_lag_seconds > 600 unless on (job, instance) tidelog_cluster_node_info)
          or max by (job, cluster_id, group, topic) (
            tidelog_group_lag_seconds
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}."

      - alert: TidelogQueueBehind
        expr: |
          (tidelog_queue_oldest_seconds > 600 unless on (job, instance) tidelog_cluster_node_info)
          or max by (job, cluster_id, queue) (
            tidelog_queue_oldest_seconds
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A record has waited {{ $value | humanizeDuration }} for a worker of {{ $labels.queue }}."

      - alert: TidelogDeadLetters
        expr: |
          (tidelog_queue_dead_records > 0 unless on (job, instance) tidelog_cluster_node_info)
          or max by (job, cluster_id, queue) (
            tidelog_queue_dead_records
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has {{ $value }} dead letters."

      - alert: TidelogQueueExpiring
        expr: |
          (delta(tidelog_queue_expired_records[30m]) > 0 unless on (job, instance) tidelog_cluster_node_info)
          or max by (job, cluster_id, queue) (
            delta(tidelog_queue_expired_records[30m])
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.queue }} have expired unhandled."

      - alert: TidelogTransactionStuck
        expr: |
          (tidelog_oldest_transaction_seconds > 300 unless on (job, instance) tidelog_cluster_node_info)
          or max by (job, cluster_id) (
            tidelog_oldest_transaction_seconds
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 300
        labels: {severity: warning}
        annotations:
          summary: "A transaction has held readers of {{ or $labels.instance $labels.cluster_id }} back for over 5 minutes."

      # In a cluster, only the node that was asked for a backup has its time, and it may be gone.
      - alert: TidelogBackupsStopped
        expr: |
          time() - (
            (
              max_over_time(tidelog_last_backup_timestamp_seconds[7d])
              unless on (job, instance) last_over_time(tidelog_cluster_node_info[7d])
              or max by (job, cluster_id) (
                max by (job, instance) (max_over_time(tidelog_last_backup_timestamp_seconds[7d]))
                * on (job, instance) group_right () last_over_time(tidelog_cluster_node_info[7d])
              )
            ) > 0
          ) > 2 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The latest backup of {{ or $labels.instance $labels.cluster_id }} is over two days old."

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
        expr: |
          (tidelog_metrics_omitted > 0 unless on (job, instance) tidelog_cluster_node_info)
          or max by (job, cluster_id, kind) (
            tidelog_metrics_omitted
            * on (job, instance) group_left (cluster_id) instance:tidelog_cluster_in_touch:info
          ) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ or $labels.instance $labels.cluster_id }} leaves out {{ $value }} {{ $labels.kind }}s from its metrics."
