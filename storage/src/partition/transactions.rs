//! Which producers may write transactional batches to a partition.
//!
//! The coordinator admits a producer once it has durably noted the partition, and shuts it out as
//! it decides the outcome. The check is made in the same step as the append, so no batch can land
//! behind its marker, where nothing would ever end it. Admissions are not stored: after a restart,
//! the next batch asks the coordinator again.

use tidelog_protocol::batch::{Header, Producer};
use tidelog_protocol::{ErrorKind, Offset, Result, Timestamp};

use super::Partition;
use crate::log::Outcome;

impl Partition {
    pub fn admit(&mut self, producer_id: i64, epoch: i16) {
        self.admitted.insert(producer_id, epoch);
    }

    pub fn admits(&self, producer_id: i64, epoch: i16) -> bool {
        self.admitted.get(&producer_id) == Some(&epoch)
    }

    /// Takes an admission back, and returns the end of what the producer has written.
    pub fn fence(&mut self, producer_id: i64) -> Offset {
        self.admitted.remove(&producer_id);
        let trail = self.log().ok().and_then(|log| log.producers().get(producer_id));
        trail.map(|trail| trail.end).unwrap_or_default()
    }

    /// Writes a marker if the producer has a transaction open here, so it can be repeated. Returns
    /// the offset up to which the partition must be durable for the outcome to be.
    pub fn end_transaction(&mut self, outcome: Outcome, now: Timestamp) -> Result<Offset> {
        self.write(now, |log, settings| log.end_transaction(outcome, now, settings))?;
        Ok(self.fence(outcome.producer_id))
    }

    pub(super) fn check_admission(&self, batch: &Header) -> Result<()> {
        let Producer { id, epoch, .. } = batch.producer;
        if batch.is_transactional() && !self.admits(id, epoch) {
            // Asking the coordinator again tells whether it has ended, or was only about to.
            return Err(ErrorKind::TransactionPending.because(format!(
                "the transaction of producer {id} is being ended, so {} takes no more of it",
                self.name
            )));
        }
        let trail = self.log()?.producers().get(id).filter(|_| !batch.is_transactional());
        if trail.is_some_and(|trail| trail.open_since.is_some()) {
            return Err(ErrorKind::WrongTransactionState.because(format!(
                "producer {id} has a transaction open, and the batch is not part of it"
            )));
        }
        Ok(())
    }
}
