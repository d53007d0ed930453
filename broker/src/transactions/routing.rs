//! Getting the coordinator's requests to the node that leads each log of a transaction.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tidelog_protocol::{Missing, Offset, Result};
use tidelog_replication::Metadata;
use tidelog_storage::log::LogId;
use tidelog_storage::partition::TransactionRequest;

use super::participant::{Participants, WriteMarker};
use crate::cluster::Call;
use crate::commit::PendingCommit;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Request {
    /// With the producer's epoch.
    Admit(TransactionRequest, i16),
    Fence(TransactionRequest),
    WriteMarker(WriteMarker),
}

impl Request {
    /// Fails if the coordinator that has made the request has been replaced. It may still run, since a node
    /// whose disk is full cannot give up its role. Its request could then name a leader epoch that began after
    /// its successor's, and a leader that has yet to hear from the successor would take it.
    fn check_sender(self, metadata: &Metadata) -> Result<()> {
        let (Request::Admit(request, _)
        | Request::Fence(request)
        | Request::WriteMarker(WriteMarker { request, .. })) = self;
        if metadata
            .partition(LogId::TRANSACTIONS)
            .is_some_and(|it| it.epoch > request.coordinator_epoch)
        {
            return Err(
                Missing::Leadership.because("this node is no longer the transaction coordinator")
            );
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct ToParticipant {
    log: LogId,
    request: Request,
}

impl Call for ToParticipant {
    const NAME: &str = "to-participant";
    /// A fence tells where the log ended.
    type Reply = Option<Offset>;
}

pub type Answer = BoxFuture<'static, Result<Option<Offset>>>;

impl Participants {
    /// Sends `request` at once, whether or not the answer is waited for. It is made for one leader epoch,
    /// so after a failure the coordinator makes a new one.
    pub fn send(&self, log: LogId, request: Request) -> Answer {
        let call = ToParticipant { log, request };
        let exists = log.is_internal() || self.partitions.replica(log).is_some();
        let Some(cluster) = self.partitions.cluster.as_ref().filter(|_| exists) else {
            return self.receive(call);
        };
        let leader =
            request.check_sender(&cluster.metadata()).and_then(|()| cluster.leader_of(log));
        match leader {
            Ok(leader) if leader == cluster.id => self.receive(call),
            Ok(leader) => cluster.call(leader, &call),
            Err(error) => std::future::ready(Err(error)).boxed(),
        }
    }

    pub fn receive(&self, ToParticipant { log, request }: ToParticipant) -> Answer {
        let answer =
            PendingCommit::ready(self.check_leading(log, request)).and_then(|()| match request {
                Request::Admit(request, epoch) => {
                    PendingCommit::ready(self.admit(log, request, epoch).map(|()| None))
                }
                Request::Fence(request) => self.fence(log, request),
                Request::WriteMarker(marker) => self.write_marker(log, marker).map(|()| None),
            });
        answer.committed().boxed()
    }

    /// A leader that is not established may lack a batch which a later leader has. It would then find the
    /// transaction not to be open, write no marker, and leave it open for ever.
    fn check_leading(&self, log: LogId, request: Request) -> Result<()> {
        let replica =
            self.partitions.cluster.as_ref().and_then(|_| self.partitions.storage.replica(log));
        let Some(replica) = replica else { return Ok(()) };
        replica.with_partition_in_background(|partition| match request {
            Request::Admit(..) => partition.check_leading(),
            Request::Fence(_) => partition.check_established(),
            Request::WriteMarker(marker) => {
                marker.request.for_epoch(partition.watermarks().epoch)?;
                partition.check_established()
            }
        })
    }
}

/// Waits for all of these, and returns the first failure.
pub async fn all_answered(all: Vec<Answer>) -> Result<()> {
    let mut outcome = Ok(());
    for answer in all {
        outcome = outcome.and(answer.await.map(drop));
    }
    outcome
}
