//! Draining, removing and balancing nodes, and moving partitions by hand. Only an admin may do these.

use std::sync::Arc;

use serde_json::json;
use tidelog_protocol::{ErrorKind, Result};
use tidelog_storage::log::LogId;

use super::Access;
use crate::cluster::{Cluster, Duty, MoveRequest, NodeId, Quorum, Reassignment};

/// Which replica an election makes the leader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Election {
    Preferred,
    /// The best one at hand for a partition that has no leader, even if that loses records.
    Unclean,
}

impl Access {
    fn cluster_to_run(&self) -> Result<&Arc<Cluster>> {
        self.require_admin()?;
        let alone =
            || ErrorKind::InvalidArgument.because("this is a broker on its own, and no cluster");
        self.screen(self.broker().cluster().ok_or_else(alone))
    }

    pub async fn set_duty(&self, node: NodeId, duty: Duty, dry_run: bool) -> Result<()> {
        let cluster = self.cluster_to_run()?;
        if dry_run {
            return self.screen(cluster.check_duty(node, duty));
        }
        let event = match duty {
            Duty::Full => "node.resume",
            Duty::Draining => "node.drain",
            Duty::Leaving => "node.remove",
        };
        self.audited(event, json!({ "node": node.0 }), cluster.set_duty(node, duty).await)
    }

    /// Has the cluster even out its copies and leaders, and returns the moves that this should take.
    pub async fn balance(&self, dry_run: bool) -> Result<Vec<MoveRequest>> {
        let moves = self.cluster_to_run()?.balance(dry_run).await;
        self.audited_unless(dry_run, "cluster.balance", json!({}), moves)
    }

    /// Begins to move each partition to its nodes, or calls its move off if it is given none. Each has its own
    /// outcome, which is false if there was no move to call off.
    pub async fn reassign(&self, wishes: Vec<Reassignment>) -> Result<Vec<Result<bool>>> {
        let (cluster, details) = (self.cluster_to_run()?, json!({ "partitions": wishes.len() }));
        self.audited("cluster.reassign", details, cluster.reassign(wishes).await)
    }

    /// Holds an election in each of these partitions that can have one, and waits a while for the results.
    pub async fn elect(&self, election: Election, logs: Vec<LogId>) -> Result<()> {
        let cluster = self.cluster_to_run()?;
        let details = json!({ "partitions": logs.len(), "unclean": election == Election::Unclean });
        let outcome = match election {
            Election::Preferred => cluster.prefer_leaders(logs).await,
            Election::Unclean => cluster.elect_uncleanly(logs).await,
        };
        self.audited("cluster.elect", details, outcome)
    }

    /// The nodes' agreement on the metadata, as the controller knows it.
    pub async fn quorum(&self) -> Result<Quorum> {
        self.screen(self.cluster_to_run()?.quorum_of_controller().await)
    }
}
