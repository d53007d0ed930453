//! Keeps a connection's pipelined batches from overtaking one that has to be sent again.
//!
//! Nothing in a produce request says whether its client had heard of a failure when it sent it. So
//! after a failure that the client will retry, that partition is blocked on that connection. The
//! partition is unblocked by the very batch that failed, or once the client has been quiet for so long
//! that it has nothing in flight. Any other batch closes the connection, which makes the client send
//! all of its unacknowledged batches again, in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_broker::Pipeline;
use tidelog_storage::log::LogId;
use tokio::time::Instant;

/// A request that arrives this long after the last refusal was answered is taken to have been sent
/// after it.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// Where a batch has its checksum, which distinguishes the batch from the client's others.
const CHECKSUM_AT: usize = 17;

/// One of a request's batches.
#[derive(Clone, Copy)]
pub struct BatchId {
    pub log: LogId,
    checksum: Option<[u8; 4]>,
}

impl BatchId {
    pub fn of(log: LogId, batch: &[u8]) -> BatchId {
        BatchId { log, checksum: batch.get(CHECKSUM_AT..).and_then(<[u8]>::first_chunk).copied() }
    }
}

#[derive(Default)]
pub struct Order {
    pub pipeline: Arc<Pipeline>,
    blocked: Mutex<BTreeMap<LogId, Blocked>>,
}

#[derive(Default)]
struct Blocked {
    /// The checksum of the first batch whose failure the client was told of.
    first_failure: Option<[u8; 4]>,
    /// When the last failure was answered. `None` while a failure has yet to be answered.
    answered_at: Option<Instant>,
}

impl Order {
    pub fn has_blocked_partitions(&self) -> bool {
        !self.blocked.lock().is_empty()
    }

    /// Whether `batch` may be written. If so, its partition is no longer blocked.
    pub fn admit(&self, batch: BatchId, now: Instant) -> bool {
        let mut blocked = self.blocked.lock();
        let Some(Blocked { first_failure, answered_at }) = blocked.get(&batch.log) else {
            return true;
        };
        let is_retry = first_failure.is_some() && *first_failure == batch.checksum;
        let is_admitted = is_retry || answered_at.is_some_and(|at| now >= at + QUIET_TIME);
        if is_admitted {
            blocked.remove(&batch.log);
            self.pipeline.resume(batch.log.topic, Some(batch.log.partition));
        }
        is_admitted
    }

    /// Blocks the partition of a batch that has just failed.
    pub fn block(&self, batch: BatchId) {
        self.blocked.lock().entry(batch.log).or_default().answered_at = None;
    }

    /// Records that the client is being told of a failure. Failures are told in their batches' order.
    pub fn answer_failure(&self, batch: BatchId, now: Instant) {
        let mut blocked = self.blocked.lock();
        let blocked = blocked.entry(batch.log).or_default();
        blocked.first_failure = blocked.first_failure.or(batch.checksum);
        blocked.answered_at = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(partition: u32, byte: u8) -> BatchId {
        BatchId::of(LogId { topic: uuid::Uuid::max(), partition }, &[byte; 61])
    }

    #[test]
    fn a_failure_blocks_its_partition_until_the_first_failed_batch_comes_again() {
        let (order, now) = (Order::default(), Instant::now());
        // The second is refused while the first still waits for the sync that fails.
        order.block(batch(0, 2));
        assert!(!order.admit(batch(0, 3), now + QUIET_TIME));
        [1, 2].into_iter().for_each(|byte| order.answer_failure(batch(0, byte), now));
        assert!(order.admit(batch(1, 3), now));
        assert!(!order.admit(batch(0, 2), now));
        assert!(order.admit(batch(0, 1), now) && order.admit(batch(0, 2), now));
    }

    #[test]
    fn a_client_that_has_been_quiet_may_send_anything() {
        let (order, now) = (Order::default(), Instant::now());
        order.answer_failure(batch(0, 1), now);
        assert!(!order.admit(batch(0, 2), now + QUIET_TIME / 2));
        assert!(order.admit(batch(0, 2), now + QUIET_TIME));
    }
}
