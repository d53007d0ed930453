//! Readers who are behind the tail, and what they save each other.

use super::*;

const BATCHES: usize = 8;

/// Topic `t` has batches of about 50,000 bytes, none of them in the tail.
fn stocked() -> Rig {
    let rig = Rig::new(0);
    rig.create("t", 1, &[]);
    (0..BATCHES).for_each(|_| _ = rig.produce("t", 0, &"x".repeat(50_000)));
    rig
}

impl Rig {
    /// Fetches two batches, and tells whether that has read from the disk.
    fn reads_disk_at(&self, offset: u64) -> bool {
        let before = self.sim.bytes_read();
        let topic = self.get("t");
        let fetched = self.access.read(&topic).unwrap().fetch(0, at(offset, 0), 110_000.into());
        assert_eq!(fetched.unwrap().entries[0].head.batch.base_offset, Offset(offset));
        self.sim.bytes_read() > before
    }

    fn read_ahead(&self, offset: u64) {
        self.access.read(&self.get("t")).unwrap().read_ahead(0, Offset(offset), 110_000);
    }
}

#[test]
fn what_has_been_read_ahead_is_kept_only_until_its_reader_has_come() {
    let rig = stocked();
    rig.read_ahead(2);
    assert_eq!([2, 2].map(|offset| rig.reads_disk_at(offset)), [false, true]);
}

#[test]
fn what_two_readers_have_wanted_is_kept_for_the_others_for_a_while() {
    let rig = stocked();
    assert_eq!([0; 4].map(|offset| rig.reads_disk_at(offset)), [true, true, false, false]);
    assert!(!rig.reads_disk_at(1) && rig.reads_disk_at(2));
    (0..2).for_each(|_| rig.storage.maintain().unwrap());
    assert!(rig.reads_disk_at(0));
}

#[test]
fn reading_ahead_stops_at_the_limit_and_evicts_nothing_that_is_awaited() {
    let mut rig = stocked();
    rig.stop();
    rig.settings.memory.read_cache = 250_000;
    rig.start().unwrap();
    [0, 2, 4].into_iter().for_each(|offset| rig.read_ahead(offset));
    assert_eq!([4, 0, 2].map(|offset| rig.reads_disk_at(offset)), [true, false, false]);
}
