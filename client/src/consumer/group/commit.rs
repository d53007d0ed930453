//! Commits bookmarks: at intervals, and before a revoked partition is given up.

use std::sync::Arc;

use tokio::time::{Instant, sleep, sleep_until};

use super::shared::Shared;
use crate::backoff::Backoff;
use crate::call::call;
use crate::consumer::owned_partition::OwnedPartition;
use crate::{Bookmark, Client, Commits, ErrorKind, Result, Retry};

type Entry = (Arc<OwnedPartition>, Bookmark);

/// Returns a bookmark for each of the partitions whose floor has moved.
pub(super) fn floors(partitions: Vec<Arc<OwnedPartition>>) -> Vec<Entry> {
    let entry = |owned: Arc<OwnedPartition>| {
        let bookmark = owned.bookmark(owned.uncommitted_floor()?);
        Some((owned, bookmark))
    };
    partitions.into_iter().filter_map(entry).collect()
}

impl Shared {
    /// Commits at each interval, and whenever a revoked partition is finished. This never returns.
    pub(super) async fn keep_committing(&self) {
        let (mode, interval) = (self.options.commits, self.options.commit_interval);
        let (mut due, mut backoff) = (Instant::now() + interval, Backoff::default());
        loop {
            let is_due = tokio::select! {
                () = self.finished.notified() => false,
                () = sleep_until(due), if mode == Commits::WhenDone => true,
            };
            let (mut finished, all) = {
                let state = self.state.lock();
                (state.finishing.clone(), if is_due { state.partitions() } else { Vec::new() })
            };
            finished.retain(|owned| owned.is_finished());
            let outcome = match mode {
                _ if mode.are_explicit() => Ok(()),
                _ => self.commit(&self.client, if is_due { all } else { finished.clone() }).await,
            };
            if is_due {
                due = Instant::now() + interval;
            }
            match outcome {
                Err(error) if error.retry() != Retry::Never => {
                    sleep(backoff.next_delay_up_to(self.client.max_backoff())).await;
                    self.finished.notify_one();
                    continue;
                }
                Err(error) if !is_reported_elsewhere(error.kind()) => {
                    self.update(|it| it.report_error(error))
                }
                _ => backoff = Backoff::default(),
            }
            if !finished.is_empty() {
                let is_finished =
                    |owned: &Arc<OwnedPartition>| finished.iter().any(|it| Arc::ptr_eq(it, owned));
                self.state.lock().finishing.retain(|owned| !is_finished(owned));
                self.released.notify_one();
            }
        }
    }

    /// Returns a bookmark for every owned partition whose floor has moved.
    pub(super) fn progress(&self) -> Vec<Entry> {
        let partitions = self.state.lock().partitions();
        floors(partitions)
    }

    /// Commits the floors of `partitions`, as they are once the commit lock is held.
    pub(super) async fn commit(
        &self,
        client: &Client,
        partitions: Vec<Arc<OwnedPartition>>,
    ) -> Result<()> {
        let _lock = self.commit_lock.lock().await;
        self.store_each(client, &floors(partitions)).await
    }

    /// Commits the entries, and on a refusal bisects them, so that one bad entry does not block the
    /// others. A refused entry is not tried again until its floor has moved. The caller holds the
    /// commit lock.
    pub(super) async fn store_each(&self, client: &Client, entries: &[Entry]) -> Result<()> {
        let (mut parts, mut outcome) = (vec![entries], Ok(()));
        while let Some(part) = parts.pop() {
            let Err(error) = self.store(client, part).await else { continue };
            let may_be_one =
                !matches!(error.kind(), ErrorKind::MemberEvicted | ErrorKind::GroupActive);
            match error.retry() {
                Retry::Never if part.len() > 1 && may_be_one => {
                    parts.extend(part.chunks(part.len().div_ceil(2)));
                }
                Retry::Never if may_be_one => {
                    part.iter()
                        .for_each(|(owned, bookmark)| owned.set_committed(Some(bookmark.into())));
                    outcome = outcome.and(Err(error));
                }
                _ => return Err(error),
            }
        }
        outcome
    }

    /// Commits the entries in one request. The caller holds the commit lock.
    pub(super) async fn store(&self, client: &Client, entries: &[Entry]) -> Result<()> {
        let Some((first, _)) = entries.first() else { return Ok(()) };
        let bookmarks = entries.iter().map(|(_, bookmark)| bookmark.clone());
        let request = Bookmark::commit_request(&self.name, &first.owner.member_id, bookmarks);
        // If the call fails or is cancelled, what the broker holds is unknown.
        entries.iter().for_each(|(owned, _)| owned.set_committed(None));
        call!(client, Overwrites, groups.commit(request)).await?;
        entries.iter().for_each(|(owned, bookmark)| owned.set_committed(Some(bookmark.into())));
        Ok(())
    }
}

/// Whether the application learns of such a refusal anyway, from an event or from a failed read.
pub(in crate::consumer) fn is_reported_elsewhere(refusal: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(refusal, MemberEvicted | PartitionLost | TopicNotFound)
}
