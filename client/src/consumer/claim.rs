//! One spell of reading a partition for a group, and how far the work on it has got.
//!
//! ```text
//!  done  done  open  done  open │ not yielded yet
//!              ▲                ▲
//!           the floor          next
//! ```
//!
//! The floor is what may be committed. Only records that are not done are listed, so the list is no
//! longer than the number of records that the application holds.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::cursor::{Place, TopicRef};
use crate::{Bookmark, Commits, Offset, Timestamp, TopicPartition};

#[derive(Debug)]
pub(super) struct Claim {
    pub topic: Arc<TopicRef>,
    pub partition: u32,
    pub lease: u64,
    pub holder: Holder,
    pub inherited: OnceLock<Inherited>,
    ledger: Mutex<Ledger>,
}

/// What came with the bookmark that a member began at.
#[derive(Debug)]
pub(super) struct Inherited {
    pub metadata: String,
    pub commit_time: Timestamp,
}

/// What all the claims of one membership have in common.
#[derive(Clone, Debug)]
pub(super) struct Holder {
    /// Empty for a consumer that has not joined.
    pub member_id: Arc<str>,
    pub commits: Commits,
    /// Told when a claim that was let go has no open record left.
    pub finished: Arc<Notify>,
}

/// A record that was yielded. Batches are numbered as they are opened, which tells a record from
/// the same one read again after a seek.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    pub batch: u64,
    pub place: Place,
}

#[derive(Debug, Default)]
struct Ledger {
    next: Option<Place>,
    batches: u64,
    /// In order.
    open: VecDeque<Ticket>,
    /// The first record that was dropped without being done. The floor never passes it.
    abandoned: Option<Ticket>,
    /// The first record that was yielded since the last transaction ended.
    unsettled: Option<Place>,
    /// What the broker is known to hold.
    committed: Option<Place>,
    is_let_go: bool,
    /// The record at the floor when the watchdog last looked, and since when it has been there.
    watched: Option<(Ticket, Instant)>,
}

/// A record that has held the floor for too long.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Overdue {
    Open,
    Abandoned(Offset),
}

impl Ledger {
    fn oldest(&self) -> Option<Ticket> {
        self.open.front().copied().into_iter().chain(self.abandoned).min()
    }

    fn is_finished(&self) -> bool {
        self.is_let_go && self.open.is_empty() && self.unsettled.is_none()
    }
}

impl Claim {
    pub fn new(
        topic: Arc<TopicRef>,
        partition: u32,
        lease: u64,
        holder: Holder,
        committed: Option<Place>,
    ) -> Arc<Claim> {
        let ledger = Mutex::new(Ledger { next: committed, committed, ..Ledger::default() });
        Arc::new(Claim { topic, partition, lease, holder, inherited: OnceLock::new(), ledger })
    }

    pub fn name(&self) -> TopicPartition {
        TopicPartition { topic: self.topic.name.clone(), partition: self.partition }
    }

    pub fn bookmark(&self, place: Place) -> Bookmark {
        Bookmark { lease: self.lease, ..self.topic.bookmark(self.partition, place) }
    }

    /// The number of a batch whose records are about to be yielded.
    pub fn open_batch(&self) -> u64 {
        let mut ledger = self.ledger.lock();
        ledger.batches += 1;
        ledger.batches
    }

    #[inline]
    pub fn yielded(&self, ticket: Ticket) {
        let mut ledger = self.ledger.lock();
        ledger.next = Some(Place { offset: ticket.place.offset + 1, ..ticket.place });
        match self.holder.commits {
            Commits::WhenDone => ledger.open.push_back(ticket),
            Commits::InTransaction => _ = ledger.unsettled.get_or_insert(ticket.place),
            _ => {}
        }
    }

    /// Takes note that the reader has moved without a record, as over a gap.
    pub fn moved(&self, next: Option<Place>) {
        self.ledger.lock().next = next;
    }

    /// Takes note of a seek, after which earlier records no longer count.
    pub fn jumped(&self, next: Option<Place>) {
        let mut ledger = self.ledger.lock();
        (ledger.next, ledger.abandoned) = (next, None);

        ledger.open.clear();
    }

    #[inline]
    pub fn done(&self, ticket: Ticket) {
        self.close(|ledger| {
            if ledger.open.pop_front_if(|first| *first == ticket).is_none()
                && let Ok(index) = ledger.open.binary_search(&ticket)
            {
                ledger.open.remove(index);
            }
        });
    }

    /// Takes note that nothing of a batch is left, so none of its records can be marked any more.
    pub fn batch_dropped(&self, batch: u64) {
        self.close(|Ledger { open, abandoned, .. }| {
            let range = open.partition_point(|it| it.batch < batch)
                ..open.partition_point(|it| it.batch <= batch);
            *abandoned = abandoned.iter().copied().chain(open.drain(range).next()).min();
        });
    }

    /// Takes note that the application knows the partition to be revoked, and has come back.
    pub fn let_go(&self) {
        self.close(|ledger| ledger.is_let_go = true);
    }

    #[inline]
    fn close<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.lock();
        let result = change(&mut ledger);
        if ledger.is_finished() {
            self.holder.finished.notify_one();
        }
        result
    }

    /// Whether it has yielded a record that no transaction has settled.
    pub fn is_unsettled(&self) -> bool {
        self.ledger.lock().unsettled.is_some()
    }

    /// Takes note that a transaction has committed the bookmark at `place`.
    pub fn settle(&self, place: Place) {
        self.close(|ledger| (ledger.committed, ledger.unsettled) = (Some(place), None));
    }

    /// Takes back what is unsettled, and tells whether there was any.
    pub fn rewind(&self) -> bool {
        self.close(|ledger| {
            ledger.unsettled.take().inspect(|first| ledger.next = Some(*first)).is_some()
        })
    }

    pub fn next(&self) -> Option<Place> {
        self.ledger.lock().next
    }

    /// Whether nothing more will be done under this claim.
    pub fn is_finished(&self) -> bool {
        self.ledger.lock().is_finished()
    }

    pub fn committed(&self) -> Option<Place> {
        self.ledger.lock().committed
    }

    pub fn set_committed(&self, place: Option<Place>) {
        self.ledger.lock().committed = place;
    }

    /// The floor, unless the broker is known to hold that.
    pub fn uncommitted_floor(&self) -> Option<Place> {
        let ledger = self.ledger.lock();
        let floor = ledger.oldest().map(|oldest| oldest.place).or(ledger.next);
        floor.filter(|_| floor != ledger.committed)
    }

    /// Looks at the floor. It must be called often beside `patience`.
    pub fn overdue(&self, patience: Duration, now: Instant) -> Option<Overdue> {
        let mut ledger = self.ledger.lock();
        let oldest = ledger.oldest();
        if ledger.watched.map(|(ticket, _)| ticket) != oldest {
            ledger.watched = oldest.map(|ticket| (ticket, now));
        }
        let (ticket, _) = ledger.watched.filter(|(_, since)| now - *since >= patience)?;
        Some(match ledger.abandoned == Some(ticket) {
            true => Overdue::Abandoned(ticket.place.offset),
            false => Overdue::Open,
        })
    }
}

#[cfg(test)]
mod tests;
