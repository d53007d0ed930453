//! What a partition does for the transaction coordinator.
//!
//! The coordinator sends three requests about each transaction:
//!
//! | Request      | Sent                                         | Effect                              |
//! |--------------|----------------------------------------------|-------------------------------------|
//! | Admit        | Once the partition is part of it             | Its producer may write              |
//! | Fence        | When it is about to end                      | Its producer may write no more      |
//! | Write marker | Once its outcome is committed                | It is fenced, and it ends           |
//!
//! Requests may be repeated, and may arrive late or out of order. Each names the coordinator's epoch,
//! the partition's leader epoch and the transaction's number, and one that has been overtaken in any of
//! these changes nothing. An append checks the admission in the same step, so no batch can land behind
//! its marker, where nothing would ever end it.
//!
//! None of this is stored. After a restart, a producer's next batch asks the coordinator again.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_protocol::batch::{Header, Producer};
use tidelog_protocol::{ErrorKind, Offset, Result, Timestamp};

use super::Partition;
use crate::log::TransactionOutcome;

/// The transaction that a request is about, and the coordinator that has sent it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionRequest {
    /// The leader epoch of the coordinator's log.
    pub coordinator_epoch: u64,
    /// The receiving log's leader epoch when the coordinator made the request. A later leader may not
    /// know of the requests that have overtaken it.
    pub leader_epoch: u64,
    pub producer_id: i64,
    /// Rises with each of the producer's transactions.
    pub number: u64,
}

impl TransactionRequest {
    /// Refuses a request that was made for another leader epoch than the log's `present` one.
    pub fn for_epoch(self, present: u64) -> Result<TransactionRequest> {
        if self.leader_epoch != present {
            return Err(ErrorKind::Unavailable.because("a log was just recovered; try again"));
        }
        Ok(self)
    }
}

/// Which producers may write to one log in a transaction.
#[derive(Default)]
pub struct Admissions {
    coordinator_epoch: u64,
    /// Each producer's latest transaction that a request has named.
    latest: BTreeMap<i64, Latest>,
}

#[derive(Clone, Copy)]
struct Latest {
    number: u64,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Admitted { producer_epoch: i16 },
    Fenced { at: Duration },
}

impl Admissions {
    /// Lets the producer write with this epoch, unless its transaction has been fenced.
    pub fn admit(&mut self, request: TransactionRequest, producer_epoch: i16) -> Result<()> {
        let TransactionRequest { producer_id, number, .. } = request;
        let is_overtaken = self.latest_for(request)?.is_some_and(|latest| match latest.state {
            State::Admitted { .. } => latest.number > number,
            State::Fenced { .. } => latest.number >= number,
        });
        if !is_overtaken {
            let state = State::Admitted { producer_epoch };
            self.latest.insert(producer_id, Latest { number, state });
        }
        Ok(())
    }

    /// Ends the transaction's admission for good. Returns false, and changes nothing, if the producer
    /// has gone on to a later transaction. `now` is the time on the monotonic clock.
    pub fn fence(&mut self, request: TransactionRequest, now: Duration) -> Result<bool> {
        let TransactionRequest { producer_id, number, .. } = request;
        if self.latest_for(request)?.is_some_and(|latest| latest.number > number) {
            return Ok(false);
        }
        self.latest.insert(producer_id, Latest { number, state: State::Fenced { at: now } });
        Ok(true)
    }

    /// Refuses a request from a coordinator that has been replaced.
    fn latest_for(&mut self, request: TransactionRequest) -> Result<Option<Latest>> {
        if request.coordinator_epoch < self.coordinator_epoch {
            return Err(ErrorKind::Unavailable
                .because("the transaction coordinator was recovered meanwhile; try again"));
        }
        if request.coordinator_epoch > self.coordinator_epoch {
            // The old coordinator may have fenced a transaction for a decision that was then lost.
            self.coordinator_epoch = request.coordinator_epoch;
            self.forget_fences(Duration::MAX);
        }
        Ok(self.latest.get(&request.producer_id).copied())
    }

    pub fn admits(&self, producer_id: i64, producer_epoch: i16) -> bool {
        self.latest
            .get(&producer_id)
            .is_some_and(|it| it.state == State::Admitted { producer_epoch })
    }

