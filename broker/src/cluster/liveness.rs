//! Heartbeats. Every node sends them to every other, so a new controller knows at once who is missing.
//!
//! No committed record depends on these timers. They only decide how soon a failure is noticed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_protocol::{Missing, Result};
use tidelog_replication::{Command, Metadata, Node, NodeId, NodeState};
use tidelog_storage::folder::DiskTrouble;

use super::call::{Call, decode};
use super::messages::{Ping, Pong};
use super::platform::{Message, SendError};
use super::watch::Watch;
use super::{Cluster, Link};
use crate::meters::Figures;
use crate::running_clock::RunningClock;

const PING_INTERVAL: Duration = Duration::from_millis(150);
/// How often the nodes' states are reviewed while any node is missing, and how often otherwise.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
const CALM_WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// A node that has not answered for this long is down.
const NODE_TIMEOUT: Duration = Duration::from_millis(1500);
/// A node that has not been sure of the metadata for this long is *cut off*. It then takes no writes and
/// honours no login, since it would not learn that it has been replaced, or that a right has ended.
const LEASE: Duration = Duration::from_secs(4);
/// How long after its last answer a node that has failed to answer is expected to be found down.
const VERDICT_PATIENCE: Duration = Duration::from_millis(750);

/// What the heartbeats have shown of another node.
#[derive(Clone, Copy)]
pub struct Contact {
    /// When it last answered, in running time.
    pub heard_at: Duration,
    /// The incarnation that answered the last heartbeat, if that was answered.
    incarnation: Option<u64>,
    /// Whether nothing listens at its address.
    is_gone: bool,
    trouble: Option<DiskTrouble>,
    /// What it last said of itself.
    figures: Option<Figures>,
}

impl Contact {
    pub fn new(now: Duration) -> Contact {
        Contact { heard_at: now, incarnation: None, is_gone: false, trouble: None, figures: None }
    }
}

pub struct Lease {
    /// A time at which the controller knew of nothing that this node has not carried out.
    renewed_at: Mutex<Duration>,
    /// A later such time, with the version that has to be carried out first.
    promised: Mutex<Option<(Duration, u64)>>,
    is_cut_off: Watch<bool>,
    /// A node that has been paused itself must not take the others for silent.
    clock: Mutex<RunningClock>,
}

impl Lease {
    pub fn new(now: Duration) -> Lease {
        Lease {
            renewed_at: Mutex::new(now),
            promised: Mutex::default(),
            is_cut_off: Watch::new(false),
            clock: Mutex::default(),
        }
    }

    fn renew(&self, as_of: Duration) {
        let mut renewed_at = self.renewed_at.lock();
        *renewed_at = as_of.max(*renewed_at);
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
        let why = match &Vec::from_iter(silent.map(|(id, _)| *id))[..] {
            [] => "it has not heard from a controller in time".to_owned(),
            silent => format!("it cannot reach {}", super::list_nodes(silent)),
        };
        Err(Missing::Replicas.because(format!(
            "node {} has lost touch with the majority of its cluster: {why}",
            self.id
        )))
    }

    /// Waits until the node is cut off, or until it no longer is.
    pub(crate) async fn wait_until_cut_off(&self, is_cut_off: bool) {
        self.lease.is_cut_off.wait_for(|it| *it == is_cut_off).await;
    }

    /// Renews the lease as of `asked_at`, once this node acts on the controller's `latest` version.
    fn renew_lease(&self, asked_at: Duration, latest: u64) {
        let (mut promised, current) = (self.lease.promised.lock(), self.metadata().version);
        if current >= latest {
            self.lease.renew(asked_at);
        } else if promised.is_none_or(|(at, _)| at + LEASE < asked_at) {
            *promised = Some((asked_at, latest));
        }
    }

    /// Renews the lease if it has been waiting for the metadata that has just become the current one.
    pub(super) fn redeem_lease(&self) {
        let (mut promised, current) = (self.lease.promised.lock(), self.metadata().version);
        if let Some((asked_at, _)) = promised.take_if(|(_, version)| current >= *version) {
            self.lease.renew(asked_at);
        }
    }

    /// The metadata's latest version, if this node is the controller.
    fn latest_version(&self) -> Option<u64> {
        self.consensus.is_controller().then(|| self.consensus.metadata().get().version)
    }

    fn own_trouble(&self) -> Option<DiskTrouble> {
        self.storage.check_disk(self.running_time())
    }

    pub(crate) async fn answer_ping(
        &self,
        ping: Ping,
        figures: impl FnOnce() -> Figures,
    ) -> Result<Pong> {
        if ping.lingers {
            self.sleep(PING_INTERVAL).await;
        }
        let (latest_version, trouble) = (self.latest_version(), self.own_trouble());
        Ok(Pong { incarnation: self.incarnation, latest_version, trouble, figures: figures() })
    }

    /// What each other node that is up has last said of itself.
    pub fn figures_of_others(&self) -> BTreeMap<NodeId, Figures> {
        let (metadata, links) = (self.metadata(), self.links.read());
        let up = links.iter().filter(|(id, _)| metadata.is_up(**id));
        up.filter_map(|(id, link)| Some((*id, link.contact.lock().figures?))).collect()
    }

