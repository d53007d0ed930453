//! The groups' log as a participant in transactions: the bookmarks that wait for an outcome.

use tidelog_protocol::{Offset, Result};

use super::Groups;
use super::bookmarks::{PartitionBookmark, for_native_reader};
use crate::commit::PendingCommit;

impl Groups {
    /// The producers that have bookmarks pending.
    pub fn pending_producers(&self) -> Result<Vec<i64>> {
        Ok(self.table()?.pending_producers())
    }

    /// The offset up to which the log must be committed before the producer commits.
    pub fn end_of_producer(&self, producer_id: i64) -> Result<Offset> {
        Ok(self.table()?.pending_bookmarks(producer_id).end)
    }

    /// The bookmarks that wait for the producer's transaction, each with the name of its group.
    pub fn pending_bookmarks(
        &self,
        producer_id: i64,
    ) -> PendingCommit<Vec<(String, PartitionBookmark)>> {
        self.with_table(|table| {
            let mut all = Vec::new();
            let read = table.pending_bookmarks(producer_id).groups.keys().try_for_each(|name| {
                let pending =
                    table.with_group(name, |it| Ok(it.group.pending.get(&producer_id).cloned()));
                let pending = pending.uncommitted()?.unwrap_or_default();
                let located = self.locate(pending, for_native_reader);
                all.extend(located.into_iter().map(|bookmark| (name.clone(), bookmark)));
                Ok(())
            });
            table.after_all(read.map(|()| all))
        })
    }

    /// Commits or drops the producer's pending bookmarks, one group after another. If a crash cuts
    /// that short, the transaction's coordinator calls again.
    ///
    /// Bookmarks of a later transaction are left alone. Those are known by lying past `end`, or by
    /// `is_latest` returning false. It is asked while the group is locked, so no such bookmark can
    /// enter the group between the answer and the records.
    pub fn settle(
        &self,
        producer_id: i64,
        commits: bool,
        end: Option<Offset>,
        is_latest: impl Fn() -> Result<bool>,
    ) -> PendingCommit<()> {
        self.with_table(|table| {
            let mut groups = table.pending_bookmarks(producer_id).groups;
            if end.is_some_and(|end| groups.values().any(|written| *written > end)) {
                groups.clear();
            }
            let settled = groups.keys().try_for_each(|name| {
                let settled = table.with_group(name, |entry| {
                    self.run_step(table, entry, |group, step| {
                        if is_latest()? {
                            group.settle(producer_id, commits, step);
                        }
                        Ok(())
                    })
                });
                settled.uncommitted()
            });
            table.after_all(settled)
        })
    }
}
