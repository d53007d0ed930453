//! Reading stored records again in the background.

use super::*;

impl Rig {
    /// Lets a second pass, and tells how many bytes the scrub has read in it.
    fn scrub_for_a_second(&self) -> u64 {
        let before = self.sim.bytes_read();
        self.sim.advance(SECOND);
        self.storage.scrub(&self.settings.scrub).unwrap();
        self.sim.bytes_read() - before
    }
}

#[test]
fn the_scrub_finds_damage_before_any_reader_unless_it_is_off() {
    for (interval, outages) in [("1h", 1), ("none", 0)] {
        let rig = Rig::with(0, &[("scrub.interval", interval)]);
        let id = rig.create("t", 2, &[]).def.id;
        rig.produce("t", 0, "precious");
        rig.produce("t", 1, "sound");
        let path = rig.damage(format!("{id}-0"), "precious");
        for _ in 0..70 {
            rig.scrub_for_a_second();
        }
        let found = rig.status().outages;
        assert_eq!(found.len(), outages);
        assert!(found.iter().all(|it| it.why.to_string().contains(path.to_str().unwrap())));
        assert_eq!(rig.values("t", 1), ["sound"]);
    }
}

#[test]
fn the_scrub_keeps_to_its_rate_and_rests_between_passes() {
    const RATE: u64 = 256 << 10;
    let rig = Rig::with(0, &[("scrub.interval", "1h"), ("scrub.rate", "256KiB")]);
    rig.create("t", 1, &[]);
    for _ in 0..256 {
        rig.produce("t", 0, &"x".repeat(16 << 10));
    }
    let read = Vec::from_iter((0..200).map(|_| rig.scrub_for_a_second()));
    assert!(read[..60].iter().chain(&read[100..]).all(|bytes| *bytes == 0), "{read:?}");
    assert!(read.iter().sum::<u64>() >= 16 * RATE, "{read:?}");
    // A read may begin at the end of a second's share, and is paid for in the next.
    assert!(read.windows(8).all(|it| it.iter().sum::<u64>() <= 11 * RATE), "{read:?}");

    rig.sim.advance(60 * MINUTE);
    assert!(rig.scrub_for_a_second() > 0);
}

#[test]
fn the_scrub_replaces_a_damaged_checkpoint_from_memory() {
    let mut rig = Rig::new(0);
    rig.create("t", 1, &[]);
    rig.produce("t", 0, "a");
    rig.run_tasks();
    rig.sim.tamper("/data/checkpoint".as_ref(), |bytes| bytes[64] ^= 1);
    for _ in 0..70 {
        rig.scrub_for_a_second();
    }
    rig.cut_power();
    assert_eq!(rig.values("t", 0), ["a"]);
}
