//! Batches for producers who send plain records.

use std::collections::BTreeMap;

use tidelog_protocol::batch::{Batch, Builder, NewHeader};
use tidelog_protocol::{Timestamp, partition_for_key};

use super::Topic;

/// Where a batch goes.
pub struct Target {
    pub partition: u32,
    /// Which of the request's records it holds.
    pub indexes: Vec<u32>,
}

/// One request's records, spread over a topic's partitions.
pub struct Spread {
    partitions: u32,
    for_keyless: u32,
    count: u32,
    builders: BTreeMap<u32, (Vec<u32>, Builder)>,
}

impl Spread {
    pub fn over(topic: &Topic) -> Spread {
        let (partitions, for_keyless) = (topic.def.partitions(), topic.next_in_turn());
        Spread { partitions, for_keyless, count: 0, builders: BTreeMap::new() }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// Without a `partition`, the key picks one.
    pub fn push<'a>(
        &mut self,
        partition: Option<u32>,
        event_time: Timestamp,
        [key, value]: [Option<&[u8]>; 2],
        headers: impl Iterator<Item = NewHeader<'a>> + Clone,
    ) {
        let by_key = || key.map_or(self.for_keyless, |key| partition_for_key(key, self.partitions));
        let (indexes, builder) = self.builders.entry(partition.unwrap_or_else(by_key)).or_default();
        indexes.push(self.count);
        builder.push(event_time, key, value, headers);
        self.count += 1;
    }

    pub fn into_batches(self) -> Vec<(Target, Batch)> {
        let finish = |(partition, (indexes, builder)): (u32, (Vec<u32>, Builder))| {
            (Target { partition, indexes }, builder.into_batch())
        };
        self.builders.into_iter().map(finish).collect()
    }
}
