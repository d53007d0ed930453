//! Detects acknowledged records that the broker has lost in a crash.
//!
//! A power cut can cost an `async` topic its last records. The broker starts a new epoch after any
//! crash, and so does each new leader in a cluster. A new epoch alone is no loss. When an
//! acknowledgement has one, or a batch is out of sequence, the producer asks the broker where the
//! old epoch ends.

use std::collections::HashMap;

use tidelog_proto::v1;

use super::buffer::QueueId;
use crate::{Client, ErrorKind, Isolation, Offset, Position, Result};

#[derive(Debug, Default)]
pub(super) struct LossDetector(HashMap<QueueId, Acknowledged>);

/// How far a partition has been acknowledged.
#[derive(Debug)]
struct Acknowledged {
    topic_id: String,
    epoch: u64,
    end: Offset,
}

impl LossDetector {
    /// Records the answer to `request`, and fails if earlier records of its partition are lost.
    pub async fn check(
        &mut self,
        client: &Client,
        queue: QueueId,
        request: &v1::ProduceRequest,
        answer: &Result<v1::Appended>,
    ) -> Result<()> {
        let v1::ProduceRequest { topic, topic_id, .. } = request;
        let old = match answer {
            Ok(v1::Appended { base_offset, count, epoch, .. }) => {
                let end = Offset(*base_offset) + u64::from(*count);
                let new = Acknowledged { topic_id: topic_id.clone(), epoch: *epoch, end };
                self.0.insert(queue, new).filter(|old| old.epoch != *epoch)
            }
            Err(error) if error.kind() == ErrorKind::OutOfSequence => self.0.remove(&queue),
            Err(_) => None,
        };
        let Some(old) = old.filter(|old| old.topic_id == *topic_id) else { return Ok(()) };

        let partition = queue.partition;
        let position = v1::Position { epoch: old.epoch, ..Position::Offset(old.end).into() };
        let (admin, partitions) = (client.admin(), [partition]);
        let found = admin.resolve(topic, &partitions, position, Isolation::Uncommitted).await;
        let found = found.map_err(|cause| {
            ErrorKind::OutcomeUnknown.because(format!(
                "the broker has crashed, and whether partition {partition} of topic {topic:?} kept \
                 every acknowledged record is unknown: {cause}"
            ))
        })?;
        match found.first() {
            Some(kept) if kept.offset < old.end => Err(ErrorKind::RecordsLost.because(format!(
                "the broker crashed before syncing partition {partition} of topic {topic:?}, and \
                 lost the records acknowledged at offsets {} to {}; to prevent this, use \
                 durability=sync and acks=all",
                kept.offset,
                old.end.0 - 1
            ))),
            _ => Ok(()),
        }
    }
}
