//! The right to read a topic. What is read is counted and charged to the caller's quota here.
//!
//! Listeners read records through [`crate::reader`], which asks for this handle in every turn. So a
//! revoked right ends the reads that are open.

use bytes::Bytes;
use tidelog_protocol::batch::Record;
use tidelog_protocol::{Isolation, Offset, Result, Right, Timestamp};
use tidelog_storage::log::{Entry, KeyedRecord, ProducerState};

use super::{Access, Direction};
use crate::partitions::Fetch;
use crate::partitions::{FetchBudget, Fetched, Located, Partitions, ReadFrom, Topic};

/// The right to read one topic.
pub struct TopicReader<'a> {
    access: &'a Access,
    topic: &'a Topic,
}

impl TopicReader<'_> {
    fn partitions(&self) -> &Partitions {
        &self.access.broker().partitions
    }

    /// One fetch takes at most a second of the caller's quota, besides its first batch.
    fn within_quota<'b>(&self, budget: FetchBudget<'b>) -> FetchBudget<'b> {
        let quota = self.access.quota(Direction::Fetch).unwrap_or(u64::MAX);
        FetchBudget { max_bytes: budget.max_bytes.min(quota), ..budget }
    }

    pub fn fetch(&self, partition: u32, from: ReadFrom, budget: FetchBudget) -> Result<Fetched> {
        let budget = self.within_quota(budget);
        let fetched = self.partitions().fetch(self.topic, partition, from, budget);
        self.access.screen(fetched.map_err(|error| self.topic.refer_elsewhere(partition, error)))
    }

    /// Prepares the fetch that is expected next. Any failure comes again with that fetch.
    pub fn read_ahead(&self, partition: u32, from: Offset, max_bytes: u64) {
        let max_bytes = self.within_quota(max_bytes.into()).max_bytes;
        let _ = self.partitions().read_ahead(self.topic, partition, from, max_bytes);
    }

    /// Has the partition's leader fetch, whichever node that is.
    pub async fn fetch_from_leader(
        &self,
        partition: u32,
        from: ReadFrom,
        max_bytes: u64,
    ) -> Result<Fetched> {
        let max_bytes = self.within_quota(max_bytes.into()).max_bytes;
        self.access
            .screen(self.partitions().ask(self.topic, partition, Fetch { from, max_bytes }).await)
    }
    /// Fetches without blocking, or returns `None` if that cannot be done.
    pub(crate) fn fetch_from_memory(
        &self,
        partition: u32,
        from: ReadFrom,
        budget: FetchBudget,
    ) -> Option<Fetched> {
        self.partitions().fetch_from_memory(self.topic, partition, from, self.within_quota(budget))
    }

    pub(crate) fn find_record<T>(
        &self,
        entry: &Entry,
        visit: impl FnMut(&Bytes, Record) -> Option<T>,
    ) -> Result<Option<T>> {
        self.access.screen(self.partitions().find_record(entry, visit))
    }

    /// The key's latest committed record and its partition, unless that is a tombstone.
    pub(crate) async fn latest(&self, key: &[u8]) -> Result<Option<(u32, KeyedRecord)>> {
        self.access.screen(self.partitions().latest(self.topic, key).await)
    }

    /// The producers that a partition remembers, by id.
    pub fn producers(&self, partition: u32) -> Result<Vec<(i64, ProducerState)>> {
        self.access.screen(self.topic.replica(partition).and_then(|replica| {
            replica.with_partition(|partition| {
                Ok(partition.log()?.producers().iter().map(|(id, it)| (id, it.clone())).collect())
            })
        }))
    }

    /// Counts what a reply has taken, which can be less than was fetched, and charges it to the quota.
    pub(crate) fn note_sent(&self, records: u64, bytes: u64) {
        if bytes > 0 {
            for traffic in [&self.access.control().meters().traffic, &self.topic.traffic] {
                traffic.fetched.add(records, bytes);
            }
            self.access.spend(Direction::Fetch, bytes);
        }
    }

    /// Charges to the quota the bytes that were read for a filter and not sent.
    pub(crate) fn note_filtered_out(&self, bytes: u64) {
        self.access.spend(Direction::Fetch, bytes);
    }
}

impl Access {
    pub fn read<'a>(&'a self, topic: &'a Topic) -> Result<TopicReader<'a>> {
        self.require_on(Right::Read, topic)?;
        Ok(TopicReader { access: self, topic })
    }

    /// Anyone who may see a topic may know its offsets, so this and [`Access::find_by_time`] need no
    /// further right.
    pub async fn locate(
        &self,
        topic: &Topic,
        partitions: &[u32],
        from: ReadFrom,
    ) -> Result<Vec<Located>> {
        self.screen(self.broker().partitions.locate(topic, partitions, from).await)
    }

    pub fn find_by_time(
        &self,
        topic: &Topic,
        partition: u32,
        time: Option<Timestamp>,
        isolation: Isolation,
    ) -> Result<Option<(Offset, Timestamp)>> {
        self.screen(topic.check_established(partition))?;
        self.screen(self.broker().partitions.find_by_time(topic, partition, time, isolation))
    }
}
