//! A disk that fills up, and the ways out.

use super::*;
use crate::DiskState;

const KIB: u64 = 1 << 10;
const SMALL: Pairs = &[("data.reserve", "64KiB"), ("data.warn_free", "200KiB")];

impl Rig {
    /// Writes records of 1 KiB to topic `t` until the disk refuses one, and tells how many.
    fn fill(&self, key: impl Fn(u64) -> u64) -> u64 {
        self.run_tasks();
        self.sim.set_free_bytes(300 * KIB);
        self.run_tasks();
        let write = |n| self.write_in(None, "t", 0, &format!("{}={}", key(n), "x".repeat(1024)));
        let count = (0..).take_while(|n| write(*n).and_then(Accepted::sync).is_ok()).count() as u64;
        assert_eq!((kind(write(0)), self.status().disk), (ErrorKind::DiskFull, DiskState::Full));
        count
    }

    fn assert_takes_writes_again(&mut self, kept: usize) {
        (0..2).for_each(|_| self.run_tasks());
        assert_eq!(self.status().disk, DiskState::Ok);
        self.write_in(None, "t", 0, "new").unwrap().sync().unwrap();
        self.cut_power();
        assert_eq!(self.values("t", 0).len(), kept + 1);
    }

    fn has_ballast(&self) -> bool {
        !self.sim.files("ballast").is_empty()
    }
}

#[test]
fn the_status_warns_before_the_disk_is_full() {
    let rig = Rig::with(0, SMALL);
    for (free, state) in
        [(200, DiskState::Ok), (199, DiskState::Low), (64, DiskState::Full), (300, DiskState::Ok)]
    {
        rig.sim.set_free_bytes(free * KIB);
        assert_eq!(rig.status().disk, state);
    }
}

#[test]
fn the_ballast_lets_a_broker_start_on_a_disk_that_others_have_filled() {
    let mut rig = Rig::with(0, SMALL);
    rig.create("t", 1, &[]);
    rig.produce("t", 0, "a");
    rig.run_tasks();
    assert!(rig.has_ballast());
    rig.kill();
    rig.sim.set_free_bytes(0);
    rig.start().unwrap();
    rig.mark("g", "t", 1).unwrap();
    rig.run_tasks();
    assert_eq!((rig.has_ballast(), rig.values("t", 0)), (false, vec!["a".into()]));

    for (free, has_ballast) in [(300 * KIB, true), (0, false)] {
        rig.sim.set_free_bytes(free);
        rig.run_tasks();
        assert_eq!(rig.has_ballast(), has_ballast);
    }
}

#[test]
fn a_trim_inside_the_active_segment_frees_a_full_disk() {
    let mut rig = Rig::with(0, SMALL);
    rig.create("t", 1, &[]);
    let count = rig.fill(|n| n);
    rig.trim(&rig.get("t"), &[], at(count - 10, 0), false).unwrap();
    rig.assert_takes_writes_again(10);
}

#[test]
fn compaction_frees_a_full_disk() {
    let mut rig = Rig::with(0, SMALL);
    rig.create("t", 1, &[("cleanup.policy", "compact")]);
    rig.fill(|n| n % 10);
    rig.assert_takes_writes_again(10);
}

#[test]
fn compaction_passes_over_a_clean_segment_that_it_has_no_room_to_copy() {
    let mut rig = Rig::with(0, SMALL);
    rig.create("t", 1, &[("cleanup.policy", "compact")]);
    for key in 100..200 {
        drop(rig.write_in(None, "t", 0, &format!("{key}={}", "x".repeat(1024))).unwrap());
    }
    rig.compact(&rig.get("t")).unwrap();
    rig.fill(|n| n % 10);
    rig.assert_takes_writes_again(110);
}

#[test]
fn records_take_little_of_the_reserve_when_another_program_fills_the_disk_between_tasks() {
    let rig = Rig::with(0, SMALL);
    rig.create("t", 1, &[]);
    rig.run_tasks();
    rig.sim.set_free_bytes(64 * KIB);
    let value = "x".repeat(1024);
    while rig.write("t", 0, &value).and_then(Accepted::sync).is_ok() {}
    assert!(rig.free_bytes() > 40 * KIB, "{} bytes are free", rig.free_bytes());
}
