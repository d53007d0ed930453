//! The checkpoint file.

use std::io::ErrorKind;

use super::*;
use crate::disk::sim::Fault;
use crate::log::LogState;

fn path() -> &'static Path {
    Path::new("/checkpoint")
}

/// Two checkpoints after the snapshot, and the position of the last.
fn checkpointed_twice() -> (Machine, usize) {
    let mut rig = Rig::new(keeping());
    let mut last_at = 0;
    for key in ["a", "b"] {
        rig.put(key, "value");
        rig.sync();
        last_at = rig.machine.contents(path()).len();
        rig.checkpoint();
    }
    (rig.kill(), last_at)
}

#[test]
fn torn_last_checkpoint_falls_back_to_the_one_before() {
    let (machine, last_at) = checkpointed_twice();
    for cut in last_at..machine.contents(path()).len() {
        let (machine, _) = checkpointed_twice();
        machine.sim.tamper(path(), |bytes| bytes.truncate(cut));
        assert_eq!(machine.start().unwrap().offsets(), [0, 1]);
        assert_eq!(machine.sim.files("checkpoint.torn").len(), usize::from(cut > last_at));
    }
}

#[test]
fn flipped_bit_before_the_last_checkpoint_is_reported() {
    let (machine, last_at) = checkpointed_twice();
    for at in 0..last_at {
        machine.sim.tamper(path(), |bytes| bytes[at] ^= 1 << (at % 8));
        assert!(matches!(machine.damage(), Error::Corrupt { path: found, .. } if found == path()));
        machine.sim.tamper(path(), |bytes| bytes[at] ^= 1 << (at % 8));
    }
}

#[test]
fn checkpoint_cut_inside_its_snapshot_is_reported() {
    let machine = checkpointed_twice().0.start().unwrap().kill();
    while !machine.contents(path()).is_empty() {
        machine.sim.tamper(path(), |bytes| _ = bytes.pop());
        assert!(matches!(machine.damage(), Error::Corrupt { .. }));
    }
}

#[test]
fn missing_checkpoint_is_reported_and_nothing_is_deleted() {
    let (machine, _) = checkpointed_twice();
    machine.sim.remove(path()).unwrap();
    assert!(matches!(machine.damage(), Error::Missing { path: found } if found == path()));
    assert_eq!(machine.segments().len(), 1);
}

#[test]
fn only_an_unclean_stop_begins_an_epoch() {
    let rig = Rig::new(keeping());
    let first = rig.log.epoch();
    let rig = rig.close().start().unwrap();
    assert_eq!(rig.log.epoch(), first);
    let mut rig = rig.cut_power().start().unwrap();
    assert_eq!(rig.log.epoch(), first + 1);
    assert_eq!(rig.raise_epoch().unwrap(), first + 2);
    assert_eq!(rig.cut_power().start().unwrap().log.epoch(), first + 3);
}

#[test]
fn next_write_makes_up_for_a_failed_one() {
    let mut rig = Rig::new(keeping());
    rig.put("a", "1");
    rig.sync();
    let state = rig.log.settled_state();
    rig.sim().inject(1, Fault::Fail(ErrorKind::Other));
    assert!(rig.checkpoints.write([(ID, Some(&state))]).is_err());
    assert!(rig.checkpoints.is_behind());
    rig.checkpoints.write([]).unwrap();
    assert_eq!(rig.cut_power().start().unwrap().checkpoints.state(ID), state);
}

#[test]
fn forgotten_log_stays_forgotten() {
    let mut rig = checkpointed_twice().0.start().unwrap();
    rig.checkpoints.write([(ID, None)]).unwrap();
    assert_eq!(rig.cut_power().start().unwrap().checkpoints.state(ID), LogState::default());
}

#[test]
fn checkpoint_file_stays_bounded() {
    let mut rig = Rig::new(keeping());
    let state = LogState { start: Offset(0), erased_to: Offset(5), ..LogState::default() };
    let logs = || (1..200).map(|partition| (LogId { partition, ..ID }, Some(&state)));
    (0..150).for_each(|_| rig.checkpoints.write(logs()).unwrap());
    assert!(rig.machine.contents(path()).len() < 1_200_000);
    let rig = rig.cut_power().start().unwrap();
    assert!(logs().all(|(log, _)| rig.checkpoints.state(log) == state));
}
