//! Turning a request of plain records into one batch for each of their partitions.

use std::collections::BTreeMap;

use tidelog_protocol::batch::{Batch, Builder, NewHeader};
use tidelog_protocol::{Timestamp, partition_for_key};

use super::Topic;

/// Where a batch goes.
pub struct BatchTarget {
    pub partition: u32,
    /// The positions in the request of the batch's records. It is empty for a batch that a client made.
    pub indexes: Vec<u32>,
}

impl BatchTarget {
    pub fn partition(partition: u32) -> BatchTarget {
        BatchTarget { partition, indexes: Vec::new() }
    }
}

/// One request's records, spread over a topic's partitions.
pub struct PartitionedRecords {
    partitions: u32,
    for_keyless: u32,
    count: u32,
    builders: BTreeMap<u32, (Vec<u32>, Builder)>,
}

impl PartitionedRecords {
    pub fn over(topic: &Topic) -> PartitionedRecords {
        let (partitions, for_keyless) = (topic.def.partitions(), topic.next_round_robin());
        PartitionedRecords { partitions, for_keyless, count: 0, builders: BTreeMap::new() }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// Adds a record. Without a `partition`, the record's key picks one.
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

    pub fn into_batches(self) -> Vec<(BatchTarget, Batch)> {
        let finish = |(partition, (indexes, builder)): (u32, (Vec<u32>, Builder))| {
            (BatchTarget { partition, indexes }, builder.into_batch())
        };
        self.builders.into_iter().map(finish).collect()
    }
}
