//! The metrics that only a node of a cluster has. Every node gives the same counts of the whole cluster.

use tidelog_broker::DiskTrouble;
use tidelog_broker::cluster::Duty;

use super::family::Families;
use crate::net::ClusterStatus;

pub fn add(all: &mut Families, status: &ClusterStatus) {
    let family = all.gauge("cluster_nodes", "How many nodes the cluster has, by their state");
    for state in ["up", "draining", "down"] {
        let count = status.nodes.iter().filter(|node| node.state() == state).count();
        family.add([("state", state)], count as f64);
    }
    let lost = status.nodes.iter().filter(|node| node.is_lost).count();
    let is_controller = status.controller == Some(status.node);
    for (name, help, value) in [
        (
            "cluster_under_replicated_logs",
            "Logs that have too few copies in sync",
            status.under_replicated,
        ),
        ("cluster_leaderless_logs", "Logs that have no leader", status.leaderless),
        ("cluster_moving_logs", "Logs whose copies are being moved", status.moving),
        (
            "cluster_lost_nodes",
            "Nodes that have been down for longer than cluster.replace_after",
            lost,
        ),
        (
            "cluster_protocol_version",
            "The version that the nodes have agreed on",
            status.protocol as usize,
        ),
        (
            "cluster_cut_off",
            "Whether this node has lost touch with the majority",
            status.is_cut_off.into(),
        ),
        ("cluster_controller", "Whether this node is the controller", is_controller.into()),
    ] {
        all.gauge(name, help).only(value as f64);
    }

    let Some(own) = status.nodes.iter().find(|node| node.id == status.node) else { return };
    let (id, rack) = (own.id.to_string(), own.rack.as_deref().unwrap_or_default());
    all.gauge("cluster_node_info", "The cluster's id, and this node's id and rack, as labels")
        .add([("cluster_id", &*status.id.to_string()), ("node_id", &id), ("rack", rack)], 1.0);
    let family = all.gauge(
        "cluster_disk_trouble",
        "Whether the cluster is doing without this node's disk, by the reason",
    );
    for trouble in [DiskTrouble::Full, DiskTrouble::Failing, DiskTrouble::Slow] {
        family.add([("reason", trouble.as_str())], (own.trouble == Some(trouble)).into());
    }
    for (name, help, value) in [
        ("cluster_led_partitions", "How many partitions this node leads", own.load.leaders),
        (
            "cluster_hosted_partitions",
            "How many partitions this node has a copy of",
            own.load.replicas,
        ),
        (
            "cluster_draining",
            "Whether this node is being drained or removed",
            (own.duty != Duty::Full).into(),
        ),
    ] {
        all.gauge(name, help).only(value as f64);
    }
}
