//! Finds out whether acknowledged records have survived a crash of the broker.
//!
//! A power cut can cost an `async` topic its last records. The broker starts a new epoch after any
//! crash, so an acknowledgement from a new epoch is the moment to ask what is left of the old. So is
//! a batch that turns out to be out of sequence.

use std::collections::HashMap;

use tidelog_proto::v1;

use super::buffer::QueueId;
use crate::{Client, ErrorKind, Isolation, Offset, Position, Result};

#[derive(Debug, Default)]
pub(super) struct Survival(HashMap<QueueId, Mark>);

/// How far a partition has been acknowledged.
#[derive(Debug)]
struct Mark {
    topic_id: String,
    epoch: u64,
    end: Offset,
}

impl Survival {
    /// Notes the answer to `request`, and fails if earlier records of its partition are gone.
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
                let new = Mark { topic_id: topic_id.clone(), epoch: *epoch, end };
                self.0.insert(queue, new).filter(|old| old.epoch != *epoch)
            }
            Err(error) if error.kind() == ErrorKind::OutOfSequence => self.0.remove(&queue),
            Err(_) => None,
        };
        let Some(old) = old.filter(|old| old.topic_id == *topic_id) else { return Ok(()) };

        let partition = queue.partition;
        let position = v1::Position { epoch: old.epoch, ..Position::Offset(old.end).into() };
        let found = client
            .admin()
            .resolve(topic, &[partition], position, Isolation::Uncommitted)
            .await
            .map_err(|cause| {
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
