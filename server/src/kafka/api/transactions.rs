//! What the APIs about transactions have in common.

use kafka_protocol::messages::ProducerId;
use tidelog_protocol::Isolation;

use crate::kafka::call::Call;
use crate::kafka::error::Refusal;
use tidelog_broker::PendingCommit;
use tidelog_broker::access::Access;
use tidelog_coordinator::transaction::{Phase, TransactionRef};

pub fn claim(id: &str, producer_id: ProducerId, epoch: i16) -> TransactionRef {
    TransactionRef { id: id.to_owned(), producer_id: producer_id.0, epoch, number: None }
}

/// Has the coordinator do `work`, and waits until the result is durable.
pub async fn transacted<T: Send + 'static>(
    call: &Call,
    work: impl FnOnce(&Access) -> tidelog_protocol::Result<PendingCommit<T>> + Send + 'static,
) -> Result<T, Refusal> {
    let held = call.broker.run(work).await.map_err(Refusal::of_transaction)?;
    held.durable().await.map_err(Refusal::of_transaction)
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
