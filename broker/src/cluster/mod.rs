//! This node's part in a cluster: replicating its logs, and reaching the other nodes.
//!
//! The controller's decisions arrive as new versions of the [`Metadata`]. The broker carries each out, and
//! only then makes it the *current* one, by which requests are routed.
//!
//! | Module     | Job                                                                      |
//! |------------|--------------------------------------------------------------------------|
//! | `roles`    | Gives each replica its role, and tells the controller how it is doing    |
//! | `leader`   | Decides what each follower is sent, and moves the high watermark         |
//! | `push`     | Sends that, in one message for many logs                                 |
//! | `follower` | Stores a leader's entries, and reports how far they are durable          |
//! | `liveness` | Heartbeats, and what the controller does about a node that misses them   |
//! | `upkeep`   | The controller's slower work: moving copies, and returning leaders       |
//! | `admin`    | What an operator can ask of the controller                               |
//! | `cleanup`  | Empties the copies that are damaged, or have moved away                  |
//! | `throttle` | Keeps the copies that are catching up from crowding out the clients      |
//! | `call`     | Requests between nodes                                                   |
//! | `platform` | The network and the agreement that all of these are given                |
//!
//! No partition has a task or a timer of its own. Each other node has four tasks here, and each of them
//! serves all partitions.

mod admin;
mod call;
mod cleanup;
mod follower;
mod leader;
mod liveness;
mod messages;
mod platform;
mod push;
mod roles;
mod throttle;
mod upkeep;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use event_listener::Event;
use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use tidelog_config::ClusterSettings;
use tidelog_protocol::{Error, ErrorKind, Missing, Result};
use tidelog_replication::Registration;
pub use tidelog_replication::{
    Addresses, Command, Duty, Founding, Load, Metadata, MoveRequest, Node, NodeId, NodeState,
    Outcome, PROTOCOLS, PartitionState, Release, Run,
};
use tidelog_storage::folder::{ChangedLogs, Storage};
use tidelog_storage::log::LogId;

pub use admin::Reassignment;
pub use call::{Call, decode, encode, refusal};
pub(crate) use messages::{CatchUp, GetQuorum, Ping, Push, Report};
#[cfg(test)]
pub(crate) use messages::{PushBody, PushPart, SourceVersion};
pub use platform::{Consensus, Lane, Member, Message, Platform, Quorum, SendError};
pub use watch::Watch;

use liveness::{Contact, Lease};
use push::{Outbox, Pusher, Traffic};
use roles::LocalReplica;
use throttle::Throttle;

/// How long a change waits for a controller. An election takes less.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(5);
const HANDOVER_PATIENCE: Duration = Duration::from_secs(4);
/// How long a node stays up once it has handed over, so that busy clients move before it goes. If one reply
/// both moves a partition and drops its node, librdkafka forgets the new leader for up to a second.
const HANDOVER_LINGER: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Locks are taken in this order: `assigned`, a replica's own state, and then the storage's.
pub struct Cluster {
    pub id: NodeId,
    incarnation: u64,
    storage: Arc<Storage>,
    platform: Arc<dyn Platform>,
    consensus: Arc<dyn Consensus>,
    /// The latest metadata that has been carried out.
    current: Arc<Watch<Arc<Metadata>>>,
    /// The metadata from which the replicas have their roles. It is held while they are reviewed.
    assigned: Mutex<Arc<Metadata>>,
    replicas: RwLock<BTreeMap<LogId, Arc<LocalReplica>>>,
    /// The replicas that may need attention.
    unsettled: Arc<ChangedLogs>,
    links: RwLock<BTreeMap<NodeId, Arc<Link>>>,
    /// Told whenever another node fails to answer a heartbeat.
    missed_pings: Event,
    lease: Lease,
    settings: ClusterSettings,
    throttle: Throttle,
    /// Whether this node's copies have all been in sync at some time since it started.
    has_caught_up: AtomicBool,
}

/// What this node has to do with one other.
struct Link {
    outbox: Outbox,
    /// The logs that the other node leads, and that have become durable here.
    to_report: Arc<ChangedLogs>,
    contact: Mutex<Contact>,
}

