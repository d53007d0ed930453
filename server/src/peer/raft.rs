//! Agreement on the metadata, by one Raft group. Its leader is the cluster's controller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::alias::LogIdOf;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::raft::TransferLeaderRequest;
use openraft::{BasicNode, ChangeMembers, Config, Instant, RaftMetrics, Snapshot, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tidelog_broker::cluster::{
    Call, Command, Consensus, Lane, Message, Metadata, NodeId, Outcome, Quorum, Watch,
};
use tidelog_protocol::{Error, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::raft_network::{AppendEntries, InstallSnapshot, Network, TransferLeader, Vote};
use super::state_machine::StateMachine;
use super::store::{Store, Types};

const HEARTBEAT_MS: u64 = 100;
/// A silent controller is replaced after the longest of these, and then a random one of them more.
const ELECTION_MS: (u64, u64) = (500, 900);
/// How long each voter in turn has to get elected, once the controller is known to be gone.
const CANDIDATE_TURN: Duration = Duration::from_millis(60);
const ENTRIES_PER_SNAPSHOT: u64 = 1000;
const MEMBERSHIP_PAUSE: Duration = Duration::from_millis(200);

/// Asks the controller to apply a command.
#[derive(Serialize, Deserialize)]
pub struct Propose(Command);

impl Call for Propose {
    const NAME: &str = "propose";
    const LANE: Lane = Lane::Control;
    const IS_REPEATABLE: bool = false;
    const TIMEOUT: Duration = Duration::from_secs(2);
    type Reply = Outcome;
}

#[derive(Clone)]
pub struct Raft {
    id: NodeId,
    raft: openraft::Raft<Types, StateMachine>,
    network: Network,
    published: Arc<Watch<Arc<Metadata>>>,
    runtime: Handle,
    /// Held while this node is trying to replace a controller that is gone.
    campaign: Arc<tokio::sync::Mutex<()>>,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    ErrorKind::OutcomeUnknown.because(format!("the cluster could not agree: {cause}"))
}

fn no_controller() -> Error {
    ErrorKind::Unavailable
        .because("the cluster has no controller, which takes a majority of its nodes")
}

impl Raft {
    pub async fn start(id: NodeId, store: Store, network: Network) -> Result<Raft> {
        let config = Config {
            heartbeat_interval: HEARTBEAT_MS,
            election_timeout_min: ELECTION_MS.0,
            election_timeout_max: ELECTION_MS.1,
            install_snapshot_timeout: InstallSnapshot::TIMEOUT.as_millis() as u64,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
            max_in_snapshot_log_to_keep: ENTRIES_PER_SNAPSHOT / 10,
            enable_pre_vote: Some(true),
            // A controller that restarts would stand at once, without a pre-vote, and depose its successor.
            enable_leader_restore: Some(false),
            // A folder that was copied while its node ran cannot always be told from the real one.
            allow_log_reversion: Some(true),
            ..Config::default()
        };
        let machine = StateMachine::load(store.clone()).map_err(failed)?;
        let (published, config) =
            (machine.published.clone(), Arc::new(config.validate().map_err(failed)?));
        let raft = openraft::Raft::new(id, config, network.clone(), store, machine)
            .await
            .map_err(failed)?;
        Ok(Raft {
            id,
            raft,
            network,
            published,
            runtime: Handle::current(),
            campaign: Arc::default(),
        })
    }

    /// Makes this node a group of one, unless it has been part of a group before.
    pub async fn initialize(&self, peer: &str) -> Result<()> {
        if !self.raft.is_initialized().await.map_err(failed)? {
            self.raft
                .initialize(BTreeMap::from([(self.id, BasicNode::new(peer))]))
                .await
                .map_err(failed)?;
        }
        Ok(())
    }

    fn look<T>(&self, look: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        look(&self.raft.metrics().borrow_watched())
    }

    /// Answers one of Raft's own calls, or gives any other message back.
    pub fn answer(&self, message: Message) -> Result<BoxFuture<'static, Bytes>, Message> {
        let (this, raft) = (self.clone(), self.raft.clone());
        Ok(match message.name.as_str() {
            AppendEntries::NAME => message
                .answer(async move |AppendEntries(it)| {
                    Ok(raft.append_entries(it).await.map_err(failed)?.map_err(Into::into))
                })
                .boxed(),
            Vote::NAME => message
                .answer(async move |Vote { request, is_pre_vote }| match is_pre_vote {
                    true => raft.pre_vote(request).await.map_err(failed),
                    false => raft.vote(request).await.map_err(failed),
                })
                .boxed(),
            InstallSnapshot::NAME => message
                .answer(async move |InstallSnapshot { vote, meta, metadata }| {
                    raft.install_full_snapshot(vote, Snapshot { meta, snapshot: metadata })
                        .await
                        .map_err(failed)
                })
                .boxed(),
            TransferLeader::NAME => message
                .answer(async move |TransferLeader(it)| {
                    raft.handle_transfer_leader(it).await.map_err(failed)
                })
                .boxed(),
            Propose::NAME => {
                message.answer(async move |Propose(command)| this.write(command).await).boxed()
            }
            _ => return Err(message),
        })
    }

    async fn write(&self, command: Command) -> Result<Outcome> {
        // A command that was appended without a majority could take effect long after it was given up.
        if !self.is_controller() {
            return Err(no_controller());
        }
        match timeout(Propose::TIMEOUT, self.raft.client_write(command)).await {
            Ok(Ok(written)) => Ok(written.data),
            Ok(Err(RaftError::APIError(ClientWriteError::ForwardToLeader(_)))) => {
                Err(no_controller())
            }
            Ok(Err(error)) => Err(failed(error)),
            Err(_) => Err(failed("no majority has answered in time")),
        }
    }

    async fn send_to_controller(self, command: Command) -> Result<Outcome> {
        let controller = self.look(|metrics| {
            let id = metrics.current_leader?;
            Some((id, metrics.membership_config.get_node(&id)?.addr.clone()))
        });
        let (id, address) = controller.ok_or_else(no_controller)?;
        if id == self.id {
            return self.write(command).await;
        }
        let to = Some((self.network.cluster, id));
        self.network.connections.call(&address, to, &Propose(command)).await
    }

    /// Keeps Raft's members equal to the metadata's nodes, whenever this node is the controller. Returns
    /// only if Raft has stopped, which a failure of its file causes.
    pub async fn manage_members(self) -> Error {
        loop {
            if let Err(fatal) = self.look(|metrics| metrics.running_state.clone()) {
                return failed(fatal);
            }
            if !self.published.get().is_fit(self.id) && self.published.get().is_up(self.id) {
                self.hand_over(Metadata::is_fit).await;
            }
            match self.next_change().filter(|_| self.is_controller()) {
                Some(change) => {
                    tracing::debug!(?change, "changing the metadata's members");
                    let changed =
                        timeout(Propose::TIMEOUT, self.raft.change_membership(change, true)).await;
                    if !matches!(changed, Ok(Ok(_))) {
                        sleep(MEMBERSHIP_PAUSE).await;
                    }
                }
                None => {
                    let version = self.published.get().version;
                    let _ = timeout(
                        MEMBERSHIP_PAUSE,
                        self.published.wait_for(|it| it.version > version),
                    )
                    .await;
                }
            }
        }
    }

    /// A node learns the metadata before it gets a vote.
    fn next_change(&self) -> Option<ChangeMembers<NodeId, BasicNode>> {
        let (metadata, members) =
            (self.published.get(), self.look(|it| it.membership_config.clone()));
        // Metadata that is still being replayed would lack the newest nodes.
        let is_replayed = self.look(|it| it.last_applied.map(|id| id.index) == it.last_log_index);
        if metadata.id.is_nil() || !is_replayed {
            return None;
        }
        let is_node = |id: &NodeId| metadata.nodes.contains_key(id);
        let new = metadata.nodes.iter().filter(|(id, _)| members.get_node(id).is_none());
        let new = BTreeMap::from_iter(new.map(|(id, node)| (*id, BasicNode::new(&node.peer))));
        if !new.is_empty() {
            return Some(ChangeMembers::AddNodes(new));
        }
        let voters = BTreeSet::from_iter(members.voter_ids());
        let wanted = metadata.next_voters(&voters);
        if wanted != voters || members.get_joint_config().len() > 1 {
            return Some(ChangeMembers::ReplaceAllVoters(wanted));
        }
        let replaced =
            BTreeSet::from_iter(members.nodes().map(|(id, _)| *id).filter(|id| !is_node(id)));
        (!replaced.is_empty()).then_some(ChangeMembers::RemoveNodes(replaced))
    }

    /// Stands for election without waiting out the lease of the controller `gone`. That is safe because
    /// nothing here relies on Raft's leases. The voters take turns, so that they do not split the vote.
    async fn replace_controller(self, gone: NodeId) {
        let Ok(_only_one) = self.campaign.try_lock() else { return };
        let (vote, voters) = self.look(|it| {
            (it.vote, Vec::from_iter(it.membership_config.voter_ids().filter(|id| *id != gone)))
        });
        // These fail only if Raft has stopped, which `manage_members` reports.
        let _ =
            self.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, gone, None)).await;
        for candidate in voters.iter().cycle().take(3 * voters.len()) {
            if self.look(|it| it.vote != vote) {
                return;
            }
            if *candidate == self.id {
                let _ = self.raft.trigger().elect(true).await;
            }
            sleep(CANDIDATE_TURN).await;
        }
    }

    /// Passes the controller's job, if this node has it, to another voter that `is_suitable`.
    async fn hand_over(&self, is_suitable: fn(&Metadata, NodeId) -> bool) {
        let metadata = self.published.get();
        let successor = self.look(|it| {
            it.membership_config
                .voter_ids()
                .find(|id| *id != self.id && is_suitable(&metadata, *id))
        });
        if let Some(successor) = successor.filter(|_| self.is_controller()) {
            // If this fails, the others hold an election once they stop hearing from this node.
            let _ = self.raft.trigger().transfer_leader(successor).await;
            let wait = self.raft.wait(Some(Duration::from_millis(ELECTION_MS.0)));
            let _ = wait.current_leader(successor, "handing over").await;
        }
    }

    pub async fn stop(&self) {
        self.hand_over(Metadata::is_up).await;
        let _ = self.raft.shutdown().await;
    }
}

