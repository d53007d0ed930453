//! Finds the transactions whose markers have been lost, and gives them new ones.
//!
//! Without a marker, aborted records would count. So an outcome that cannot be told is taken to be
//! an abort, which hides records from committed readers but deletes none.

use std::collections::BTreeMap;

use tidelog_protocol::Offset;

use super::{Audit, Gap, Step};
use crate::log::format::Head;
use crate::log::{Outcome, Producers};

#[derive(Default)]
pub struct Unmarked {
    /// By producer, the first batch that was seen since its last marker, and its epoch.
    open: BTreeMap<i64, (Offset, i16)>,
    /// The same, for transactions that must have ended before the offset at which the next began.
    ended: Vec<(i64, (Offset, i16), Offset)>,
}

impl Unmarked {
    pub fn observe(&mut self, head @ Head { stamp, batch }: &Head) {
        let id = batch.producer.id;
        if let Some(marker) = stamp.marker {
            let earlier = self.open.remove(&id).filter(|(first, _)| *first < marker.first);
            self.ended.extend(earlier.map(|began| (id, began, marker.first)));
        } else if batch.is_transactional() && head.records() > 0 {
            self.open.entry(id).or_insert((batch.base_offset, batch.producer.epoch));
        }
    }

    /// Puts each missing marker in the last gap that may have held it.
    pub fn mark(self, producers: &Producers, audit: &mut Audit) {
        let open_since = |id| producers.trail(id).and_then(|trail| trail.open_since);
        let rest = self
            .open
            .into_iter()
            .map(|(id, began)| (id, began, open_since(id).unwrap_or(Offset(u64::MAX))));
        for (producer_id, (first, epoch), before) in self.ended.into_iter().chain(rest) {
            let gaps = audit.steps.iter_mut().filter_map(|step| match step {
                Step::Gap(gap) if first < gap.offsets.start && gap.offsets.start < before => {
                    Some(gap)
                }
                _ => None,
            });
            let mut gaps: Vec<&mut Gap> = gaps.collect();
            let commits = gaps.iter().all(|gap| !gap.may_have_held_aborts);
            let has_room = |gap: &&mut &mut Gap| {
                (gap.markers.len() as u64) < gap.offsets.end.since(gap.offsets.start)
            };
            let Some(gap) = gaps.iter_mut().rfind(has_room) else { continue };
            gap.markers.push((Outcome { producer_id, epoch, commits }, first));
            if !commits {
                audit.presumed_aborted.push((producer_id, first..gap.offsets.start));
            }
        }
    }
}
