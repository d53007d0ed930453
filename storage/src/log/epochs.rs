//! Where each epoch begins in a log.
//!
//! A power cut can take the unsynced tail of an `async` topic after readers have seen it, and new
//! records then get the same offsets. So every recovery from a crash begins a new epoch, and a
//! position from an older one is pulled back to where that epoch really ended.

use tidelog_protocol::Offset;

/// A position from further back than this many crashes is pulled back too little.
const REMEMBERED: usize = 1024;

/// Each epoch that has entries, with the offset of its first, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Epochs(pub Vec<(u64, Offset)>);

impl Epochs {
    /// Takes note of the log's next entry.
    pub fn observe(&mut self, epoch: u64, offset: Offset) {
        if self.0.last().is_none_or(|&(last, _)| last < epoch) {
            if self.0.len() == REMEMBERED {
                self.0.remove(0);
            }
            self.0.push((epoch, offset));
        }
    }

    /// The epoch of the last entry, or 0 if there is none.
    pub fn last(&self) -> u64 {
        self.0.last().map_or(0, |&(epoch, _)| epoch)
    }

    /// The first offset that was written in a later epoch than this one.
    pub fn end_of(&self, epoch: u64) -> Option<Offset> {
        self.0.iter().find(|&&(later, _)| later > epoch).map(|&(_, first)| first)
    }

    /// The part that matters to a log which holds the offsets from `start` up to `end`.
    pub fn between(&self, start: Offset, end: Offset) -> Epochs {
        let from = self.0.partition_point(|&(_, first)| first <= start).saturating_sub(1);
        Epochs(self.0[from..].iter().copied().filter(|&(_, first)| first < end).collect())
    }
}
