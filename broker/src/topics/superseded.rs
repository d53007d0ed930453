//! Counting the records that a change of settings would let compaction remove.
//!
//! A record is superseded if a later record in its partition has the same key. Finding such records
//! means reading every key, so a count is limited in the bytes that it reads and the memory that it
//! uses, and reports how many records it could not examine.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;
use tidelog_config::TopicSettings;
use tidelog_config::units::{GIB, MIB};
use tidelog_protocol::Result;
use tidelog_storage::folder::Snapshot;

use super::Topics;
use super::sent_settings::SentSettings;
use crate::partitions::Topic;
use crate::partitions::{Partitions, Query};

/// The most bytes that one count reads, after decompression.
const MAX_READ_BYTES: u64 = GIB;
/// The most memory that one key's hash takes in the set, allowing for the set doubling as it grows.
const BYTES_PER_KEY: u64 = 64;

/// Counts run one at a time, so that together they stay within `memory.compaction`.
static COUNTING: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Superseded {
    /// The records that are known to be superseded.
    pub found: u64,
    /// The records that the limits kept the count from examining.
    pub unexamined: u64,
    read_bytes: u64,
}

impl Topics {
    /// Counts the records that compaction may remove under the `new` settings, but not under the
    /// topic's current ones. Records that the new TTL or size cap would remove first are not
    /// counted.
    pub async fn newly_compactable(
        &self,
        topic: &Topic,
        new: &TopicSettings,
    ) -> Result<Superseded> {
        let (old, mut so_far) = (&topic.def.settings, Superseded::default());
        if !new.compact || (old.compact && new.min_compaction_lag >= old.min_compaction_lag) {
            return Ok(so_far);
        }
        // The contents of a partition that is out of service are unknown. The count of the records that
        // a TTL would remove skips such a partition too.
        for partition in Vec::from_iter(topic.readable_partitions()) {
            let query = CountSuperseded { new: SentSettings(*new), so_far };
            so_far = self.partitions.ask(topic, partition, query).await?;
        }
        Ok(so_far)
    }
}

/// Adds one partition to a count.
#[derive(Clone, Serialize, Deserialize)]
pub struct CountSuperseded {
    new: SentSettings,
    so_far: Superseded,
}

impl Query for CountSuperseded {
    const NAME: &str = "count-superseded";
    type Reply = Superseded;

    fn run(&self, partitions: &Partitions, topic: &Topic, partition: u32) -> Result<Superseded> {
        let (old, new, now) = (&topic.def.settings, &self.new.0, partitions.now());
        let _one_at_a_time = COUNTING.lock();
        let mut snapshot = topic.replica(partition)?.snapshot()?;
        snapshot.view.start = snapshot.read(|view| {
            let start = view.start_under_ttl(now, new)?.max(view.start_under_cap(new));
            let protected = view.find_append_time(now.minus(old.min_compaction_lag))?;
            Ok(if old.compact { start.max(protected) } else { start })
        })?;
        let mut count = self.so_far;
        count_superseded(partitions, &snapshot, &mut count).map(|()| count)
    }
}

fn count_superseded(
    partitions: &Partitions,
    snapshot: &Snapshot,
    count: &mut Superseded,
) -> Result<()> {
    let hasher = SipHasher13::new_with_key(&partitions.env().random.bits().to_le_bytes());
    let max_keys = (partitions.settings.memory.compaction / BYTES_PER_KEY) as usize;
    let (mut seen, mut next) = (HashSet::new(), snapshot.view.start);
    while next < snapshot.view.end && count.read_bytes < MAX_READ_BYTES {
        let entries = snapshot.read(|view| view.read(next, MIB))?;
        let Some(end) = entries.last().map(|last| last.head.batch.end_offset()) else { break };
        let aborts = snapshot.read(|view| view.aborts_among(&entries, next..end))?;
        for entry in aborts.visible(&entries) {
            partitions.find_record(entry, |_, record| {
                count.read_bytes += record.encoded().len() as u64;
                let key = hasher.hash(record.key.filter(|_| record.offset >= next)?).as_u128();
                if seen.contains(&key) {
                    count.found += 1;
                } else if seen.len() < max_keys {
                    seen.insert(key);
                } else {
                    count.unexamined += 1;
                }
                None::<()>
            })?;
        }
        next = end;
    }
    count.unexamined += snapshot.read(|view| view.count(next.min(view.end)..view.end))?;
    Ok(())
}
