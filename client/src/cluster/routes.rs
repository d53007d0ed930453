//! The addresses of a cluster's nodes, the leaders of the topics in use, and so where each request
//! should go. This module does no I/O, and time is passed in.
//!
//! An address is used only once it has answered for this cluster. What a node advertises may be out
//! of the client's reach, or may lead to quite another broker from where the client is.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidelog_proto::v1;

use crate::transport::Transport;

/// How often an address that is of no use is tried again, while another is.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Where a partition's requests go. Each route has a stream of its own.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub transport: Arc<Transport>,
    /// Whether the node leads the partition. A node that has to forward may wait seconds for a
    /// leader, and must not hold up the partitions that it leads itself.
    pub is_direct: bool,
}

impl PartialEq for Route {
    fn eq(&self, other: &Route) -> bool {
        Arc::ptr_eq(&self.transport, &other.transport) && self.is_direct == other.is_direct
    }
}

#[derive(Debug)]
pub(crate) struct Routes {
    cluster_id: String,
    /// The version of the newest answer, from which `up` comes.
    version: u64,
    /// The ids of the nodes that serve.
    up: BTreeSet<u32>,
    /// The addresses that the application gave, and then those that the nodes advertise. The first
    /// is the one that the client connected through.
    contacts: Vec<Contact>,
    topics: HashMap<String, Leaders>,
}

/// One address.
#[derive(Debug)]
struct Contact {
    /// Its connection carries only probes.
    transport: Arc<Transport>,
    is_given: bool,
    /// The node that last answered here, and the version that it had.
    node: Option<u32>,
    version: u64,
    health: Health,
    failed_at: Option<Instant>,
    probed_at: Option<Instant>,
    is_probing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Health {
    Answering,
    /// It has not answered since it last failed, or its node is cut off from the others.
    Failed,
    /// Its last probe timed out.
    Silent,
}

/// One topic's leaders.
#[derive(Debug, Default)]
struct Leaders {
    /// How many producers and consumers use the topic.
    users: usize,
    /// Each partition's leader, or 0 if it has none.
    nodes: Vec<u32>,
    /// The version that `nodes` comes from.
    version: Option<u64>,
    /// The first version that was seen to have all these partitions. A node that is further behind
    /// might answer that one does not exist, which is final.
    exist_since: u64,
}

impl Contact {
    fn new(transport: Transport, is_given: bool) -> Contact {
        Contact {
            transport: Arc::new(transport),
            is_given,
            node: None,
            version: 0,
            health: Health::Failed,
            failed_at: None,
            probed_at: None,
            is_probing: false,
        }
    }

    fn is_at(&self, address: &str) -> bool {
        *self.transport.address == *address
    }

    fn is_usable(&self, up: &BTreeSet<u32>) -> bool {
        self.health == Health::Answering && self.node.is_some_and(|node| up.contains(&node))
    }
}

impl Routes {
    pub(super) fn new(
        first: &Transport,
        given: &[Transport],
        answer: v1::GetClusterResponse,
    ) -> Routes {
        let others = given.iter().filter(|it| it.address != first.address);
        let contacts = std::iter::once(first).chain(others);
        let mut routes = Routes {
            cluster_id: answer.id.clone(),
            version: 0,
            up: BTreeSet::new(),
            contacts: contacts.map(|it| Contact::new(it.another(), true)).collect(),
            topics: HashMap::new(),
        };
        routes.learn(&first.address, &[], answer, Instant::now());
        routes
    }

    fn contact(&self, address: &str) -> Option<&Contact> {
        self.contacts.iter().find(|it| it.is_at(address))
    }

    fn contact_mut(&mut self, address: &str) -> Option<&mut Contact> {
        self.contacts.iter_mut().find(|it| it.is_at(address))
    }

    fn usable(&self) -> impl DoubleEndedIterator<Item = &Contact> {
        self.contacts.iter().filter(|it| it.is_usable(&self.up))
    }

    pub(super) fn transport(&self, address: &str) -> Option<Arc<Transport>> {
        self.contact(address).map(|it| Arc::clone(&it.transport))
    }

    /// How many nodes serve.
    pub fn node_count(&self) -> usize {
        self.up.len()
    }

    /// The address for requests that no node is the best for. While none is usable, those that
    /// have ever answered take turns as they fail.
    fn any(&self) -> &Contact {
        let known = self.contacts.iter().filter(|it| it.node.is_some());
        let fallback = || known.min_by_key(|it| it.failed_at);
        self.usable().next().or_else(fallback).expect("the first address has answered")
    }

    /// Where the unary calls that go to `address` should go instead, if anywhere.
    pub fn instead_of(&self, address: &str) -> Option<Arc<Transport>> {
        if self.usable().any(|it| it.is_at(address)) {
            return None;
        }
        Some(self.any()).filter(|it| !it.is_at(address)).map(|it| Arc::clone(&it.transport))
    }

    /// The route to a partition's leader, or else to a node that forwards.
    pub fn route(&self, topic: &str, partition: u32) -> Route {
        let direct = self.topics.get(topic).and_then(|leaders| {
            let leader = *leaders.nodes.get(partition as usize)?;
            // An advertised address is preferred, since a given one may be a load balancer's.
            self.usable().rfind(|it| it.node == Some(leader) && it.version >= leaders.exist_since)
        });
        let contact = direct.unwrap_or_else(|| self.any());
        Route { transport: Arc::clone(&contact.transport), is_direct: direct.is_some() }
    }

