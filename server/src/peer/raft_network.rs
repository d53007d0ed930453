//! Raft's messages, as calls between nodes.

use std::sync::Arc;
use std::time::Duration;

use openraft::alias::{SnapshotMetaOf, VoteOf};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, OptionalSend, RaftNetworkFactory, RaftNetworkV2};
use serde::{Deserialize, Serialize};
use tidelog_broker::cluster::{Call, Lane, Metadata, NodeId};
use uuid::Uuid;

use super::connections::Connections;
use super::state_machine::MetadataSnapshot;
use super::store::Types;

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct AppendEntries(pub AppendEntriesRequest<Types>);

impl Call for AppendEntries {
    const NAME: &str = "raft-append";
    const LANE: Lane = Lane::Control;
    const TIMEOUT: Duration = TIMEOUT;
    type Reply = StreamAppendResult<Types>;
}

#[derive(Serialize, Deserialize)]
pub struct Vote {
    pub request: VoteRequest<Types>,
    /// Whether the candidate only asks if it would win, so that a node which cannot disturbs nobody.
    pub is_pre_vote: bool,
}

impl Call for Vote {
    const NAME: &str = "raft-vote";
    const LANE: Lane = Lane::Control;
    const TIMEOUT: Duration = TIMEOUT;
    type Reply = VoteResponse<Types>;
}

#[derive(Serialize, Deserialize)]
pub struct InstallSnapshot {
    pub vote: VoteOf<Types>,
    pub meta: SnapshotMetaOf<Types>,
    pub metadata: Arc<Metadata>,
}

impl Call for InstallSnapshot {
    const NAME: &str = "raft-snapshot";
    const LANE: Lane = Lane::Replication;
    type Reply = SnapshotResponse<Types>;
}

#[derive(Serialize, Deserialize)]
pub struct TransferLeader(pub TransferLeaderRequest<Types>);

impl Call for TransferLeader {
    const NAME: &str = "raft-transfer";
    const LANE: Lane = Lane::Control;
    const TIMEOUT: Duration = TIMEOUT;
    type Reply = TransferLeaderResponse<Types>;
}

#[derive(Clone)]
pub struct Network {
    pub connections: Arc<Connections>,
    pub cluster: Uuid,
}

/// The way to one other node.
pub struct Route {
    network: Network,
    node: NodeId,
    address: String,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Route;

    async fn new_client(&mut self, target: NodeId, node: &BasicNode) -> Route {
        Route { network: self.clone(), node: target, address: node.addr.clone() }
    }
}

impl Route {
    async fn call<C: Call>(&self, call: C) -> Result<C::Reply, Unreachable<Types>> {
        let to = Some((self.network.cluster, self.node));
        self.network
            .connections
            .call(&self.address, to, &call)
            .await
            .map_err(|error| Unreachable::new(&error))
    }
}

impl RaftNetworkV2<Types> for Route {
    type SnapshotData = Arc<Metadata>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self.call(AppendEntries(request)).await?.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Vote { request, is_pre_vote: false }).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Vote { request, is_pre_vote: true }).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: MetadataSnapshot,
        cancel: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            reply = self.call(InstallSnapshot { vote, meta: snapshot.meta, metadata: snapshot.snapshot }) => Ok(reply?),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.call(TransferLeader(request)).await?)
    }

    /// A node that returns is soon tried again, since it cannot serve until it has the metadata.
    fn backoff(&self) -> Option<openraft::network::Backoff> {
        Some(openraft::network::Backoff::new(std::iter::repeat(Duration::from_millis(100))))
    }
}
