//! The groups' log as a participant in transactions: the bookmarks that wait for an outcome.

use serde::{Deserialize, Serialize};
use tidelog_coordinator::group::Bookmarks;
use tidelog_protocol::{Offset, Result};
use tidelog_storage::log::LogId;

use super::Groups;
use super::bookmarks::{PartitionBookmark, for_native_reader};
use crate::cluster::Call;
use crate::commit::PendingCommit;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GetPendingBookmarks {
    producer_id: i64,
}

impl Call for GetPendingBookmarks {
    const NAME: &str = "pending-bookmarks";
    type Reply = Vec<(String, Bookmarks)>;
}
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
    pub async fn pending_bookmarks(
        &self,
        producer_id: i64,
    ) -> Result<Vec<(String, PartitionBookmark)>> {
        let call = GetPendingBookmarks { producer_id };
        let here = || self.pending_here(call).committed();
        let groups = match &self.partitions.cluster {
            Some(cluster) => cluster.on_leader(LogId::BOOKMARKS, &call, here).await?,
            None => here().await?,
        };
        let locate = |(name, bookmarks): (String, _)| {
            self.locate(bookmarks, for_native_reader).into_iter().map(move |it| (name.clone(), it))
        };
        Ok(groups.into_iter().flat_map(locate).collect())
    }

    pub fn pending_here(
        &self,
        call: GetPendingBookmarks,
    ) -> PendingCommit<Vec<(String, Bookmarks)>> {
        self.with_table(|table| {
            let read = table.pending_bookmarks(call.producer_id).groups.into_keys().map(|name| {
                let pending = table
                    .with_group(&name, |it| Ok(it.group.pending.get(&call.producer_id).cloned()));
                Ok((name, pending.uncommitted()?.unwrap_or_default()))
            });
            let read = read.collect();
            table.after_all(read)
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
