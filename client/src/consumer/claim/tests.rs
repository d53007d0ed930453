use std::collections::BTreeSet;

use futures_util::FutureExt;

use super::*;
use crate::Topic;

const PATIENCE: Duration = Duration::from_secs(60);

fn place(offset: u64) -> Place {
    Place { offset: Offset(offset), epoch: 1 }
}

fn claim_at(committed: u64, awaits_done: bool) -> Arc<Claim> {
    let commits = if awaits_done { Commits::WhenDone } else { Commits::Manual };
    let holder = Holder { member_id: "m".into(), commits, finished: Arc::default() };
    Claim::new(TopicRef::of(&Topic::example(1)), 0, 7, holder, Some(place(committed)))
}

/// Yields a batch with records at these offsets.
fn yield_batch<const N: usize>(claim: &Claim, offsets: [u64; N]) -> [Ticket; N] {
    let batch = claim.open_batch();
    let tickets = offsets.map(|offset| Ticket { batch, place: place(offset) });
    tickets.iter().for_each(|ticket| claim.yielded(*ticket));
    tickets
}

fn floor(claim: &Claim) -> u64 {
    claim.uncommitted_floor().or(claim.committed()).unwrap().offset.0
}

#[test]
fn the_floor_is_the_first_record_that_is_not_done_whatever_the_order() {
    for seed in 0..100 {
        let (claim, mut random) = (claim_at(0, true), fastrand::Rng::with_seed(seed));
        let mut tickets = [[0, 1, 2], [5, 6, 9]].map(|it| yield_batch(&claim, it)).concat();
        let mut open = BTreeSet::from([0, 1, 2, 5, 6, 9]);
        // Each is marked twice.
        tickets.extend_from_within(..);
        random.shuffle(&mut tickets);
        for ticket in tickets {
            claim.done(ticket);
            open.remove(&ticket.place.offset.0);
            assert_eq!(floor(&claim), open.first().copied().unwrap_or(10), "seed {seed}");
        }
    }
}

#[test]
fn without_marking_the_floor_is_past_everything_yielded() {
    let claim = claim_at(0, false);
    let [first, _] = yield_batch(&claim, [0, 1]);
    claim.batch_dropped(first.batch);
    assert_eq!(floor(&claim), 2);
}

#[test]
fn a_floor_is_offered_unless_the_broker_is_known_to_hold_it() {
    let claim = claim_at(5, true);
    assert_eq!(claim.uncommitted_floor(), None);
    claim.set_committed(None);
    assert_eq!(claim.uncommitted_floor(), Some(place(5)));
}

#[test]
fn a_gap_is_passed_only_once_the_records_before_it_are_done() {
    let claim = claim_at(0, true);
    let [only] = yield_batch(&claim, [0]);
    claim.moved(Some(place(50)));
    assert_eq!(floor(&claim), 0);
    claim.done(only);
    assert_eq!(floor(&claim), 50);
}

#[test]
fn an_abandoned_record_holds_the_floor_and_later_ones_take_no_memory() {
    let claim = claim_at(0, true);
    let [first, ..] = yield_batch(&claim, [0, 1, 2]);
    claim.done(first);
    claim.batch_dropped(first.batch);
    for offset in 3..100 {
        claim.batch_dropped(yield_batch(&claim, [offset])[0].batch);
    }
    assert_eq!((floor(&claim), claim.ledger.lock().open.len()), (1, 0));
}

#[test]
fn after_a_seek_earlier_records_neither_hold_the_floor_nor_stand_for_their_repeats() {
    let claim = claim_at(0, true);
    claim.batch_dropped(yield_batch(&claim, [0])[0].batch);
    let [_, old] = yield_batch(&claim, [1, 2]);
    claim.jumped(Some(place(2)));
    let [again] = yield_batch(&claim, [2]);
    claim.done(old);
    assert_eq!(floor(&claim), 2);
    claim.batch_dropped(old.batch);
    claim.done(again);
    assert_eq!(floor(&claim), 3);
}

#[test]
fn a_claim_finishes_and_says_so_once_it_is_let_go_and_no_record_is_open() {
    let claim = claim_at(0, true);
    let state = || (claim.is_finished(), claim.holder.finished.notified().now_or_never().is_some());
    assert_eq!(state(), (false, false));
    let ([done], [dropped]) = (yield_batch(&claim, [0]), yield_batch(&claim, [1]));
    claim.let_go();
    claim.done(done);
    assert_eq!(state(), (false, false));
    claim.batch_dropped(dropped.batch);
    assert_eq!((state(), floor(&claim)), ((true, true), 1));
}

#[test]
fn a_record_is_overdue_only_after_holding_the_floor_for_the_whole_time() {
    let (claim, start) = (claim_at(0, true), Instant::now());
    let overdue = |times: u32| claim.overdue(PATIENCE, start + PATIENCE * times);
    assert_eq!([overdue(0), overdue(1)], [None, None]);
    let [first, _] = yield_batch(&claim, [0, 1]);
    assert_eq!(overdue(2), None);
    claim.done(first);
    assert_eq!([overdue(3), overdue(4)], [None, Some(Overdue::Open)]);
    claim.batch_dropped(first.batch);
    assert_eq!(overdue(4), Some(Overdue::Abandoned(Offset(1))));
}
