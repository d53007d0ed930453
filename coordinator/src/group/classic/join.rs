//! JoinGroup and LeaveGroup.

use std::collections::BTreeSet;

use bytes::Bytes;
use tidelog_protocol::{ErrorKind, Result};

use super::rebalance::ClassicEdits;
use crate::catalog::check_id;
use crate::group::assignment::Reconciler;
use crate::group::classic_state::embedded::PROTOCOL_TYPE;
use crate::group::classic_state::{ClassicMember, ClassicMetadata, Identity, Phase};
use crate::group::member::SESSION_TIMEOUTS_MS;
use crate::group::state::Group;
use crate::group::step::Step;

const MAX_PROTOCOLS: usize = 64;
/// The most that a member's protocols may take in all, and the most that its assignment may take.
pub(super) const MAX_METADATA_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JoinOutcome {
    Joined,
    /// The member took the place of the static member with this id, and no rebalance was needed.
    Replaced(String),
}

/// A generation, as one of its members is told of it.
pub struct JoinReply {
    pub metadata: ClassicMetadata,
    /// Every member, if the reply is for the leader.
    pub members: Vec<MemberSubscription>,
}

pub struct MemberSubscription {
    pub id: String,
    pub static_id: String,
    /// The member's metadata for the elected protocol.
    pub metadata: Bytes,
}

impl Group {
    /// Adds or updates a member. Its id must be known, unless `is_new` says that the broker has just
    /// made it up. [`Group::classic_join_reply`] gives the answer.
    pub fn classic_join(
        &self,
        who: &Identity,
        is_new: bool,
        protocol_type: &str,
        member: ClassicMember,
        step: &mut Step,
    ) -> Result<JoinOutcome> {
        self.check_classic_join(who, protocol_type, &member, step)?;
        let old_id = match is_new {
            true => self.static_member(&who.static_id),
            false => self.classic_member(who).map(|_| Some(&*who.id))?,
        };
        if self.is_broker_assigned() {
            return self.join_mixed_group(&who.id, member, step).map(|()| JoinOutcome::Joined);
        }
        if old_id.is_none() {
            self.check_member_limit(self.size(), step)?;
        }
        step.renew_session(&who.id);
        // Members that start together should share one rebalance, so the first ones wait for more.
        // The rebalance timeout bounds that wait.
        let delay_until = &mut step.sessions.classic.initial_delay_until;
        if self.size() == 0 || (delay_until.is_some() && old_id.is_none()) {
            *delay_until = Some(step.now + step.initial_rebalance_delay);
        }

        let mut edits = ClassicEdits::new(self);
        let old = old_id.and_then(|id| edits.members.remove(id));
        let is_unchanged = old.as_ref().is_some_and(|old| old.protocols == member.protocols);
        let ClassicMember { generation, assignment, .. } = old.unwrap_or_default();
        edits.members.insert(&who.id, ClassicMember { generation, assignment, ..member });
        edits.metadata.protocol_type = protocol_type.to_owned();
        if old_id == Some(&edits.metadata.leader) {
            edits.metadata.leader = who.id.clone();
        }

        let replaced = old_id.filter(|id| *id != who.id);
        let keeps_generation = match (edits.metadata.phase(), replaced) {
            (Phase::Stable, Some(_)) => {
                is_unchanged || edits.elect_protocol().as_ref() == Some(&edits.metadata.protocol)
            }
            // The leader joins again when it wants to assign afresh.
            (Phase::Stable, None) => is_unchanged && edits.metadata.leader != who.id,
            (Phase::Syncing, None) => is_unchanged,
            _ => false,
        };
        if !keeps_generation {
            edits.members.edit(&who.id).is_waiting = true;
            edits.rebalance(step);
        }
        edits.finish(step);
        Ok(match replaced {
            Some(id) if keeps_generation => JoinOutcome::Replaced(id.to_owned()),
            _ => JoinOutcome::Joined,
        })
    }

