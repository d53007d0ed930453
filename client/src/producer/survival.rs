//! Finds out whether acknowledged records have survived a crash of the broker.
//!
//! A power cut can cost an `async` topic its last records. The broker starts a new epoch after any
//! crash, so the first acknowledgement from a new epoch is the moment to ask what is left of the old.

use std::collections::HashMap;

use tidelog_proto::v1;

use super::buffer::QueueId;
use crate::{Client, ErrorKind, Offset, Position, Result};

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
    /// Notes that `request` was stored, and fails if earlier records of its partition are gone.
    pub async fn check(
        &mut self,
        client: &Client,
        queue: QueueId,
        request: v1::ProduceRequest,
        appended: &v1::Appended,
    ) -> Result<()> {
        let v1::ProduceRequest { topic, topic_id, .. } = request;
        let end = Offset(appended.base_offset) + u64::from(appended.count);
        let new = Mark { topic_id, epoch: appended.epoch, end };
        let old = self.0.remove(&queue);
        let old = old.filter(|old| old.epoch != new.epoch && old.topic_id == new.topic_id);
        self.0.insert(queue, new);
        let Some(old) = old else { return Ok(()) };

        let partition = queue.partition;
        let position = v1::Position { epoch: old.epoch, ..Position::Offset(old.end).into() };
        let found =
            client.admin().resolve(&topic, &[partition], position).await.map_err(|cause| {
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
