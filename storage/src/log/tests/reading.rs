//! Views and indexes.

use super::world::check_look_ups;
use super::*;

/// Two segments with several index points each, and event times that wander.
fn indexed() -> Rig {
    let mut rig = Rig::new(with!(keeping(), segment_bytes = 130_000));
    for step in 0..80 {
        let event_time = Timestamp(step + step * 7 % 20);
        rig.append(&[Stored { event_time, ..record(None, Some(&[step as u8; 3_000])) }]);
        rig.sim().advance(SECOND * (step % 2) as u32);
    }
    rig.roll();
    rig
}

#[test]
fn lost_or_damaged_index_changes_no_result_and_is_rebuilt() {
    let harms: [fn(&Machine, &[PathBuf]); 5] = [
        |_, _| {},
        |machine, paths| machine.sim.remove(&paths[0]).unwrap(),
        |machine, paths| machine.sim.tamper(&paths[0], |bytes| bytes[33] ^= 1),
        |machine, paths| machine.sim.tamper(&paths[0], Vec::clear),
        |machine, paths| {
            let other = machine.contents(&paths[1]);
            machine.sim.tamper(&paths[0], |bytes| *bytes = other);
        },
    ];
    for harm in harms {
        let rig = indexed();
        let records = rig.records();
        let machine = rig.close();
        let paths = machine.sim.files(".index");
        let sound = machine.contents(&paths[0]);
        harm(&machine, &paths);
        let (rig, mut rng) = (machine.start().unwrap(), fastrand::Rng::with_seed(0));
        (0..40).for_each(|_| check_look_ups(&rig, &records, &mut rng).unwrap());
        assert_eq!(machine.contents(&paths[0]), sound);
    }
}

#[test]
fn look_up_reads_a_small_part_of_its_segment() {
    let rig = indexed().close().start().unwrap();
    let before = rig.sim().bytes_read();
    assert_eq!(rig.view().read(Offset(38), 1).unwrap().len(), 1);
    assert!(rig.sim().bytes_read() - before < 25_000);
}

#[test]
fn read_keeps_to_its_budget_after_the_first_entry() {
    let rig = indexed();
    let view = rig.view();
    let count = |max_bytes| view.read(Offset(3), max_bytes).unwrap().len();
    assert_eq!([0, 3_000, 7_000].map(count), [1, 1, 2]);
    assert!((16..=22).contains(&count(70_000)));
}

#[test]
fn view_shows_nothing_past_its_end() {
    let mut rig = Rig::new(keeping());
    rig.put("synced", "");
    rig.sync();
    rig.sim().advance(SECOND);
    rig.append(&[Stored { event_time: Timestamp(9), ..record(None, None) }]);
    let view = rig.log.view(rig.log.durable_end());
    assert_eq!(view.read(Offset(0), 1 << 20).unwrap().len(), 1);
    assert!(view.read(Offset(1), 1 << 20).unwrap().is_empty());
    assert_eq!(view.count(Offset(0)..Offset(9)).unwrap(), 1);
    assert_eq!(view.find_event_time(Timestamp(9)).unwrap(), Offset(1));
    assert_eq!(view.find_append_time(rig.now()).unwrap(), Offset(1));
}

#[test]
fn view_up_to_an_end_that_has_expired_is_empty() {
    let mut rig = Rig::new(keeping());
    rig.put("unsynced", "");
    rig.log.expire(Offset(1));
    let view = rig.log.view(rig.log.durable_end());
    assert_eq!(view.find_append_time(Timestamp(0)).unwrap(), Offset(1));
    assert_eq!(view.count(Offset(0)..Offset(1)).unwrap(), 0);
}

#[test]
fn view_outlives_the_deletion_of_its_segments() {
    let mut rig = Rig::new(keeping());
    // More than the cache of open files holds.
    for _ in 0..6 {
        rig.put("a", "1");
        rig.roll();
    }
    let (view, records) = (rig.view(), rig.records());
    rig.log.trim(Offset(6));
    rig.checkpoint();
    assert_eq!(rig.records(), []);
    assert_eq!(read(&rig.store, &view, Offset(0), 1).unwrap(), records);
    drop(view);
    assert!(rig.machine.segments().is_empty());
}
