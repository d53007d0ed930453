//! Within a generation: handing out the leader's assignments, heartbeats and commits.

use std::collections::BTreeMap;

use bytes::Bytes;
use tidelog_protocol::{ErrorKind, Result};

use super::join::MAX_METADATA_BYTES;
use super::round::Round;
use super::{Charter, Identity, Phase, rebalancing};
use crate::group::{Groups, Turn};

/// A member's assignment in a generation.
pub struct Synced {
    pub charter: Charter,
    pub assignment: Bytes,
}

impl Groups {
    /// Takes the leader's assignments, by member id. From anyone else they are ignored.
    pub fn sync_classic(
        &self,
        who: &Identity,
        mut assignments: BTreeMap<String, Bytes>,
        turn: &mut Turn,
    ) -> Result<()> {
        let charter = self.hear_from(who, turn)?;
        if charter.phase() != Phase::Syncing || charter.leader != who.id {
            return Ok(());
        }
        if let Some(size) = assignments.values().map(Bytes::len).find(|it| *it > MAX_METADATA_BYTES)
        {
            let (size, limit) = (size as u64, MAX_METADATA_BYTES as u64);
            return Err(
                ErrorKind::TooLarge { size, limit }.because("an assignment has at most 1 MiB")
            );
        }
        let mut round = Round::of(self, &who.group, turn);
        for (id, peer) in &mut round.group.members {
            peer.assignment = assignments.remove(id).unwrap_or_default();
        }
        round.group.charter.set_phase(Phase::Stable);
        round.record();
        Ok(())
    }

    /// The member's assignment, or `None` while it waits for the leader.
    pub fn synced(&self, who: &Identity) -> Result<Option<Synced>> {
        let group = self.classic(&who.group);
        let assignment = group.current_peer(who)?.assignment.clone();
        match group.charter.phase() {
            Phase::Stable => Ok(Some(Synced { charter: group.charter.clone(), assignment })),
            Phase::Syncing => Ok(None),
            _ => Err(rebalancing(&who.group)),
        }
    }

    pub fn beat_classic(&self, who: &Identity, turn: &mut Turn) -> Result<()> {
        match self.hear_from(who, turn)?.phase() {
            Phase::Joining => Err(rebalancing(&who.group)),
            _ => Ok(()),
        }
    }

    /// A member may commit until it has joined again, and from when it has its new assignment.
    pub(in crate::group) fn check_classic_commit(
        &self,
        who: &Identity,
        turn: &mut Turn,
    ) -> Result<()> {
        match self.hear_from(who, turn)?.phase() {
            Phase::Syncing => Err(rebalancing(&who.group)),
            _ => Ok(()),
        }
    }

    fn hear_from(&self, who: &Identity, turn: &mut Turn) -> Result<&Charter> {
        let group = self.classic(&who.group);
        group.current_peer(who)?;
        turn.sessions.of(&who.group).member(&who.id, turn.now).heard = turn.now;
        Ok(&group.charter)
    }
}
