//! The groups in memory, each under a lock of its own, kept equal to the log that they share.
//!
//! A group's records are appended and applied while its lock is held, so the group runs ahead of what
//! is committed, as the state of a [`StateLog`](crate::state_log::StateLog) does. Two groups meet only
//! in the append itself and in the [`Index`], which is never locked for longer than a look-up or a copy
//! of pointers. If the log fails and is recovered, the whole table is thrown away and replayed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tidelog_config::LimitSettings;
use tidelog_coordinator::group::{Group, ReplayedGroups, Sessions, StepOutput, check_group_limit};
use tidelog_coordinator::state::apply_batch;
use tidelog_protocol::{Offset, Result};
use tokio::sync::oneshot;

use crate::commit::PendingCommit;
use crate::state_log::InternalLog;

/// The groups as they are in one leader epoch of their log.
pub struct Table {
    log: InternalLog,
    pub epoch: u64,
    index: Mutex<Index>,
}

/// What is known across groups. It is locked after a group, and nothing is locked after it.
#[derive(Default)]
struct Index {
    /// Every group that has records, and every name that a request is using at the moment.
    entries: BTreeMap<Arc<str>, IndexEntry>,
    /// The groups that time can change.
    ticked: BTreeSet<Arc<str>>,
    /// How many groups exist, counting those whose first records are being appended.
    group_count: usize,
    /// The end of the latest records that have been applied.
    end: Offset,
    /// For each producer that has bookmarks pending: its groups, and where it last wrote to each.
    pending: BTreeMap<i64, BTreeMap<String, Offset>>,
    /// The highest offset that has been removed from `pending`.
    dropped_end: Offset,
}

struct IndexEntry {
    entry: Arc<Mutex<Entry>>,
    exists: bool,
}

/// One group, with the part of its state that is not stored.
pub struct Entry {
    pub group: Group,
    pub sessions: Sessions,
    pub waiters: Waiters,
    /// The group's state is committed once the log is committed up to here.
    end: Offset,
    /// Set when the entry leaves the index. Whoever was waiting for its lock must look it up again.
    is_removed: bool,
}

/// The requests that wait for a change to their member, by member id.
#[derive(Default)]
pub struct Waiters(BTreeMap<String, Vec<oneshot::Sender<()>>>);

/// Where one producer's pending bookmarks are.
pub struct PendingBookmarks {
    /// Its groups, each with the end of the producer's last write to it.
    pub groups: BTreeMap<String, Offset>,
    /// The log must be committed up to here before the producer commits. This covers pending
    /// bookmarks that were deleted too, or a crash could take both them and their deletion, and
    /// leave the commit.
    pub end: Offset,
}

#[derive(Clone, Copy)]
pub enum Selection {
    All,
    /// The groups that time can change.
    Ticked,
}

impl Waiters {
    /// The receiver ends when the member next changes, or when the log is recovered.
    pub fn add(&mut self, member_id: &str) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let senders = self.0.entry(member_id.to_owned()).or_default();
        senders.retain(|earlier| !earlier.is_closed());
        senders.push(sender);
        receiver
    }
}

impl Table {
    pub fn replay(log: &InternalLog) -> Result<Table> {
        let replayed = log.replay::<ReplayedGroups>()?;
        let mut index = Index { end: replayed.end, ..Index::default() };
        for (name, group) in replayed.state.0 {
            // Replayed records are durable, so nothing has to wait for the exact end of their batch.
            // The bookmarks' version, which lies within that batch, stands in for it.
            for (producer, bookmarks) in &group.pending {
                let version = bookmarks.values().map(|bookmark| bookmark.version).max();
                let groups = index.pending.entry(*producer).or_default();
                groups.insert(name.clone(), Offset(version.unwrap_or(0)));
            }
            index.group_count += usize::from(group.exists());
            index.ticked.extend(group.needs_ticks().then(|| name.into()));
            index.insert(group);
        }
        Ok(Table { log: log.clone(), epoch: replayed.epoch, index: Mutex::new(index) })
    }

    /// Runs `work` with one group locked. A group that does not exist is given to it empty.
    ///
    /// A value waits only for the commit of that group's records. A refusal may rest on other groups
    /// too, as the limit on their number does, so it waits for the commit of all.
    pub fn with_group<T>(
        &self,
        name: &str,
        work: impl FnOnce(&mut Entry) -> Result<T>,
    ) -> PendingCommit<T> {
        loop {
            let entry = self.index.lock().find_or_insert(name);
            let mut entry = entry.lock();
            if entry.is_removed {
                continue;
            }
            let outcome = work(&mut entry);
            self.tidy(&mut entry);
            let end = if outcome.is_ok() { entry.end } else { self.end() };
            return self.log.pending(outcome, end, self.epoch);
        }
    }

    /// Runs `work` on the groups in the order of their names, with one locked at a time. A failure
    /// does not stop the rest, and the first one is returned.
    pub fn for_each(
        &self,
        selection: Selection,
        mut work: impl FnMut(&mut Entry) -> Result<()>,
    ) -> PendingCommit<()> {
        let (entries, mut outcome) = (self.index.lock().select(selection), Ok(()));
        for entry in entries {
            let mut entry = entry.lock();
            if !entry.is_removed {
                outcome = outcome.and(work(&mut entry));
                self.tidy(&mut entry);
            }
        }
        self.after_all(outcome)
    }

