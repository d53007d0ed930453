//! A system clock that jumps, while the broker runs and across restarts.

use tidelog_protocol::Timestamp;

use super::*;
use tidelog_storage::disk::Clock;

const DAY: Duration = Duration::from_secs(86_400);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// How the broker meets each change of the clock.
#[derive(Clone, Copy, Debug)]
enum Meeting {
    Running,
    AfterAStop,
    AfterAPowerCut,
}

const MEETINGS: [Meeting; 3] = [Meeting::Running, Meeting::AfterAStop, Meeting::AfterAPowerCut];

impl Rig {
    fn meet(&mut self, meeting: Meeting, change_clock: impl FnOnce(&Sim)) {
        match meeting {
            Meeting::Running => return change_clock(&self.sim),
            Meeting::AfterAStop => self.stop(),
            Meeting::AfterAPowerCut => {
                self.kill();
                self.sim.cut_power();
            }
        }
        change_clock(&self.sim);
        self.start().unwrap();
    }

    fn run_for(&self, minutes: u32) {
        self.run_tasks();
        for _ in 0..minutes {
            self.sim.advance(MINUTE);
            self.run_tasks();
        }
    }

    fn append_times(&self, name: &str) -> Vec<Timestamp> {
        let (mut from, mut times) = (ReadFrom::default(), Vec::new());
        loop {
            let fetched = self.fetch(&self.get(name), 0, from, 1 << 20).unwrap();
            times.extend(fetched.entries.iter().map(|entry| entry.head.stamp.append_time));
            if fetched.next == fetched.end {
                return times;
            }
            from = at(fetched.next.0, fetched.epoch);
        }
    }
}

#[test]
fn a_minute_in_next_year_loses_nothing_and_leaves_append_times_right() {
    for (meeting, ttl) in MEETINGS.into_iter().flat_map(|it| [(it, "7d"), (it, "none")]) {
        let mut rig = Rig::new(0);
        rig.create("t", 1, &[("retention.ms", ttl)]);
        let began = rig.produce("t", 0, "before").append_time;
        rig.meet(meeting, |sim| sim.leap(YEAR));
        rig.produce("t", 0, "during");
        rig.run_for(1);
        assert_eq!(rig.values("t", 0), ["before", "during"], "{meeting:?}");

        rig.meet(meeting, |sim| sim.rewind(YEAR));
        let now = rig.sim.now();
        assert_eq!(rig.produce("t", 0, "after").append_time, now, "{meeting:?}");
        for _ in 0..2 {
            assert_eq!(rig.append_times("t"), [began, now, now], "{meeting:?}");
            rig.cut_power();
        }
        rig.run_for(11);
        assert_eq!(rig.values("t", 0), ["before", "during", "after"], "{meeting:?}");
        rig.sim.advance(7 * DAY);
        assert_eq!(rig.values("t", 0).is_empty(), ttl != "none", "{meeting:?}");
    }
}

#[test]
fn a_gap_that_lasts_ten_minutes_is_believed_and_costs_no_new_record() {
    for meeting in MEETINGS {
        let mut rig = Rig::new(0);
        rig.create("t", 1, &[("retention.ms", "1d")]);
        rig.produce("t", 0, "old");
        rig.meet(meeting, |sim| sim.leap(3 * DAY));
        assert_eq!(rig.produce("t", 0, "new").append_time, rig.sim.now());
        rig.run_for(9);
        assert_eq!(rig.values("t", 0), ["old", "new"], "{meeting:?}");
        rig.run_for(1);
        assert_eq!(rig.values("t", 0), ["new"], "{meeting:?}");
    }
}

#[test]
fn a_restart_does_not_end_the_wait() {
    let mut rig = Rig::new(0);
    rig.create("t", 1, &[]);
    rig.produce("t", 0, "kept");
    rig.sim.leap(YEAR);
    for _ in 0..3 {
        rig.run_for(5);
        rig.meet(Meeting::AfterAStop, |_| {});
    }
    assert_eq!(rig.values("t", 0), ["kept"]);
}

#[test]
fn a_minute_in_last_year_stamps_no_record_as_old() {
    for meeting in MEETINGS {
        let mut rig = Rig::new(0);
        rig.create("t", 2, &[]);
        let began = rig.produce("t", 0, "before").append_time;
        rig.meet(meeting, |sim| sim.rewind(YEAR));
        assert_eq!(rig.produce("t", 1, "during").append_time, began);
        rig.run_for(1);
        rig.meet(meeting, |sim| sim.leap(YEAR));
        rig.run_for(11);
        assert_eq!([rig.values("t", 0), rig.values("t", 1)], [["before"], ["during"]]);
    }
}

#[test]
fn a_jump_back_that_is_believed_makes_no_stored_record_older() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[]);
    let began = rig.produce("t", 0, "kept").append_time;
    rig.sim.rewind(YEAR);
    rig.run_for(11);
    assert_eq!((rig.now(), rig.append_times("t")), (rig.sim.now(), vec![began]));
}

#[test]
fn a_jump_ahead_ends_no_tombstones_grace_period() {
    let rig = Rig::new(0);
    let topic = rig.create("t", 1, &[("cleanup.policy", "compact")]);
    rig.set_key("t", 0, "deleted", None);
    rig.set_key("t", 0, "kept", Some("value"));
    rig.compact(&topic).unwrap();
    rig.sim.leap(YEAR);
    rig.run_for(1);
    assert_eq!(rig.compact(&topic).unwrap()[1].records, 2);
}
