//! The producer ids that have been set aside.
//!
//! They count up from a random number. If they began at 0, a producer that outlived a data folder
//! could share its id with one of the next folder's, and batches would pass for each other's repeats.

use std::ops::Range;

use super::{Catalog, KIND_PRODUCER_IDS};
use crate::state::Changes;

/// Each block costs a sync, and a restart wastes what is left of one.
const BLOCK: i64 = 1000;

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Reserved {
    #[prost(int64, tag = "1")]
    first: i64,
    #[prost(int64, tag = "2")]
    end: i64,
}

impl Catalog {
    pub fn producer_ids(&self) -> Range<i64> {
        self.producer_ids.map_or(0..0, |Reserved { first, end }| first..end)
    }

    /// Passes over more ids than records that have been lost can have set aside.
    pub fn skip_producer_ids(&self, changes: &mut Changes) {
        if let Some(old) = self.producer_ids {
            changes.put(&[KIND_PRODUCER_IDS], &Reserved { end: old.end + (1 << 40), ..old });
        }
    }

    /// Sets aside the next block. The very first begins at a place that `seed` picks.
    pub fn reserve_producer_ids(&self, seed: u64, changes: &mut Changes) -> Range<i64> {
        let first = (seed >> 2) as i64;
        let old = self.producer_ids.unwrap_or(Reserved { first, end: first });
        let new = Reserved { end: old.end + BLOCK, ..old };
        changes.put(&[KIND_PRODUCER_IDS], &new);
        old.end..new.end
    }
}
