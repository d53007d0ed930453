//! Hands each request from a peer to the part of this node that answers it, once that part has started.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidelog_broker::cluster::{Call, Command, Consensus, Lane, Message, NodeId, refusal};
use tidelog_broker::threads;
use tidelog_protocol::{Error, ErrorKind, Missing, Result};
use uuid::Uuid;

use super::forming::{Agree, Forming, Hello, Join};
use super::frames::Envelope;
use super::raft::Raft;
use crate::net::Shared;

pub struct Router {
    pub forming: Forming,
    /// The cluster and this node's id, with its part in the agreement.
    pub raft: OnceLock<((Uuid, NodeId), Raft)>,
    pub shared: OnceLock<Shared>,
}

fn not_ready() -> Error {
    Missing::Leadership.because("the node at that address is starting, or is another node now")
}

impl Router {
    pub fn answer(
        self: Arc<Self>,
        Envelope { to, lane, name, version }: Envelope,
        body: Bytes,
    ) -> BoxFuture<'static, Bytes> {
        let (message, refuse) =
            (Message { name, version, body }, || std::future::ready(refusal(not_ready())).boxed());
        let Some(to) = to else { return self.answer_stranger(message).boxed() };
        let Some((_, raft)) = self.raft.get().filter(|(own, _)| *own == to) else {
            return refuse();
        };
        let message = match raft.answer(message) {
            Ok(reply) => return reply,
            Err(message) => message,
        };
        let Some(shared) = self.shared.get() else { return refuse() };
        let message = match crate::forwarded::answer(shared, message) {
            Ok(reply) => return reply,
            Err(message) => message,
        };
        let access_control = shared.access_control.clone();
        let reply = async move { access_control.answer_peer(message).await };
        // No number of clients' requests can hold up heartbeats and replication.
        match lane {
            Lane::Forwarding => threads::run_async(reply).boxed(),
            Lane::Control | Lane::Replication => threads::run_in_background(reply).boxed(),
        }
    }

    /// Answers a node that is still looking for its cluster.
    async fn answer_stranger(self: Arc<Self>, message: Message) -> Bytes {
        let metadata = self.raft.get().map(|(_, raft)| raft.metadata().get());
        match message.name.as_str() {
            Hello::NAME => {
                message.answer(|hello| self.forming.standing(hello, metadata).map(Ok)).await
            }
            Agree::NAME => message.answer(|agree| self.forming.agree(agree)).await,
            Join::NAME => message.answer(|join| self.add_node(join)).await,
            _ => refusal(not_ready()),
        }
    }

    async fn add_node(&self, Join { cluster, folder, peer, rack }: Join) -> Result<NodeId> {
        let (_, raft) =
            self.raft.get().filter(|((own, _), _)| *own == cluster).ok_or_else(not_ready)?;
        let outcome = raft.propose(Command::AddNode { folder, peer, rack }).await?;
        let applied = raft.metadata().wait_for(|it| it.version >= outcome.version);
        let metadata =
            tokio::time::timeout(Duration::from_secs(2), applied).await.map_err(|_| not_ready())?;
        let added = metadata.node_with_folder(folder).filter(|_| outcome.is_accepted);
        added
            .map(|(id, _)| id)
            .ok_or_else(|| ErrorKind::Unavailable.because("the node was not added"))
    }
}
