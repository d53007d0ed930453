use std::cell::Cell;
use std::time::Duration;

use tidelog_config::Settings;
use tidelog_protocol::Timestamp;

use super::*;
use crate::catalog::MAX_ID_LEN;
use crate::state::{Changes, apply_batch};

#[derive(Default)]
struct Rig {
    state: Transactions,
    log_end: Offset,
    last_producer_id: Cell<i64>,
}

impl Rig {
    /// Runs one step, and applies its records if it succeeds.
    fn step<T>(
        &mut self,
        step: impl FnOnce(&Transactions, &mut Context) -> Result<T>,
    ) -> Result<T> {
        let mut changes = Changes::at(self.log_end);
        let new_producer_id = || {
            self.last_producer_id.update(|id| id + 1);
            Ok(self.last_producer_id.get())
        };
        let mut context = Context {
            now: Timestamp(1),
            settings: &Settings::default(),
            coordinator_epoch: 1,
            new_producer_id: &new_producer_id,
            changes: &mut changes,
        };
        let value = step(&self.state, &mut context)?;
        self.log_end = self.log_end + changes.len() as u64;
        if let Some(batch) = changes.into_batch() {
            apply_batch(&mut self.state, &batch).unwrap();
        }
        Ok(value)
    }

    fn acquire(&mut self, id: &str) -> TransactionRef {
        let timeout = Duration::from_secs(60);
        self.step(|state, context| state.acquire(id, timeout, None, context)).unwrap().claim(id)
    }

    fn open(&mut self, claim: &TransactionRef) -> Result<TransactionMetadata> {
        self.step(|state, context| state.enlist(claim, &[LogId::BOOKMARKS], context))
    }

    fn commit(&mut self, claim: &TransactionRef) -> Result<TransactionMetadata> {
        self.step(|state, context| state.end(claim, true, Dialect::Native, context))
    }

    /// Fences every id, as the broker does. Returns the number of records that each step wrote.
    fn fence_all(&mut self, aborts: bool) -> Vec<u64> {
        let (mut after, mut records) = (String::new(), Vec::new());
        loop {
            let start = self.log_end;
            let last = self.step(|state, context| state.fence_after(&after, aborts, context));
            let Some(last) = last.unwrap() else { return records };
            records.push(self.log_end.since(start));
            after = last;
        }
    }

    fn metadata(&self, claim: &TransactionRef) -> TransactionMetadata {
        self.state.get(&claim.id).unwrap().metadata
    }
}

#[test]
fn fencing_reaches_every_id_once_over_several_steps() {
    for (ids, id_len, steps) in [(1001, 4, vec![500, 500, 1]), (70, MAX_ID_LEN, vec![32, 32, 6])] {
        let mut rig = Rig::default();
        let claims = Vec::from_iter((0..ids).map(|n| rig.acquire(&format!("{n:0id_len$}"))));
        assert_eq!(rig.fence_all(true), steps);

        let producer_ids = claims.iter().map(|claim| rig.metadata(claim).producer_id);
        assert!(producer_ids.eq(ids + 1..=2 * ids), "each id has a new producer id of its own");
        for claim in &claims {
            assert_eq!(rig.open(claim).unwrap_err().kind(), ErrorKind::ProducerFenced);
        }
    }
}

#[test]
fn no_open_transaction_can_commit_after_fencing() {
    for (aborts, phase) in [(true, Phase::Aborting), (false, Phase::Open)] {
        let mut rig = Rig::default();
        let claims = Vec::from_iter((0..501).map(|n| rig.acquire(&n.to_string())));
        for claim in &claims {
            rig.open(claim).unwrap();
        }
        assert_eq!(rig.fence_all(aborts), [500, 1]);

        for claim in &claims {
            assert_eq!(rig.commit(claim).unwrap_err().kind(), ErrorKind::ProducerFenced);
            let mut fenced = rig.metadata(claim);
            assert_eq!(fenced.phase(), phase);
            if !aborts {
                let timed_out = rig.step(|state, context| {
                    state.abort(&claim.id, &fenced, Cause::Timeout, context)
                });
                fenced = timed_out.unwrap();
            }
            let marker = fenced.outcome().unwrap();
            assert_eq!((marker.producer_id, marker.epoch), (claim.producer_id, i16::MAX));
            assert!(!marker.commits && fenced.producer_id != claim.producer_id);
        }
    }
}

#[test]
fn a_decision_to_commit_outlasts_fencing() {
    let mut rig = Rig::default();
    let claim = rig.acquire("id");
    rig.open(&claim).unwrap();
    rig.commit(&claim).unwrap();
    rig.fence_all(true);

    let retried = rig.commit(&claim).unwrap();
    assert_eq!(retried.phase(), Phase::Committing);
    assert_eq!(retried.latest_producer_id(), claim.producer_id);
    assert_ne!(retried.producer_id, claim.producer_id);
}
