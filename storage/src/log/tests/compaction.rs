//! What compaction keeps, and when it runs.

use super::*;

fn compacted() -> TopicSettings {
    with!(keeping(), compact = true, min_dirty_ratio = 0.0, tombstone_grace = 10 * SECOND)
}

fn compact(rig: &mut Rig) {
    rig.roll();
    assert!(rig.clean(AMPLE_MEMORY));
    rig.checkpoint();
}

#[test]
fn each_keys_latest_record_stays_as_it_was() {
    let mut rig = Rig::new(compacted());
    let shaped = |key, time| Stored {
        header: Some(vec![time as u8]),
        event_time: Timestamp(time),
        ..record(Some(key), Some(b"value"))
    };
    rig.append(&[shaped("a", 5), shaped("b", 3), shaped("c", 9)]);
    rig.sim().advance(SECOND);
    rig.append(&[shaped("c", 1), shaped("a", 2), shaped("c", 4)]);
    let before = rig.records();
    compact(&mut rig);
    assert_eq!(rig.cut_power().start().unwrap().records(), [1, 4, 5].map(|at| before[at].clone()));
}

#[test]
fn expiry_stops_short_of_a_gap_so_that_a_crash_cannot_lower_the_start() {
    let mut rig = Rig::new(with!(compacted(), ttl = Some(100 * SECOND)));
    rig.put("a", "1");
    rig.sim().advance(SECOND);
    rig.put("b", "1");
    rig.put("b", "2");
    compact(&mut rig);
    assert_eq!(rig.offsets(), [0, 2]);
    rig.sim().advance(99 * SECOND);
    assert_eq!(rig.view().start_under_ttl(rig.now(), &rig.machine.settings).unwrap(), Offset(1));
}

#[test]
fn tombstones_grace_starts_at_its_first_cleaning_and_outlasts_a_restart() {
    let mut rig = Rig::new(compacted());
    rig.put("a", "1");
    rig.delete("a");
    rig.put("b", "1");
    rig.sim().advance(1_000 * SECOND);
    compact(&mut rig);
    rig.sim().advance(9 * SECOND);
    rig.put("b", "2");
    compact(&mut rig);
    let mut rig = rig.close().start().unwrap();
    assert!(rig.plan().is_none());
    assert_eq!(rig.offsets(), [1, 3]);
    rig.sim().advance(SECOND);
    compact(&mut rig);
    assert_eq!(rig.offsets(), [3]);
}

#[test]
fn last_batch_stays_even_when_empty() {
    let mut rig = Rig::new(compacted());
    rig.put("a", "1");
    rig.delete("a");
    compact(&mut rig);
    rig.sim().advance(10 * SECOND);
    compact(&mut rig);
    let rig = rig.close().start().unwrap();
    let entries = rig.view().read(Offset(0), 1 << 20).unwrap();
    let batches = entries.iter().map(|each| (each.head.batch.count, each.head.batch.end_offset()));
    assert_eq!(Vec::from_iter(batches), [(0, Offset(2))]);
    assert!(rig.plan().is_none());
}

#[test]
fn fetch_inside_a_gap_returns_the_next_record() {
    let mut rig = Rig::new(with!(compacted(), segment_bytes = 400));
    rig.put("first", "");
    (0..9).for_each(|_| rig.put("a", ""));
    compact(&mut rig);
    for from in 1..=9 {
        let entries = rig.view().read(Offset(from), 1).unwrap();
        assert_eq!(entries[0].head.batch.base_offset, Offset(9));
    }
    assert_eq!(rig.view().count(Offset(0)..Offset(10)).unwrap(), 2);
}

#[test]
fn keyless_records_stay_and_empty_is_not_null() {
    let mut rig = Rig::new(compacted());
    rig.append(&[record(None, Some(b"old")), record(None, None)]);
    rig.put("", "replaced");
    rig.put("", "");
    compact(&mut rig);
    rig.sim().advance(100 * SECOND);
    rig.put("a", "1");
    compact(&mut rig);
    assert_eq!(rig.offsets(), [0, 1, 3, 4]);
}

