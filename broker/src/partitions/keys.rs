//! Looking up a key in a compacted topic.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidelog_protocol::{ErrorKind, Result, partition_for_key};
use tidelog_storage::log::KeyedRecord;

use super::query::Query;
use super::{Partitions, Topic};

#[derive(Clone, Serialize, Deserialize)]
pub struct Latest {
    key: Bytes,
}

impl Query for Latest {
    const NAME: &str = "latest";
    type Reply = Option<KeyedRecord>;

    fn run(&self, partitions: &Partitions, topic: &Topic, partition: u32) -> Result<Self::Reply> {
        partitions.storage.latest(topic.replica(partition)?, &self.key)
    }
}
impl Partitions {
    /// The key's latest committed record and its partition, unless that is a tombstone.
    ///
    /// Every partition is asked, because clients partition keys in different ways, and because a key
    /// moves when its topic grows. Of two records from the same millisecond, the one in the partition
    /// that the key maps to now wins.
    pub async fn latest(&self, topic: &Topic, key: &[u8]) -> Result<Option<(u32, KeyedRecord)>> {
        if !topic.def.settings.compact {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "topic {:?} is not compacted, so its keys have no index; read it with a filter on `key`, or add compact to its cleanup.policy",
                topic.def.name()
            )));
        }
        let usual = partition_for_key(key, topic.def.partitions());
        let rank = |(partition, it): &(u32, KeyedRecord)| (it.append_time, *partition == usual);
        let (mut latest, key) = (None, Bytes::copy_from_slice(key));
        // Only a few partitions are asked at a time, since each may return a large record.
        let all = Vec::from_iter(0..topic.def.partitions());
        for partitions in all.chunks(if self.cluster.is_some() { 8 } else { 1 }) {
            let found = self.ask_all(topic, partitions, Latest { key: key.clone() }).await?;
            let found =
                partitions.iter().zip(found).filter_map(|(partition, it)| Some((*partition, it?)));
            latest = latest.into_iter().chain(found).max_by_key(rank);
        }
        Ok(latest.filter(|(_, it)| it.value.is_some()))
    }

    /// Brings the key index of each compacted partition up to date.
    pub fn index_keys(&self) -> Result<()> {
        let (version, mut topics) = (self.topics_version(), self.topics());
        topics.retain(|topic| topic.def.settings.compact);
        let replicas = || topics.iter().flat_map(|it| &it.replicas).map(|it| &**it);
        // Only a change of topics leaves an index without its partition.
        let mut swept = Ok(());
        if *self.keys_swept_at.lock() != Some(version) {
            swept = self.storage.sweep_keys(replicas());
            *self.keys_swept_at.lock() = swept.is_ok().then_some(version);
        }
        self.storage.index_keys(replicas()).and(swept)
    }
}
