//! Joining and leaving a classic group.

use std::ops::RangeInclusive;

use bytes::Bytes;
use tidelog_protocol::{ErrorKind, Result};

use super::round::{Round, elect_protocol};
use super::{Charter, Identity, Peer, Phase};
use crate::group::{Groups, Turn, check_id};

const SESSION_TIMEOUTS_MS: RangeInclusive<u32> = 100..=3_600_000;
const MAX_PROTOCOLS: usize = 64;
/// Of all that a member offers, and of what it is assigned.
pub(super) const MAX_METADATA_BYTES: usize = 1 << 20;

/// How a member came in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entered {
    Plainly,
    /// It took the place of a static member with this id, and no rebalance was needed.
    InPlaceOf(String),
}

/// A generation, as one of its members is told of it.
pub struct Joined {
    pub charter: Charter,
    /// For the leader, each member's id, static id and metadata.
    pub members: Vec<(String, String, Bytes)>,
}

impl Groups {
    /// `is_new` says that the id was just made up for this member. Otherwise it must be known.
    pub fn join_classic(
        &self,
        who: &Identity,
        is_new: bool,
        protocol_type: &str,
        peer: Peer,
        turn: &mut Turn,
    ) -> Result<Entered> {
        let (name, stored) = (&*who.group, self.classic(&who.group));
        self.check_candidate(who, protocol_type, &peer, turn)?;
        let is_invited = turn.sessions.accept_invitation(name, &who.id);
        let predecessor = match is_new || is_invited {
            true => stored.holder_of(&who.static_id),
            false => stored.peer(who).map(|_| Some(&who.id))?,
        };
        let max_members = turn.limits.group_members;
        if predecessor.is_none() && stored.members.len() >= max_members {
            return Err(ErrorKind::LimitReached.because(format!(
                "cannot join group {name:?}: limits.group_members is {max_members}"
            )));
        }
        let sessions = turn.sessions.of(name);
        sessions.member(&who.id, turn.now).heard = turn.now;
        // Members that start together should share one rebalance, so the first ones wait for more.
        // The rebalance timeout bounds that wait.
        let is_gathering = sessions.gathering_until.is_some();
        if stored.members.is_empty() || (is_gathering && predecessor.is_none()) {
            sessions.gathering_until = Some(turn.now + turn.initial_rebalance_delay);
        }

        let mut round = Round::of(self, name, turn);
        let (charter, members) = (&mut round.group.charter, &mut round.group.members);
        let old = predecessor.and_then(|id| members.remove(id));
        let is_unchanged = old.as_ref().is_some_and(|old| old.protocols == peer.protocols);
        let Peer { generation, assignment, .. } = old.unwrap_or_default();
        members.insert(who.id.clone(), Peer { generation, assignment, ..peer });
        charter.protocol_type = protocol_type.to_owned();
        if predecessor == Some(&charter.leader) {
            charter.leader = who.id.clone();
        }

        let replaced = predecessor.filter(|id| **id != who.id);
        let changes_nothing = match (charter.phase(), replaced) {
            (Phase::Stable, Some(_)) => {
                elect_protocol(members.values()).as_ref() == Some(&charter.protocol)
            }
            // The leader joins again when it wants to assign afresh.
            (Phase::Stable, None) => is_unchanged && charter.leader != who.id,
            (Phase::Syncing, None) => is_unchanged,
            _ => false,
        };
        if !changes_nothing {
            members.get_mut(&who.id).expect("it was just added").is_waiting = true;
            round.rebalance();
        }
        round.record();
        Ok(replaced
            .filter(|_| changes_nothing)
            .cloned()
            .map_or(Entered::Plainly, Entered::InPlaceOf))
    }

