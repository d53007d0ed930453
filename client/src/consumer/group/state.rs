//! The partitions that a member owns, and how each new assignment changes them. This module does no
//! I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use tidelog_proto::v1;

use crate::consumer::owned_partition::{OwnedPartition, Owner};
use crate::consumer::position::TopicRef;
use crate::{Bookmark, Error};

/// An event that the consumer has yet to handle. Events cannot pile up for long, because a consumer
/// that is not polled leaves its group.
#[derive(Debug)]
pub(in crate::consumer) enum GroupEvent {
    Assigned(Vec<Arc<OwnedPartition>>),
    Revoked(Vec<Arc<OwnedPartition>>),
    Lost(Vec<Arc<OwnedPartition>>),
    /// A transaction was aborted, so the reader must seek back in these partitions.
    Rewound(Vec<Arc<OwnedPartition>>),
    Error(Error),
    /// The consumer is out of the group for good.
    Ended(Error),
}

#[derive(Debug, Default)]
pub(super) struct MemberState {
    /// `None` while the consumer has no member id that the broker may know.
    pub owner: Option<Owner>,
    pub version: u64,
    /// When the session expires, unless another heartbeat is answered first.
    pub valid_until: Option<Instant>,
    pub expects_more: bool,
    pub events: VecDeque<GroupEvent>,
    /// By topic id and partition.
    reading: BTreeMap<(String, u32), Arc<OwnedPartition>>,
    /// The partitions that are revoked and not given up yet.
    pub finishing: Vec<Arc<OwnedPartition>>,
    /// The partitions that were lost since the last transaction ended. A transaction that covers
    /// any of their records must fail.
    pub lost: Vec<Arc<OwnedPartition>>,
    /// Whether a transaction is being committed.
    pub is_committing: bool,
    /// Set if a transaction's outcome is unknown. The consumer then has no position to read on
    /// from.
    pub unknown_outcome: Option<Error>,
    /// Why the consumer is out of the group for good. This is set before its partitions are
    /// reported lost.
    pub fatal_error: Option<Error>,
}

impl MemberState {
    pub fn partitions(&self) -> Vec<Arc<OwnedPartition>> {
        self.reading.values().chain(&self.finishing).cloned().collect()
    }

    pub fn add(&mut self, owned: Arc<OwnedPartition>) {
        self.reading.insert((owned.topic.id.clone(), owned.partition), owned);
    }

    pub fn assign(&mut self, assignment: v1::Assignment) {
        let owner = self.owner.clone().expect("only a member is assigned partitions");
        let mut before = std::mem::take(&mut self.reading);
        let (mut lost, mut assigned) = (Vec::new(), Vec::<Arc<OwnedPartition>>::new());
        for v1::Lease { topic: name, topic_id: id, partition, lease, bookmark } in assignment.leases
        {
            match before.remove(&(id.clone(), partition)) {
                Some(same) if same.lease == lease => self.add(same),
                overruled => {
                    lost.extend(overruled);
                    let shared = assigned.last().map(|last| &last.topic).filter(|it| it.id == id);
                    let topic = shared.cloned().unwrap_or_else(|| Arc::new(TopicRef { name, id }));
                    let bookmark = bookmark.map(Bookmark::from_wire);
                    let owned =
                        OwnedPartition::new(topic, partition, lease, owner.clone(), bookmark);
                    assigned.push(Arc::clone(&owned));
                    self.add(owned);
                }
            }
        }
        let revoked: Vec<_> = before.into_values().collect();
        self.finishing.extend(revoked.iter().cloned());
        self.mark_lost(&lost);
        self.announce(GroupEvent::Lost, lost);
        self.announce(GroupEvent::Revoked, revoked);
        self.announce(GroupEvent::Assigned, assigned);
        (self.version, self.expects_more) = (assignment.version, assignment.expects_more);
    }

    /// Marks every partition as lost, because the membership is over.
    pub fn lose_all(&mut self) {
        self.mark_lost(&self.partitions());
        let lost = std::mem::take(&mut self.reading).into_values().collect();
        self.announce(GroupEvent::Lost, lost);
        self.finishing.clear();
        (self.valid_until, self.expects_more) = (None, true);
    }

    fn mark_lost(&mut self, partitions: &[Arc<OwnedPartition>]) {
        if !partitions.is_empty() {
            // The newly lost partitions are always kept, because the consumer may be yielding from
            // one just now.
            self.lost.retain(|owned| owned.has_uncommitted());
            self.lost.extend_from_slice(partitions);
        }
    }

    fn announce(
        &mut self,
        event: fn(Vec<Arc<OwnedPartition>>) -> GroupEvent,
        partitions: Vec<Arc<OwnedPartition>>,
    ) {
        if !partitions.is_empty() {
            self.events.push_back(event(partitions));
        }
    }

    /// Queues `error` for the consumer to yield, unless an earlier error is still queued.
    pub fn report_error(&mut self, error: Error) {
        if !self.events.iter().any(|event| matches!(event, GroupEvent::Error(_))) {
            self.events.push_back(GroupEvent::Error(error));
        }
    }
}

#[cfg(test)]
mod tests;
