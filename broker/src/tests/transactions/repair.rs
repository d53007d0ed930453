//! Damage takes the coordinator's latest records, and a repair leaves the earlier ones.

use super::*;
use crate::offline::Folder;
use tidelog_storage::disk::sim::Fault;

impl Rig {
    fn transaction_log_len(&self) -> usize {
        let mut len = 0;
        self.sim.tamper(&self.segments("transactions")[0], |bytes| len = bytes.len());
        len
    }

    /// Stops the broker, and destroys all but the first `len` bytes of the coordinator's log.
    fn lose_transactions_after(&mut self, len: usize) {
        self.stop();
        self.sim.tamper(&self.segments("transactions")[0], |bytes| bytes[len..].fill(0xff));
    }

    /// Tells whether the repair ran to its end.
    fn try_repair(&self) -> bool {
        Folder::open_on(self.sim.env(), &self.settings.data.dir).and_then(Folder::repair).is_ok()
    }
}

/// Returns the reference to a commit that is still on its way, and that the log no longer knows.
fn with_a_lost_transaction() -> (Rig, TransactionRef) {
    let (mut rig, _) = rig_with(&[]);
    let len = rig.transaction_log_len();
    let delayed = rig.take("teller");
    rig.add(&delayed, "before");
    rig.finish(&delayed, COMMIT).unwrap();
    rig.lose_transactions_after(len);
    (rig, delayed)
}

fn assert_is_fenced(rig: &Rig, delayed: &TransactionRef) {
    let later = rig.take("teller");
    rig.add(&later, "half of a later one");
    let refusal = kind(rig.finish(delayed, COMMIT));
    assert!(matches!(refusal, ErrorKind::ProducerFenced | ErrorKind::UnknownProducer));
    rig.finish(&later, ABORT).unwrap();
    assert_eq!(rig.seen(), ["before"]);
}

#[test]
fn a_delayed_commit_cannot_end_a_later_transaction_wherever_the_repair_is_cut_short() {
    for step in 0.. {
        let (mut rig, delayed) = with_a_lost_transaction();
        rig.sim.inject(step, Fault::Halt);
        if rig.try_repair() {
            drop(rig.start());
        }
        let was_whole = rig.sim.withdraw_fault();
        rig.kill();
        rig.sim.cut_power();
        assert!(rig.try_repair());
        rig.start().unwrap();
        assert_is_fenced(&rig, &delayed);
        if was_whole {
            return assert!(step > 10);
        }
    }
}

#[test]
fn producers_are_fenced_once_and_not_at_each_start() {
    let (mut rig, _) = with_a_lost_transaction();
    assert!(rig.try_repair());
    rig.start().unwrap();
    let txn_ref = rig.take("teller");
    rig.add(&txn_ref, "after");
    rig.cut_power();
    rig.finish(&txn_ref, COMMIT).unwrap();
    assert_eq!(rig.seen(), ["before", "after"]);
}

#[test]
fn a_transaction_that_has_lost_the_note_of_a_partition_cannot_commit_without_it() {
    let (mut rig, txn_ref) = rig_with(&[]);
    rig.add(&txn_ref, "debit");
    let len = rig.transaction_log_len();
    rig.write_in(Some(&txn_ref), "t", 1, "credit").unwrap().sync().unwrap();
    rig.lose_transactions_after(len);
    assert!(rig.try_repair());
    rig.start().unwrap();
    assert_eq!(kind(rig.finish(&txn_ref, COMMIT)), ErrorKind::ProducerFenced);
    rig.add(None, "plain");
    assert_eq!((rig.seen(), rig.values("t", 1)), (vec!["plain".into()], vec![]));
}

#[test]
fn a_decision_that_is_carried_out_again_commits_nothing_of_the_next_transaction() {
    for protocol in [TxnProtocol::Native, TxnProtocol::OldKafka] {
        let (mut rig, first) = rig_with(&[]);
        rig.add(&first, "first");
        rig.mark_in(&first, 0).unwrap().sync().unwrap();
        let next = rig.end_transaction(&first, COMMIT, protocol).unwrap().to_ref("teller");
        // The last record says that the markers are written. Losing its last byte loses all of it.
        let len = rig.transaction_log_len() - 1;
        rig.add(&next, "undecided");
        rig.mark_in(&next, 1).unwrap().sync().unwrap();
        rig.lose_transactions_after(len);
        assert!(rig.try_repair());
        rig.start().unwrap();
        rig.run_tasks();
        assert_eq!(rig.phase("teller"), Phase::Committed);
        assert_eq!((rig.seen(), rig.marks("g")), (vec!["first".into()], vec![0]), "{protocol:?}");
        assert!(rig.unstable_bookmarks("g").unwrap().is_empty());
    }
}

#[test]
fn a_transaction_that_was_open_in_a_backup_cannot_commit_after_a_restore() {
    let (mut rig, txn_ref) = rig_with(&[]);
    rig.add(&txn_ref, "half");
    rig.stop();
    let folder = Folder::open_on(rig.sim.env(), &rig.settings.data.dir).unwrap();
    folder.finish_restore(&[]).unwrap();
    rig.start().unwrap();
    assert_eq!(kind(rig.finish(&txn_ref, COMMIT)), ErrorKind::ProducerFenced);
    rig.add(None, "behind");
    rig.idle_for(MINUTE);
    assert_eq!(rig.seen(), ["behind"]);
    assert_eq!(kind(rig.finish(&txn_ref, ABORT)), ErrorKind::ProducerFenced);
    assert_ne!(rig.take("teller").producer_id, txn_ref.producer_id);
}