#[test]
fn tiny_key_map_gets_there_in_several_passes() {
    let mut rig = Rig::new(compacted());
    let keys = ["a", "b", "c", "d", "e"].map(|key| record(Some(key), Some(b"value")));
    (0..3).for_each(|_| rig.append(&keys));
    rig.roll();
    let passes = (0..100).take_while(|_| rig.clean(100)).count();
    assert!((2..=15).contains(&passes), "{passes}");
    assert_eq!(rig.offsets(), [10, 11, 12, 13, 14]);
}

#[test]
fn unsynced_record_displaces_nothing() {
    let mut rig = Rig::new(compacted());
    rig.put("a", "1");
    rig.roll();
    rig.put("a", "2");
    rig.log.seal();
    assert!(rig.clean(AMPLE_MEMORY));
    assert_eq!(rig.offsets(), [0, 1]);
}

#[test]
fn minimum_lag_protects_new_records() {
    let mut rig = Rig::new(with!(compacted(), min_compaction_lag = 60 * SECOND));
    rig.put("a", "1");
    rig.put("a", "2");
    rig.roll();
    rig.sim().advance(59 * SECOND);
    assert!(rig.plan().is_none());
    rig.put("a", "3");
    rig.sim().advance(SECOND);
    compact(&mut rig);
    assert_eq!(rig.offsets(), [1, 2]);
}

/// A clean segment of four records, and one dirty record in the active segment.
fn slightly_dirty(max_compaction_lag: Option<Duration>) -> Rig {
    let mut rig = Rig::new(with!(
        compacted(),
        min_dirty_ratio = 0.5,
        max_compaction_lag = max_compaction_lag
    ));
    ["a", "b", "c", "d"].iter().for_each(|key| rig.put(key, "1"));
    compact(&mut rig);
    rig.put("a", "2");
    rig.sync();
    rig
}

#[test]
fn cleaning_waits_for_the_dirty_ratio_unless_forced() {
    let mut rig = slightly_dirty(None);
    rig.roll();
    assert!(rig.plan().is_none());
    let forced = |to| rig.log.plan_cleaning(rig.now(), &rig.machine.settings, Some(Offset(to)));
    assert!(forced(4).is_none() && forced(5).is_some());
    (0..3).for_each(|_| rig.put("a", "3"));
    compact(&mut rig);
    assert_eq!(rig.offsets(), [1, 2, 3, 7]);
}

#[test]
fn maximum_lag_seals_and_cleans_whatever_the_ratio() {
    let mut rig = slightly_dirty(Some(60 * SECOND));
    for (wait, is_due) in [(59, false), (1, true)] {
        rig.sim().advance(wait * SECOND);
        rig.enforce_retention();
        assert_eq!(rig.clean(AMPLE_MEMORY), is_due);
    }
    assert_eq!(rig.offsets(), [1, 2, 3, 4]);
}

#[test]
fn swap_of_segments_that_have_gone_is_refused_and_leaves_no_file() {
    let mut rig = Rig::new(compacted());
    rig.put("a", "1");
    rig.roll();
    let swap =
        rig.plan().unwrap().next_swap(AMPLE_MEMORY, &|_, _| {}, &mut |_| true).unwrap().unwrap();
    rig.log.trim(Offset(1));
    rig.checkpoint();
    assert!(rig.log.install(swap).is_err());
    assert!(rig.machine.segments().is_empty());
}

#[test]
fn stopped_cleaning_changes_nothing() {
    let mut rig = Rig::new(compacted());
    rig.put("a", "1");
    rig.put("a", "2");
    rig.roll();
    assert!(
        rig.plan().unwrap().next_swap(AMPLE_MEMORY, &|_, _| {}, &mut |_| false).unwrap().is_none()
    );
    assert_eq!((rig.offsets(), rig.machine.segments().len()), (vec![0, 1], 1));
}
