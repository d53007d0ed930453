//! Heartbeats. Every node sends them to every other, so a new controller knows at once who is missing.
//!
//! No committed record depends on these timers. They only decide how soon a failure is noticed.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_protocol::{Missing, Result};
use tidelog_replication::{Command, Metadata, Node, NodeId, NodeState};

use super::call::{Call, decode};
use super::messages::{Ping, Pong};
use super::platform::{Message, SendError};
use super::watch::Watch;
use super::{Cluster, Link};
use crate::running_clock::RunningClock;

const PING_INTERVAL: Duration = Duration::from_millis(150);
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
/// A node that has not answered for this long is down.
const NODE_TIMEOUT: Duration = Duration::from_millis(1500);
/// A node that has not been sure of the metadata for this long is *cut off*. It then takes no writes and
/// honours no login, since it would not learn that it has been replaced, or that a right has ended.
const LEASE: Duration = Duration::from_secs(4);
/// How often leaders are handed back to their preferred nodes, and how many each time.
const PREFER_INTERVAL: Duration = Duration::from_secs(10);
const PREFERRED_AT_ONCE: usize = 100;

/// What the heartbeats have shown of another node.
#[derive(Clone, Copy)]
pub struct Contact {
    /// When it last answered, in running time.
    heard_at: Duration,
    /// The incarnation that answered the last heartbeat, if that was answered.
    incarnation: Option<u64>,
    /// Whether nothing listens at its address.
    is_gone: bool,
}

impl Contact {
    pub fn new(now: Duration) -> Contact {
        Contact { heard_at: now, incarnation: None, is_gone: false }
    }
}

pub struct Lease {
    /// A time at which the controller knew of nothing that this node has not carried out.
    renewed_at: Mutex<Duration>,
    is_cut_off: Watch<bool>,
    /// A node that has been paused itself must not take the others for silent.
    clock: Mutex<RunningClock>,
}

impl Lease {
    pub fn new(now: Duration) -> Lease {
        Lease {
            renewed_at: Mutex::new(now),
            is_cut_off: Watch::new(false),
            clock: Mutex::default(),
        }
    }
}

impl Cluster {
    pub(super) fn running_time(&self) -> Duration {
        self.lease.clock.lock().read(self.elapsed())
    }

    /// Fails if this node is cut off from the majority.
    pub fn check_in_touch(&self) -> Result<()> {
        if self.elapsed().saturating_sub(*self.lease.renewed_at.lock()) <= LEASE {
            return Ok(());
        }
        let links = self.links.read();
        let silent = links.iter().filter(|(_, link)| link.contact.lock().incarnation.is_none());
        let silent = super::list_nodes(silent.map(|(id, _)| id));
        Err(Missing::Replicas.because(format!(
            "node {} has lost touch with the majority of its cluster: it cannot reach {silent}",
            self.id
        )))
    }

    /// Waits until the node is cut off, or until it no longer is.
    pub(crate) async fn wait_until_cut_off(&self, is_cut_off: bool) {
        self.lease.is_cut_off.wait_for(|it| *it == is_cut_off).await;
    }

    /// Renews the lease as of `asked_at`, once this node acts on the controller's `latest` version.
    async fn renew_lease(&self, asked_at: Duration, latest: u64) {
        if self
            .within(PING_INTERVAL, self.current.wait_for(|it| it.version >= latest))
            .await
            .is_some()
        {
            let mut renewed_at = self.lease.renewed_at.lock();
            *renewed_at = asked_at.max(*renewed_at);
        }
    }

    pub(crate) fn answer_ping(&self) -> Pong {
        let latest_version =
            self.consensus.is_controller().then(|| self.consensus.metadata().get().version);
        Pong { incarnation: self.incarnation, latest_version }
    }

