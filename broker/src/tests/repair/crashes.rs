//! Power cuts: what they leave is no damage, and they do a repair no harm.

use super::*;
use tidelog_storage::disk::sim::Fault;

/// Writes, rolls, compacts and trims until the disk halts.
fn work(rig: &Rig) -> Result<()> {
    loop {
        for name in ["keyed", "keyed", "plain", "plain"] {
            drop(rig.write_in(None, name, 0, "key=value")?);
        }
        rig.compact(&*rig.topic("keyed", "")?)?;
        let end = rig.write("plain", 0, "synced")?.sync()?.base_offset;
        drop(rig.write("plain", 0, "unsynced")?);
        rig.trim(&*rig.topic("plain", "")?, &[0], at(end.0, 0), false)?;
        rig.storage.maintain()?;
    }
}

#[test]
fn what_power_cuts_leave_is_no_finding() {
    let sample = Sample::new(Ending::Killed);
    for seed in 1..40 {
        let (mut rig, mut rng) = (sample.copy_with_seed(seed), fastrand::Rng::with_seed(seed));
        for cut in 0..4 {
            rig.sim.inject(rng.u64(..90), Fault::Halt);
            if rig.start().is_ok() {
                work(&rig).unwrap_err();
            }
            assert!(rig.sim.is_halted());
            rig.kill();
            rig.sim.cut_power();
            let digest = rig.sim.digest();
            let damage = rig.folder().repair().unwrap().damage;
            assert!(damage.is_empty(), "seed {seed}, cut {cut}: {damage:#?}");
            assert_eq!(rig.sim.digest(), digest);
        }
    }
}

#[test]
fn a_torn_tail_behind_damage_is_set_aside_too() {
    let sample = Sample::new(Ending::Killed);
    let (rig, path) = (sample.copy(), sample.segments("plain")[2]);
    rig.sim.tamper(path, |bytes| {
        bytes[64] ^= 1;
        bytes.extend(b"half an entry");
    });
    assert!(lost(&rig.repair()).into_iter().flatten().eq([6]));
    assert_eq!(rig.bytes(&rig.sim.files(".torn-")[0]), b"half an entry");
}

fn assert_can_be_cut_short(sample: &Sample, harm: impl Fn(&Rig)) {
    for changes in 0.. {
        println!("cut after {changes} changes");
        let mut rig = sample.copy_with_seed(changes + 1);
        harm(&rig);
        let foreseen = rig.verify();
        rig.sim.inject(changes, Fault::Halt);
        drop(rig.folder().repair());
        if rig.sim.withdraw_fault() {
            return assert!(changes > 10);
        }
        rig.sim.cut_power();
        // Once the new checkpoint is in place, the gaps in its log are no longer news.
        let again = lost(&rig.repair());
        assert!(again.is_empty() || again == lost(&foreseen), "{again:?} after {foreseen:#?}");
        sample.assert_lacks_only(&mut rig, &foreseen);
    }
}

#[test]
fn a_repair_of_segments_can_be_cut_short_at_any_step() {
    let sample = Sample::new(Ending::Killed);
    let (ledger, catalog) = (sample.segments("ledger"), sample.segments("catalog")[0]);
    assert_can_be_cut_short(&sample, |rig| {
        rig.remove(ledger[1]);
        rig.sim.tamper(ledger[2], |bytes| bytes[sample.entries(ledger[2])[2]] ^= 1);
        rig.sim.tamper(catalog, |bytes| bytes[64] ^= 1);
    });
}

#[test]
fn a_repair_of_the_checkpoint_can_be_cut_short_at_any_step() {
    let sample = Sample::new(Ending::Killed);
    assert_can_be_cut_short(&sample, |rig| rig.remove(Path::new("/data/checkpoint")));
}