impl Consensus for Raft {
    fn metadata(&self) -> &Watch<Arc<Metadata>> {
        &self.published
    }

    fn propose(&self, command: Command) -> BoxFuture<'static, Result<Outcome>> {
        let proposed = self.runtime.spawn(self.clone().send_to_controller(command));
        proposed.map(|outcome| outcome.unwrap_or_else(|stopped| Err(failed(stopped)))).boxed()
    }

    fn is_controller(&self) -> bool {
        self.look(|metrics| {
            let is_alone = metrics.membership_config.voter_ids().eq([self.id]);
            let confirmed = metrics.last_quorum_acked.map(|at| at.into_inner().elapsed());
            metrics.state.is_leader()
                && (is_alone
                    || confirmed.is_some_and(|ago| ago < Duration::from_millis(ELECTION_MS.1)))
        })
    }

    fn quorum(&self) -> Quorum {
        let count = |last: Option<LogIdOf<Types>>| last.map_or(0, |it| it.index + 1);
        self.look(|metrics| Quorum {
            controller: metrics.current_leader,
            term: metrics.current_term,
            committed: count(metrics.last_applied),
            voters: metrics.membership_config.voter_ids().collect(),
            log_ends: metrics
                .replication
                .iter()
                .flatten()
                .map(|(id, it)| (*id, count(*it)))
                .collect(),
        })
    }

    fn notice_gone(&self, node: NodeId) {
        if self.look(|metrics| metrics.current_leader == Some(node)) {
            self.runtime.spawn(self.clone().replace_controller(node));
        }
    }
}