    pub(super) async fn ping(self: Arc<Self>, node: NodeId, link: Arc<Link>) {
        loop {
            let asked_at = self.elapsed();
            let reply = self.send(node, Ping::LANE, Message::of(&Ping {}, 0), Ping::TIMEOUT).await;
            let is_gone = reply == Err(SendError::Refused);
            let pong = reply.ok().and_then(|reply| decode::<Result<Pong>>(&reply).ok()?.ok());
            let before = *link.contact.lock();
            let heard_at = if pong.is_some() { self.running_time() } else { before.heard_at };
            let incarnation = pong.as_ref().map(|pong| pong.incarnation);
            *link.contact.lock() = Contact { heard_at, incarnation, is_gone };
            if is_gone {
                self.consensus.notice_gone(node);
            }
            if let Some(latest) = pong.and_then(|pong| pong.latest_version) {
                self.renew_lease(asked_at, latest).await;
            }
            // A connection that has just broken is tried again at once, to learn whether the node is gone.
            if incarnation.is_some() || before.incarnation.is_none() {
                self.platform.sleep(PING_INTERVAL).await;
            }
        }
    }

    /// Notices when this node is cut off, and does the controller's work while it is the controller.
    pub(super) async fn watch_nodes(self: Arc<Self>) {
        let (mut preferred_at, mut was_controller) = (self.running_time(), false);
        loop {
            let (asked_at, now) = (self.elapsed(), self.running_time());
            let latest = self.answer_ping().latest_version;
            match (std::mem::replace(&mut was_controller, latest.is_some()), latest) {
                (false, Some(_)) => tracing::info!("this node is now the controller"),
                (true, None) => tracing::info!("this node is no longer the controller"),
                _ => {}
            }
            if let Some(latest) = latest {
                self.renew_lease(asked_at, latest).await;
                let metadata = self.consensus.metadata().get();
                let mut commands = self.node_changes(&metadata, now);
                if !commands.is_empty() {
                    preferred_at = now;
                } else if now > preferred_at + PREFER_INTERVAL {
                    preferred_at = now;
                    commands.extend(leaders_to_return(&metadata));
                }
                for command in commands {
                    // The next round asks again for whatever is still needed.
                    let _ = self.consensus.propose(command).await;
                }
            }
            self.notice_lease();
            self.platform.sleep(WATCH_INTERVAL).await;
        }
    }

    fn notice_lease(&self) {
        let cut_off = self.check_in_touch().err();
        if cut_off.is_some() != self.lease.is_cut_off.get() {
            match &cut_off {
                Some(why) => tracing::error!("{why}"),
                None => tracing::info!("back in touch with the cluster"),
            }
            self.lease.is_cut_off.set(cut_off.is_some());
            self.replicas.read().keys().for_each(|log| self.unsettled.add(*log));
        }
    }

    fn node_changes(&self, metadata: &Metadata, now: Duration) -> Vec<Command> {
        let change = |(&node, &Node { incarnation, state, .. }): (&NodeId, &Node)| {
            let contact = match node == self.id {
                true => Contact { incarnation: Some(self.incarnation), ..Contact::new(now) },
                false => *self.links.read().get(&node)?.contact.lock(),
            };
            let is_silent = contact.is_gone || now.saturating_sub(contact.heard_at) > NODE_TIMEOUT;
            let state = match state {
                NodeState::Up if is_silent => NodeState::Down,
                NodeState::Down if !is_silent && contact.incarnation == Some(incarnation) => {
                    NodeState::Up
                }
                _ => return None,
            };
            tracing::info!(%node, ?state, "the controller changes a node's state");
            Some(Command::SetNodeState { node, incarnation, state })
        };
        metadata.nodes.iter().filter_map(change).collect()
    }
}

/// The coordinators stay where they are, since moving one makes all its clients look for it again.
fn leaders_to_return(metadata: &Metadata) -> Option<Command> {
    let displaced = metadata.logs().filter(|(log, state)| {
        let preferred = state.replicas[0];
        !log.is_internal() && state.leader != Some(preferred) && state.in_sync.contains(&preferred)
    });
    let logs = Vec::from_iter(displaced.map(|(log, _)| log).take(PREFERRED_AT_ONCE));
    (!logs.is_empty()).then_some(Command::PreferLeaders(logs))
}
