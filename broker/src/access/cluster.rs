//! What a listener needs in a cluster: where the nodes and the coordinators are, and a way to have another
//! node act for its caller.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_protocol::Result;
use tidelog_storage::log::LogId;

use super::login::{Login, LoginMethod};
use super::{Access, AccessControl, Origin};
use crate::cluster::{Call, Cluster, Message, Metadata, NodeId, Quorum};
use crate::meters::Figures;
use crate::partitions::{GetTopicFigures, Topic, TopicFigures};

/// The cluster as this node knows it at one moment.
pub struct ClusterView {
    /// This node.
    pub node: NodeId,
    pub metadata: Arc<Metadata>,
    pub is_cut_off: bool,
    cluster: Arc<Cluster>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coordinator {
    Groups,
    Transactions,
    Queues,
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
            Coordinator::Queues => LogId::QUEUES,
        }
    }
}

impl ClusterView {
    /// The node that runs a coordinator, if one does.
    pub fn coordinator(&self, which: Coordinator) -> Option<NodeId> {
        self.metadata.partition(which.log())?.leader
    }

    pub fn quorum(&self) -> Quorum {
        self.cluster.quorum()
    }

    /// How many logs have too few copies in sync. That counts the coordinators' logs too, and the metadata
    /// while it lacks a voter.
    pub fn under_replicated(&self) -> usize {
        self.metadata.topics.under_replicated().len()
            + usize::from(self.metadata.lacks_voter(&self.quorum().voters))
    }
}

impl AccessControl {
    /// The cluster, unless this is a broker on its own. This does not block.
    pub fn cluster(&self) -> Option<ClusterView> {
        let cluster = self.broker.cluster()?;
        let (metadata, is_cut_off) = (cluster.metadata(), cluster.check_in_touch().is_err());
        Some(ClusterView { node: cluster.id, metadata, is_cut_off, cluster: cluster.clone() })
    }

    /// Waits until this node is cut off from its cluster, or until it no longer is. A broker on its own waits
    /// for ever.
    pub async fn wait_until_cut_off(&self, is_cut_off: bool) {
        match self.broker.cluster() {
            Some(cluster) => cluster.wait_until_cut_off(is_cut_off).await,
            None => std::future::pending().await,
        }
    }

    /// Whether this node's copies have been in sync since it started. This does not block.
    pub fn has_caught_up(&self) -> bool {
        self.broker.cluster().is_none_or(|cluster| cluster.has_caught_up())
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

    /// The figures of each node that is up. This does not block.
    pub fn node_figures(&self) -> BTreeMap<NodeId, Figures> {
        let (cluster, own) = (self.broker().cluster(), self.broker().history.figures());
        let mut all = cluster.map(|it| it.figures_of_others()).unwrap_or_default();
        all.insert(cluster.map_or(NodeId::FIRST, |it| it.id), own);
        all
    }

    /// The figures of one topic or of all, by id. They are only for topics that the caller has been given.
    pub async fn topic_figures(&self, only: Option<&Topic>) -> BTreeMap<uuid::Uuid, TopicFigures> {
        self.broker().partitions.topic_figures(GetTopicFigures(only.map(|it| it.def.id))).await
    }

    /// Waits for a moment if a node seems to have just failed, so that the leaders are known afterwards.
    pub async fn wait_for_failover(&self) {
        if let Some(cluster) = self.broker().cluster() {
            cluster.wait_for_verdict().await;
        }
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
