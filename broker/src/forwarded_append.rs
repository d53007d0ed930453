//! Appending through a node that does not lead the partition.
//!
//! That node has checked the client's rights and the batches. It makes two calls to the leader. The first
//! returns once the batches are written, so the client's batches stay in order. The second waits for the commit.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture, ready};
use futures_util::{FutureExt, TryFutureExt};
use serde::{Deserialize, Serialize};
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{Error, ErrorKind, Missing, Offset, Result, Retry};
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
    batches: Vec<Bytes>,
    is_waived: bool,
    transaction: Option<TxnProducer>,
    /// The epoch of an earlier batch that is still unacknowledged, and that these must not overtake.
    earlier_epoch: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct AppendReply {
    appended: Vec<Appended>,
    /// Why the batch after those failed, if there was one.
    refusal: Option<Error>,
    leader: NodeId,
    /// The one commit that covers all of `appended`, unless there is nothing to wait for.
    commit: Option<AwaitCommit>,
}

impl AppendReply {
    fn add(&mut self, pending: PendingCommit<Appended>) -> Result<()> {
        if let Some(&CommitPoint { ref replica, end, epoch, durability, .. }) = pending.point()
            // A batch that is a retry has the offsets of its original, which may be lower.
            && self.commit.is_none_or(|it| (it.epoch, it.end) < (epoch, end))
        {
            self.commit = Some(AwaitCommit { log: replica.id, end, epoch, durability });
        }
        self.appended.push(pending.uncommitted()?);
        Ok(())
    }
}

impl Call for Append {
    const NAME: &str = "append";
    const IS_REPEATABLE: bool = false;
    type Reply = AppendReply;
}

#[derive(Clone, Copy, Serialize, Deserialize)]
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
        let (log, batches) = (topic.log(partition), [batch]);
        Box::pin(self.forward_appends(cluster, log, &batches, transaction, acknowledgement))
            .await
            .remove(0)
    }

    /// Has the leader of `log` append `batches` in order, with one call. Returns the outcomes of those that
    /// the leader has tried, which are at least one. The leader stops at the first that it refuses.
    pub(crate) async fn forward_appends(
        &self,
        cluster: &Arc<Cluster>,
        log: LogId,
        batches: &[Batch],
        transaction: Option<&TxnProducer>,
        Acknowledgement { is_waived, pipeline, .. }: Acknowledgement<'_>,
    ) -> Vec<Result<PendingCommit<Appended>>> {
        let mut append = Append {
            log,
            batches: batches.iter().map(Batch::to_bytes).collect(),
            is_waived,
            transaction: transaction.cloned(),
            earlier_epoch: pipeline.and_then(|it| it.epoch_of(log)),
        };
        let mut reply =
            cluster.on_leader(log, &append, || self.append_for_peer(append.clone())).await;
        // The lead may have been handed over while this call waited, with the earlier batches all committed.
        let is_refused =
            reply.as_ref().is_err_and(|it| it.kind() == ErrorKind::EarlierBatchRefused);
        if is_refused && pipeline.is_some_and(|it| it.epoch_of(log).is_none()) {
            append.earlier_epoch = None;
            reply = cluster.on_leader(log, &append, || self.append_for_peer(append.clone())).await;
        }
        let AppendReply { appended, mut refusal, leader, commit } = match reply {
            Ok(reply) => reply,
            Err(error) if error.retry() == Retry::MayDuplicate => {
                return batches.iter().map(|_| Err(error.clone())).collect();
            }
            Err(error) => return vec![Err(error)],
        };
        let committed = commit.map(|it| self.committed_on(cluster, leader, it, pipeline).shared());
        // A batch that has met a change of leader counts as not tried. It can go to the next leader once
        // those before it are committed.
        let has_met_handover =
            refusal.take_if(|it| it.missing() == Some(Missing::Leadership)).is_some();
        OptionFuture::from(committed.clone().filter(|_| has_met_handover)).await;
        let pending = appended.into_iter().map(|appended| match committed.clone() {
            Some(committed) => Ok(PendingCommit::remote(appended, committed.boxed())),
            None => Ok(PendingCommit::ready(Ok(appended))),
        });

        pending.chain(refusal.map(Err)).collect()
    }

    /// Starts waiting for a commit on `leader`, which may be this node.
    fn committed_on(
        &self,
        cluster: &Cluster,
        leader: NodeId,
        commit @ AwaitCommit { log, end, epoch, .. }: AwaitCommit,
        pipeline: Option<&Arc<Pipeline>>,
    ) -> BoxFuture<'static, Result<()>> {
        let pipeline = pipeline.cloned();
        pipeline.iter().for_each(|it| it.record(log, epoch, end));
        let answer = match leader == cluster.id {
            true => ready(self.commit_point(commit)).and_then(CommitPoint::reached).boxed(),
            false => cluster.call(leader, &commit),
        };
        async move {
            answer.await.map_err(|error| match error.kind() {
                ErrorKind::OutcomeUnknown => error,
                _ => ErrorKind::OutcomeUnknown
                    .because(format!("{error}, so a write may or may not be stored")),
            })?;
            pipeline.iter().for_each(|it| it.confirm(log, epoch, end));
            Ok(())
        }
        .boxed()
    }

    /// Fails if the first batch is refused.
    pub(crate) async fn append_for_peer(&self, call: Append) -> Result<AppendReply> {
        let Append { log, batches, is_waived, transaction, earlier_epoch } = call;
        let topic = self.partitions.topic_of(log)?;
        if let Some(producer) = &transaction {
            self.transactions.admit(producer, [log].into()).await?;
        }
        let pipeline = Arc::new(Pipeline::default());
        earlier_epoch.into_iter().for_each(|epoch| pipeline.record(log, epoch, Offset(0)));
        let acknowledgement =
            Acknowledgement { is_waived, is_alone: false, pipeline: Some(&pipeline) };
        let leader = self.cluster().expect("only a node has peers").id;
        let mut reply = AppendReply { appended: Vec::new(), refusal: None, leader, commit: None };
        for bytes in batches {
            let batch = Batch::parse(bytes)?;
            let outcome = self.partitions.append(&topic, log.partition, batch, acknowledgement);
            match outcome.await.map_err(|error| topic.refer_elsewhere(log.partition, error)) {
                Ok(pending) => reply.add(pending)?,
                Err(error) if reply.appended.is_empty() => return Err(error),
                Err(error) => return Ok(AppendReply { refusal: Some(error), ..reply }),
            }
        }
        Ok(reply)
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
