# The alerts in a cluster. The cluster `bad` has the nodes a, b and c, and `good` has x.

rule_files: [alerts.yaml]
evaluation_interval: 1m
# Other groups use the series that this one records.
group_eval_order:
  - tidelog-cluster
  - tidelog-availability
  - tidelog-storage
  - tidelog-delays
  - tidelog-security
  - tidelog-metrics

tests:
  - name: a node is down and then lost, and a restart is neither
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="bad"}', values: 1x25}
      - {series: 'tidelog_cluster_cut_off{instance="a"}', values: 0x25}
      - {series: 'tidelog_cluster_node_info{instance="b", cluster_id="bad"}', values: 1x25}
      - {series: 'tidelog_cluster_cut_off{instance="b"}', values: 0x25}
      - {series: 'tidelog_cluster_node_info{instance="x", cluster_id="good"}', values: 1x25}
      - {series: 'tidelog_cluster_cut_off{instance="x"}', values: 0x25}
      - {series: 'tidelog_cluster_nodes{instance="a", state="down"}', values: 0 1x24}
      - {series: 'tidelog_cluster_nodes{instance="b", state="down"}', values: 0 1x24}
      - {series: 'tidelog_cluster_nodes{instance="x", state="down"}', values: 0 1 1 0x22}
      - {series: 'tidelog_cluster_lost_nodes{instance="a"}', values: 0x15 1x9}
      - {series: 'tidelog_cluster_lost_nodes{instance="b"}', values: 0x15 1x9}
      - {series: 'tidelog_cluster_lost_nodes{instance="x"}', values: 0x25}
      - {series: 'tidelog_cluster_under_replicated_logs{instance="a"}', values: 0 7x24}
      - {series: 'tidelog_cluster_under_replicated_logs{instance="b"}', values: 0 7x24}
      - {series: 'tidelog_cluster_under_replicated_logs{instance="x"}', values: 0 7x4 0x19}
    alert_rule_test:
      - {alertname: TidelogNodeDown, eval_time: 5m, exp_alerts: []}
      - alertname: TidelogNodeDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad}
            exp_annotations: {summary: "Cluster bad has 1 nodes down."}
      - {alertname: TidelogUnderReplicated, eval_time: 10m, exp_alerts: []}
      - alertname: TidelogUnderReplicated
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad}
            exp_annotations: {summary: "Cluster bad has 7 logs with too few copies in sync."}
      - {alertname: TidelogNodeLost, eval_time: 16m, exp_alerts: []}
      - alertname: TidelogNodeLost
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_id: bad}
            exp_annotations: {summary: "Cluster bad has given up on 1 nodes."}

  - name: an election is no outage
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="bad"}', values: 1x5}
      - {series: 'tidelog_cluster_cut_off{instance="a"}', values: 0x5}
      - {series: 'tidelog_cluster_node_info{instance="b", cluster_id="bad"}', values: 1x5}
      - {series: 'tidelog_cluster_cut_off{instance="b"}', values: 0x5}
      - {series: 'tidelog_cluster_node_info{instance="x", cluster_id="good"}', values: 1x5}
      - {series: 'tidelog_cluster_cut_off{instance="x"}', values: 0x5}
      - {series: 'tidelog_cluster_leaderless_logs{instance="a"}', values: 0 2x4}
      - {series: 'tidelog_cluster_leaderless_logs{instance="b"}', values: 0 2x4}
      - {series: 'tidelog_cluster_leaderless_logs{instance="x"}', values: 0 2 0x3}
    alert_rule_test:
      - {alertname: TidelogLeaderless, eval_time: 1m, exp_alerts: []}
      - alertname: TidelogLeaderless
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_id: bad}
            exp_annotations: {summary: "Cluster bad has 2 logs without a leader."}

  - name: the view of a node that is cut off does not count
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="bad"}', values: 1x5}
      - {series: 'tidelog_cluster_cut_off{instance="a"}', values: 0 1x4}
      - {series: 'tidelog_cluster_node_info{instance="b", cluster_id="bad"}', values: 1x5}
      - {series: 'tidelog_cluster_cut_off{instance="b"}', values: 0x5}
      - {series: 'tidelog_cluster_leaderless_logs{instance="a"}', values: 2x5}
      - {series: 'tidelog_cluster_leaderless_logs{instance="b"}', values: 0x5}
      - {series: 'up{instance="a"}', values: 1x5}
      - {series: 'up{instance="b"}', values: 1x5}
    alert_rule_test:
      - {alertname: TidelogNodeCutOff, eval_time: 1m, exp_alerts: []}
      - alertname: TidelogNodeCutOff
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a has lost touch with the majority of its cluster."}
      - {alertname: TidelogLeaderless, eval_time: 4m, exp_alerts: []}
      - {alertname: TidelogNoController, eval_time: 4m, exp_alerts: []}

  - name: without a majority the scrapes fail, and a cluster that is no longer a target is quiet
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="bad"}', values: 1 1 stale}
      - {series: 'tidelog_cluster_cut_off{instance="a"}', values: 0 0 stale}
      - {series: 'tidelog_cluster_node_info{instance="b", cluster_id="bad"}', values: 1 1 stale}
      - {series: 'tidelog_cluster_cut_off{instance="b"}', values: 0 0 stale}
      - {series: 'tidelog_cluster_node_info{instance="x", cluster_id="good"}', values: 1 1 stale}
      - {series: 'tidelog_cluster_cut_off{instance="x"}', values: 0 0 stale}
      - {series: 'up{instance="a"}', values: 1 1 0x60}
      - {series: 'up{instance="b"}', values: 1 1 0x60}
      - {series: 'up{instance="x"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: TidelogNoController, eval_time: 2m, exp_alerts: []}
      - alertname: TidelogNoController
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_id: bad}
            exp_annotations: {summary: "No node of cluster bad is in touch with a controller."}
      - alertname: TidelogNoController
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_id: bad}
            exp_annotations: {summary: "No node of cluster bad is in touch with a controller."}

  - name: a new cluster at the same address ends the old one
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="old"}', values: 1 1 stale}
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="new"}', values: _ _ 1x8}
      - {series: 'tidelog_cluster_cut_off{instance="a"}', values: 0x10}
      - {series: 'up{instance="a"}', values: 1x10}
    alert_rule_test:
      - {alertname: TidelogNoController, eval_time: 8m, exp_alerts: []}

  - name: a disk that keeps stalling counts, and one stall does not
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_disk_trouble{instance="a", reason="slow"}', values: 0 1 0 1 0 1 0 1 0}
      - {series: 'tidelog_cluster_disk_trouble{instance="b", reason="full"}', values: 1x8}
      - {series: 'tidelog_cluster_disk_trouble{instance="x", reason="slow"}', values: 0 1 0x6}
    alert_rule_test:
      - {alertname: TidelogDiskTrouble, eval_time: 5m, exp_alerts: []}
      - alertname: TidelogDiskTrouble
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: slow}
            exp_annotations: {summary: "The cluster does without the disk of a, which is slow."}

  - name: moves that end are not stuck, even if as many begin
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="bad"}', values: 1x70}
      - {series: 'tidelog_cluster_cut_off{instance="a"}', values: 0x70}
      - {series: 'tidelog_cluster_node_info{instance="b", cluster_id="bad"}', values: 1x70}
      - {series: 'tidelog_cluster_cut_off{instance="b"}', values: 0x70}
      - {series: 'tidelog_cluster_node_info{instance="x", cluster_id="good"}', values: 1x70}
      - {series: 'tidelog_cluster_cut_off{instance="x"}', values: 0x70}
      - {series: 'tidelog_cluster_moving_logs{instance="a"}', values: 0 3x69}
      - {series: 'tidelog_cluster_moving_logs{instance="b"}', values: 0 3x69}
      - {series: 'tidelog_cluster_moving_logs{instance="x"}', values: 0 3x69}
      - {series: 'tidelog_cluster_hosted_partitions{instance="a"}', values: 9x70}
      - {series: 'tidelog_cluster_hosted_partitions{instance="b"}', values: 9x70}
      - {series: 'tidelog_cluster_hosted_partitions{instance="x"}', values: 9+1x70}
    alert_rule_test:
      - {alertname: TidelogMoveStuck, eval_time: 55m, exp_alerts: []}
      - alertname: TidelogMoveStuck
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad}
            exp_annotations: {summary: "Cluster bad has 3 moves, and none has ended for an hour."}

  - name: a drain is forgotten
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_draining{instance="a"}', values: 1x250}
      - {series: 'tidelog_cluster_draining{instance="x"}', values: 1x60 0x189}
    alert_rule_test:
      - {alertname: TidelogNodeDrained, eval_time: 239m, exp_alerts: []}
      - alertname: TidelogNodeDrained
        eval_time: 241m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a has been drained or leaving for four hours."}

  - name: an upgrade is left half done, and each cluster may have its own release
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="bad"}', values: 1x130}
      - {series: 'tidelog_cluster_cut_off{instance="a"}', values: 0x130}
      - {series: 'tidelog_cluster_node_info{instance="b", cluster_id="bad"}', values: 1x130}
      - {series: 'tidelog_cluster_cut_off{instance="b"}', values: 0x130}
      - {series: 'tidelog_cluster_node_info{instance="c", cluster_id="bad"}', values: 1x130}
      - {series: 'tidelog_cluster_cut_off{instance="c"}', values: 0x130}
      - {series: 'tidelog_cluster_node_info{instance="x", cluster_id="good"}', values: 1x130}
      - {series: 'tidelog_cluster_cut_off{instance="x"}', values: 0x130}
      - {series: 'tidelog_build_info{instance="a", version="1"}', values: 1x130}
      - {series: 'tidelog_build_info{instance="b", version="1"}', values: 1x130}
      - {series: 'tidelog_build_info{instance="c", version="2"}', values: 1x130}
      - {series: 'tidelog_build_info{instance="x", version="3"}', values: 1x130}
    alert_rule_test:
      - {alertname: TidelogMixedReleases, eval_time: 119m, exp_alerts: []}
      - alertname: TidelogMixedReleases
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad}
            exp_annotations: {summary: "Cluster bad runs 2 releases."}

  - name: a lag keeps its alert when the coordinator moves
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="bad"}', values: 1x10}
      - {series: 'tidelog_cluster_cut_off{instance="a"}', values: 0x10}
      - {series: 'tidelog_cluster_node_info{instance="b", cluster_id="bad"}', values: 1x10}
      - {series: 'tidelog_cluster_cut_off{instance="b"}', values: 0x10}
      - {series: 'tidelog_group_lag_seconds{instance="a", group="billing", topic="orders"}', values: 1200x2 stale}
      - {series: 'tidelog_group_lag_seconds{instance="b", group="billing", topic="orders"}', values: _x3 1200x7}
    alert_rule_test:
      - {alertname: TidelogGroupLagging, eval_time: 4m, exp_alerts: []}
      - alertname: TidelogGroupLagging
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad, group: billing, topic: orders}
            exp_annotations: {summary: "billing is 20m 0s behind on orders."}

  - name: what every node reports fires once
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="bad"}', values: 1x40}
      - {series: 'tidelog_cluster_cut_off{instance="a"}', values: 0x40}
      - {series: 'tidelog_cluster_node_info{instance="b", cluster_id="bad"}', values: 1x40}
      - {series: 'tidelog_cluster_cut_off{instance="b"}', values: 0x40}
      - {series: 'tidelog_cluster_node_info{instance="x", cluster_id="good"}', values: 1x40}
      - {series: 'tidelog_cluster_cut_off{instance="x"}', values: 0x40}
      - {series: 'tidelog_oldest_transaction_seconds{instance="a"}', values: 0+60x40}
      - {series: 'tidelog_oldest_transaction_seconds{instance="b"}', values: 0+60x40}
      - {series: 'tidelog_oldest_transaction_seconds{instance="x"}', values: 30x40}
      - {series: 'tidelog_metrics_omitted{instance="a", kind="topic"}', values: 12x40}
      - {series: 'tidelog_metrics_omitted{instance="b", kind="topic"}', values: 12x40}
      - {series: 'tidelog_metrics_omitted{instance="x", kind="topic"}', values: 0x40}
    alert_rule_test:
      - alertname: TidelogTransactionStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad}
            exp_annotations: {summary: "A transaction has held readers of bad back for over 5 minutes."}
      - alertname: TidelogMetricsOmitted
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: info, cluster_id: bad, kind: topic}
            exp_annotations: {summary: "bad leaves out 12 topics from its metrics."}

  - name: a failover is no storage error, and damage is
    interval: 1m
    input_series:
      - {series: 'tidelog_cluster_node_info{instance="a", cluster_id="bad"}', values: 1x10}
      - {series: 'tidelog_cluster_cut_off{instance="a"}', values: 0x10}
      - {series: 'tidelog_errors_total{instance="a", kind="outcome_unknown"}', values: 0 5x9}
      - {series: 'tidelog_errors_total{instance="a", kind="corrupt"}', values: 0x4 1x5}
    alert_rule_test:
      - {alertname: TidelogStorageErrors, eval_time: 3m, exp_alerts: []}
      - alertname: TidelogStorageErrors
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, kind: corrupt}
            exp_annotations: {summary: "Calls to a have failed with corrupt."}
