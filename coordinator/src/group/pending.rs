//! Bookmarks that wait for a transaction's outcome.
//!
//! Whoever began at the old bookmark meanwhile would repeat the transaction's work. So a partition
//! with one pending is not leased to a new member, and Kafka's members can ask to be refused.

use std::collections::BTreeSet;

use super::draft::Draft;
use super::{Bookmarks, Group, Groups, Key, Turn};
use tidelog_storage::log::LogId;

impl Group {
    /// The partitions whose bookmarks may yet be moved by a producer other than `except`.
    pub fn unstable(&self, except: Option<i64>) -> BTreeSet<LogId> {
        let others = self.pending.iter().filter(|(producer, _)| Some(**producer) != except);
        others.flat_map(|(_, bookmarks)| bookmarks.keys().copied()).collect()
    }
}

impl Groups {
    /// The producers that have bookmarks pending, once for each group.
    pub fn awaited(&self) -> impl Iterator<Item = i64> {
        self.awaiting.iter().map(|(producer, _)| *producer)
    }

    /// The bookmarks that wait for this producer, by group.
    pub fn pending(&self, producer: i64) -> impl Iterator<Item = (&String, &Bookmarks)> {
        let from = self.awaiting.range((producer, String::new())..);
        from.take_while(move |(id, _)| *id == producer)
            .map(move |(_, name)| (name, &self.all[name].pending[&producer]))
    }

    /// The version that must be durable before this producer commits. It covers deleted bookmarks
    /// too, or a crash could take both them and their deletion, and leave the commit.
    pub fn version_to_sync(&self, producer: i64) -> u64 {
        let pending = self.pending(producer).flat_map(|(_, its)| its.values());
        pending.map(|bookmark| bookmark.version).fold(self.last_dropped, u64::max)
    }

    /// Makes the producer's pending bookmarks count, or drops them. It can be repeated.
    pub fn settle(&self, producer: i64, commits: bool, turn: &mut Turn) {
        for (name, pending) in self.pending(producer) {
            let group = &self.all[name];
            for (log, bookmark) in pending {
                turn.changes.delete(&Key::Pending(producer, *log).encode(name));
                if commits
                    && group.bookmarks.get(log).is_none_or(|it| it.version < bookmark.version)
                {
                    turn.changes.put(&Key::Bookmark(*log).encode(name), bookmark);
                }
            }
            if group.members.values().any(|member| member.expects_more()) {
                let mut draft = Draft::of(self, name, turn);
                draft.unstable = group.unstable(Some(producer));
                draft.reconcile();
                draft.record();
            }
        }
    }
}
