//! Finds each key's newest record while a compacted topic is copied.
//!
//! A key can lie in several partitions, as it does after its topic has grown. Its value is then that
//! of the record with the latest append time. A copy arrives partition by partition and gets new
//! append times, so an older record could be stored last and win.
//!
//! An older record that is bound for the newest one's partition is left out, since compaction keeps
//! only one of the two. One that is bound for another partition is stored, and is remembered as
//! *stale*. If a stale record was not stored before the newest one, `repeat` sends the newest
//! again.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use tidelog_client::{Delivered, Delivery, NewRecord};
use tidelog_protocol::partition_for_key;

use crate::input::Origin;

/// Keys past this many are not tracked. The table of them peaks at about 500 MB.
pub const MAX_KEYS: usize = 3_000_000;
/// The stale records must be checked once there are this many.
const MAX_STALE: usize = 400_000;

type KeyHash = [u64; 2];

/// Orders a key's records from different partitions as the broker's look-up does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    append_time: i64,
    /// Whether producers now put the key in this partition of the source.
    is_home: bool,
    source_partition: u32,
}

/// A record of the input that says where and when its source stored it.
pub struct Candidate {
    key: KeyHash,
    rank: Rank,
    target_partition: u32,
}

struct Sent<D> {
    rank: Rank,
    target_partition: u32,
    delivery: D,
}

impl<D> Sent<D> {
    /// Within one partition of the source, the order of the input decides.
    fn is_newer_than(&self, candidate: &Candidate) -> bool {
        self.rank.source_partition != candidate.rank.source_partition && self.rank > candidate.rank
    }
}

/// `D` is the producer's [`Delivery`] of a record. Tests that send nothing use `()`.
pub struct NewestRecords<D = Delivery> {
    hashers: [RandomState; 2],
    target_partitions: u32,
    max_keys: usize,
    newest: HashMap<KeyHash, Sent<D>>,
    /// The last stale record of each key in each partition of the target.
    stale: HashMap<(KeyHash, u32), D>,
    /// How many records came after the limit on keys was reached, and were not tracked.
    pub untracked: u64,
}

impl<D> NewestRecords<D> {
    pub fn new(target_partitions: u32, max_keys: usize) -> Self {
        let (hashers, newest, stale) = Default::default();
        NewestRecords { hashers, target_partitions, max_keys, newest, stale, untracked: 0 }
    }

    fn hash(&self, key: &[u8]) -> KeyHash {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    /// Returns what is needed to compare `new` with the other records of its key. Returns `None` if
    /// it has no key, if its origin is unknown, or if its source has only one partition.
    pub fn candidate(&self, from: Origin, new: &NewRecord) -> Option<Candidate> {
        let (append_time, source_partition, key) = (from.append_time?, from.partition?, new.key?);
        let is_home = match from.partition_count {
            Some(0 | 1) => return None,
            Some(count) => partition_for_key(key, count) == source_partition,
            None => false,
        };
        let by_key = || partition_for_key(key, self.target_partitions);
        Some(Candidate {
            key: self.hash(key),
            rank: Rank { append_time, is_home, source_partition },
            target_partition: new.partition.unwrap_or_else(by_key),
        })
    }

    /// Whether a newer record of the key has been sent to the partition that this one is bound for.
    pub fn is_superseded(&self, candidate: &Candidate) -> bool {
        self.newest.get(&candidate.key).is_some_and(|newest| {
            newest.target_partition == candidate.target_partition && newest.is_newer_than(candidate)
        })
    }

    /// Notes that `candidate` has been sent.
    pub fn remember(&mut self, candidate: &Candidate, delivery: D) {
        let Candidate { key, rank, target_partition } = *candidate;
        let sent = Sent { rank, target_partition, delivery };
        if let Some(newest) = self.newest.get_mut(&key) {
            let is_older = newest.is_newer_than(candidate);
            let older = if is_older { sent } else { std::mem::replace(newest, sent) };
            if older.target_partition != newest.target_partition {
                self.stale.insert((key, older.target_partition), older.delivery);
            }
        } else if self.newest.len() < self.max_keys {
            self.newest.insert(key, sent);
        } else {
            self.untracked += 1;
        }
    }

    /// Notes that the newest record of `key` has been sent again.
    pub fn remember_repeat(&mut self, key: &[u8], delivery: D) {
        if let Some(newest) = self.newest.get_mut(&self.hash(key)) {
            newest.delivery = delivery;
        }
    }

    pub fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    pub fn has_too_many_stale(&self) -> bool {
        self.stale.len() >= MAX_STALE
    }
}

impl NewestRecords {
    /// Forgets the stale records. Returns the location of each newest record that was stored no
    /// later than a stale one of its key, in no order and perhaps more than once.
    pub async fn take_overtaken(&mut self) -> tidelog_client::Result<Vec<Delivered>> {
        let mut overtaken = Vec::new();
        for ((key, _), stale_record) in self.stale.drain() {
            let newest = self.newest.get_mut(&key).expect("a stale record's key is tracked");
            let (newest, stale_record) = ((&mut newest.delivery).await?, stale_record.await?);
            if stale_record.partition != newest.partition
                && stale_record.append_time >= newest.append_time
            {
                overtaken.push(newest);
            }
        }
        Ok(overtaken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers a record from a topic with three partitions, and tells whether it is sent.
    fn offer(newest: &mut NewestRecords<()>, key: &str, partition: u32, append_time: i64) -> bool {
        let origin = Origin {
            partition: Some(partition),
            partition_count: Some(3),
            append_time: Some(append_time),
        };
        let candidate = newest.candidate(origin, &NewRecord::new("copy").key(key)).unwrap();
        let is_sent = !newest.is_superseded(&candidate);
        if is_sent {
            newest.remember(&candidate, ());
        }
        is_sent
    }

    #[test]
    fn in_one_millisecond_the_keys_own_partition_wins() {
        let home = partition_for_key(b"k", 3);
        for other in [(home + 1) % 3, (home + 2) % 3] {
            let mut newest = NewestRecords::new(1, 1);
            let sent = [other, home, other].map(|it| offer(&mut newest, "k", it, 5));
            assert_eq!(sent, [true, true, false]);
        }
    }

    #[test]
    fn within_a_partition_the_order_of_the_input_decides() {
        let mut newest = NewestRecords::new(1, 1);
        assert_eq!([9, 9, 5].map(|time| offer(&mut newest, "k", 0, time)), [true; 3]);
    }

    #[test]
    fn past_the_limit_new_keys_are_sent_untracked_and_known_keys_are_still_judged() {
        let mut newest = NewestRecords::new(1, 1);
        let records = [("a", 0, 9), ("b", 0, 9), ("a", 1, 5), ("b", 1, 5)];
        let sent = records.map(|(key, partition, time)| offer(&mut newest, key, partition, time));
        assert_eq!((sent, newest.untracked), ([true, true, false, true], 2));
    }
}
