//! Within a generation: SyncGroup, Heartbeat and commits, and who may send them.

use std::collections::BTreeMap;

use bytes::Bytes;
use tidelog_protocol::{Error, ErrorKind, Result};

use super::join::MAX_METADATA_BYTES;
use super::rebalance::ClassicEdits;
use crate::group::classic_state::{ClassicMember, ClassicMetadata, Identity, Phase};
use crate::group::state::Group;
use crate::group::step::Step;

/// A member's assignment in a generation.
pub struct SyncReply {
    pub metadata: ClassicMetadata,
    pub assignment: Bytes,
}

impl Group {
    /// Stores the leader's assignments, which are by member id. Any other member's are ignored.
    /// [`Group::classic_sync_reply`] gives the answer.
    pub fn classic_sync(
        &self,
        who: &Identity,
        mut assignments: BTreeMap<String, Bytes>,
        step: &mut Step,
    ) -> Result<()> {
        self.current_classic_member(who)?;
        step.renew_session(&who.id);
        if self.is_broker_assigned() {
            return self.sync_in_mixed_group(&who.id, step);
        }
        let metadata = &self.classic.metadata;
        if metadata.phase() != Phase::Syncing || metadata.leader != who.id {
            return Ok(());
        }
        if let Some(size) = assignments.values().map(Bytes::len).find(|it| *it > MAX_METADATA_BYTES)
        {
            let kind = ErrorKind::TooLarge { size: size as u64, limit: MAX_METADATA_BYTES as u64 };
            return Err(kind.because("an assignment has at most 1 MiB"));
        }
        let mut edits = ClassicEdits::new(self);
        for id in self.classic.members.keys() {
            edits.members.edit(id).assignment = assignments.remove(id).unwrap_or_default();
        }
        edits.metadata.set_phase(Phase::Stable);
        edits.finish(step);
        Ok(())
    }

    /// The member's assignment, or `None` while it waits for the leader.
    pub fn classic_sync_reply(&self, who: &Identity) -> Result<Option<SyncReply>> {
        let member = self.current_classic_member(who)?;
        match self.classic.metadata.phase() {
            Phase::Syncing => Ok(None),
            Phase::Joining => Err(self.rebalancing()),
            _ if member.is_waiting => Err(self.rebalancing()),
            _ => Ok(Some(SyncReply {
                metadata: self.classic.metadata_for(member),
                assignment: member.assignment.clone(),
            })),
        }
    }

    /// Renews the member's session. Fails with `Rebalancing` if the member should join again.
    pub fn classic_heartbeat(&self, who: &Identity, step: &mut Step) -> Result<()> {
        if self.is_broker_assigned() {
            self.current_classic_member(who)?;
            return self.heartbeat_in_mixed_group(&who.id, step);
        }
        self.renew_classic_session(who, Phase::Joining, step)
    }

    /// Renews the member's session, and then fails if the group is in the `refused` phase.
    pub(in crate::group) fn renew_classic_session(
        &self,
        who: &Identity,
        refused: Phase,
        step: &mut Step,
    ) -> Result<()> {
        self.current_classic_member(who)?;
        step.renew_session(&who.id);
        if self.classic.metadata.phase() == refused { Err(self.rebalancing()) } else { Ok(()) }
    }

    pub(super) fn classic_member(&self, who: &Identity) -> Result<&ClassicMember> {
        let Identity { id, static_id, .. } = who;
        match self.classic.members.get(id) {
            Some(member) if static_id.is_empty() || member.static_id == *static_id => Ok(member),
            _ if self.static_member(static_id).is_some_and(|other| other != id) => {
                Err(ErrorKind::MemberReplaced.because(format!(
                    "another member has joined group {:?} with the static id {static_id:?}",
                    self.name
                )))
            }
            _ => Err(self.unknown_member()),
        }
    }

    /// The member, if it has named the generation that it should be in.
    fn current_classic_member(&self, who: &Identity) -> Result<&ClassicMember> {
        let member = self.classic_member(who)?;
        let generation = match self.is_broker_assigned() {
            true => member.generation,
            false => self.classic.metadata.generation,
        };
        if who.generation != generation {
            return Err(ErrorKind::StaleGeneration.because(format!(
                "group {:?} is in generation {generation}, not {}",
                self.name, who.generation
            )));
        }
        Ok(member)
    }

    pub(super) fn unknown_member(&self) -> Error {
        ErrorKind::MemberEvicted.because(format!("group {:?} has no such member", self.name))
    }

    pub(super) fn rebalancing(&self) -> Error {
        ErrorKind::Rebalancing
            .because(format!("group {:?} is rebalancing; join it again", self.name))
    }
}
