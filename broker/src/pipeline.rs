//! Keeps a client's pipelined batches in order across a failed sync.
//!
//! A batch is written without waiting for the sync of the one before it. If that sync fails, the
//! partition is recovered in a new epoch, and the client sends the earlier batch again. So while one
//! of its batches is not known to be durable, a client may append only in that batch's epoch.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tidelog_protocol::{ErrorKind, Offset, Result};
use uuid::Uuid;

use tidelog_storage::log::LogId;
use tidelog_storage::partition::{Appended, Partition};

/// The appends of one stream or connection. It has at most one item for each partition.
#[derive(Default)]
pub struct Pipeline {
    /// The epoch and the end of the last append to each log, until it has been acknowledged.
    unconfirmed: Mutex<BTreeMap<LogId, (u64, Offset)>>,
}

impl Pipeline {
    /// Lets appends go on in one partition of a topic, or in all, because the client has dealt with
    /// the batches that failed there.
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
        let earlier = self.unconfirmed.lock().get(&log).copied();
        let marks = partition.watermarks();
        if marks.serving && earlier.is_some_and(|(epoch, _)| epoch != marks.epoch) {
            return Err(ErrorKind::EarlierBatchRefused.because(format!(
                "an earlier batch for partition {} may not have been stored, and this one may not \
                 overtake it; send that one again first",
                log.partition
            )));
        }
        let appended = append(partition)?;
        self.unconfirmed.lock().insert(log, (appended.epoch, appended.end()));
        Ok(appended)
    }

    /// Takes note that the client is being told that its append up to `end` is stored.
    pub(crate) fn confirm(&self, log: LogId, epoch: u64, end: Offset) {
        let mut unconfirmed = self.unconfirmed.lock();
        if unconfirmed.get(&log) == Some(&(epoch, end)) {
            unconfirmed.remove(&log);
        }
    }
}
