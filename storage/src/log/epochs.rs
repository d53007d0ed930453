//! Where each leader epoch begins in a log. Kafka calls this the leader epoch cache.
//!
//! Only one leader writes in an epoch, and it never writes one offset twice. So an offset and an
//! epoch together name one entry, on every replica and for ever. An offset alone does not: a power
//! cut can take the unsynced tail of an `async` topic after readers have seen it, and an election
//! can drop an uncommitted tail. The next entries then get the same offsets in a later epoch.
//!
//! A reader or a follower finds out whether that has happened by asking where its own epoch ends.

use tidelog_protocol::Offset;

/// How many epochs a log remembers. An older epoch seems to end where the oldest remembered one
/// begins, which may be later than it really ended.
const REMEMBERED: usize = 1024;

/// The offset of the first entry that was written in an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochStart {
    pub epoch: u64,
    pub offset: Offset,
}

/// The start of each epoch that has entries, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Epochs(pub Vec<EpochStart>);

impl Epochs {
    /// Takes note of the log's next entry.
    pub fn observe(&mut self, epoch: u64, offset: Offset) {
        if self.0.last().is_none_or(|last| last.epoch < epoch) {
            if self.0.len() == REMEMBERED {
                self.0.remove(0);
            }
            self.0.push(EpochStart { epoch, offset });
        }
    }

    /// The epoch of the last entry, or 0 if there is none.
    pub fn last(&self) -> u64 {
        self.0.last().map_or(0, |last| last.epoch)
    }

    /// The latest epoch that has entries and is no later than `epoch`.
    pub fn latest_up_to(&self, epoch: u64) -> Option<u64> {
        self.0.iter().rfind(|start| start.epoch <= epoch).map(|start| start.epoch)
    }

    /// The epoch in which `offset` was written, if that is still remembered.
    pub fn at(&self, offset: Offset) -> Option<u64> {
        self.0.iter().rfind(|start| start.offset <= offset).map(|start| start.epoch)
    }

    /// The first offset that was written in a later epoch than `epoch`.
    pub fn end_of(&self, epoch: u64) -> Option<Offset> {
        self.0.iter().find(|start| start.epoch > epoch).map(|start| start.offset)
    }

    /// The part that matters to a log which holds the offsets from `start` up to `end`. That
    /// includes the epoch just before `start`, in which an in-sync follower's log may end.
    pub fn between(&self, start: Offset, end: Offset) -> Epochs {
        let from = self.0.partition_point(|epoch| epoch.offset < start).saturating_sub(1);
        Epochs(self.0[from..].iter().copied().filter(|epoch| epoch.offset < end).collect())
    }
}
