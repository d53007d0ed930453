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
        self.log_end = self.log_end + changes.record_count() as u64;
        if let Some(batch) = changes.into_batch() {
            apply_batch(&mut self.state, &batch).unwrap();
        }
        Ok(value)
    }

    fn acquire(&mut self, id: &str) -> TransactionRef {
        let timeout = Duration::from_secs(60);
        self.step(|state, context| state.acquire(id, timeout, None, context)).unwrap().to_ref(id)
    }

    fn open(&mut self, txn_ref: &TransactionRef) -> Result<TransactionMetadata> {
        self.step(|state, context| state.add_partitions(txn_ref, &[LogId::BOOKMARKS], context))
    }

    fn commit(&mut self, txn_ref: &TransactionRef) -> Result<TransactionMetadata> {
        self.step(|state, context| state.end(txn_ref, true, TxnProtocol::Native, context))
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

    fn metadata(&self, txn_ref: &TransactionRef) -> TransactionMetadata {
        self.state.get(&txn_ref.id).unwrap().metadata
    }
}

#[test]
fn fencing_reaches_every_id_once_over_several_steps() {
    for (ids, id_len, steps) in [(1001, 4, vec![500, 500, 1]), (70, MAX_ID_LEN, vec![32, 32, 6])] {
        let mut rig = Rig::default();
        let txn_refs = Vec::from_iter((0..ids).map(|n| rig.acquire(&format!("{n:0id_len$}"))));
        assert_eq!(rig.fence_all(true), steps);

        let producer_ids = txn_refs.iter().map(|txn_ref| rig.metadata(txn_ref).producer_id);
        assert!(producer_ids.eq(ids + 1..=2 * ids), "each id has a new producer id of its own");
        for txn_ref in &txn_refs {
            assert_eq!(rig.open(txn_ref).unwrap_err().kind(), ErrorKind::ProducerFenced);
        }
    }
}

#[test]
fn no_open_transaction_can_commit_after_fencing() {
    for (aborts, phase) in [(true, Phase::Aborting), (false, Phase::Open)] {
        let mut rig = Rig::default();
        let txn_refs = Vec::from_iter((0..501).map(|n| rig.acquire(&n.to_string())));
        for txn_ref in &txn_refs {
            rig.open(txn_ref).unwrap();
        }
        assert_eq!(rig.fence_all(aborts), [500, 1]);

        for txn_ref in &txn_refs {
            assert_eq!(rig.commit(txn_ref).unwrap_err().kind(), ErrorKind::ProducerFenced);
            let mut fenced = rig.metadata(txn_ref);
            assert_eq!(fenced.phase(), phase);
            if !aborts {
                let timed_out = rig.step(|state, context| {
                    state.abort(&txn_ref.id, &fenced, Cause::Timeout, context)
                });
                fenced = timed_out.unwrap();
            }
            let marker = fenced.outcome().unwrap();
            assert_eq!((marker.producer_id, marker.epoch), (txn_ref.producer_id, i16::MAX));
            assert!(!marker.commits && fenced.producer_id != txn_ref.producer_id);
        }
    }
}

#[test]
fn a_decision_to_commit_outlasts_fencing() {
    let mut rig = Rig::default();
    let txn_ref = rig.acquire("id");
    rig.open(&txn_ref).unwrap();
    rig.commit(&txn_ref).unwrap();
    rig.fence_all(true);

    let retried = rig.commit(&txn_ref).unwrap();
    assert_eq!(retried.phase(), Phase::Committing);
    assert_eq!(retried.latest_producer_id(), txn_ref.producer_id);
    assert_ne!(retried.producer_id, txn_ref.producer_id);
}
