//! What a listener needs in a cluster: where the nodes and the coordinators are, and a way to have another
//! node act for its caller.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_protocol::Result;
use tidelog_storage::log::LogId;

use super::login::{Login, LoginMethod};
use super::{Access, AccessControl, Origin};
use crate::cluster::{Call, MAX_VOTERS, Message, Metadata, NodeId};

/// The cluster as this node knows it at one moment.
pub struct ClusterView {
    /// This node.
    pub node: NodeId,
    pub metadata: Arc<Metadata>,
    pub is_cut_off: bool,
    voters: usize,
}

#[derive(Default)]
pub struct ClusterCounts {
    /// How many partitions each node leads.
    pub leaders: BTreeMap<NodeId, u64>,
    /// How many partitions each node has a copy of.
    pub replicas: BTreeMap<NodeId, u64>,
    /// This counts the coordinators' logs too, and the metadata while it lacks a voter.
    pub under_replicated: u64,
    pub leaderless: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coordinator {
    Groups,
    Transactions,
}

/// Who has made a request that one node passes on to another. The other checks the rights again.
#[derive(Clone, Serialize, Deserialize)]
pub struct ForwardedCaller {
    origin: Origin,
    login: Option<(Arc<str>, LoginMethod)>,
}

impl Coordinator {
    fn log(self) -> LogId {
        match self {
            Coordinator::Groups => LogId::BOOKMARKS,
            Coordinator::Transactions => LogId::TRANSACTIONS,
        }
    }
}

impl ClusterView {
    /// The node that runs a coordinator, if one does.
    pub fn coordinator(&self, which: Coordinator) -> Option<NodeId> {
        self.metadata.partition(which.log())?.leader
    }

    pub fn counts(&self) -> ClusterCounts {
        let lacks_voter = self.voters < self.metadata.nodes.len().min(MAX_VOTERS);
        let mut counts =
            ClusterCounts { under_replicated: lacks_voter.into(), ..ClusterCounts::default() };
        for (log, state) in self.metadata.logs() {
            counts.under_replicated += u64::from(state.in_sync.len() < state.replicas.len());
            counts.leaderless += u64::from(state.leader.is_none());
            if !log.is_internal() {
                state.leader.iter().for_each(|node| *counts.leaders.entry(*node).or_default() += 1);
                state
                    .replicas
                    .iter()
                    .for_each(|node| *counts.replicas.entry(*node).or_default() += 1);
            }
        }
        counts
    }
}

impl AccessControl {
    /// The cluster, unless this is a broker on its own. This does not block.
    pub fn cluster(&self) -> Option<ClusterView> {
        let cluster = self.broker.cluster()?;
        let (is_cut_off, voters) = (cluster.check_in_touch().is_err(), cluster.voters());
        Some(ClusterView { node: cluster.id, metadata: cluster.metadata(), is_cut_off, voters })
    }

    /// The access of a caller whose request another node has passed on.
    pub fn for_peer(
        self: &Arc<Self>,
        ForwardedCaller { origin, login }: ForwardedCaller,
    ) -> Access {
        let login = login.map(|(user, method)| Login {
            buckets: self.quotas.of(&user),
            user,
            method,
            session_end: None,
        });
        self.stranger(origin).with_login(login)
    }

    /// Waits until this node acts on the metadata that the sender of `message` did.
    pub async fn catch_up_with(&self, message: &Message) -> Result<()> {
        self.broker.cluster().expect("only a node has peers").catch_up(message.version).await
    }
}

impl Access {
    pub fn cluster(&self) -> Option<ClusterView> {
        self.control().cluster()
    }

    /// Fails on a node that has lost touch with the majority of its cluster. This does not block.
    pub fn check_in_touch(&self) -> Result<()> {
        self.broker().cluster().map_or(Ok(()), |cluster| cluster.check_in_touch())
    }

    /// The id of the cluster, which a broker on its own has too.
    pub async fn cluster_id(&self) -> Result<uuid::Uuid> {
        self.screen(self.broker().cluster_id().await)
    }

    pub fn forwarded(&self) -> ForwardedCaller {
        let login = self.0.login.as_ref().map(|it| (it.user.clone(), it.method.clone()));
        ForwardedCaller { origin: self.0.origin, login }
    }

    /// Whether requests for a coordinator can be answered here. This does not block.
    pub fn has_coordinator(&self, which: Coordinator) -> bool {
        self.broker().cluster().is_none_or(|cluster| {
            let replica = self.broker().partitions.storage.replica(which.log());
            replica.is_some_and(|it| it.watermarks().is_established)
                && cluster.leader_of(which.log()) == Ok(cluster.id)
        })
    }

    /// Makes `call` on the node that runs a coordinator, and waits out a change of that node. Returns
    /// `None`, and makes no call, once that is this node.
    pub async fn on_coordinator<C: Call<Reply = Option<T>>, T>(
        &self,
        which: Coordinator,
        call: &C,
    ) -> Result<Option<T>> {
        let Some(cluster) = self.broker().cluster() else { return Ok(None) };
        let here = || std::future::ready(self.check_coordinator(which).map(|()| None));
        self.screen(cluster.on_leader(which.log(), call, here).await)
    }

    /// Fails unless requests for a coordinator can be answered here. This does not block.
    pub fn check_coordinator(&self, which: Coordinator) -> Result<()> {
        match self.has_coordinator(which) {
            true => Ok(()),
            false => Err(tidelog_protocol::Missing::Leadership
                .because("the coordinator is on another node, or is just starting")),
        }
    }
}
