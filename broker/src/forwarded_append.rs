//! Appending through a node that does not lead the partition.
//!
//! That node has checked the client's rights and the batch. It makes two calls to the leader. The first
//! returns once the batch is written, so the client's batches stay in order. The second waits for the commit.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{ErrorKind, Missing, Offset, Result};
use tidelog_storage::log::LogId;
use tidelog_storage::partition::{Appended, Watermarks};

use crate::broker::Broker;
use crate::cluster::{Call, Cluster, NodeId};
use crate::commit::{CommitPoint, Durability, PendingCommit, wait_for};
use crate::partitions::{Acknowledgement, Topic};
use crate::pipeline::Pipeline;
use crate::transactions::TxnProducer;

const HANDOVER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub struct Append {
    log: LogId,
    batch: Bytes,
    is_waived: bool,
    transaction: Option<TxnProducer>,
    /// The epoch of an earlier batch that is still unacknowledged, and that this one must not overtake.
    earlier_epoch: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct AppendReply {
    appended: Appended,
    leader: NodeId,
    /// What the client has to wait for, if anything.
    durability: Option<Durability>,
}

impl Call for Append {
    const NAME: &str = "append";
    const IS_REPEATABLE: bool = false;
    type Reply = AppendReply;
}

#[derive(Serialize, Deserialize)]
pub struct AwaitCommit {
    log: LogId,
    end: Offset,
    epoch: u64,
    durability: Durability,
}

impl Call for AwaitCommit {
    const NAME: &str = "await-commit";
    type Reply = ();
}

impl Broker {
    /// Has the partition's leader append a batch that has been validated. If that is this node, and it is
    /// about to give up the lead, the batch waits for its successor.
    pub(crate) async fn append_on_leader(
        &self,
        cluster: &Arc<Cluster>,
        topic: &Topic,
        partition: u32,
        batch: Batch,
        transaction: Option<&TxnProducer>,
        acknowledgement: Acknowledgement<'_>,
    ) -> Result<PendingCommit<Appended>> {
        if !topic.is_remote(partition) {
            let appended = self.partitions.append(topic, partition, batch.clone(), acknowledgement);
            match appended.await.map_err(|error| topic.refer_elsewhere(partition, error)) {
                Err(error) if error.missing() == Some(Missing::Leadership) => {}
                outcome => return outcome,
            }
            // The client's earlier batches are acknowledged meanwhile, so this one will not overtake them.
            let has_handed_over = |marks: &Watermarks| (!marks.is_handing_over).then_some(());
            cluster
                .within(HANDOVER_PATIENCE, wait_for(topic.replica(partition)?, has_handed_over))
                .await;
        }
        Box::pin(self.forward_append(
            cluster,
            topic.log(partition),
            batch,
            transaction,
            acknowledgement,
        ))
        .await
    }

    async fn forward_append(
        &self,
        cluster: &Arc<Cluster>,
        log: LogId,
        batch: Batch,
        transaction: Option<&TxnProducer>,
        Acknowledgement { is_waived, pipeline, .. }: Acknowledgement<'_>,
    ) -> Result<PendingCommit<Appended>> {
        let (transaction, earlier_epoch) =
            (transaction.cloned(), pipeline.and_then(|it| it.epoch_of(log)));
        let mut append =
            Append { log, batch: batch.to_bytes(), is_waived, transaction, earlier_epoch };
        let mut reply =
            cluster.on_leader(log, &append, || self.append_for_peer(append.clone())).await;
        // The lead may have been handed over while this batch waited, with the earlier ones all committed.
        let is_refused =
            reply.as_ref().is_err_and(|it| it.kind() == ErrorKind::EarlierBatchRefused);
        if is_refused && pipeline.is_some_and(|it| it.epoch_of(log).is_none()) {
            append.earlier_epoch = None;
            reply = cluster.on_leader(log, &append, || self.append_for_peer(append.clone())).await;
        }
        let reply = reply?;
        let AppendReply { appended, leader, durability: Some(durability) } = reply else {
            return Ok(PendingCommit::ready(Ok(reply.appended)));
        };
        let (end, epoch, pipeline) = (appended.end(), appended.epoch, pipeline.cloned());
        pipeline.iter().for_each(|it| it.record(log, epoch, end));
        if leader == cluster.id {
            let point = self.commit_point(AwaitCommit { log, end, epoch, durability })?;
            return Ok(PendingCommit::new(Ok(appended), Some(CommitPoint { pipeline, ..point })));
        }
        let answer = cluster.call(leader, &AwaitCommit { log, end, epoch, durability });
        let committed = async move {
            answer.await.map_err(|error| match error.kind() {
                ErrorKind::OutcomeUnknown => error,
                _ => ErrorKind::OutcomeUnknown
                    .because(format!("{error}, so a write may or may not be stored")),
            })?;
            pipeline.iter().for_each(|it| it.confirm(log, epoch, end));
            Ok(())
        };
        Ok(PendingCommit::remote(appended, committed.boxed()))
    }

    pub(crate) async fn append_for_peer(&self, call: Append) -> Result<AppendReply> {
        let Append { log, batch, is_waived, transaction, earlier_epoch } = call;
        let topic = self.partitions.topic_of(log)?;
        if let Some(producer) = &transaction {
            self.transactions.admit(producer, [log].into()).await?;
        }
        let pipeline = Arc::new(Pipeline::default());
        earlier_epoch.into_iter().for_each(|epoch| pipeline.record(log, epoch, Offset(0)));
        let acknowledgement =
            Acknowledgement { is_waived, is_alone: false, pipeline: Some(&pipeline) };
        let pending = self
            .partitions
            .append(&topic, log.partition, Batch::parse(batch)?, acknowledgement)
            .await
            .map_err(|error| topic.refer_elsewhere(log.partition, error))?;
        let durability = pending.point().map(|point| point.durability);
        let leader = self.cluster().expect("only a node has peers").id;
        Ok(AppendReply { appended: pending.uncommitted()?, leader, durability })
    }

    pub(crate) async fn await_commit(&self, call: AwaitCommit) -> Result<()> {
        self.commit_point(call)?.reached().await
    }

    fn commit_point(
        &self,
        AwaitCommit { log, end, epoch, durability }: AwaitCommit,
    ) -> Result<CommitPoint> {
        let topic = self.partitions.topic_of(log)?;
        Ok(CommitPoint {
            durability,
            ..CommitPoint::durable(topic.replica(log.partition)?, end, epoch)
        })
    }
}