impl Cluster {
    /// Registers this run of the node, however long that takes. Returns `None` if the cluster refuses,
    /// as it does when the data folder is an old copy.
    pub(crate) async fn register(
        member: Member,
        settings: &ClusterSettings,
        storage: &Arc<Storage>,
    ) -> Option<Arc<Cluster>> {
        let Member { id, run, addresses, release, platform, consensus } = member;
        let (rack, was_clean) = (settings.rack.clone(), storage.was_clean);
        let register = Command::Register(Box::new(Registration {
            node: id,
            run,
            rack,
            addresses,
            release,
            was_clean,
        }));
        let outcome = loop {
            match consensus.propose(register.clone()).await {
                Ok(outcome) => break outcome,
                Err(_) => platform.sleep(RETRY_PAUSE).await,
            }
        };
        let metadata = consensus.metadata().wait_for(|it| it.version >= outcome.version).await;
        if !outcome.is_accepted {
            return None;
        }
        Some(Arc::new(Cluster {
            id,
            incarnation: metadata.nodes.get(&id).filter(|node| node.run == run)?.incarnation,
            lease: Lease::new(storage.store.env.clock.elapsed()),
            storage: storage.clone(),
            platform,
            consensus,
            current: Arc::default(),
            assigned: Mutex::default(),
            replicas: RwLock::default(),
            unsettled: Arc::default(),
            links: RwLock::default(),
            missed_pings: Event::new(),
            settings: settings.clone(),
            throttle: Throttle::new(settings.move_rate),
            has_caught_up: AtomicBool::new(false),
        }))
    }

    /// Starts the tasks that belong to no other node.
    pub(crate) fn start(self: &Arc<Self>) {
        self.spawn(self.clone().review_replicas());
        self.spawn(self.clone().watch_nodes());
        self.spawn(self.clone().keep_up());
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.platform.spawn(task.boxed());
    }

    pub(crate) async fn sleep(&self, time: Duration) {
        self.platform.sleep(time).await;
    }

    pub fn metadata(&self) -> Arc<Metadata> {
        self.current.get()
    }

    pub fn quorum(&self) -> Quorum {
        self.consensus.quorum()
    }

    /// Waits for metadata that has not been carried out yet.
    pub(crate) async fn next_metadata(&self) -> Arc<Metadata> {
        let current = self.metadata().version;
        self.consensus.metadata().wait_for(|it| it.version > current).await
    }

    /// Makes `metadata` the current one. Every log that it names has to be open.
    pub(crate) fn advance(self: &Arc<Self>, metadata: Arc<Metadata>) {
        let mut added = Vec::new();
        for &id in metadata.nodes.keys().filter(|id| **id != self.id) {
            self.links.write().entry(id).or_insert_with(|| {
                let contact = Mutex::new(Contact::new(self.running_time()));
                let link = Arc::new(Link {
                    outbox: Outbox::default(),
                    to_report: Arc::default(),
                    contact,
                });
                added.push((id, link.clone()));
                link
            });
        }
        self.assign_roles(&metadata);
        self.current.set(metadata.clone());
        // Until now, a review could still have been looking for a node of the old metadata.
        self.links.write().retain(|id, _| metadata.nodes.contains_key(id));
        self.redeem_lease();
        for (id, link) in added {
            for traffic in [Traffic::InSync, Traffic::CatchingUp] {
                self.spawn_for(id, Pusher::new(self.clone(), id, link.clone(), traffic).run());
            }
            self.spawn_for(id, self.clone().report_to(id, link.clone()));
            self.spawn_for(id, self.clone().ping(id, link));
        }
    }

    /// Runs `task` for as long as `node` is part of the cluster.
    fn spawn_for(&self, node: NodeId, task: impl Future<Output = ()> + Send + 'static) {
        let current = self.current.clone();
        self.spawn(async move {
            tokio::select! {
                biased;
                _ = current.wait_for(|it| !it.nodes.contains_key(&node)) => {}
                () = task => {}
            }
        });
    }

