//! Joining, staying in and leaving a group whose partitions the broker assigns. These are the
//! calls of the native protocol, and Kafka's protocols are translated into them.
//!
//! Two rules give a partition one owner. The coordinator grants it only when the last lease has been
//! given up, or when its holder has been silent for its session timeout. And a member reads only
//! until that timeout has passed since it *sent* the last heartbeat that was answered.
//!
//! Messages may be lost, repeated or late. A heartbeat names the version that it speaks of, so an
//! old heartbeat cannot give up a lease that was revoked after it was sent.

use tidelog_protocol::{Error, ErrorKind, Result};
use tidelog_storage::log::LogId;

use super::assignment::Reconciler;
use super::member::{Member, MemberMetadata};
use super::state::Group;
use super::step::Step;
use crate::catalog::check_id;

pub struct Heartbeat<'a> {
    /// The latest version that the member has acted on.
    pub version: u64,
    /// Tells whether the member is still busy with a partition that this version has revoked.
    pub is_finishing: &'a dyn Fn(LogId) -> bool,
}

impl Group {
    /// The member with this id, unless it is away.
    pub fn member(&self, id: &str) -> Result<&Member> {
        let member = self.members.get(id).filter(|member| !member.is_away);
        member.ok_or_else(|| self.evicted("it was not heard from"))
    }

    /// Adds a member, or changes the metadata of one that is there.
    pub fn join(&self, id: &str, metadata: MemberMetadata, step: &mut Step) -> Result<()> {
        let mut reconciler = self.begin_join(id, &metadata, step)?;
        self.admit(&mut reconciler, id, metadata, step)?;
        reconciler.finish(step);
        Ok(())
    }

    /// Checks a native or consumer-protocol member's request, and upgrades a classic group for it.
    pub(super) fn begin_join(
        &self,
        id: &str,
        metadata: &MemberMetadata,
        step: &mut Step,
    ) -> Result<Reconciler<'_>> {
        self.check_may_exist(step)?;
        check_id("a member's id", id)?;
        metadata.check()?;
        if self.classic.members.contains_key(id) {
            return Err(self.wrong_protocol("a member with this id uses Kafka's classic protocol"));
        }
        let mut reconciler = Reconciler::new(self, step);
        if self.classic.members.is_empty() {
            self.forget_classic(step);
        } else if !self.is_broker_assigned() {
            self.upgrade(&mut reconciler, step)?;
        }
        Ok(reconciler)
    }

    /// Adds or updates a member. It replaces any other member that has its static id.
    pub(super) fn admit(
        &self,
        reconciler: &mut Reconciler,
        id: &str,
        metadata: MemberMetadata,
        step: &mut Step,
    ) -> Result<()> {
        let members = &mut reconciler.members;
        let replaced = self.static_member(&metadata.static_id).filter(|other| *other != id);
        let replaced = replaced.and_then(|other| members.remove(other));
        let is_unchanged = members.get(id).is_some_and(|known| known.metadata == metadata);
        match members.get(id) {
            Some(known) if known.is_away => return Err(self.evicted("it has left")),
            Some(_) => members.edit(id).metadata = metadata,
            None => {
                if replaced.is_none() {
                    self.check_member_limit(members.len(), step)?;
                }
                tracing::debug!(group = self.name, member = metadata.describe(id), "joined");
                // The replaced member's partitions are free, so they are granted in this step.
                let target = replaced.map(|replaced| replaced.target).unwrap_or_default();
                let joined_in = reconciler.version;
                members.insert(id, Member { metadata, joined_in, target, ..Member::default() });
            }
        }
        if !is_unchanged {
            reconciler.reassign_soon(step);
        }
        step.renew_session(id);
        Ok(())
    }

    /// Renews the member's session, and passes on the partitions that it has given up.
    pub fn heartbeat(&self, id: &str, heartbeat: Heartbeat, step: &mut Step) -> Result<()> {
        let (member, now) = (self.member(id)?, step.now);
        if !(member.joined_in..=member.version).contains(&heartbeat.version) {
            return Err(self.evicted("its assignment is not one that it was given"));
        }
        let is_given_up = |&(log, revoked_in): &(LogId, u64)| {
            revoked_in <= heartbeat.version && !(heartbeat.is_finishing)(log)
        };
        let given_up = Vec::from_iter(member.finishing().filter(is_given_up));
        // A stuck member may still be reading. So it is only refused here, and its partitions move
        // when it has left or its session has expired.
        if given_up.is_empty() && step.session(id).is_stuck(member, now) {
            return Err(self.evicted("it did not give up a revoked partition in time"));
        }
        step.renew_session(id);
        if !given_up.is_empty() {
            let mut reconciler = Reconciler::new(self, step);
            let leases = &mut reconciler.members.edit(id).leases;
            given_up.iter().for_each(|(log, _)| _ = leases.remove(log));
            reconciler.finish(step);
        }
        Ok(())
    }

    /// Removes a member. With `keep_place`, a static member's partitions wait for it to return until
    /// its session expires.
    pub fn leave(&self, id: &str, keep_place: bool, step: &mut Step) {
        let Ok(member) = self.member(id) else { return };
        tracing::debug!(group = self.name, member = member.metadata.describe(id), "left");
        let mut reconciler = Reconciler::new(self, step);
        if keep_place && !member.metadata.static_id.is_empty() {
            step.renew_session(id);
            reconciler.members.edit(id).is_away = true;
        } else {
            reconciler.members.remove(id);
            reconciler.reassign_soon(step);
        }
        reconciler.finish(step);
    }

    /// Fails if the member has been replaced by another with its static id. Unlike an evicted
    /// member, a replaced one must not join again.
    pub fn check_not_replaced(&self, id: &str, static_id: &str) -> Result<()> {
        if self.members.contains_key(id) {
            return Ok(());
        }
        match self.static_member(static_id).and_then(|other| self.members.get(other)) {
            None => Ok(()),
            Some(other) => Err(ErrorKind::MemberReplaced.because(format!(
                "another member has joined group {:?} with the same static id: {}; give each copy \
                 its own",
                self.name,
                other.metadata.describe(static_id)
            ))),
        }
    }

    fn evicted(&self, why: &str) -> Error {
        ErrorKind::MemberEvicted
            .because(format!("the member has lost its place in group {:?}: {why}", self.name))
    }

    pub(super) fn wrong_protocol(&self, why: &str) -> Error {
        ErrorKind::WrongProtocol.because(format!("cannot join group {:?}: {why}", self.name))
    }
}
