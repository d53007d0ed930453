//! When open transactions time out. Time is measured on a clock that leaves out the broker's own
//! pauses.
//!
//! Deadlines are not stored. After a restart each open transaction gets its whole timeout again, so
//! the time in which its producer could not reach the broker does not count against it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Phase, TransactionMetadata, Transactions};

/// The deadline of each open transaction, by its transactional id and its number.
#[derive(Default)]
pub struct Deadlines(BTreeMap<(String, u64), Duration>);

impl Deadlines {
    /// Returns the open transactions that have timed out. A transaction's timeout starts at the
    /// first call that finds it open.
    pub fn overdue(
        &mut self,
        transactions: &Transactions,
        now: Duration,
    ) -> Vec<(String, TransactionMetadata)> {
        let (known, mut overdue) = (std::mem::take(&mut self.0), Vec::new());
        for (id, open) in transactions.active().filter(|(_, it)| it.metadata.phase() == Phase::Open)
        {
            let key = (id.clone(), open.metadata.number);
            let deadline = known.get(&key).copied().unwrap_or(now + open.metadata.timeout());
            overdue.extend((deadline <= now).then(|| (id.clone(), open.metadata)));
            self.0.insert(key, deadline);
        }
        overdue
    }
}
