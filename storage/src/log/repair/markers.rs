//! Finds the transactions whose markers have been lost, and gives them new ones.
//!
//! Without its marker, an aborted transaction's records would be served as committed. So an outcome
//! that cannot be told is taken to be an abort, which hides records from committed readers but
//! deletes none.

use std::collections::BTreeMap;

use tidelog_protocol::Offset;

use super::{Gap, Step, Verification, WorstCase};
use crate::log::TransactionOutcome;
use crate::log::format::Head;

const NEVER: Offset = Offset(u64::MAX);

#[derive(Default)]
pub struct MissingMarkers {
    /// By producer, the transaction that has had batches since the producer's last marker.
    open: BTreeMap<i64, OpenTransaction>,
    /// Transactions with no marker that must have ended, each with its producer and the offset at
    /// which that producer's next transaction began.
    ended: Vec<(i64, OpenTransaction, Offset)>,
}

struct OpenTransaction {
    first: Offset,
    epoch: i16,
    /// Whether a later gap may have held the marker, so that the transaction may or may not be
    /// open.
    is_in_doubt: bool,
    /// The producer's first batch after the last such gap.
    resumed: Option<Offset>,
}

impl MissingMarkers {
    pub fn observe(&mut self, head @ Head { stamp, batch }: &Head) {
        let (id, first, epoch) = (batch.producer.id, batch.base_offset, batch.producer.epoch);
        if let Some(marker) = stamp.marker {
            let earlier =
                self.open.remove(&id).filter(|transaction| transaction.first < marker.first);
            self.ended.extend(earlier.map(|transaction| (id, transaction, marker.first)));
        } else if batch.is_transactional() && head.records() > 0 {
            let new = OpenTransaction { first, epoch, is_in_doubt: false, resumed: None };
            self.open.entry(id).or_insert(new).resumed.get_or_insert(first);
        }
    }

    /// Takes note of a gap that may have held markers, and of which the checkpoint knows nothing.
    pub fn observe_unknown_gap(&mut self) {
        for transaction in self.open.values_mut() {
            (transaction.is_in_doubt, transaction.resumed) = (true, None);
        }
    }

    /// Gives a marker to each transaction that has ended, or may have, and has none.
    pub fn replace(self, verification: &mut Verification) {
        for (id, transaction, before) in self.ended {
            verification.place_marker(id, &transaction, before);
        }
        let (doubtful, known): (Vec<_>, Vec<_>) =
            self.open.into_iter().partition(|(_, transaction)| transaction.is_in_doubt);
        for (id, transaction) in known {
            let open_since =
                verification.state.producers.states.get(&id).and_then(|it| it.open_since);
            verification.place_marker(id, &transaction, open_since.unwrap_or(NEVER));
        }
        // If an aborted transaction were left open, it would be committed with its producer's next
        // one. So producers that have written since come first, in case a gap has no room for all
        // markers.
        let (resumed, silent): (Vec<_>, Vec<_>) =
            doubtful.into_iter().partition(|(_, transaction)| transaction.resumed.is_some());
        for (id, transaction) in resumed.into_iter().chain(silent) {
            if verification.place_marker(id, &transaction, transaction.resumed.unwrap_or(NEVER))
                && let Some(state) = verification.state.producers.states.get_mut(&id)
            {
                state.open_since = transaction.resumed;
            }
        }
    }
}

impl Verification {
    /// Puts a marker in the last gap that may have held it. Returns false if there is no such gap.
    fn place_marker(
        &mut self,
        producer_id: i64,
        transaction: &OpenTransaction,
        before: Offset,
    ) -> bool {
        let &OpenTransaction { first, epoch, .. } = transaction;
        let gaps = self.steps.iter_mut().filter_map(|step| match step {
            Step::Gap(gap) if (first..before).contains(&gap.offsets.start) => Some(gap),
            _ => None,
        });
        let gaps: Vec<_> = gaps.filter(|gap| gap.worst_case > WorstCase::Records).collect();
        let commits = gaps.iter().all(|gap| gap.worst_case < WorstCase::Aborts);
        let Some(gap) = gaps.into_iter().rfind(|gap| gap.has_room()) else { return false };
        gap.markers.push((TransactionOutcome { producer_id, epoch, commits }, first));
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