    /// Whether what waits for an answer from `address` should be tried on another node.
    pub(super) fn is_lost(&self, address: &str) -> bool {
        let is_gone = self.contact(address).is_none_or(|it| {
            it.health == Health::Silent || it.node.is_some_and(|node| !self.up.contains(&node))
        });
        is_gone && self.usable().next().is_some()
    }

    /// Keeps a topic's leaders up to date, until [`Routes::release`] has been called as often.
    pub fn track(&mut self, topic: &str) {
        self.topics.entry(topic.to_owned()).or_default().users += 1;
    }

    pub fn release(&mut self, topic: &str) {
        let leaders = self.topics.get_mut(topic).expect("only a tracked topic is released");
        leaders.users -= 1;
        if leaders.users == 0 {
            self.topics.remove(topic);
        }
    }

    /// The topics of whose leaders the node that sent `answer` may know more.
    pub(super) fn topics_older_than(&self, answer: &v1::GetClusterResponse) -> Vec<String> {
        if answer.id != self.cluster_id {
            return Vec::new();
        }
        let is_older = |it: &Leaders| it.nodes.is_empty() || it.version < Some(answer.version);
        self.topics.iter().filter(|(_, it)| is_older(it)).map(|(name, _)| name.clone()).collect()
    }

    /// Picks a round's addresses: the usable one whose turn it is, the usable ones that were behind,
    /// and now and then the others.
    pub(super) fn start_probes(&mut self, now: Instant) -> Vec<Arc<Transport>> {
        let in_turn = self.usable().filter(|it| !it.is_probing).min_by_key(|it| it.probed_at);
        let in_turn = in_turn.map(|it| Arc::clone(&it.transport.address));
        let mut due = Vec::new();
        for contact in self.contacts.iter_mut().filter(|it| !it.is_probing) {
            let is_due = match &in_turn {
                None => true,
                Some(address) if contact.is_usable(&self.up) => {
                    contact.is_at(address) || contact.version < self.version
                }
                Some(_) => contact.probed_at.is_none_or(|at| at + RETRY_INTERVAL <= now),
            };
            if is_due {
                (contact.is_probing, contact.probed_at) = (true, Some(now));
                due.push(Arc::clone(&contact.transport));
            }
        }
        due
    }

    pub(super) fn end_probe(&mut self, address: &str) {
        self.contact_mut(address).into_iter().for_each(|it| it.is_probing = false);
    }

    /// Records a failed connection. Like the two methods after it, this returns true if a route may
    /// have changed.
    pub(super) fn failed(&mut self, address: &str, now: Instant) -> bool {
        let Some(contact) = self.contact_mut(address) else { return false };
        let was_answering = contact.health == Health::Answering;
        contact.failed_at = Some(now);
        if was_answering {
            contact.health = Health::Failed;
        }
        was_answering
    }

    /// Records a probe that was never answered.
    pub(super) fn timed_out(&mut self, address: &str, now: Instant) -> bool {
        let Some(contact) = self.contact_mut(address) else { return false };
        contact.failed_at = Some(now);
        std::mem::replace(&mut contact.health, Health::Silent) != Health::Silent
    }

    /// Records the answer from `address` to a probe that asked about `topics`.
    pub(super) fn learn(
        &mut self,
        address: &str,
        topics: &[String],
        answer: v1::GetClusterResponse,
        now: Instant,
    ) -> bool {
        if answer.id != self.cluster_id {
            return self.failed(address, now);
        }
        let Some(contact) = self.contact_mut(address) else { return false };
        let health = if answer.cut_off { Health::Failed } else { Health::Answering };
        let learned = (Some(answer.node), answer.version, health);
        let mut has_changed = (contact.node, contact.version, contact.health) != learned;
        (contact.node, contact.version, contact.health) = learned;
        if answer.version >= self.version {
            self.version = answer.version;
            self.learn_nodes(&answer.nodes);
        }

        let mut found: HashMap<_, _> =
            answer.topics.into_iter().map(|it| (it.name, it.leaders)).collect();
        for name in topics {
            let Some(leaders) = self.topics.get_mut(name) else { continue };
            if leaders.version <= Some(answer.version) {
                let nodes = found.remove(name).unwrap_or_default();
                if nodes.len() != leaders.nodes.len() {
                    leaders.exist_since = answer.version;
                }
                has_changed |= nodes != leaders.nodes;
                (leaders.nodes, leaders.version) = (nodes, Some(answer.version));
            }
        }
        has_changed
    }

    fn learn_nodes(&mut self, nodes: &[v1::Node]) {
        let up = nodes.iter().filter(|it| it.state() != v1::NodeState::Down);
        self.up = up.map(|it| it.id).collect();
        self.contacts.retain(|it| it.is_given || nodes.iter().any(|node| it.is_at(&node.grpc)));
        for node in nodes {
            if self.contact(&node.grpc).is_none()
                && let Ok(transport) = self.contacts[0].transport.to(&node.grpc)
            {
                self.contacts.push(Contact::new(transport, false));
            }
        }
    }
}

#[cfg(test)]
mod tests;
