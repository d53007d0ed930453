//! What an operator can ask of the controller. Each call returns once the wish is recorded, and the
//! controller then carries it out by itself.

use std::sync::Arc;
use std::time::Duration;

use tidelog_protocol::{ErrorKind, Missing, Result};
use tidelog_replication::{Command, Duty, Metadata, MoveRequest, NodeId, Objection};
use tidelog_storage::log::LogId;

use super::{Cluster, GetQuorum, Quorum, list_nodes};

const ELECTION_PATIENCE: Duration = Duration::from_secs(5);

/// A partition, with the nodes that it is to be on.
pub type Reassignment = (LogId, Option<Vec<NodeId>>);

impl Cluster {
    /// The metadata with all that was agreed before this call.
    pub(crate) async fn latest_metadata(&self) -> Result<Arc<Metadata>> {
        self.propose(Command::Barrier).await.map(|_| self.metadata())
    }

    pub(crate) async fn set_duty(&self, node: NodeId, duty: Duty) -> Result<()> {
        let seen = self.latest_metadata().await?.version;
        if self.propose(Command::SetDuty { node, duty, seen }).await?.is_accepted {
            self.spread().await;
            return Ok(());
        }
        let changed =
            || ErrorKind::Unavailable.because("the cluster has changed meanwhile; try again");
        Err(self.check_duty(node, duty).err().unwrap_or_else(changed))
    }

    pub(crate) fn check_duty(&self, node: NodeId, duty: Duty) -> Result<()> {
        let metadata = self.metadata();
        let Err(objection) = metadata.check_duty(node, duty) else { return Ok(()) };
        let why = match objection {
            Objection::NoSuchNode => {
                let nodes = list_nodes(metadata.nodes.keys());
                return Err(ErrorKind::InvalidArgument
                    .because(format!("there is no node {node}; the cluster has {nodes}")));
            }
            Objection::Majority { serving, needed } => format!(
                "the cluster needs {needed} other nodes that are up and not draining, and has {serving}; \
                 start, resume or add one first"
            ),
            Objection::LastCopy(log) => format!(
                "it is down, and has the only complete copy of {}; start it, or delete that topic",
                self.name_of(log)
            ),
            Objection::TooFewNodes { log, copies } => format!(
                "{} asks for {copies} copies, and fewer nodes would be left; add a node first, or lower the \
                 number with `tidelog topic alter NAME -r N`",
                self.name_of(log)
            ),
        };
        let verb = if duty == Duty::Leaving { "remove" } else { "drain" };
        Err(ErrorKind::InvalidArgument.because(format!("cannot {verb} node {node}: {why}")))
    }

    /// Has the copies and the leaders evened out, and returns the moves that this is expected to take.
    pub(crate) async fn balance(&self, dry_run: bool) -> Result<Vec<MoveRequest>> {
        let metadata = self.latest_metadata().await?;
        if let Some(node) = metadata.absent_node() {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "cannot balance the cluster while node {node} is down, or its disk is failing or slow; mend it, or \
                 remove it"
            )));
        }
        let moves = metadata.plan_moves(true, usize::MAX);
        if !dry_run {
            self.propose(Command::BeginBalancing).await?;
            self.spread().await;
        }
        Ok(moves)
    }

    /// Begins these moves. A partition without nodes has its move called off, which is a move back. Each has
    /// its own outcome, which is false if there was no move to call off.
    pub(crate) async fn reassign(&self, wishes: Vec<Reassignment>) -> Result<Vec<Result<bool>>> {
        let metadata = self.latest_metadata().await?;
        let changed =
            || Missing::Leadership.because("the partition has changed meanwhile; try again");
        let plan = |(log, to): Reassignment| {
            let state = metadata.partition(log).ok_or_else(changed)?;
            let Some(to) = to.or_else(|| Some(state.moving.as_ref()?.from.clone())) else {
                return Ok(None);
            };
            check_destination(&metadata, &to)?;
            Ok(Some(MoveRequest { log, from: state.destination().to_vec(), to }))
        };
        let plans = Vec::from_iter(wishes.into_iter().map(plan));
        self.propose(Command::Move(plans.iter().flatten().flatten().cloned().collect())).await?;
        self.spread().await;
        let now = self.metadata();
        let outcome = |plan: Result<Option<MoveRequest>>| match plan? {
            None => Ok(false),
            Some(it) if now.partition(it.log).is_some_and(|state| state.destination() == it.to) => {
                Ok(true)
            }
            Some(_) => Err(changed()),
        };
        Ok(plans.into_iter().map(outcome).collect())
    }

    /// Hands these partitions to their preferred leaders, as far as those can lead.
    pub(crate) async fn prefer_leaders(&self, logs: Vec<LogId>) -> Result<()> {
        self.propose(Command::PreferLeaders(logs.clone())).await?;
        let is_done = |it: &Arc<Metadata>| {
            logs.iter().filter_map(|log| it.partition(*log)).all(|it| it.successor.is_none())
        };
        self.within(ELECTION_PATIENCE, self.current.wait_for(is_done)).await;
        self.spread().await;
        Ok(())
    }

    /// Gives those of `logs` that have no leader the best one at hand, even if that loses records.
    pub(crate) async fn elect_uncleanly(&self, logs: Vec<LogId>) -> Result<()> {
        let (metadata, mut awaited) = (self.latest_metadata().await?, Vec::new());
        for log in logs {
            let Some(state) = metadata.partition(log).filter(|it| it.leader.is_none()) else {
                continue;
            };
            if state.replicas.iter().any(|it| state.is_live(*it, &metadata.nodes)) {
                tracing::warn!("electing a leader of {} that may lack records", self.name_of(log));
                self.propose(Command::ElectUnclean { log, epoch: state.epoch }).await?;
                awaited.push(log);
            }
        }
        let is_done = |it: &Arc<Metadata>| {
            awaited.iter().filter_map(|log| it.partition(*log)).all(|it| it.leader.is_some())
        };
        self.within(ELECTION_PATIENCE, self.current.wait_for(is_done)).await;
        self.spread().await;
        Ok(())
    }

    /// The agreement as the controller knows it.
    pub(crate) async fn quorum_of_controller(&self) -> Result<Quorum> {
        let own = self.quorum();
        match own.controller {
            Some(controller) if controller == self.id => Ok(own),
            Some(controller) => self.call(controller, &GetQuorum {}).await,
            None => Err(Missing::Leadership.because("the cluster has no controller")),
        }
    }
}

fn check_destination(metadata: &Metadata, to: &[NodeId]) -> Result<()> {
    let staying = Vec::from_iter(metadata.staying());
    let is_twice = |(place, node): &(usize, &NodeId)| to[..*place].contains(node);
    let why = if let Some(unknown) = to.iter().find(|node| !staying.contains(node)) {
        format!(
            "node {unknown} is leaving or does not exist; copies can be on {}",
            list_nodes(&staying)
        )
    } else if let Some((_, twice)) = to.iter().enumerate().find(is_twice) {
        format!("node {twice} is named twice")
    } else if to.is_empty() {
        "a partition needs at least one copy".to_owned()
    } else {
        return Ok(());
    };
    Err(ErrorKind::InvalidArgument.because(why))
}
