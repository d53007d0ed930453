//! Finds the transactions whose markers have been lost, and gives them new ones.
//!
//! Without a marker, aborted records would count. So an outcome that cannot be told is taken to be
//! an abort, which hides records from committed readers but deletes none.

use std::collections::BTreeMap;

use tidelog_protocol::Offset;

use super::{Audit, Gap, Held, Step};
use crate::log::Outcome;
use crate::log::format::Head;

const NEVER: Offset = Offset(u64::MAX);

#[derive(Default)]
pub struct Unmarked {
    /// By producer, the batches that were seen since its last marker.
    open: BTreeMap<i64, Run>,
    /// The same, for transactions that must have ended before the offset at which the next began.
    ended: Vec<(i64, Run, Offset)>,
}

struct Run {
    first: Offset,
    epoch: i16,
    /// Whether a gap since then leaves nothing to tell if the transaction is still open.
    is_in_doubt: bool,
    /// Its first batch after the last such gap.
    resumed: Option<Offset>,
}

impl Unmarked {
    pub fn observe(&mut self, head @ Head { stamp, batch }: &Head) {
        let (id, first, epoch) = (batch.producer.id, batch.base_offset, batch.producer.epoch);
        if let Some(marker) = stamp.marker {
            let earlier = self.open.remove(&id).filter(|run| run.first < marker.first);
            self.ended.extend(earlier.map(|run| (id, run, marker.first)));
        } else if batch.is_transactional() && head.records() > 0 {
            let new = Run { first, epoch, is_in_doubt: false, resumed: None };
            self.open.entry(id).or_insert(new).resumed.get_or_insert(first);
        }
    }

    /// Takes note of a gap that may have held markers, and of which the checkpoint knows nothing.
    pub fn doubt(&mut self) {
        self.open.values_mut().for_each(|run| (run.is_in_doubt, run.resumed) = (true, None));
    }

    /// Gives a marker to each transaction that has ended, or may have, and has none.
    pub fn mark(self, audit: &mut Audit) {
        for (id, run, before) in self.ended {
            audit.place_marker(id, &run, before);
        }
        let (doubtful, known): (Vec<_>, Vec<_>) =
            self.open.into_iter().partition(|(_, run)| run.is_in_doubt);
        for (id, run) in known {
            let open_since = audit.state.producers.states.get(&id).and_then(|it| it.open_since);
            audit.place_marker(id, &run, open_since.unwrap_or(NEVER));
        }
        // Left open, an aborted transaction would be committed with its producer's next. So those
        // that have written since come first, in case a gap has no room for all.
        let (resumed, silent): (Vec<_>, Vec<_>) =
            doubtful.into_iter().partition(|(_, run)| run.resumed.is_some());
        for (id, run) in resumed.into_iter().chain(silent) {
            if audit.place_marker(id, &run, run.resumed.unwrap_or(NEVER))
                && let Some(state) = audit.state.producers.states.get_mut(&id)
            {
                state.open_since = run.resumed;
            }
        }
    }
}

impl Audit {
    /// Puts a marker in the last gap that may have held it, and tells whether there is one.
    fn place_marker(&mut self, producer_id: i64, run: &Run, before: Offset) -> bool {
        let &Run { first, epoch, .. } = run;
        let gaps = self.steps.iter_mut().filter_map(|step| match step {
            Step::Gap(gap) if (first..before).contains(&gap.offsets.start) => Some(gap),
            _ => None,
        });
        let gaps: Vec<_> = gaps.filter(|gap| gap.held > Held::Records).collect();
        let commits = gaps.iter().all(|gap| gap.held < Held::Aborts);
        let Some(gap) = gaps.into_iter().rfind(|gap| gap.has_room()) else { return false };
        gap.markers.push((Outcome { producer_id, epoch, commits }, first));
        if !commits {
            self.presumed_aborted.push((producer_id, first..gap.offsets.start));
        }
        true
    }
}

impl Gap {
    fn has_room(&self) -> bool {
        (self.markers.len() as u64) < self.offsets.end.since(self.offsets.start)
    }
}
