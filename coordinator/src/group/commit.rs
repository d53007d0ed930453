//! Storing and deleting bookmarks, and who may do so.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_protocol::{ErrorKind, Result, Timestamp};
use tidelog_storage::log::LogId;
use uuid::Uuid;

use super::assignment::Reconciler;
use super::bookmark::{Bookmark, Bookmarks, check_metadata};
use super::classic_state::{Identity, Phase};
use super::key::Key;
use super::state::Group;
use super::step::Step;
use crate::catalog::check_id_copies;

/// One sweep stops once it has deleted this many bytes of keys.
const MAX_SWEPT_BYTES: usize = 1 << 20;
const MAX_MEMBERS_NAMED: usize = 10;

/// Who commits.
pub enum Committer<'a> {
    /// A native member, with the lease under which it read each partition.
    Member { id: &'a str, leases: &'a BTreeMap<LogId, u64> },
    /// A member of either Kafka protocol. In the consumer protocol, the generation is its epoch.
    Kafka(&'a Identity),
    /// An old Kafka producer, which does not say for which member it commits.
    Unnamed,
    /// A client that is not a member. It may commit only while the group has no members.
    Outsider,
    /// An operator who overrules the members. They begin again from the new bookmarks.
    Forced,
}

impl Group {
    /// Stores bookmarks. With a `producer`, they wait for the outcome of its transaction.
    pub fn commit(
        &self,
        producer: Option<i64>,
        committer: Committer,
        bookmarks: &Bookmarks,
        step: &mut Step,
    ) -> Result<()> {
        self.check_may_exist(step)?;
        bookmarks.values().try_for_each(|bookmark| check_metadata(&bookmark.metadata))?;
        let new = bookmarks.keys().filter(|log| !self.bookmarks.contains_key(log));
        check_id_copies("a group's name", &self.name, self.bookmarks.len() + new.count())?;
        match committer {
            Committer::Member { id, leases } => self.check_leases(id, leases, step)?,
            Committer::Kafka(who)
                if self.is_broker_assigned() && !self.classic.members.contains_key(&who.id) =>
            {
                self.check_consumer_commit(&who.id, who.generation, bookmarks.keys())?;
            }
            // A classic member may not commit while the group waits for the leader's assignments.
            Committer::Kafka(who) => match self.renew_classic_session(who, Phase::Syncing, step) {
                // A rebalance need not stop a transaction: the next owner waits for its outcome.
                Err(why) if producer.is_some() && why.kind() == ErrorKind::Rebalancing => {}
                checked => checked?,
            },
            Committer::Unnamed => {}
            Committer::Outsider => self.check_empty()?,
            Committer::Forced if self.is_broker_assigned() => {
                let mut reconciler = Reconciler::new(self, step);
                reconciler.renew_leases(bookmarks.keys().copied(), step);
                reconciler.finish(step);
            }
            Committer::Forced => self.evict_classic_members(step),
        }
        let version = step.version();
        for (log, bookmark) in bookmarks {
            let key = producer.map_or(Key::Bookmark(*log), |id| Key::Pending(id, *log));
            step.put(&self.name, key, &Bookmark { version, ..bookmark.clone() });
        }
        Ok(())
    }

    fn check_leases(&self, id: &str, leases: &BTreeMap<LogId, u64>, step: &Step) -> Result<()> {
        let held = &self.member(id)?.leases;
        let is_lost =
            |(log, lease): &(&LogId, &u64)| held.get(log).is_none_or(|it| it.id != **lease);
        let Some((log, _)) = leases.iter().find(is_lost) else { return Ok(()) };
        Err(ErrorKind::PartitionLost.because(format!(
            "cannot commit in partition {} of topic {:?}: group {:?} has given it to another \
             member, or its bookmark was moved",
            log.partition,
            step.topics.name_of(log.topic).unwrap_or_default(),
            self.name,
        )))
    }

    /// Fails if the group has members, and says who they are.
    pub fn check_empty(&self) -> Result<()> {
        if self.size() == 0 {
            return Ok(());
        }
        let assigned = self.members.iter().map(|(id, member)| {
            let away = ", which has closed, and keeps its place until its session times out";
            member.metadata.describe(id) + if member.is_away { away } else { "" }
        });
        let classic = self.classic.members.iter().map(|(id, it)| it.to_metadata().describe(id));
        let mut names =
            Vec::from_iter(assigned.chain(classic).take(self.size().min(MAX_MEMBERS_NAMED)));
        if self.size() > names.len() {
            names.push(format!("and {} more", self.size() - names.len()));
        }
        Err(ErrorKind::GroupActive.because(format!(
            "group {:?} has members, and only they may change its bookmarks: {}",
            self.name,
            names.join(", ")
        )))
    }

    /// Deletes the bookmarks on `topics`, or the whole group if none is given. Returns how many
    /// bookmarks that deletes. The group must have no members.
    pub fn delete(&self, topics: &BTreeSet<Uuid>, step: &mut Step) -> Result<usize> {
        self.check_empty()?;
        let is_chosen = |log: &LogId| topics.is_empty() || topics.contains(&log.topic);
        self.erase(is_chosen, step);
        if topics.is_empty() {
            self.forget_classic(step);
        }
        Ok(self.bookmarks.keys().filter(|log| is_chosen(log)).count())
    }

    /// Deletes the `chosen` bookmarks, pending ones too, even if the group has members.
    pub fn erase(&self, chosen: impl Fn(&LogId) -> bool, step: &mut Step) {
        for (key, ..) in self.all_bookmarks().filter(|(_, log, _)| chosen(log)) {
            step.delete(&self.name, key);
        }
    }

    /// Deletes a limited number of the `chosen` bookmarks, and returns true if there may be more.
    /// `chosen` is told since when the bookmark has been unused, or `None` if the group has members.
    pub fn sweep(
        &self,
        chosen: impl Fn(LogId, Option<Timestamp>) -> bool,
        step: &mut Step,
    ) -> bool {
        let mut swept_bytes = 0;
        for (key, log, bookmark) in self.all_bookmarks() {
            let last_used = self.emptied_at.max(Some(Timestamp(bookmark.commit_time)));
            if chosen(log, last_used.filter(|_| self.size() == 0)) {
                swept_bytes += key.encode(&self.name).len();
                step.delete(&self.name, key);
                if swept_bytes >= MAX_SWEPT_BYTES {
                    return true;
                }
            }
        }
        false
    }

    /// The topics on which the group has bookmarks, pending ones included.
    pub fn bookmarked_topics(&self) -> BTreeSet<Uuid> {
        self.all_bookmarks().map(|(_, log, _)| log.topic).collect()
    }

    fn all_bookmarks(&self) -> impl Iterator<Item = (Key<'_>, LogId, &Bookmark)> {
        let stored = self.bookmarks.iter().map(|(log, it)| (Key::Bookmark(*log), *log, it));
        stored.chain(self.pending.iter().flat_map(|(producer, bookmarks)| {
            bookmarks.iter().map(|(log, it)| (Key::Pending(*producer, *log), *log, it))
        }))
    }
}
