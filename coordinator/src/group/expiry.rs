//! What the passing of time does to a group.

use super::assignment::Reconciler;
use super::key::Key;
use super::state::Group;
use super::step::Step;

impl Group {
    /// Whether [`Group::tick`] can change the group. If not, the group needs no sessions either.
    pub fn needs_ticks(&self) -> bool {
        self.size() > 0 || (self.has_records() && !self.has_bookmarks())
    }

    /// Evicts silent members, computes a postponed assignment, and takes in changes to the topics.
    /// It should be called a few times a second.
    pub fn tick(&self, step: &mut Step) {
        if !self.exists() {
            if self.emptied_at.is_some() {
                step.delete(&self.name, Key::Emptied);
            }
        } else if !self.is_broker_assigned() {
            self.tick_classic(step);
        } else if !self.expire_and_reassign(step) {
            self.downgrade_if_ready(step);
        }
    }

    /// Returns true if any member has changed.
    fn expire_and_reassign(&self, step: &mut Step) -> bool {
        let (now, topics_version) = (step.now, Some(step.topics.version));
        let mut reconciler = Reconciler::new(self, step);
        let mut is_stale = step.sessions.topics_version != topics_version;
        for (id, member) in &self.members {
            is_stale |= member.awaits_target;
            if step.session(id).has_expired(member.metadata.session_timeout(), now) {
                let member = member.metadata.describe(id);
                tracing::info!(group = self.name, member, "timed out");
                reconciler.members.remove(id);
                is_stale = true;
            }
        }
        step.sessions.prune(&self.members);
        if !is_stale {
            return false;
        }
        reconciler.reassign(step.topics);
        let has_changed = reconciler.finish(step);
        // The changes may fail to be stored, so only a tick that makes none proves the targets right.
        if !has_changed {
            step.sessions.topics_version = topics_version;
        }
        has_changed
    }
}
