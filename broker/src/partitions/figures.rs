//! Each topic's size and traffic, added up over the nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Partitions;
use crate::cluster::Call;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TopicFigures {
    /// The size of one copy of each partition.
    pub bytes: u64,
    /// What the nodes have appended and fetched since they started.
    pub traffic: [u64; 4],
}

/// Asks for a node's share of one topic's figures, or of every topic's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GetTopicFigures(pub Option<Uuid>);

impl Call for GetTopicFigures {
    const NAME: &str = "get-topic-figures";
    const TIMEOUT: Duration = Duration::from_secs(2);
    type Reply = BTreeMap<Uuid, TopicFigures>;
}

impl Partitions {
    /// A node that does not answer soon is left out.
    pub async fn topic_figures(&self, call: GetTopicFigures) -> BTreeMap<Uuid, TopicFigures> {
        let mut all = self.own_topic_figures(call);
        let Some(cluster) = &self.cluster else { return all };
        let shares =
            join_all(Vec::from_iter(cluster.others_up().map(|node| cluster.call(node, &call))));
        for (id, share) in shares.await.into_iter().flatten().flatten() {
            let sum = all.entry(id).or_default();
            sum.bytes += share.bytes;
            sum.traffic = std::array::from_fn(|index| sum.traffic[index] + share.traffic[index]);
        }
        all
    }

    /// This blocks.
    pub fn own_topic_figures(
        &self,
        GetTopicFigures(id): GetTopicFigures,
    ) -> BTreeMap<Uuid, TopicFigures> {
        let topics = id.map_or_else(|| self.topics(), |id| Vec::from_iter(self.topic_by_id(id)));
        let figures = topics.iter().map(|topic| {
            let led = topic.replicas.iter().filter(|replica| !replica.watermarks().follows);
            let bytes = led.map(|replica| replica.stored_bytes()).sum();
            (topic.def.id, TopicFigures { bytes, traffic: topic.traffic.totals() })
        });
        figures.collect()
    }
}
