//! Reading a topic, which is counted and charged to the caller's quota here.

use bytes::Bytes;
use tidelog_protocol::batch::Record;
use tidelog_protocol::{Isolation, Offset, Result, Right, Timestamp};
use tidelog_storage::log::{Entry, Found, ProducerState};

use super::{Access, Direction};
use crate::partitions::{Start, Topic};
use crate::reader::{FetchBudget, Fetched, Located};

/// The right to read one topic.
pub struct TopicReader<'a> {
    access: &'a Access,
    topic: &'a Topic,
}

impl TopicReader<'_> {
    pub fn fetch(&self, partition: u32, from: Start, budget: FetchBudget) -> Result<Fetched> {
        let (access, partitions) = (self.access, &self.access.broker().partitions);
        access.screen(partitions.fetch(self.topic, partition, from, access.limit(budget)))
    }

    /// The key's latest committed record and its partition, unless that is a tombstone.
    pub fn latest(&self, key: &[u8]) -> Result<Option<(u32, Found)>> {
        let found = self.access.screen(self.access.broker().partitions.latest(self.topic, key))?;
        if let Some((_, record)) = &found {
            self.access.note_sent(self.topic, 1, (key.len() + record.len()) as u64);
        }
        Ok(found)
    }

    /// The producers that a partition remembers, by id.
    pub fn producers(&self, partition: u32) -> Result<Vec<(i64, ProducerState)>> {
        self.access.screen(self.topic.replica(partition).and_then(|replica| {
            replica.with(|partition| {
                Ok(partition.log()?.producers().iter().map(|(id, it)| (id, it.clone())).collect())
            })
        }))
    }
}

impl Access {
    pub fn read<'a>(&'a self, topic: &'a Topic) -> Result<TopicReader<'a>> {
        self.require_on(Right::Read, topic)?;
        Ok(TopicReader { access: self, topic })
    }

    /// A read takes at most a second of the caller's quota, besides its first batch.
    fn limit<'a>(&self, room: FetchBudget<'a>) -> FetchBudget<'a> {
        FetchBudget {
            max_bytes: room.max_bytes.min(self.quota(Direction::Fetch).unwrap_or(u64::MAX)),
            ..room
        }
    }

    /// Counts and charges what a listener is about to send. That can be less than it has fetched.
    pub fn note_sent(&self, topic: &Topic, records: u64, bytes: u64) {
        if bytes > 0 {
            for traffic in [&self.control().meters().traffic, &topic.traffic] {
                traffic.fetched.add(records, bytes);
            }
            self.spend(Direction::Fetch, bytes);
        }
    }

    /// A filter's reader pays for what was read, and not only for what it was sent.
    pub fn note_sifted(&self, read_bytes: u64, sent_bytes: u64) {
        self.spend(Direction::Fetch, read_bytes.saturating_sub(sent_bytes));
    }

    /// A refusal is left to the fetch that follows.
    pub fn fetch_from_memory(
        &self,
        topic: &Topic,
        partition: u32,
        from: Start,
        room: FetchBudget,
    ) -> Option<Fetched> {
        let may_read = self.may(Right::Read, tidelog_protocol::Resource::Topic, topic.def.name());
        may_read.then(|| {
            self.broker().partitions.fetch_from_memory(topic, partition, from, self.limit(room))
        })?
    }

    pub fn find_record<T>(
        &self,
        entry: &Entry,
        visit: impl FnMut(&Bytes, Record) -> Option<T>,
    ) -> Result<Option<T>> {
        self.screen(self.broker().partitions.find_record(entry, visit))
    }

    pub fn locate(&self, topic: &Topic, partitions: &[u32], from: Start) -> Result<Vec<Located>> {
        self.screen(self.broker().partitions.locate(topic, partitions, from))
    }

    pub fn find_by_time(
        &self,
        topic: &Topic,
        partition: u32,
        time: Option<Timestamp>,
        isolation: Isolation,
    ) -> Result<Option<(Offset, Timestamp)>> {
        self.screen(self.broker().partitions.find_by_time(topic, partition, time, isolation))
    }
}
