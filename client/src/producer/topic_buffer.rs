//! One topic in the producer's buffer: its cached metadata, its partitioner and its partitions'
//! queues.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_protocol::batch::{Builder, HEADER_LEN};
use tidelog_protocol::partition_for_key;

use super::queue::Queue;
use crate::{ErrorKind, NewRecord, Result, Timestamp, Topic};

/// After this many refreshes without a batch, a topic is looked up only when it is next used.
const MAX_IDLE_REFRESHES: u32 = 60;

/// The most partitions that a transaction announces ahead of its writes.
const MAX_LIKELY: usize = 1024;

#[derive(Debug)]
pub(super) struct TopicBuffer {
    pub topic: Arc<Topic>,
    /// A queue for each partition that a topic of this name has had.
    pub queues: Vec<Queue>,
    /// The size at which a batch is full.
    pub batch_bytes: usize,
    /// The largest batch that the broker takes.
    limit_bytes: usize,
    /// The partition that records without a key currently go to, and the bytes that it has had.
    sticky: u32,
    sticky_bytes: usize,
    idle_refreshes: u32,
    /// The partitions that have filled a batch in this transaction.
    filled: BTreeSet<u32>,
    likely: Vec<u32>,
}

impl TopicBuffer {
    pub fn new(topic: Topic, batch_bytes: usize, limit_bytes: usize) -> TopicBuffer {
        let sticky = fastrand::u32(..topic.partitions);
        TopicBuffer {
            queues: (0..topic.partitions).map(|_| Queue::default()).collect(),
            topic: Arc::new(topic),
            batch_bytes: batch_bytes.min(limit_bytes),
            limit_bytes,
            sticky,
            sticky_bytes: 0,
            idle_refreshes: 0,
            filled: BTreeSet::new(),
            likely: Vec::new(),
        }
    }

    /// Replaces the metadata with that of `newer`, and keeps the batches.
    pub fn update(&mut self, newer: TopicBuffer) {
        if newer.topic.id != self.topic.id {
            // An open batch is addressed to the old topic, and must not take the new one's records.
            self.queues.iter_mut().for_each(Queue::close);
            self.sticky = newer.sticky;
        } else if newer.topic.partitions < self.topic.partitions {
            return; // Look-ups can overtake each other, and a topic never shrinks.
        }
        self.queues.extend(newer.queues.into_iter().skip(self.queues.len()));
        (self.topic, self.batch_bytes, self.limit_bytes) =
            (newer.topic, newer.batch_bytes, newer.limit_bytes);
    }

    /// Whether the topic must be looked up before it takes another record.
    #[inline]
    pub fn is_stale(&self) -> bool {
        self.idle_refreshes >= MAX_IDLE_REFRESHES
    }

    pub fn mark_stale(&mut self) {
        self.idle_refreshes = MAX_IDLE_REFRESHES;
    }

    pub fn mark_filled(&mut self, partition: u32) {
        self.filled.extend((self.filled.len() < MAX_LIKELY).then_some(partition));
    }

    /// Starts a transaction, which is expected to write to the partitions where the last one filled
    /// a batch.
    pub fn next_transaction(&mut self) {
        self.likely = std::mem::take(&mut self.filled).into_iter().collect();
    }

    /// Takes the partitions that this transaction is expected to write to, so that they are
    /// announced once.
    pub fn take_likely(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.likely)
    }

    pub fn mark_used(&mut self) {
        self.idle_refreshes = 0;
    }

    /// Counts one round of refreshing. Returns true if this topic is used enough to be refreshed.
    pub fn age(&mut self) -> bool {
        self.idle_refreshes = self.idle_refreshes.saturating_add(1);
        !self.is_stale()
    }

    /// Picks the partition for `record`, which adds at most `bytes` to a batch. Refuses a record
    /// for which the broker would refuse the whole batch.
    #[inline]
    pub fn partition_for(&mut self, record: &NewRecord, bytes: usize) -> Result<u32> {
        if HEADER_LEN + bytes > self.limit_bytes {
            self.check_exact_size(record)?;
        }
        let Topic { name, partitions, compacted, .. } = &*self.topic;
        match (record.partition, record.key) {
            (_, None) if *compacted => Err(ErrorKind::InvalidRecord
                .because(format!("topic {name:?} is compacted, so every record needs a key"))),
            (Some(partition), _) if partition < *partitions => Ok(partition),
            (Some(partition), _) => Err(self.topic.no_such_partition(partition)),
            (None, _) if *partitions == 1 => Ok(0),
            (None, Some(key)) => Ok(partition_for_key(key, *partitions)),
            (None, None) => Ok(self.sticky_partition(bytes)),
        }
    }

    /// The sticky partitioner: records without a key go to one partition until it has had a full
    /// batch or has caught up. So a busy producer sends large batches, and a quiet one still uses
    /// every partition.
    #[inline]
    fn sticky_partition(&mut self, bytes: usize) -> u32 {
        let queue = &mut self.queues[self.sticky as usize];
        self.sticky_bytes += bytes;
        if queue.open_batch().is_none() && (queue.is_idle() || self.sticky_bytes > self.batch_bytes)
        {
            self.sticky = (self.sticky + 1) % self.topic.partitions;
            self.sticky_bytes = HEADER_LEN + bytes;
        }
        self.sticky
    }

    #[cold]
    fn check_exact_size(&self, record: &NewRecord) -> Result<()> {
        let (mut size, limit) = (HEADER_LEN + record.payload_bytes(), self.limit_bytes);
        if size <= limit {
            let mut alone = Builder::default();
            record.encode(Timestamp(0), &mut alone);
            size = alone.size();
        }
        if size <= limit {
            return Ok(());
        }
        Err(ErrorKind::TooLarge { size: size as u64, limit: limit as u64 }.because(format!(
            "the record needs a batch of {size} bytes, but topic {:?} takes at most {limit}; send \
             less or raise the limit",
            self.topic.name
        )))
    }
}