    /// Fails unless the producer is admitted. `log` is what the error calls the log.
    pub fn check(&self, producer_id: i64, producer_epoch: i16, log: &str) -> Result<()> {
        if self.admits(producer_id, producer_epoch) {
            return Ok(());
        }
        // The producer's retry asks the coordinator, which knows how the transaction has ended.
        Err(ErrorKind::TransactionPending.because(format!(
            "the transaction of producer {producer_id} is being ended, so {log} takes no more of it"
        )))
    }

    /// The number of the producer's latest transaction that a request has named, or else 0.
    pub fn latest_number(&self, producer_id: i64) -> u64 {
        self.latest.get(&producer_id).map_or(0, |latest| latest.number)
    }

    /// Forgets the transactions that were fenced before `cutoff`. No request about them may still be
    /// on its way.
    pub fn forget_fences(&mut self, cutoff: Duration) {
        self.latest.retain(|_, it| !matches!(it.state, State::Fenced { at } if at < cutoff));
    }
}

impl Partition {
    /// Writes a marker if the producer has a transaction open here. The caller has fenced it first.
    pub fn write_marker(&mut self, outcome: TransactionOutcome, now: Timestamp) -> Result<()> {
        self.write(now, |log, settings| log.end_transaction(outcome, now, settings))
    }

    /// The offset after the producer's last batch or marker.
    pub fn end_of_producer(&self, producer_id: i64) -> Offset {
        let producer = self.log().ok().and_then(|log| log.producers().get(producer_id));
        producer.map(|producer| producer.end).unwrap_or_default()
    }

    pub(super) fn check_admission(&self, batch: &Header) -> Result<()> {
        let Producer { id, epoch, .. } = batch.producer;
        if batch.is_transactional() {
            return self.admissions.check(id, epoch, &self.name);
        }
        if self.log()?.producers().get(id).is_some_and(|producer| producer.open_since.is_some()) {
            return Err(ErrorKind::WrongTransactionState.because(format!(
                "producer {id} has a transaction open, and the batch is not part of it"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::from_secs(100);

    fn request(coordinator_epoch: u64, number: u64) -> TransactionRequest {
        TransactionRequest { coordinator_epoch, leader_epoch: 1, producer_id: 7, number }
    }

    #[test]
    fn an_admission_that_arrives_after_its_fence_lets_nothing_in() {
        let mut admissions = Admissions::default();
        assert_eq!(admissions.fence(request(1, 5), NOW), Ok(true));
        admissions.admit(request(1, 5), 0).unwrap();
        admissions.admit(request(1, 4), 0).unwrap();
        assert!(!admissions.admits(7, 0));
        admissions.admit(request(1, 6), 0).unwrap();
        assert!(admissions.admits(7, 0));
    }

    #[test]
    fn a_late_request_leaves_the_next_transaction_alone() {
        let mut admissions = Admissions::default();
        admissions.admit(request(1, 6), 3).unwrap();
        assert_eq!(admissions.fence(request(1, 5), NOW), Ok(false));
        admissions.admit(request(1, 5), 2).unwrap();
        assert_eq!((admissions.admits(7, 3), admissions.admits(7, 2)), (true, false));
    }

    #[test]
    fn a_new_coordinator_can_lift_a_fence_and_the_old_one_is_then_refused() {
        let mut admissions = Admissions::default();
        admissions.fence(request(1, 5), NOW).unwrap();
        admissions.admit(request(2, 5), 0).unwrap();
        let refused = admissions.fence(request(1, 5), NOW).unwrap_err();
        assert_eq!((refused.kind(), admissions.admits(7, 0)), (ErrorKind::Unavailable, true));
    }

    #[test]
    fn old_fences_are_forgotten_and_admissions_are_not() {
        let mut admissions = Admissions::default();
        admissions.fence(request(1, 5), NOW).unwrap();
        admissions.admit(TransactionRequest { producer_id: 8, ..request(1, 9) }, 0).unwrap();
        admissions.forget_fences(NOW);
        assert_eq!(admissions.latest_number(7), 5);
        admissions.forget_fences(2 * NOW);
        assert_eq!((admissions.latest_number(7), admissions.latest_number(8)), (0, 9));
    }
}
