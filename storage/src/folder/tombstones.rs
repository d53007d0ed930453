//! Keeps a tombstone for as long as another partition has an older value for its key.
//!
//! A key moves to another partition when its topic grows, or when clients partition differently.
//! Its tombstone then lies in one partition and its old value in another, where compaction cannot
//! reach it. That value is hidden from look-ups and tables only while the tombstone is there. It is
//! not deleted, because some topics rightly use one key in several partitions for different things.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidelog_protocol::{Isolation, Offset, Result, Timestamp};

use super::{Replica, Storage};
use crate::log::LogId;

impl Storage {
    /// Takes out of `keys` those whose tombstones have to stay. The tombstones lie in `log`, and were
    /// appended at `time`.
    pub(super) fn spare_tombstones(
        &self,
        log: LogId,
        keys: &mut BTreeSet<Vec<u8>>,
        time: Timestamp,
    ) {
        for other in self.other_partitions(log) {
            // A partition that cannot be read in full may have a value for any of them.
            let is_partial = !other.is_in_sync.load(Relaxed);
            if keys.is_empty()
                || is_partial
                || self.remove_keys_with_values(&other, keys, time).is_err()
            {
                return keys.clear();
            }
        }
    }

    fn other_partitions(&self, log: LogId) -> Vec<Arc<Replica>> {
        let topic = LogId { partition: 0, ..log }..=LogId { partition: u32::MAX, ..log };
        let replicas = self.replicas.read();
        let others = replicas.range(topic).filter(|(id, _)| **id != log && !id.is_internal());
        others.map(|(_, replica)| replica.clone()).collect()
    }

    /// Takes out of `keys` those for which `replica` may yet show a value from `time` or earlier.
    fn remove_keys_with_values(
        &self,
        replica: &Replica,
        keys: &mut BTreeSet<Vec<u8>>,
        time: Timestamp,
    ) -> Result<()> {
        let durable = replica.watermarks().durable;
        // A value in an open transaction may still be committed.
        let indexed =
            self.look_up(replica, Isolation::Uncommitted, keys.iter().map(Vec::as_slice))?;
        let hits =
            keys.iter().zip(indexed.offsets).filter_map(|(key, at)| Some((key.clone(), at?)));
        let hits: Vec<(Vec<u8>, Offset)> = hits.collect();
        indexed.snapshot.read(|view| {
            for (key, offset) in hits {
                let last = view.last_with_key(offset..offset + 1, &key)?;
                let is_old_value =
                    last.is_some_and(|it| it.value.is_some() && it.append_time <= time);
                // A power cut may take a record that is not synced, and so uncover an older one.
                if is_old_value || offset >= durable {
                    keys.remove(&key);
                }
            }
            let later = view.find_append_time(Timestamp(time.0 + 1))?;
            view.visit_keys_with_values(indexed.end..later, |key| _ = keys.remove(key))
        })
    }
}