    /// Checks all that can be checked of a member before it has an id.
    pub fn check_candidate(
        &self,
        who: &Identity,
        protocol_type: &str,
        peer: &Peer,
        turn: &Turn,
    ) -> Result<()> {
        let (name, stored) = (&who.group, self.classic(&who.group));
        self.check_room(name, turn.limits.groups)?;
        check_id("a member's id", &who.id)?;
        if !SESSION_TIMEOUTS_MS.contains(&peer.session_timeout_ms) {
            return Err(ErrorKind::InvalidSetting
                .because(format!("a session timeout is {SESSION_TIMEOUTS_MS:?} ms")));
        }
        let names = peer.protocols.iter().map(|it| ("a protocol's name", &*it.name));
        let labels =
            names.chain([("a protocol type", protocol_type), ("a static id", &who.static_id)]);
        labels
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(what, text)| check_id(what, text))?;
        let bytes: usize = peer.protocols.iter().map(|it| it.name.len() + it.metadata.len()).sum();
        if peer.protocols.len() > MAX_PROTOCOLS || bytes > MAX_METADATA_BYTES {
            return Err(ErrorKind::TooLarge {
                size: bytes as u64,
                limit: MAX_METADATA_BYTES as u64,
            }
            .because(format!(
                "a member offers at most {MAX_PROTOCOLS} protocols, of 1 MiB in all"
            )));
        }
        let is_other = |(id, other): &(&String, &Peer)| {
            **id != who.id && (who.static_id.is_empty() || other.static_id != who.static_id)
        };
        let others = stored.members.iter().filter(is_other).map(|(_, other)| other);
        let problem = if self.get(name).is_some_and(|group| !group.members.is_empty()) {
            "its members are assigned by the broker, and this one uses Kafka's classic protocol"
                .into()
        } else if protocol_type.is_empty() || peer.protocols.is_empty() {
            "the member names no protocol".into()
        } else if others.clone().next().is_some() && stored.charter.protocol_type != protocol_type {
            format!(
                "its protocol type is {:?}, not {protocol_type:?}",
                stored.charter.protocol_type
            )
        } else if elect_protocol(others.chain([peer])).is_none() {
            "its members have none of this one's protocols in common".into()
        } else {
            return Ok(());
        };
        Err(ErrorKind::WrongProtocol.because(format!("cannot join group {name:?}: {problem}")))
    }

    /// The generation that the member has joined, or `None` while it waits for one.
    pub fn joined(&self, who: &Identity) -> Result<Option<Joined>> {
        let group = self.classic(&who.group);
        if group.peer(who)?.is_waiting {
            return Ok(None);
        }
        let charter = &group.charter;
        let all = group.members.iter().filter(|_| charter.leader == who.id);
        let members =
            all.filter(|(_, peer)| peer.generation == charter.generation).map(|(id, peer)| {
                let metadata = peer.metadata(&charter.protocol).cloned().unwrap_or_default();
                (id.clone(), peer.static_id.clone(), metadata)
            });
        Ok(Some(Joined { members: members.collect(), charter: charter.clone() }))
    }

    /// Removes members, each named by its id or else by its static id, and tells how each went.
    pub fn leave_classic(
        &self,
        name: &str,
        leavers: &[Identity],
        turn: &mut Turn,
    ) -> Vec<Result<()>> {
        let mut round = Round::of(self, name, turn);
        let mut leave = |who: &Identity| {
            let holder = round.group.holder_of(&who.static_id).filter(|_| who.id.is_empty());
            let who = Identity { id: holder.unwrap_or(&who.id).clone(), ..who.clone() };
            round.group.peer(&who)?;
            round.group.members.remove(&who.id);
            Ok(())
        };
        let outcomes: Vec<_> = leavers.iter().map(&mut leave).collect();
        if outcomes.iter().any(Result::is_ok) {
            round.rebalance();
            round.record();
        }
        outcomes
    }

    /// Evicts every member, which makes each join again and read the bookmarks afresh.
    pub(in crate::group) fn dissolve_classic(&self, name: &str, turn: &mut Turn) {
        if !self.classic(name).members.is_empty() {
            let mut round = Round::of(self, name, turn);
            round.group.members.clear();
            round.rebalance();
            round.record();
        }
    }
}