    /// Makes the checks that apply to a member whether or not its id is known.
    pub fn check_classic_join(
        &self,
        who: &Identity,
        protocol_type: &str,
        member: &ClassicMember,
        step: &mut Step,
    ) -> Result<()> {
        self.check_may_exist(step)?;
        check_id("a member's id", &who.id)?;
        if !SESSION_TIMEOUTS_MS.contains(&member.session_timeout_ms) {
            return Err(ErrorKind::InvalidSetting
                .because(format!("a session timeout is {SESSION_TIMEOUTS_MS:?} ms")));
        }
        let protocols = &member.protocols;
        let names = protocols.iter().map(|protocol| ("a protocol's name", &*protocol.name));
        (names.chain([("a protocol type", protocol_type), ("a static id", &who.static_id)]))
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(what, text)| check_id(what, text))?;
        let size: usize = protocols.iter().map(|it| it.name.len() + it.metadata.len()).sum();
        if protocols.len() > MAX_PROTOCOLS || size > MAX_METADATA_BYTES {
            let kind = ErrorKind::TooLarge { size: size as u64, limit: MAX_METADATA_BYTES as u64 };
            return Err(kind.because(format!(
                "a member offers at most {MAX_PROTOCOLS} protocols, of 1 MiB in all"
            )));
        }

        // The member need not agree with its own earlier record, or with the member that it replaces.
        let own_ids = BTreeSet::from([&*who.id, self.static_member(&who.static_id).unwrap_or("")]);
        let own = Vec::from_iter(own_ids.iter().filter_map(|id| self.classic.members.get(*id)));
        let others = self.classic.members.len() - own.len();
        let is_common = |name: &str| {
            let support = self.indexes.protocol_support.get(name).copied().unwrap_or(0);
            support - own.iter().filter(|it| it.protocol(name).is_some()).count() == others
        };
        let stored_type = &self.classic.metadata.protocol_type;
        let problem = if protocol_type.is_empty() || protocols.is_empty() {
            "the member names no protocol".into()
        } else if self.is_broker_assigned() && protocol_type != PROTOCOL_TYPE {
            format!(
                "its members are consumers, and this one uses Kafka's classic protocol with the \
                 type {protocol_type:?}"
            )
        } else if others > 0 && stored_type != protocol_type {
            format!("its protocol type is {stored_type:?}, not {protocol_type:?}")
        } else if !protocols.iter().any(|protocol| is_common(&protocol.name)) {
            "its members have none of this one's protocols in common".into()
        } else {
            return Ok(());
        };
        Err(self.wrong_protocol(&problem))
    }

    /// The generation that the member has joined, or `None` while it waits for one.
    pub fn classic_join_reply(&self, who: &Identity) -> Result<Option<JoinReply>> {
        let member = self.classic_member(who)?;
        if member.is_waiting {
            return if self.is_broker_assigned() { Err(self.rebalancing()) } else { Ok(None) };
        }
        let (metadata, mut members) = (self.classic.metadata_for(member), Vec::new());
        if metadata.leader == who.id {
            let all = self.classic.members.iter();
            let current = all.filter(|(_, member)| member.generation == metadata.generation);
            members.extend(current.map(|(id, member)| MemberSubscription {
                id: id.clone(),
                static_id: member.static_id.clone(),
                metadata: member.protocol(&metadata.protocol).cloned().unwrap_or_default().metadata,
            }));
        }
        Ok(Some(JoinReply { metadata, members }))
    }

    /// Removes members, each named by its id or else by its static id. Returns each one's outcome.
    pub fn classic_leave(&self, leavers: &[Identity], step: &mut Step) -> Vec<Result<()>> {
        let mut ids = BTreeSet::new();
        let outcomes = Vec::from_iter(leavers.iter().map(|who| {
            let by_static_id = self.static_member(&who.static_id).filter(|_| who.id.is_empty());
            let who = Identity { id: by_static_id.unwrap_or(&who.id).to_owned(), ..who.clone() };
            self.classic_member(&who)?;
            if ids.insert(who.id) { Ok(()) } else { Err(self.unknown_member()) }
        }));
        if ids.is_empty() {
            return outcomes;
        }
        if self.is_broker_assigned() {
            let mut reconciler = Reconciler::new(self, step);
            ids.iter().for_each(|id| _ = reconciler.members.remove(id));
            reconciler.reassign_soon(step);
            reconciler.finish(step);
        } else {
            let mut edits = ClassicEdits::new(self);
            ids.iter().for_each(|id| _ = edits.members.remove(id));
            edits.rebalance(step);
            edits.finish(step);
        }
        outcomes
    }
}
