//! The partitions of a reader that are out of service.
//!
//! A reader serves its other partitions and names these. Its cursor keeps its position in them, so the
//! reader loses nothing once they are back.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidelog_broker::access::Access;
use tidelog_broker::{ReadFrom, Topic};
use tidelog_protocol::{Error, ErrorKind, Result};

use super::reply::encode_error;

#[derive(Clone, Default, PartialEq)]
pub struct Outages(BTreeMap<u32, Error>);

/// Whether another node should lead the partition, and none does. This does not block.
pub fn is_leaderless(topic: &Topic, partition: u32) -> bool {
    topic.is_remote(partition) && topic.placement(partition).leader.is_none()
}

/// Whether the partition can be read, here or on its leader. This blocks.
pub fn is_readable(topic: &Topic, partition: u32) -> bool {
    match topic.is_remote(partition) {
        true => !is_leaderless(topic, partition),
        false => topic.epoch(partition).is_ok(),
    }
}

/// Why the partition is out of service, or `None` if it can be read or does not exist. This blocks.
pub async fn outage_of(access: &Access, topic: &Topic, partition: u32) -> Option<Error> {
    if partition >= topic.def.partitions() || is_readable(topic, partition) {
        return None;
    }
    // Asking would wait for a leader, and hold up the reader's other partitions.
    if is_leaderless(topic, partition) {
        return Some(ErrorKind::Unavailable.because(format!(
            "partition {partition} of topic {:?} has no leader; see `tidelog cluster status`",
            topic.def.name()
        )));
    }
    // Asking through `access` removes from the error whatever the caller may not see.
    access.locate(topic, &[partition], ReadFrom::default()).await.err()
}

impl Outages {
    /// Adds one of a reader's `total` partitions. Fails with its error if no other is left to read.
    pub fn add(&mut self, partition: u32, error: Error, total: usize) -> Result<()> {
        if self.0.len() + 1 >= total {
            return Err(error);
        }
        self.0.insert(partition, error);
        Ok(())
    }

    pub fn contains(&self, partition: u32) -> bool {
        self.0.contains_key(&partition)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn encode(&self) -> Value {
        let each = |(partition, error): (&u32, &Error)| json!({ "partition": partition, "error": encode_error(error) });
        self.0.iter().map(each).collect()
    }
}
