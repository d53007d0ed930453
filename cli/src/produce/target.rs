//! The topic that records go to: the partition for each record, and which records the topic would
//! refuse.

use std::time::Duration;

use anyhow::{Result, ensure};
use tidelog_client::{Client, NewRecord, Timestamp, Topic};
use tidelog_config::units::format_duration;

use crate::input::Origin;
use crate::report::human;

const MAX_AHEAD: &str = "message.timestamp.after.max.ms";
const MAX_BEHIND: &str = "message.timestamp.before.max.ms";

#[derive(Clone)]
pub struct Target {
    pub client: Client,
    pub topic: Topic,
}

impl Target {
    /// The partition that the input asks for. A copied record keeps its partition only if both topics
    /// have the same number of partitions. Otherwise producers put its key somewhere else, so the
    /// copy must be placed by its key too.
    pub fn partition_of(&self, origin: Origin) -> Option<u32> {
        let is_alike = origin.partition_count.is_none_or(|count| count == self.topic.partitions);
        origin.partition.filter(|_| is_alike)
    }

    pub fn check_partition(&self, partition: Option<u32>) -> Result<()> {
        let Topic { name, partitions, .. } = &self.topic;
        let Some(partition) = partition else { return Ok(()) };
        ensure!(
            partition < *partitions,
            "topic {name:?} has no partition {partition}: it has {}, numbered from 0",
            human::count(*partitions, "partition")
        );
        Ok(())
    }

    /// Fails if the topic would refuse `record`, so that a file can be refused as a whole.
    #[inline]
    pub fn check(&self, record: &NewRecord, now: Timestamp) -> Result<()> {
        let Topic { name, compacted, max_batch_bytes, .. } = &self.topic;
        ensure!(
            record.key.is_some() || !compacted,
            "topic {name:?} is compacted, so every record needs a key"
        );
        let bytes = record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
        ensure!(
            (bytes as u64) < *max_batch_bytes,
            "the record has at least {bytes} bytes, but topic {name:?} takes at most \
             {max_batch_bytes} in a batch; send less or raise the limit"
        );
        self.check_partition(record.partition)?;
        self.check_time(record.event_time.unwrap_or(now), now)
    }

    /// Checks an event time against this machine's clock. The broker checks it again against its
    /// own.
    fn check_time(&self, time: Timestamp, now: Timestamp) -> Result<()> {
        let (limit, setting, side) = match time.0 > now.0 {
            true => (self.topic.max_time_ahead, MAX_AHEAD, "ahead of"),
            false => (self.topic.max_time_behind, MAX_BEHIND, "behind"),
        };
        let Some(limit) = limit else { return Ok(()) };
        ensure!(
            Duration::from_millis(time.0.abs_diff(now.0)) <= limit,
            "the event time is more than {} {side} the clock, which is {setting} of topic {:?}; \
             correct it, or raise that limit",
            format_duration(limit),
            self.topic.name
        );
        Ok(())
    }
}
