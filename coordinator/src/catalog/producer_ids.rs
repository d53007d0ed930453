//! The range of producer ids that has been reserved. The broker reserves a block at a time, and
//! gives out ids only from a stored block, so that no id is ever used twice.
//!
//! The ids count up from a random number. If they began at 0, a producer that outlived its data
//! folder could have the same id as a producer of the folder that replaced it, and the broker would
//! drop the batches of one as retries of the other's.

use std::ops::Range;

use super::{Catalog, KIND_PRODUCER_IDS};
use crate::state::Changes;

/// The number of ids in a block. Reserving a block costs a sync, and a restart wastes the rest of
/// one.
pub(crate) const PRODUCER_ID_BLOCK: i64 = 1000;

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct ReservedIds {
    #[prost(int64, tag = "1")]
    first: i64,
    #[prost(int64, tag = "2")]
    end: i64,
}

impl Catalog {
    pub fn producer_ids(&self) -> Range<i64> {
        self.producer_ids.map_or(0..0, |ReservedIds { first, end }| first..end)
    }

    /// Skips far ahead after the catalog may have lost records, so that no id which those records
    /// reserved is given out again.
    pub fn skip_producer_ids(&self, changes: &mut Changes) {
        if let Some(old) = self.producer_ids {
            changes.put(&[KIND_PRODUCER_IDS], &ReservedIds { end: old.end + (1 << 40), ..old });
        }
    }

    /// Reserves the next block, and returns its ids. The random `seed` picks where the first
    /// begins.
    pub fn reserve_producer_ids(&self, seed: u64, changes: &mut Changes) -> Range<i64> {
        let first = (seed >> 2) as i64;
        let old = self.producer_ids.unwrap_or(ReservedIds { first, end: first });
        let new = ReservedIds { end: old.end + PRODUCER_ID_BLOCK, ..old };
        changes.put(&[KIND_PRODUCER_IDS], &new);
        old.end..new.end
    }
}
