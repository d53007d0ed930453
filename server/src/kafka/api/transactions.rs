//! What the APIs about transactions have in common.

use kafka_protocol::messages::ProducerId;
use tidelog_coordinator::transaction::{Phase, TransactionRef};
use tidelog_protocol::Isolation;

pub fn txn_ref(id: &str, producer_id: ProducerId, epoch: i16) -> TransactionRef {
    TransactionRef { id: id.to_owned(), producer_id: producer_id.0, epoch, number: None }
}

pub fn isolation(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}

/// Kafka's name for each phase.
pub const STATES: [(Phase, &str); 6] = [
    (Phase::Idle, "Empty"),
    (Phase::Open, "Ongoing"),
    (Phase::Committing, "PrepareCommit"),
    (Phase::Aborting, "PrepareAbort"),
    (Phase::Committed, "CompleteCommit"),
    (Phase::Aborted, "CompleteAbort"),
];

pub fn state_in(phase: Phase) -> &'static str {
    STATES.iter().find(|(its, _)| *its == phase).expect("every phase has a name").1
}
