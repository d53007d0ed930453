//! The consumer's side of a consume-transform-produce transaction. The transaction commits the
//! offsets of the records that the consumer has yielded. If it aborts, the consumer yields those
//! records again.

use std::sync::Arc;

use tidelog_proto::v1;

use super::shared::Shared;
use super::state::{GroupEvent, MemberState};
use crate::consumer::owned_partition::OwnedPartition;
use crate::consumer::position::FetchPosition;
use crate::{Bookmark, Error, ErrorKind, Result};

/// A transaction's handle on its consumer. Dropping it rewinds the consumer over every record that
/// no transaction has committed.
#[derive(Debug)]
pub(crate) struct ConsumedOffsets(pub(super) Arc<Shared>);

/// The inputs of a transaction that is being committed. The consumer yields no record while this
/// exists.
#[derive(Debug)]
pub(crate) struct CommittingOffsets {
    inputs: ConsumedOffsets,
    positions: Result<Vec<(Arc<OwnedPartition>, FetchPosition)>>,
}

impl ConsumedOffsets {
    pub fn begin_commit(self) -> CommittingOffsets {
        let positions = self.0.update(|state| {
            state.is_committing = true;
            positions(state)
        });
        CommittingOffsets { inputs: self, positions }
    }
}

impl Drop for ConsumedOffsets {
    fn drop(&mut self) {
        self.0.update(|state| {
            let partitions = state.partitions().into_iter().chain(state.lost.drain(..));
            let rewound: Vec<_> = partitions.filter(|owned| owned.rewind()).collect();
            if !rewound.is_empty() {
                state.events.push_front(GroupEvent::Rewound(rewound));
            }
            state.is_committing = false;
        });
    }
}

/// Returns the positions that the transaction has to commit.
fn positions(state: &MemberState) -> Result<Vec<(Arc<OwnedPartition>, FetchPosition)>> {
    let lost = |owned: &OwnedPartition| {
        ErrorKind::PartitionLost.because(format!("the consumer has lost {}", owned.name()))
    };
    state.unknown_outcome.clone().map_or(Ok(()), Err)?;
    if let Some(owned) = state.lost.iter().find(|owned| owned.has_uncommitted()) {
        return Err(lost(owned));
    }
    let uncommitted = state.partitions().into_iter().filter(|owned| owned.has_uncommitted());
    uncommitted
        .map(|owned| Ok((Arc::clone(&owned), owned.next().ok_or_else(|| lost(&owned))?)))
        .collect()
}

impl CommittingOffsets {
    /// Returns the request that commits the bookmarks, unless none has moved.
    pub fn request(&self) -> Result<Option<v1::CommitRequest>> {
        let positions = self.positions.as_ref().map_err(Error::clone)?;
        let Some((first, _)) = positions.first() else { return Ok(None) };
        let bookmarks = positions.iter().map(|(owned, position)| owned.bookmark(*position));
        Ok(Some(Bookmark::commit_request(&self.inputs.0.name, &first.owner.member_id, bookmarks)))
    }

    pub fn committed(self) {
        for (owned, position) in self.positions.iter().flatten() {
            owned.committed_by_transaction(*position);
        }
    }

    pub fn in_doubt(self, why: Error) {
        self.inputs.0.update(|state| {
            state.events.push_front(GroupEvent::Ended(why.clone()));
            state.unknown_outcome = Some(why);
        });
    }
}
