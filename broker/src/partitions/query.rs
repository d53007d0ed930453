//! Questions about a partition that only its leader can answer, whichever node that is.

use std::future::ready;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidelog_protocol::Result;
use tidelog_storage::log::LogId;

use super::{Partitions, Topic};
use crate::cluster::Call;

/// How many of one request's partitions are asked about at a time.
const MAX_CONCURRENT: usize = 256;

pub trait Query: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    const TIMEOUT: Duration = Duration::from_secs(30);
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// Whether a leader has to be established, so that its answer is no older than its predecessor's.
    fn needs_established_leader(&self) -> bool {
        true
    }

    /// Runs on the leader, on a thread that may block.
    fn run(&self, partitions: &Partitions, topic: &Topic, partition: u32) -> Result<Self::Reply>;
}

#[derive(Serialize, Deserialize)]
pub struct ForPartition<Q> {
    log: LogId,
    query: Q,
}

impl<Q: Query> Call for ForPartition<Q> {
    const NAME: &str = Q::NAME;
    const TIMEOUT: Duration = Q::TIMEOUT;
    type Reply = Q::Reply;
}

impl Partitions {
    pub async fn ask<Q: Query>(&self, topic: &Topic, partition: u32, query: Q) -> Result<Q::Reply> {
        let Some(cluster) = &self.cluster else { return query.run(self, topic, partition) };
        topic.check_partition(partition)?;
        let call = ForPartition { log: topic.log(partition), query };
        Box::pin(cluster.on_leader(call.log, &call, || ready(self.answer(&call)))).await
    }

    /// Asks each of these partitions its own query. The replies are in the same order.
    pub async fn ask_each<Q: Query>(
        &self,
        topic: &Topic,
        queries: Vec<(u32, Q)>,
    ) -> Vec<Result<Q::Reply>> {
        if self.cluster.is_none() {
            return queries
                .into_iter()
                .map(|(partition, it)| it.run(self, topic, partition))
                .collect();
        }
        let asks = Vec::from_iter(
            queries.into_iter().map(|(partition, it)| self.ask(topic, partition, it)),
        );
        stream::iter(asks).buffered(MAX_CONCURRENT).collect().await
    }

    /// Asks these partitions the same query. An empty list means all of them.
    pub async fn ask_all<Q: Query>(
        &self,
        topic: &Topic,
        partitions: &[u32],
        query: Q,
    ) -> Result<Vec<Q::Reply>> {
        let queries =
            topic.select(partitions)?.iter().map(|it| (it.id.partition, query.clone())).collect();
        self.ask_each(topic, queries).await.into_iter().collect()
    }

    pub fn answer<Q: Query>(
        &self,
        ForPartition { log, query }: &ForPartition<Q>,
    ) -> Result<Q::Reply> {
        let topic = self.topic_of(*log)?;
        match query.needs_established_leader() {
            true => topic.check_established(log.partition)?,
            false => topic.check_leader(log.partition)?,
        }
        query
            .run(self, &topic, log.partition)
            .map_err(|it| topic.refer_elsewhere(log.partition, it))
    }
}
