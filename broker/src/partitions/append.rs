//! Appending a client's batch to its partition, and asking for the sync that will commit it.

use std::sync::Arc;

use tidelog_protocol::batch::Batch;
use tidelog_protocol::{Error, ErrorKind, Result};
use tidelog_storage::folder::{Replica, SyncUrgency, WritePermit, WriteWindow};
use tidelog_storage::partition::{Appended, Partition};

use super::{Partitions, Topic};
use crate::commit::{CommitPoint, Durability, PendingCommit, sync_segments};
use crate::pipeline::Pipeline;

/// How a producer waits for the answer to a batch.
#[derive(Clone, Copy, Default)]
pub struct Acknowledgement<'a> {
    /// Whether the producer has asked for no promise, as with `acks=0`.
    pub is_waived: bool,
    /// Whether no other batch has arrived with this one, so that its thread has time for a short sync.
    pub is_alone: bool,
    /// The stream or connection whose earlier batches this one must not overtake.
    pub pipeline: Option<&'a Arc<Pipeline>>,
}

impl Partitions {
    /// Writes a batch that has been [validated](Partitions::validate). The result is pending until the
    /// batch is as durable as its topic promises. A batch in a transaction is always synced first.
    pub async fn append(
        &self,
        topic: &Topic,
        partition: u32,
        mut batch: Batch,
        acknowledgement: Acknowledgement<'_>,
    ) -> Result<PendingCommit<Appended>> {
        let replica = topic.replica(partition)?;
        let bytes = batch.header.batch_len() as u64;
        let permit = match self.storage.write_window_for(replica, bytes) {
            Some(window) => Some(Box::pin(self.wait_for_window(window, bytes)).await),
            None => None,
        };
        self.storage.space.claim(bytes)?;
        let is_transactional = batch.header.is_transactional();
        let is_awaited = !acknowledgement.is_waived || is_transactional;
        let (urgency, durability) = match topic.def.settings.sync || is_transactional {
            false => (SyncUrgency::Later, Durability::Written),
            true if acknowledgement.is_alone && is_awaited => {
                (SyncUrgency::Inline, Durability::Durable)
            }
            true => (SyncUrgency::Soon, Durability::Durable),
        };
        // A failure makes a client send a batch again only if it waits for a sync, or for other nodes.
        let pipeline = acknowledgement
            .pipeline
            .filter(|_| is_awaited && (urgency != SyncUrgency::Later || self.cluster.is_some()));

        let mut append = |partition: &mut Partition| {
            let appended =
                partition.append(&mut batch, self.now(), self.settings.limits.producers)?;
            if !is_awaited {
                partition.flush()?;
            }
            Ok(appended)
        };
        let (appended, marks) = replica.with_partition(|partition| {
            let appended = match pipeline {
                Some(pipeline) => pipeline.append(replica.id, partition, append),
                None => append(partition),
            };
            (appended, partition.watermarks())
        });
        let appended = match appended {
            Ok(appended) => appended,
            Err(error) => {
                // Other writers must not wait for the window while the cluster is asked.
                drop(permit);
                return Err(Box::pin(self.confirm_refusal(replica, marks.epoch, error)).await);
            }
        };
        let point = |durability| CommitPoint {
            durability,
            pipeline: pipeline.cloned(),
            ..CommitPoint::durable(replica, appended.end(), appended.epoch)
        };

        if let Some(permit) = permit {
            self.storage.sync_and_release(replica, permit);
        }
        if self.storage.is_behind() {
            self.wait_for_disk(replica).await;
            point(Durability::Durable).reached().await?;
            return Ok(PendingCommit::ready(Ok(appended)));
        }
        self.storage.request_sync(replica, urgency);
        let is_committed = urgency == SyncUrgency::Later
            && self.cluster.is_none()
            && marks.high_watermark >= appended.end();
        let point = (is_awaited && !is_committed).then(|| point(durability));
        Ok(PendingCommit::new(Ok(appended), point))
    }

    /// A leader that has been replaced lacks the producer's latest batches, and would take a good one for a
    /// mistake. A producer cannot go on after such a refusal, so a node first makes sure that it still leads.
    async fn confirm_refusal(&self, replica: &Replica, epoch: u64, refusal: Error) -> Error {
        use ErrorKind::{OutOfSequence, ProducerFenced, WrongTransactionState};
        match (&self.cluster, refusal.kind()) {
            (Some(cluster), OutOfSequence | ProducerFenced | WrongTransactionState) => {
                cluster.confirm_epoch(replica.id, epoch).await.err().unwrap_or(refusal)
            }
            _ => refusal,
        }
    }

    /// Holds back a heavy writer until the disk has room for it beside the light ones.
    async fn wait_for_window(&self, window: &Arc<WriteWindow>, bytes: u64) -> WritePermit {
        let began = self.env().clock.elapsed();
        let _turn = self.heavy_writers.lock().await;
        let permit = window.acquire(bytes).await;
        self.meters.disk_waits.add(self.env().clock.elapsed() - began);
        permit
    }

    /// Holds back a producer that outruns the disk, which slows it down to the disk's pace.
    async fn wait_for_disk(&self, replica: &Arc<Replica>) {
        let began = self.env().clock.elapsed();
        // The caller learns of a failure from the watermarks, as an unknown outcome.
        let _ = sync_segments(&self.storage, std::slice::from_ref(replica)).await;
        self.meters.disk_waits.add(self.env().clock.elapsed() - began);
    }
}
