//! Chooses the partitions that one round of a background task looks at. With thousands of
//! partitions, each round takes only a share of the idle ones.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Replica, Storage};
use crate::log::LogId;

/// With up to this many partitions, every round takes them all.
const MAX_PER_ROUND: usize = 1000;

#[derive(Default)]
pub struct RoundRobin {
    round: AtomicUsize,
}

impl RoundRobin {
    /// This round's share of the partitions, and any other that `cannot_wait`. No partition waits
    /// for more than `max_rounds`.
    pub fn next(
        &self,
        storage: &Storage,
        max_rounds: usize,
        cannot_wait: impl Fn(&Replica) -> bool,
    ) -> Vec<Arc<Replica>> {
        let replicas = storage.replicas.read();
        let stride = replicas.len().div_ceil(MAX_PER_ROUND).clamp(1, max_rounds);
        let slice = self.round.fetch_add(1, Relaxed) % stride;
        // A partition's share depends only on its id, so it is not skipped when others come or go.
        let place = |id: &LogId| id.topic.as_u128() as u8 as usize + id.partition as usize;
        let due = replicas.iter().filter(|(id, it)| cannot_wait(it) || place(id) % stride == slice);
        due.map(|(_, replica)| replica.clone()).collect()
    }
}
