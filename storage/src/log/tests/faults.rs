//! A fault at each disk operation in turn.

use std::io::ErrorKind;

use super::world::{Op, World};
use super::*;
use crate::disk::sim::Fault;
use crate::log::AppendError;

const EIO: Fault = Fault::Fail(ErrorKind::Other);
const ENOSPC: Fault = Fault::Fail(ErrorKind::StorageFull);

fn append(key: u8, len: Option<usize>) -> Op {
    Op::Append(vec![(Some(key), len, 1), (Some(key + 1), Some(90), 2)], Compression::None)
}

/// Appends, rolls, syncs, checkpoints, compacts and trims, and leaves a tail in several files.
fn life() -> Vec<Op> {
    use Op::*;
    let small = |key| append(key, Some(100));
    [
        vec![small(1), Sync, small(1), small(2), Sync, Checkpoint, append(1, None), Seal, Sync],
        vec![append(4, Some(17_000)), Seal, SaveIndexes, Sync, Clean(AMPLE_MEMORY), Checkpoint],
        vec![small(4), Seal, Sync, Advance(2), Clean(0), Trim(100), Checkpoint],
        vec![small(2), Sync, Checkpoint, small(3), small(1), small(2), small(5)],
    ]
    .concat()
}

/// Runs `before`, then `during` with `fault` at each of its changes, then `after`.
fn sweep(seeds: u64, fault: Fault, before: &[Op], during: &[Op], after: &[Op]) {
    let settings = with!(keeping(), segment_bytes = 800, compact = true, tombstone_grace = SECOND);
    for seed in 0..seeds {
        for changes in 0.. {
            println!("seed {seed}, {fault:?} after {changes} changes");
            let mut world = World::new(seed, settings);
            before.iter().for_each(|op| world.apply(op));
            world.apply(&Op::Inject(changes, fault));
            during.iter().for_each(|op| world.apply(op));
            if world.sim().withdraw_fault() {
                assert!(changes > 3, "the disk was hardly used");
                break;
            }
            after.iter().for_each(|op| world.apply(op));
            world.finish();
        }
    }
}

#[test]
fn crash_at_any_operation_loses_nothing_synced() {
    sweep(4, Fault::Halt, &[], &life(), &[]);
}

#[test]
fn io_error_at_any_operation_loses_nothing_synced() {
    sweep(2, EIO, &[], &life(), &[]);
}

#[test]
fn full_disk_at_any_operation_loses_nothing_synced() {
    sweep(1, ENOSPC, &[], &life(), &[]);
}

#[test]
fn recovery_can_be_cut_short_at_any_operation() {
    let after = [append(1, Some(5)), Op::Sync];
    sweep(12, Fault::Halt, &life(), &[Op::CutPower], &after);
    sweep(2, EIO, &life(), &[Op::Kill], &after);
    sweep(2, ENOSPC, &life(), &[Op::CutPower], &after);
}

#[test]
fn records_recovered_after_a_failed_sync_survive_a_power_cut() {
    for seed in 0..20 {
        let mut rig = Rig::seeded(seed, keeping());
        rig.put("a", [1; 300]);
        rig.sync();
        rig.checkpoint();
        rig.put("b", [2; 300]);
        rig.sim().inject(0, EIO);
        assert!(rig.try_sync().is_err());
        let rig = rig.kill().start().unwrap();
        assert_eq!(rig.log.durable_end(), Offset(2));
        assert_eq!(rig.cut_power().start().unwrap().offsets(), [0, 1]);
    }
}

#[test]
fn refused_append_leaves_nothing_and_the_next_takes_its_offset() {
    // Making the folder, the file and its header, and then the entry itself.
    for changes in 0..4 {
        let mut rig = Rig::new(keeping());
        rig.sim().inject(changes, ENOSPC);
        let mut batch = batch_of(&[record(None, Some(&[1; 500]))], Compression::None);
        let result = rig.log.append(&mut batch, rig.now(), &keeping());
        assert!(matches!(result, Err(AppendError::Refused(error)) if error.is_disk_full()));
        rig.put("next", "");
        rig.sync();
        let rig = rig.cut_power().start().unwrap();
        assert_eq!(rig.offsets(), [0]);
        assert_eq!(rig.records()[0].key.as_deref(), Some(&b"next"[..]));
        assert_eq!(rig.sim().files(".torn"), [] as [PathBuf; 0]);
    }
}
