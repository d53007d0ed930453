//! The transactions that were aborted in some stretch of a log.
//!
//! An abort marker says where its transaction began, and always outlives that transaction's
//! records. So the segments' indexes are enough to find aborted transactions, and none is kept in
//! memory.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidelog_protocol::Offset;
use tidelog_protocol::batch::Header;

use super::format::Aborted;
use super::scan::Entry;

/// Aborted transactions, sorted by producer and then by offset.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Aborts(Vec<Aborted>);

impl Aborts {
    pub fn new(mut all: Vec<Aborted>) -> Aborts {
        all.sort_unstable();
        Aborts(all)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Aborted> {
        self.0.iter()
    }

    /// Whether the batch holds records of one of these transactions.
    pub fn cover(&self, batch: &Header) -> bool {
        let (id, offset) = (batch.producer.id, batch.base_offset);
        let begun = self.0.partition_point(|it| (it.producer_id, it.first) <= (id, offset));
        self.0[..begun].last().is_some_and(|it| it.producer_id == id && offset < it.marker)
    }

    /// Those of `entries` that are neither markers nor part of these transactions.
    pub fn visible<'a>(&'a self, entries: &'a [Entry]) -> impl Iterator<Item = &'a Entry> {
        entries.iter().filter(|it| it.head.stamp.marker.is_none() && !self.cover(&it.head.batch))
    }

    /// The parts of `within` that these transactions span, in order and without overlaps.
    pub fn stretches(&self, within: &Range<Offset>) -> Vec<Range<Offset>> {
        let clip = |it: &Aborted| it.first.max(within.start)..it.marker.min(within.end);
        let mut stretches: Vec<_> = self.0.iter().map(clip).filter(|it| !it.is_empty()).collect();
        stretches.sort_unstable_by_key(|it| it.start);
        stretches.dedup_by(|next, kept| {
            let overlaps = next.start <= kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        stretches
    }
}