    /// Waits for a moment if a node has just stopped answering, and the metadata still has it as up. Some
    /// clients ask where the leaders are as soon as a connection breaks, and then not for a second.
    pub async fn wait_for_verdict(&self) {
        let now = self.running_time();
        let is_suspect = |contact: Contact| {
            contact.incarnation.is_none() && now.saturating_sub(contact.heard_at) < VERDICT_PATIENCE
        };
        let links = self.links.read().clone().into_iter();
        let suspects = Vec::from_iter(
            links.filter(|(_, it)| is_suspect(*it.contact.lock())).map(|(id, _)| id),
        );
        let are_down = self.current.wait_for(|it| !suspects.iter().any(|id| it.is_up(*id)));
        if !suspects.is_empty() {
            self.within(VERDICT_PATIENCE, are_down).await;
        }
    }

    pub(super) async fn ping(self: Arc<Self>, node: NodeId, link: Arc<Link>) {
        loop {
            let (asked_at, before) = (self.elapsed(), *link.contact.lock());
            let ping = Message::of(&Ping { lingers: before.incarnation.is_some() }, 0);
            let reply = self.send(node, Ping::LANE, ping, Ping::TIMEOUT).await;
            let is_gone = reply == Err(SendError::Refused);
            let pong = reply.ok().and_then(|reply| decode::<Result<Pong>>(&reply).ok()?.ok());
            *link.contact.lock() = match &pong {
                Some(pong) => Contact {
                    incarnation: Some(pong.incarnation),
                    trouble: pong.trouble,
                    figures: Some(pong.figures),
                    ..Contact::new(self.running_time())
                },
                None => Contact { incarnation: None, is_gone, ..before },
            };
            if pong.is_none() {
                self.missed_pings.notify(usize::MAX);
            }
            if is_gone {
                self.consensus.notice_gone(node);
            }
            match pong {
                Some(Pong { latest_version: Some(latest), .. }) => {
                    self.renew_lease(asked_at, latest);
                }
                // A connection that has just broken is tried again at once, to learn whether the node is gone.
                None if before.incarnation.is_none() => self.sleep(PING_INTERVAL).await,
                _ => {}
            }
        }
    }

    /// Notices when this node is cut off, and reports the nodes' states while it is the controller.
    pub(super) async fn watch_nodes(self: Arc<Self>) {
        let (mut was_controller, mut last_trouble) = (false, None);
        loop {
            let (asked_at, latest, trouble) =
                (self.elapsed(), self.latest_version(), self.own_trouble());
            match (std::mem::replace(&mut was_controller, latest.is_some()), latest) {
                (false, Some(_)) => tracing::info!("this node is now the controller"),
                (true, None) => tracing::info!("this node is no longer the controller"),
                _ => {}
            }
            match (std::mem::replace(&mut last_trouble, trouble), trouble) {
                (None, Some(it)) => {
                    tracing::error!("this node's disk is {}, so the others take over", it.as_str())
                }
                (Some(_), None) => tracing::info!("this node's disk works again"),
                _ => {}
            }
            if let Some(latest) = latest {
                self.renew_lease(asked_at, latest);
                for command in self.node_changes(&self.consensus.metadata().get(), trouble) {
                    // The next round asks again for whatever is still needed.
                    let _ = self.consensus.propose(command).await;
                }
            }
            self.notice_lease();
            let missed = self.missed_pings.listen();
            if self.is_calm() {
                self.within(CALM_WATCH_INTERVAL, missed).await;
            } else {
                self.sleep(WATCH_INTERVAL).await;
            }
        }
    }

    /// Whether every node is up, and has answered its last heartbeat.
    fn is_calm(&self) -> bool {
        self.consensus.metadata().get().nodes.values().all(Node::is_up)
            && self.links.read().values().all(|link| link.contact.lock().incarnation.is_some())
    }

    fn notice_lease(&self) {
        let cut_off = self.check_in_touch().err();
        if cut_off.is_some() != self.lease.is_cut_off.get() {
            match &cut_off {
                Some(why) => tracing::error!("{why}"),
                None => tracing::info!("back in touch with the cluster"),
            }
            self.lease.is_cut_off.set(cut_off.is_some());
            self.metadata().topics.hosted_by(self.id).for_each(|log| self.unsettled.add(log));
        }
    }

    fn node_changes(&self, metadata: &Metadata, own_trouble: Option<DiskTrouble>) -> Vec<Command> {
        let now = self.running_time();
        let change = |(&node, known): (&NodeId, &Node)| {
            let contact = match node == self.id {
                true => Contact {
                    incarnation: Some(self.incarnation),
                    trouble: own_trouble,
                    ..Contact::new(now)
                },
                false => *self.links.read().get(&node)?.contact.lock(),
            };
            let (incarnation, Contact { trouble, .. }) = (known.incarnation, contact);
            let silence = now.saturating_sub(contact.heard_at);
            let is_silent = contact.is_gone || silence > NODE_TIMEOUT;
            let has_answered = !is_silent && contact.incarnation == Some(incarnation);
            let is_overdue = self.settings.replace_after.is_some_and(|limit| silence > limit);
            let (command, finding) = if known.is_up() && is_silent {
                (Command::SetNodeState { node, incarnation, state: NodeState::Down }, "is down")
            } else if has_answered && trouble != known.trouble {
                let finding = if trouble.is_some() {
                    "has trouble with its disk"
                } else {
                    "has a working disk"
                };
                (Command::SetTrouble { node, incarnation, trouble }, finding)
            } else if has_answered && known.state == NodeState::Down {
                (Command::SetNodeState { node, incarnation, state: NodeState::Up }, "is up")
            } else if is_overdue && !known.is_up() && !known.is_lost {
                (Command::DeclareLost { node, incarnation }, "is lost")
            } else {
                return None;
            };
            tracing::info!("the controller finds that node {node} {finding}");
            Some(command)
        };
        metadata.nodes.iter().filter_map(change).collect()
    }
}
