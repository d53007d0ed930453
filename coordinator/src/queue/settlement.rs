//! The end of a lease: what its worker says, or else its running out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_protocol::{ErrorKind, Result};

use super::key::Part;
use super::{Dead, Open, Queue, Queues, Receipt, RecordId, Step};

/// A longer error is cut.
const MAX_ERROR_BYTES: usize = 1000;
/// A step ends no further lease once it has written this many records.
const MAX_STEP_RECORDS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The record has been handled.
    Accept,
    /// This attempt has failed, and another may succeed.
    Release,
    /// No attempt can succeed.
    Reject,
    /// The worker needs more time.
    Renew,
}

#[derive(Clone, Debug)]
pub struct Settlement {
    pub receipt: Receipt,
    pub outcome: Outcome,
    /// What has gone wrong, for the dead letter.
    pub error: String,
}

/// When each lease runs out, by its number. Time is measured on a clock that leaves out the broker's pauses.
///
/// Deadlines are not stored. After a restart or a failover each lease gets its whole time again, so the
/// time in which a worker could not reach the broker does not count against it.
#[derive(Default)]
pub struct Deadlines(BTreeMap<u64, Duration>);

impl Queue {
    /// Returns whether each settlement has taken effect. One has not if its record has been leased again, or
    /// is no longer open. Until then, a lease that has run out can still be accepted or rejected.
    pub fn settle(
        &self,
        settlements: &[Settlement],
        deadlines: &mut Deadlines,
        step: &mut Step,
    ) -> Result<Vec<bool>> {
        let is_foreign =
            |it: &Receipt| it.queue != self.number || it.lease >= step.changes.version();
        if settlements.iter().any(|it| is_foreign(&it.receipt)) {
            let why = format!("a receipt is not one that queue {:?} has given", self.def.name);
            return Err(ErrorKind::InvalidArgument.because(why));
        }
        // The state does not change during a step, so it cannot show that a record is settled twice in it.
        let mut settled = BTreeSet::new();
        let mut settle = |Settlement { receipt, outcome, error }: &Settlement| {
            let id = receipt.record;
            let open =
                *self.open.get(&id).filter(|it| it.lease == receipt.lease && it.attempts > 0)?;
            if settled.contains(&id) {
                return None;
            }
            let error = |default| match error.is_empty() {
                true => default,
                false => &error[..error.floor_char_boundary(MAX_ERROR_BYTES)],
            };
            match outcome {
                Outcome::Renew => {
                    return open.is_leased.then(|| _ = deadlines.0.remove(&open.lease));
                }
                Outcome::Accept => self.remove(Part::Open(id), step),
                Outcome::Reject => self.give_up(id, open, error("rejected"), step),
                Outcome::Release if open.is_leased => self.fail(id, open, error("released"), step),
                Outcome::Release => {}
            }
            settled.insert(id);
            Some(())
        };
        Ok(settlements.iter().map(|it| settle(it).is_some()).collect())
    }

    /// Has a record wait for its next attempt, unless that was its last.
    fn fail(&self, id: RecordId, open: Open, error: &str, step: &mut Step) {
        if open.attempts >= self.def.max_attempts {
            return self.give_up(id, open, error, step);
        }
        let due_at = step.now.plus(self.def.backoff_after(open.attempts)).0;
        self.put(Part::Open(id), &Open { is_leased: false, due_at, ..open }, step);
    }

    fn give_up(&self, id: RecordId, open: Open, error: &str, step: &mut Step) {
        self.remove(Part::Open(id), step);
        self.put(Part::Dead(step.next_number()), &Dead::new(id, open, error.to_owned()), step);
    }
}

impl Queues {
    /// Ends the leases that have run out, and returns the numbers of their queues. A lease's time starts
    /// at the first call that finds it.
    pub fn end_leases(
        &self,
        deadlines: &mut Deadlines,
        now: Duration,
        step: &mut Step,
    ) -> BTreeSet<u64> {
        let (known, mut changed) = (std::mem::take(&mut deadlines.0), BTreeSet::new());
        for (queue, id) in self.iter().flat_map(|it| it.leased.iter().map(move |id| (it, *id))) {
            let open = queue.open[&id];
            let deadline = known.get(&open.lease).copied().unwrap_or(now + queue.def.lease());
            deadlines.0.insert(open.lease, deadline);
            if deadline <= now && step.changes.record_count() < MAX_STEP_RECORDS {
                queue.fail(id, open, "the lease ran out", step);
                changed.insert(queue.number);
            }
        }
        changed
    }
}
