//! Committing: every so often, and before a revoked partition is given up.

use std::sync::Arc;

use tidelog_proto::v1;
use tokio::time::{Instant, sleep, sleep_until};

use super::Shared;
use crate::backoff::Backoff;
use crate::call::call;
use crate::consumer::claim::Claim;
use crate::consumer::cursor::Place;
use crate::{Bookmark, Client, Commits, ErrorKind, Result, Retry};

type Entry = (Arc<Claim>, Bookmark);

/// A bookmark for each of `claims` whose floor has moved.
pub(super) fn floors(claims: Vec<Arc<Claim>>) -> Vec<Entry> {
    let entry = |claim: Arc<Claim>| {
        let bookmark = claim.bookmark(claim.uncommitted_floor()?);
        Some((claim, bookmark))
    };
    claims.into_iter().filter_map(entry).collect()
}

impl Shared {
    /// It never returns.
    pub(super) async fn keep_committing(&self) {
        let (mode, interval) = (self.options.commits, self.options.commit_interval);
        let (mut due, mut backoff) = (Instant::now() + interval, Backoff::default());
        loop {
            let is_due = tokio::select! {
                () = self.finished.notified() => false,
                () = sleep_until(due), if mode == Commits::WhenDone => true,
            };
            let (mut finished, all) = {
                let roster = self.roster.lock();
                (roster.finishing.clone(), if is_due { roster.claims() } else { Vec::new() })
            };
            finished.retain(|claim| claim.is_finished());
            let outcome = match mode {
                _ if mode.are_explicit() => Ok(()),
                _ => self.commit(&self.client, if is_due { all } else { finished.clone() }).await,
            };
            if is_due {
                due = Instant::now() + interval;
            }
            match outcome {
                Err(error) if error.retry() != Retry::Never => {
                    sleep(backoff.next_delay()).await;
                    self.finished.notify_one();
                    continue;
                }
                Err(error) if !is_told_otherwise(error.kind()) => {
                    self.tell(|it| it.complain(error))
                }
                _ => backoff = Backoff::default(),
            }
            if !finished.is_empty() {
                let is_finished =
                    |claim: &Arc<Claim>| finished.iter().any(|it| Arc::ptr_eq(it, claim));
                self.roster.lock().finishing.retain(|claim| !is_finished(claim));
                self.released.notify_one();
            }
        }
    }

    /// A bookmark for every claim whose floor has moved.
    pub(super) fn progress(&self) -> Vec<Entry> {
        let claims = self.roster.lock().claims();
        floors(claims)
    }

    /// Commits the floors of `claims`, as they are when its turn comes.
    pub(super) async fn commit(&self, client: &Client, claims: Vec<Arc<Claim>>) -> Result<()> {
        let _turn = self.turn.lock().await;
        self.store_each(client, &floors(claims)).await
    }

    /// An entry that is refused does not keep the others from being stored, and is not tried again
    /// until its floor has moved. The caller holds the turn.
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
                        .for_each(|(claim, bookmark)| claim.set_committed(Some(place(bookmark))));
                    outcome = outcome.and(Err(error));
                }
                _ => return Err(error),
            }
        }
        outcome
    }

    /// Makes one commit. The caller holds the turn.
    pub(super) async fn store(&self, client: &Client, entries: &[Entry]) -> Result<()> {
        let Some((first, _)) = entries.first() else { return Ok(()) };
        let request = v1::CommitRequest {
            group: self.name.clone(),
            bookmarks: entries.iter().map(|(_, bookmark)| bookmark.clone().into_wire()).collect(),
            member_id: first.holder.member_id.to_string(),
            transaction: None,
        };
        // If the call fails or is cancelled, what the broker holds is unknown.
        entries.iter().for_each(|(claim, _)| claim.set_committed(None));
        call!(client, Overwrites, groups.commit(request)).await?;
        entries.iter().for_each(|(claim, bookmark)| claim.set_committed(Some(place(bookmark))));
        Ok(())
    }
}

fn place(bookmark: &Bookmark) -> Place {
    Place { offset: bookmark.offset, epoch: bookmark.epoch }
}

/// Whether the application learns of such a refusal from an event or from its reading.
pub(in crate::consumer) fn is_told_otherwise(refusal: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(refusal, MemberEvicted | PartitionLost | TopicNotFound)
}
