//! Keeps a client's pipelined batches in order across a failed sync.
//!
//! A batch is appended without waiting for the sync of the batch before it. If that sync fails, the
//! partition recovers under a new leader epoch, and the client sends the earlier batch again. A
//! later batch that was accepted in the meantime would overtake it. So while a client has an
//! unacknowledged batch in a partition, it may append there only in that batch's epoch.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tidelog_protocol::{ErrorKind, Offset, Result};
use tidelog_storage::log::LogId;
use tidelog_storage::partition::{Appended, Partition};
use uuid::Uuid;

/// The unacknowledged appends of one stream or connection.
#[derive(Default)]
pub struct Pipeline {
    /// The last append to each log, until it has been acknowledged.
    unconfirmed: Mutex<BTreeMap<LogId, LastAppend>>,
}

#[derive(Clone, Copy, PartialEq)]
struct LastAppend {
    epoch: u64,
    end: Offset,
}

impl Pipeline {
    /// Allows appends again in one partition of a topic, or in all of its partitions, once the
    /// client has dealt with the batches that failed there.
    pub fn resume(&self, topic: Uuid, partition: Option<u32>) {
        let is_resumed = |log: &LogId| partition.is_none_or(|it| it == log.partition);
        self.unconfirmed.lock().retain(|log, _| log.topic != topic || !is_resumed(log));
    }

    /// Runs `append`, unless that could overtake an earlier batch.
    pub(crate) fn append(
        &self,
        log: LogId,
        partition: &mut Partition,
        append: impl FnOnce(&mut Partition) -> Result<Appended>,
    ) -> Result<Appended> {
        let earlier = self.epoch_of(log);
        let marks = partition.watermarks();
        if marks.serving && !marks.follows && earlier.is_some_and(|epoch| epoch != marks.epoch) {
            return Err(ErrorKind::EarlierBatchRefused.because(format!(
                "an earlier batch for partition {} may not have been stored, and this one may not \
                 overtake it; send that one again first",
                log.partition
            )));
        }
        let appended = append(partition)?;
        self.record(log, appended.epoch, appended.end());
        Ok(appended)
    }

    /// The only epoch in which the client may append to `log`, if it has a batch unacknowledged there.
    pub(crate) fn epoch_of(&self, log: LogId) -> Option<u64> {
        self.unconfirmed.lock().get(&log).map(|last| last.epoch)
    }

    /// Records an append that is still to be acknowledged.
    pub(crate) fn record(&self, log: LogId, epoch: u64, end: Offset) {
        self.unconfirmed.lock().insert(log, LastAppend { epoch, end });
    }

    /// Records that the append which ends at `end` is being acknowledged to the client.
    pub(crate) fn confirm(&self, log: LogId, epoch: u64, end: Offset) {
        let mut unconfirmed = self.unconfirmed.lock();
        if unconfirmed.get(&log) == Some(&LastAppend { epoch, end }) {
            unconfirmed.remove(&log);
        }
    }
}