    /// Has `outcome` wait for the commit of every group's records so far.
    pub fn after_all<T>(&self, outcome: Result<T>) -> PendingCommit<T> {
        self.log.pending(outcome, self.end(), self.epoch)
    }

    /// Appends a step's records, applies them to its group, and wakes the members concerned.
    pub fn store(&self, entry: &mut Entry, step: StepOutput, limits: &LimitSettings) -> Result<()> {
        let version = step.changes.version();
        let Some(mut batch) = step.changes.into_batch() else { return Ok(()) };
        let Entry { group, waiters, .. } = entry;
        if step.creates_group {
            let mut index = self.index.lock();
            check_group_limit(&group.name, index.group_count, limits)?;
            index.group_count += 1;
        }
        let was_counted = step.creates_group || group.exists();
        let appended = self.log.append(&mut batch, self.epoch).inspect_err(|_| {
            self.index.lock().group_count -= usize::from(step.creates_group);
        })?;
        assert!(version <= appended.end().0, "the next step's version must be higher");
        apply_batch(group, &batch).expect("what was just encoded can be decoded");
        entry.end = appended.end();

        let mut index = self.index.lock();
        index.end = index.end.max(entry.end);
        index.update(group, was_counted);
        for producer in step.producers {
            match group.pending.get(&producer) {
                None => index.drop_pending(producer, &group.name),
                Some(bookmarks) if bookmarks.values().any(|it| it.version == version) => {
                    let groups = index.pending.entry(producer).or_default();
                    groups.insert(group.name.clone(), entry.end);
                }
                Some(_) => {}
            }
        }
        drop(index);
        step.woken.iter().for_each(|id| drop(waiters.0.remove(id)));
        Ok(())
    }

    /// Frees what a group no longer needs.
    fn tidy(&self, entry: &mut Entry) {
        if !entry.group.needs_ticks() {
            entry.sessions = Sessions::default();
        }
        if !entry.group.has_records() {
            entry.is_removed = true;
            self.index.lock().entries.remove(&*entry.group.name);
        }
    }

    /// The end of the latest records that have been applied. While a group is locked, this is at or
    /// past all the records that a group of its name has ever had.
    pub fn end(&self) -> Offset {
        self.index.lock().end
    }

    pub fn group_count(&self) -> usize {
        self.index.lock().group_count
    }

    /// The first `count` names of groups that exist.
    pub fn names(&self, count: usize) -> Vec<Arc<str>> {
        let index = self.index.lock();
        let existing = index.entries.iter().filter(|(_, entry)| entry.exists);
        existing.take(count).map(|(name, _)| name.clone()).collect()
    }

    pub fn pending_producers(&self) -> Vec<i64> {
        self.index.lock().pending.keys().copied().collect()
    }

    pub fn pending_bookmarks(&self, producer: i64) -> PendingBookmarks {
        let index = self.index.lock();
        let groups = index.pending.get(&producer).cloned().unwrap_or_default();
        PendingBookmarks { end: groups.values().copied().fold(index.dropped_end, Ord::max), groups }
    }
}

impl Index {
    fn find_or_insert(&mut self, name: &str) -> Arc<Mutex<Entry>> {
        if !self.entries.contains_key(name) {
            self.insert(Group::new(name));
        }
        self.entries[name].entry.clone()
    }

    fn insert(&mut self, group: Group) {
        let (name, exists) = (Arc::from(&*group.name), group.exists());
        let (sessions, waiters) = Default::default();
        // An earlier group of this name may have been deleted by any of the records so far.
        let entry = Entry { group, sessions, waiters, end: self.end, is_removed: false };
        self.entries.insert(name, IndexEntry { entry: Arc::new(Mutex::new(entry)), exists });
    }

    fn select(&self, selection: Selection) -> Vec<Arc<Mutex<Entry>>> {
        let entry = |it: &IndexEntry| it.entry.clone();
        match selection {
            Selection::All => self.entries.values().map(entry).collect(),
            Selection::Ticked => self.ticked.iter().map(|it| entry(&self.entries[it])).collect(),
        }
    }

    /// Takes in a change to `group`. `was_counted` tells whether `group_count` includes the group.
    fn update(&mut self, group: &Group, was_counted: bool) {
        let (name, exists) = (&*group.name, group.exists());
        assert!(was_counted || !exists, "a group was created without a check of the limit");
        self.group_count -= usize::from(was_counted && !exists);
        self.entries.get_mut(name).expect("a locked group is in the index").exists = exists;
        if !group.needs_ticks() {
            self.ticked.remove(name);
        } else if !self.ticked.contains(name) {
            self.ticked.insert(name.into());
        }
    }

    fn drop_pending(&mut self, producer: i64, group: &str) {
        let groups = self.pending.entry(producer).or_default();
        self.dropped_end = self.dropped_end.max(groups.remove(group).unwrap_or_default());
        if groups.is_empty() {
            self.pending.remove(&producer);
        }
    }
}
