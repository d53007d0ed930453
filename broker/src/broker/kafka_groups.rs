//! Runs the coordinator for members that speak one of Kafka's two group protocols.

use std::collections::BTreeMap;

use bytes::Bytes;
use tidelog_protocol::Result;
use tokio::sync::oneshot;

use super::{Broker, PendingCommit};
use tidelog_coordinator::group::classic::{Entered, Identity, Joined, Peer, Synced};
use tidelog_coordinator::group::{Groups, Member, Poll};

/// An answer, or something that ends when it is worth asking again.
pub type Awaited<T> = Result<T, oneshot::Receiver<()>>;

impl Broker {
    /// An id that no member has had, which begins with `prefix` if that suits an id.
    pub fn new_member_id(&self, prefix: &str) -> String {
        let prefix: String = prefix.chars().filter(|it| !it.is_control()).take(48).collect();
        format!("{prefix}-{}", self.new_uuid())
    }

    /// Lets `who` join under its id for the next while, without making it a member yet.
    pub fn invite(&self, who: &Identity, protocol_type: &str, peer: &Peer) -> Result<()> {
        let invited = self.coordinate(|groups, turn| {
            groups.check_candidate(who, protocol_type, peer, turn)?;
            turn.sessions.invite(&who.group, &who.id, turn.now)
        });
        invited.map(drop)
    }

    /// What follows is told by [`Broker::joined`].
    pub fn join_classic(
        &self,
        who: &Identity,
        is_new: bool,
        protocol_type: &str,
        peer: Peer,
    ) -> Result<PendingCommit<Entered>> {
        self.coordinate(|groups, turn| groups.join_classic(who, is_new, protocol_type, peer, turn))
    }

    pub fn joined(&self, who: &Identity) -> Result<PendingCommit<Awaited<Joined>>> {
        self.awaited(who, |groups| groups.joined(who))
    }

    /// What follows is told by [`Broker::synced`].
    pub fn sync_classic(&self, who: &Identity, assignments: BTreeMap<String, Bytes>) -> Result<()> {
        self.coordinate(|groups, turn| groups.sync_classic(who, assignments, turn)).map(drop)
    }

    pub fn synced(&self, who: &Identity) -> Result<PendingCommit<Awaited<Synced>>> {
        self.awaited(who, |groups| groups.synced(who))
    }

    fn awaited<T>(
        &self,
        who: &Identity,
        answer: impl FnOnce(&Groups) -> Result<Option<T>>,
    ) -> Result<PendingCommit<Awaited<T>>> {
        self.groups
            .read(|groups| Ok(answer(groups)?.ok_or_else(|| self.await_news(&who.group, &who.id))))
    }

    pub fn beat_classic(&self, who: &Identity) -> Result<()> {
        self.coordinate(|groups, turn| groups.beat_classic(who, turn)).map(drop)
    }

    pub fn leave_classic(
        &self,
        group: &str,
        leavers: &[Identity],
    ) -> Result<PendingCommit<Vec<Result<()>>>> {
        self.coordinate(|groups, turn| Ok(groups.leave_classic(group, leavers, turn)))
    }

    /// Takes a heartbeat of the consumer protocol. Returns the member, unless it has left.
    pub fn poll_group(&self, poll: &Poll) -> Result<PendingCommit<Option<Member>>> {
        let polled = self.coordinate(|groups, turn| groups.poll(poll, turn))?;
        if poll.is_leaving() {
            return Ok(polled.map(|()| None));
        }
        self.coordinate(|groups, turn| groups.offer(&poll.group, &poll.id, turn).cloned().map(Some))
    }
}
