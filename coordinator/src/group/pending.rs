//! Bookmarks that wait for a transaction's outcome.
//!
//! A partition with such a bookmark is *unstable*: a reader that began at the old bookmark would
//! repeat the transaction's work. So the partition is not leased to a new native member, and a
//! Kafka member can ask to be refused its bookmark.

use std::collections::BTreeSet;

use tidelog_storage::log::LogId;

use super::assignment::Reconciler;
use super::key::Key;
use super::state::Group;
use super::step::Step;

impl Group {
    pub fn unstable_partitions(&self) -> BTreeSet<LogId> {
        self.pending.values().flat_map(|bookmarks| bookmarks.keys().copied()).collect()
    }

    /// Whether a producer other than `except` has a bookmark pending in the partition.
    pub(super) fn is_unstable(&self, log: LogId, except: Option<i64>) -> bool {
        let mut others = self.pending.iter().filter(|(producer, _)| Some(**producer) != except);
        others.any(|(_, bookmarks)| bookmarks.contains_key(&log))
    }

    /// Commits or drops the producer's pending bookmarks. Repeating the call changes nothing.
    pub fn settle(&self, producer: i64, commits: bool, step: &mut Step) {
        for (log, bookmark) in self.pending.get(&producer).into_iter().flatten() {
            step.delete(&self.name, Key::Pending(producer, *log));
            let is_latest = self.bookmarks.get(log).is_none_or(|it| it.version < bookmark.version);
            if commits && is_latest {
                step.put(&self.name, Key::Bookmark(*log), bookmark);
            }
        }
        let mut reconciler = Reconciler::new(self, step);
        reconciler.settled_producer = Some(producer);
        reconciler.finish(step);
    }
}