    /// Waits until the controller has let this node serve.
    pub async fn wait_until_up(&self) {
        self.current.wait_for(|it| it.is_up(self.id)).await;
    }

    /// Has the cluster apply a command that is safe to repeat, and waits until this node acts on it.
    pub(crate) async fn propose(&self, command: Command) -> Result<Outcome> {
        let (deadline, mut is_in_doubt) = (self.elapsed() + CONTROLLER_PATIENCE, false);
        let in_doubt = |why: Error| {
            ErrorKind::OutcomeUnknown
                .because(format!("the change may or may not have been made: {why}"))
        };
        let error = loop {
            if let Err(error) = self.check_in_touch() {
                break error;
            }
            match self.consensus.propose(command.clone()).await {
                Ok(outcome) => {
                    return self
                        .catch_up(outcome.version)
                        .await
                        .map(|()| outcome)
                        .map_err(in_doubt);
                }
                Err(error) => {
                    is_in_doubt |= error.kind() != ErrorKind::Unavailable;
                    if self.elapsed() >= deadline {
                        break error;
                    }
                }
            }
            self.platform.sleep(RETRY_PAUSE).await;
        };
        Err(if is_in_doubt { in_doubt(error) } else { error })
    }

    /// Fails unless the controller confirms that `log` is still in the leader epoch `epoch`.
    pub(crate) async fn confirm_epoch(&self, log: LogId, epoch: u64) -> Result<()> {
        let is_current = self.propose(Command::Barrier).await.is_ok();
        match self.metadata().partition(log) {
            Some(state) if is_current && state.epoch == epoch => Ok(()),
            _ => Err(Missing::Leadership
                .because(format!("node {} may no longer lead the {log} log", self.id))),
        }
    }

    /// Waits until the other nodes that are up act on the current metadata too, so that a client can go
    /// on with any of them. A node that does not answer soon is not waited for.
    pub(crate) async fn spread(&self) {
        join_all(Vec::from_iter(self.others_up().map(|id| self.call(id, &CatchUp {})))).await;
    }

    pub(crate) fn others_up(&self) -> impl Iterator<Item = NodeId> + use<> {
        let metadata = self.metadata();
        let others = metadata.nodes.keys().filter(|id| **id != self.id && metadata.is_up(**id));
        Vec::from_iter(others.copied()).into_iter()
    }

    /// Gives up leading, before a clean stop. If no controller answers soon, the others have to notice.
    pub async fn hand_over(&self) {
        let (node, incarnation) = (self.id, self.incarnation);
        let enter = |state| self.propose(Command::SetNodeState { node, incarnation, state });
        let has_handed_over = |metadata: &Arc<Metadata>| {
            let mut hosted =
                metadata.topics.hosted_by(node).filter_map(|log| metadata.partition(log));
            !hosted.any(|state| state.leader == Some(node) && state.successor.is_some())
        };
        let stop = async {
            enter(NodeState::Stopping).await?;
            self.within(HANDOVER_PATIENCE / 2, self.current.wait_for(has_handed_over)).await;
            self.sleep(HANDOVER_LINGER).await;
            enter(NodeState::Stopped).await?;
            self.spread().await;
            Result::<()>::Ok(())
        };
        // A node that has been removed leads nothing, and nobody would answer it.
        if self.metadata().nodes.contains_key(&node) {
            self.within(HANDOVER_PATIENCE, stop).await;
        }
    }

    /// Returns `None` if `work` takes longer than `time`.
    pub(crate) async fn within<T>(
        &self,
        time: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            value = work => Some(value),
            () = self.platform.sleep(time) => None,
        }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.storage.store.env.clock.elapsed()
    }
}

/// Names nodes in a message, as in "nodes 2 and 3".
fn list_nodes<'a>(nodes: impl IntoIterator<Item = &'a NodeId>) -> String {
    match &Vec::from_iter(nodes.into_iter().map(NodeId::to_string))[..] {
        [] => "no node".to_owned(),
        [only] => format!("node {only}"),
        [others @ .., last] => format!("nodes {} and {last}", others.join(", ")),
    }
}
