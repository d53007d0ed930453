//! The TTL, the size cap and trim.

use super::*;

fn with_ttl(seconds: u32) -> TopicSettings {
    with!(keeping(), ttl = Some(seconds * SECOND))
}

/// What a broker does in the background.
fn tend(rig: &mut Rig) {
    rig.enforce_retention();
    rig.sync();
    rig.clean(AMPLE_MEMORY);
    rig.checkpoint();
}

fn start_under_ttl(rig: &Rig) -> Offset {
    rig.view().start_under_ttl(rig.now(), &rig.machine.settings).unwrap()
}

#[test]
fn record_expires_exactly_at_its_ttl() {
    let mut rig = Rig::new(with_ttl(100));
    rig.put("a", "1");
    rig.sim().advance(SECOND);
    rig.put("b", "2");
    rig.sim().advance(99 * SECOND - Duration::from_millis(1));
    assert_eq!(start_under_ttl(&rig), Offset(0));
    rig.sim().advance(Duration::from_millis(1));
    assert_eq!(start_under_ttl(&rig), Offset(1));
}

#[test]
fn idle_log_loses_its_files_and_keeps_its_offsets() {
    let mut rig = Rig::new(with_ttl(10));
    rig.put("a", "1");
    rig.sim().advance(10 * SECOND);
    tend(&mut rig);
    assert!(rig.machine.segments().is_empty());
    let mut rig = rig.cut_power().start().unwrap();
    rig.put("b", "2");
    assert_eq!(rig.offsets(), [1]);
}

#[test]
fn segment_that_expired_just_before_a_crash_is_still_deleted() {
    let mut rig = Rig::new(with_ttl(10));
    rig.put("a", "1");
    rig.sync();
    rig.sim().advance(10 * SECOND);
    rig.log.expire(start_under_ttl(&rig));
    rig.checkpoint();
    let mut rig = rig.kill().start().unwrap();
    tend(&mut rig);
    assert!(rig.machine.segments().is_empty());
}

#[test]
fn expired_bytes_leave_within_a_tenth_of_the_ttl_and_a_little() {
    let mut rig = Rig::new(with_ttl(100));
    for _ in 0..200 {
        rig.put("a", "1");
        rig.sim().advance(SECOND);
        tend(&mut rig);
        assert!(
            rig.now().since(rig.log.sealed.first().map_or(rig.now(), |old| old.first_append))
                <= 115 * SECOND
        );
    }
    assert_eq!(start_under_ttl(&rig), Offset(101));
}

#[test]
fn shortened_ttl_cuts_the_overdue_head_out_of_a_segment() {
    let mut rig = Rig::new(with_ttl(100_000));
    rig.put("old", "overdue");
    rig.sim().advance(1_000 * SECOND);
    rig.put("new", "wanted");
    rig.machine.settings = with_ttl(100);
    tend(&mut rig);
    let bytes = rig.machine.segments().into_iter().flat_map(|path| rig.machine.contents(&path));
    assert!(!Vec::from_iter(bytes).windows(7).any(|bytes| bytes == b"overdue"));
    assert!(rig.plan().is_none());
    rig.machine.settings = with_ttl(100_000);
    let rig = rig.cut_power().start().unwrap();
    assert_eq!((rig.view().start, rig.offsets()), (Offset(1), vec![1]));
}

#[test]
fn pause_suspends_the_ttl_and_the_cap() {
    let mut rig = Rig::new(with!(with_ttl(1), paused = true, max_bytes = Some(1)));
    for _ in 0..3 {
        rig.put("a", [0; 5_000]);
        rig.sim().advance(100 * SECOND);
        tend(&mut rig);
    }
    assert_eq!((start_under_ttl(&rig), rig.offsets()), (Offset(0), vec![0, 1, 2]));
}

#[test]
fn capped_log_is_a_circular_buffer() {
    let mut rig = Rig::new(with!(keeping(), max_bytes = Some(40_000)));
    for appended in 1..150 {
        rig.put("a", [0; 1_000]);
        tend(&mut rig);
        let files = rig.sim().list(&rig.store.folder(ID)).unwrap();
        let bytes: u64 = files.iter().map(|(_, len)| len).sum();
        assert!((40_000.min(appended * 1_000)..=45_000).contains(&bytes), "{bytes}");
    }
    assert_eq!(rig.offsets(), Vec::from_iter(rig.view().start.0..149));
}

#[test]
fn trim_shows_only_once_it_is_durable() {
    let mut rig = Rig::new(keeping());
    rig.append(&[record(None, None), record(None, None), record(None, None)]);
    rig.log.trim(Offset(2));
    rig.checkpoint();
    assert_eq!(rig.offsets(), [0, 1, 2], "the start cannot pass the synced end");
    rig.sync();
    rig.checkpoint();
    assert_eq!(rig.offsets(), [2]);
    assert_eq!(rig.cut_power().start().unwrap().offsets(), [2]);
}

#[test]
fn append_time_does_not_go_back_with_the_clock() {
    let mut rig = Rig::new(keeping());
    let first = rig.now();
    rig.put("a", "1");
    rig.log.trim(Offset(1));
    rig.sim().rewind(100 * SECOND);
    let mut rig = rig.close().start().unwrap();
    rig.put("b", "2");
    assert_eq!(rig.records()[0].append_time, first);
}
