//! Who may end a transaction or write in it, and for how long.

use super::*;
use tidelog_coordinator::transaction::Cause;

#[test]
fn a_repeated_end_gets_the_same_answer_and_a_delayed_one_cannot_end_the_next() {
    for commits in [COMMIT, ABORT] {
        let (mut rig, first) = rig_with(&[]);
        rig.add(&first, "first");
        let second = rig.finish(&first, commits).unwrap();
        rig.cut_power();
        assert_eq!(rig.finish(&first, commits).unwrap(), second);
        let contrary =
            if commits { ErrorKind::WrongTransactionState } else { ErrorKind::TransactionAborted };
        assert_eq!(kind(rig.finish(&first, !commits)), contrary);

        rig.add(&second, "second");
        for late in [COMMIT, ABORT] {
            assert_eq!(kind(rig.finish(&first, late)), ErrorKind::ProducerFenced);
        }
        assert_eq!((rig.phase("teller"), rig.seen().len()), (Phase::Open, commits.into()));
    }
}

#[test]
fn a_partition_takes_no_write_from_outside_the_transaction() {
    let (rig, txn_ref) = rig_with(&[]);
    rig.add(&txn_ref, "inside");
    let (topic, unannounced) =
        (rig.get("t"), TxnProducer { adds_partition: false, ..writer(&txn_ref) });
    assert_eq!(kind(rig.admit(&unannounced, [topic.log(1)])), ErrorKind::WrongTransactionState);

    // This one was admitted, and is overtaken by the end on its way to the log.
    let mut builder = Builder::default();
    builder.push(rig.now(), None, Some(b"late"), std::iter::empty());
    let late = builder.into_batch().in_transaction(txn_ref.producer_id, txn_ref.epoch);
    rig.finish(&txn_ref, COMMIT).unwrap();
    let appended = rig.services.partitions.append(&topic, 0, late, Acknowledgement::default());
    assert_eq!(kind(rig.wait(appended)), ErrorKind::TransactionPending);
    assert_eq!(kind(rig.write_in(Some(&txn_ref), "t", 0, "late")), ErrorKind::ProducerFenced);
    rig.add(None, "plain");
    assert_eq!(rig.seen(), ["inside", "plain"]);
}

#[test]
fn a_timeout_that_comes_first_fails_the_commit_and_the_producer_goes_on() {
    let (rig, txn_ref) = rig_with(&[]);
    rig.add(&txn_ref, "slow");
    rig.add(None, "behind");
    rig.idle_for(MINUTE - SECOND);
    assert_eq!(rig.seen(), NOTHING);
    rig.idle_for(SECOND);
    assert_eq!(rig.seen(), ["behind"]);

    assert_eq!(kind(rig.write_in(Some(&txn_ref), "t", 0, "more")), ErrorKind::TransactionAborted);
    assert!(rig.finish(&txn_ref, COMMIT).unwrap_err().to_string().contains("open for over 1m"));
    let next = rig.finish(&txn_ref, ABORT).unwrap();
    rig.add(&next, "quick");
    rig.finish(&next, COMMIT).unwrap();
    assert_eq!(rig.seen(), ["behind", "quick"]);
}

#[test]
fn the_brokers_own_pause_does_not_time_a_transaction_out() {
    let (rig, txn_ref) = rig_with(&[]);
    rig.add(&txn_ref, "patient");
    rig.idle_for(30 * SECOND);
    rig.sim.advance(10 * MINUTE);
    rig.idle_for(20 * SECOND);
    rig.finish(&txn_ref, COMMIT).unwrap();
    assert_eq!(rig.seen(), ["patient"]);
}

#[test]
fn a_timeout_that_comes_second_aborts_neither_that_transaction_nor_the_next() {
    let (rig, txn_ref) = rig_with(&[]);
    rig.add(&txn_ref, "first");
    let overdue = rig.wait(rig.describe_transaction("teller")).unwrap().metadata;
    let next = rig.finish(&txn_ref, COMMIT).unwrap();
    rig.add(&next, "second");
    let late = rig.wait(rig.services.transactions.abort("teller", &overdue, Cause::Timeout));
    assert_eq!(kind(late), ErrorKind::WrongTransactionState);
    rig.finish(&next, COMMIT).unwrap();
    assert_eq!(rig.seen(), ["first", "second"]);
}

#[test]
fn a_zombie_can_do_nothing_even_after_a_restart() {
    let (mut rig, zombie) = rig_with(&[]);
    rig.add(&zombie, "old");
    let successor = rig.take("teller");
    for _ in 0..2 {
        let refusals = [
            kind(rig.write_in(Some(&zombie), "t", 0, "old")),
            kind(rig.write_in(Some(&zombie), "t", 1, "old")),
            kind(rig.mark_in(&zombie, 0)),
            kind(rig.finish(&zombie, COMMIT)),
            kind(rig.finish(&zombie, ABORT)),
            kind(rig.acquire_id("teller", MINUTE, Some(&zombie))),
        ];
        assert_eq!(refusals, [ErrorKind::ProducerFenced; 6]);
        rig.wait(rig.transaction(&zombie).unwrap().release()).unwrap();
        rig.cut_power();
    }
    rig.add(&successor, "new");
    rig.finish(&successor, COMMIT).unwrap();
    assert_eq!(rig.seen(), ["new"]);
}

#[test]
fn when_its_epochs_run_out_a_producer_goes_on_under_a_new_id() {
    let (mut rig, mut last) = rig_with(&[]);
    while last.epoch < i16::MAX - 1 {
        last = rig.finish(&last, ABORT).unwrap();
    }
    rig.add(&last, "last");
    let next = rig.finish(&last, COMMIT).unwrap();
    assert!(next.producer_id != last.producer_id && next.epoch == 0);
    rig.cut_power();
    assert_eq!(rig.finish(&last, COMMIT).unwrap(), next);
    rig.add(&next, "next");
    assert_eq!(kind(rig.write_in(Some(&last), "t", 0, "late")), ErrorKind::ProducerFenced);
    rig.finish(&next, COMMIT).unwrap();
    assert_eq!(rig.seen(), ["last", "next"]);
}

#[test]
fn ids_are_limited_and_those_without_an_open_transaction_expire() {
    let mut rig =
        Rig::with(0, &[("limits.transactional_ids", "2"), ("transactions.id_ttl", "10s")]);
    rig.create("t", 1, &[]);
    let (busy, idle) = (rig.take("busy"), rig.take("idle"));
    rig.add(&busy, "a");
    assert_eq!(kind(rig.acquire_id("third", MINUTE, None)), ErrorKind::LimitReached);
    assert_eq!(
        kind(rig.wait(rig.transaction(&busy).unwrap().release())),
        ErrorKind::WrongTransactionState
    );
    rig.idle_for(10 * SECOND);
    rig.cut_power();
    assert_eq!(kind(rig.finish(&idle, COMMIT)), ErrorKind::UnknownProducer);

    let again = rig.take("idle");
    assert!(again.producer_id != idle.producer_id && again.number > idle.number);
    let next = rig.finish(&busy, COMMIT).unwrap();
    rig.wait(rig.transaction(&next).unwrap().release()).unwrap();
    rig.take("third");
    assert_eq!(rig.seen(), ["a"]);
}
