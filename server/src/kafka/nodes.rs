//! The cluster as Kafka's clients are told of it. A broker on its own is a cluster of one node.

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;
use tidelog_broker::Topic;
use tidelog_broker::access::{ClusterView, Coordinator};
use tidelog_broker::cluster::NodeId;
use tidelog_replication::DEFAULT_REPLICAS;

use super::call::{Call, text, wire_epoch};

/// The id that stands for no node.
pub const NO_NODE: BrokerId = BrokerId(-1);

/// The nodes at one moment.
pub struct Nodes {
    /// This node.
    pub own: BrokerId,
    /// The nodes that are up and have a Kafka listener. Clients are told of no other.
    pub live: Vec<LiveNode>,
    cluster: Option<ClusterView>,
}

#[derive(Clone)]
pub struct LiveNode {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
}

/// Where a partition is.
pub struct Replicas {
    pub leader: Option<BrokerId>,
    pub epoch: i32,
    pub all: Vec<BrokerId>,
    pub in_sync: Vec<BrokerId>,
    pub offline: Vec<BrokerId>,
}

pub fn wire_id(node: NodeId) -> BrokerId {
    BrokerId(node.0 as i32)
}

impl Nodes {
    pub fn of(call: &Call) -> Nodes {
        let Some(cluster) = call.access.cluster() else {
            let own = wire_id(NodeId::FIRST);
            let only = LiveNode { id: own, host: call.host.clone(), port: call.port, rack: None };
            return Nodes { own, live: vec![only], cluster: None };
        };
        let up = cluster.metadata.nodes.iter().filter(|(_, node)| node.is_up());
        let live = up.filter_map(|(id, node)| {
            // Each of this node's ports tells its own address.
            let (host, port) = match *id == cluster.node {
                true => (call.host.clone(), call.port),
                false => node
                    .addresses
                    .kafka
                    .as_ref()
                    .map(|(host, port)| (text(host), i32::from(*port)))?,
            };
            Some(LiveNode { id: wire_id(*id), host, port, rack: node.rack.as_ref().map(text) })
        });
        Nodes { own: wire_id(cluster.node), live: live.collect(), cluster: Some(cluster) }
    }

    pub fn is_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    fn find(&self, id: BrokerId) -> Option<&LiveNode> {
        self.live.iter().find(|node| node.id == id)
    }

    /// Where clients are to send an operator's requests. Any node takes those, so it is this one unless
    /// this one is stopping.
    pub fn controller(&self) -> BrokerId {
        self.find(self.own).or(self.live.first()).map_or(NO_NODE, |node| node.id)
    }

    /// The node that runs a coordinator, if one does. A node that is cut off cannot know.
    pub fn coordinator(&self, which: Coordinator) -> Option<&LiveNode> {
        match &self.cluster {
            None => self.live.first(),
            Some(cluster) if cluster.is_cut_off => None,
            Some(cluster) => self.find(wire_id(cluster.coordinator(which)?)),
        }
    }

    /// Whether a coordinator is known to run on another node.
    pub fn is_elsewhere(&self, which: Coordinator) -> bool {
        self.cluster
            .as_ref()
            .is_some_and(|it| it.coordinator(which).is_some_and(|node| node != it.node))
    }

    /// How many copies of each partition a topic gets, if it has `asked` for a number or for none.
    pub fn copies(&self, asked: Option<u32>) -> u32 {
        let count = self.cluster.as_ref().map_or(1, |it| it.metadata.nodes.len() as u32);
        asked.unwrap_or(DEFAULT_REPLICAS).min(count)
    }

    /// The follower in `rack` that a consumer there should read from (KIP-392), if this node leads the
    /// partition from another rack.
    pub fn nearest_follower(&self, topic: &Topic, partition: u32, rack: &str) -> Option<BrokerId> {
        let is_near =
            |id: &BrokerId| self.find(*id).is_some_and(|it| it.rack.as_deref() == Some(rack));
        let Replicas { leader, in_sync, .. } = self.replicas(topic, partition);
        let near = Vec::from_iter(in_sync.into_iter().filter(is_near));
        let is_far = leader == Some(self.own) && !near.contains(&self.own) && !near.is_empty();
        is_far.then(|| near[partition as usize % near.len()])
    }

    /// Whether this node has a copy of the partition.
    pub fn has_copy(&self, topic: &Topic, partition: u32) -> bool {
        self.cluster
            .as_ref()
            .is_none_or(|it| topic.placement(partition).replicas.contains(&it.node))
    }

    /// This blocks.
    pub fn replicas(&self, topic: &Topic, partition: u32) -> Replicas {
        if !self.is_cluster() {
            let epoch = topic.epoch(partition).ok();
            let (all, leader) = (vec![self.own], epoch.map(|_| self.own));
            let offline = Vec::from_iter(leader.is_none().then_some(self.own));
            let epoch = epoch.map_or(-1, wire_epoch);
            return Replicas { leader, epoch, all, in_sync: Vec::from_iter(leader), offline };
        }
        let placement = topic.placement(partition);
        let all = Vec::from_iter(placement.replicas.into_iter().map(wire_id));
        Replicas {
            leader: placement.leader.map(wire_id).filter(|id| self.find(*id).is_some()),
            epoch: wire_epoch(placement.epoch),
            in_sync: placement.in_sync.into_iter().map(wire_id).collect(),
            offline: all.iter().copied().filter(|id| self.find(*id).is_none()).collect(),
            all,
        }
    }
}
