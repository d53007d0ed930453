use std::collections::BTreeSet;

use futures_util::FutureExt;

use super::*;
use crate::Topic;

const PATIENCE: Duration = Duration::from_secs(60);

impl OwnedPartition {
    pub fn committed(&self) -> Option<FetchPosition> {
        self.tracker.lock().committed
    }
}

fn position(offset: u64) -> FetchPosition {
    FetchPosition { offset: Offset(offset), epoch: 1 }
}

fn owned_at(committed: u64, awaits_done: bool) -> Arc<OwnedPartition> {
    let commits = if awaits_done { Commits::WhenDone } else { Commits::Manual };
    let owner = Owner { member_id: "m".into(), commits, finished: Arc::default() };
    let topic = TopicRef::of(&Topic::example(1));
    let bookmark = topic.bookmark(0, position(committed), 7);
    OwnedPartition::new(topic, 0, 7, owner, Some(bookmark))
}

/// Yields a batch with records at these offsets.
fn yield_batch<const N: usize>(owned: &OwnedPartition, offsets: [u64; N]) -> [RecordId; N] {
    let batch = owned.open_batch();
    let record_ids = offsets.map(|offset| RecordId { batch, position: position(offset) });
    record_ids.iter().for_each(|record_id| owned.yielded(*record_id));
    record_ids
}

fn floor(owned: &OwnedPartition) -> u64 {
    owned.uncommitted_floor().or(owned.committed()).unwrap().offset.0
}

#[test]
fn the_floor_is_the_first_record_that_is_not_done_whatever_the_order() {
    for seed in 0..100 {
        let (owned, mut random) = (owned_at(0, true), fastrand::Rng::with_seed(seed));
        let mut record_ids = [[0, 1, 2], [5, 6, 9]].map(|it| yield_batch(&owned, it)).concat();
        let mut open = BTreeSet::from([0, 1, 2, 5, 6, 9]);
        // Each is marked twice.
        record_ids.extend_from_within(..);
        random.shuffle(&mut record_ids);
        for record_id in record_ids {
            owned.done(record_id);
            open.remove(&record_id.position.offset.0);
            assert_eq!(floor(&owned), open.first().copied().unwrap_or(10), "seed {seed}");
        }
    }
}

#[test]
fn without_marking_the_floor_is_past_everything_yielded() {
    let owned = owned_at(0, false);
    let [first, _] = yield_batch(&owned, [0, 1]);
    owned.batch_dropped(first.batch);
    assert_eq!(floor(&owned), 2);
}

#[test]
fn a_floor_is_offered_unless_the_broker_is_known_to_hold_it() {
    let owned = owned_at(5, true);
    assert_eq!(owned.uncommitted_floor(), None);
    owned.set_committed(None);
    assert_eq!(owned.uncommitted_floor(), Some(position(5)));
}

#[test]
fn a_gap_is_passed_only_once_the_records_before_it_are_done() {
    let owned = owned_at(0, true);
    let [only] = yield_batch(&owned, [0]);
    owned.moved(Some(position(50)));
    assert_eq!(floor(&owned), 0);
    owned.done(only);
    assert_eq!(floor(&owned), 50);
}

#[test]
fn an_abandoned_record_holds_the_floor_and_later_ones_take_no_memory() {
    let owned = owned_at(0, true);
    let [first, ..] = yield_batch(&owned, [0, 1, 2]);
    owned.done(first);
    owned.batch_dropped(first.batch);
    for offset in 3..100 {
        owned.batch_dropped(yield_batch(&owned, [offset])[0].batch);
    }
    assert_eq!((floor(&owned), owned.tracker.lock().open.len()), (1, 0));
}

#[test]
fn after_a_seek_earlier_records_neither_hold_the_floor_nor_stand_for_their_repeats() {
    let owned = owned_at(0, true);
    owned.batch_dropped(yield_batch(&owned, [0])[0].batch);
    let [_, old] = yield_batch(&owned, [1, 2]);
    owned.jumped(Some(position(2)));
    let [again] = yield_batch(&owned, [2]);
    owned.done(old);
    assert_eq!(floor(&owned), 2);
    owned.batch_dropped(old.batch);
    owned.done(again);
    assert_eq!(floor(&owned), 3);
}

#[test]
fn a_partition_finishes_and_says_so_once_it_is_released_and_no_record_is_open() {
    let owned = owned_at(0, true);
    let state = || (owned.is_finished(), owned.owner.finished.notified().now_or_never().is_some());
    assert_eq!(state(), (false, false));
    let ([done], [dropped]) = (yield_batch(&owned, [0]), yield_batch(&owned, [1]));
    owned.release();
    owned.done(done);
    assert_eq!(state(), (false, false));
    owned.batch_dropped(dropped.batch);
    assert_eq!((state(), floor(&owned)), ((true, true), 1));
}

#[test]
fn a_record_is_overdue_only_after_holding_the_floor_for_the_whole_time() {
    let (owned, start) = (owned_at(0, true), Instant::now());
    let overdue = |times: u32| owned.overdue(PATIENCE, start + PATIENCE * times);
    assert_eq!([overdue(0), overdue(1)], [None, None]);
    let [first, _] = yield_batch(&owned, [0, 1]);
    assert_eq!(overdue(2), None);
    owned.done(first);
    assert_eq!([overdue(3), overdue(4)], [None, Some(Overdue::Open)]);
    owned.batch_dropped(first.batch);
    assert_eq!(overdue(4), Some(Overdue::Abandoned(Offset(1))));
}
