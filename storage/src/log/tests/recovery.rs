//! What a crash leaves behind, and what is made of it.

use super::*;
use crate::log::format::{FILE_HEADER_LEN, Head, Salt, Stamp};

#[test]
fn tail_cut_at_any_byte_keeps_the_whole_entries_and_sets_the_rest_aside() {
    for checkpointed in [false, true] {
        for cut in 0.. {
            let mut rig = Rig::new(keeping());
            let mut ends = Vec::new();
            for key in ["a", "b", "c"] {
                rig.put(key, "value");
                ends.push(rig.view().segment_sizes().sum::<u64>() as usize);
                if checkpointed && key == "a" {
                    rig.sync();
                    rig.checkpoint();
                }
            }
            let cut = cut + if checkpointed { ends[0] } else { 0 };
            if cut > ends[2] {
                break;
            }
            let machine = rig.kill();
            let path = &machine.segments()[0];
            machine.sim.tamper(path, |bytes| bytes.truncate(cut));
            let before = machine.contents(path);

            let mut rig = machine.start().unwrap();
            let whole = ends.partition_point(|&end| end <= cut);
            let files = machine.sim.files(&ID.to_string());
            let kept: Vec<_> = files.iter().flat_map(|path| machine.contents(path)).collect();
            assert_eq!(kept, before, "cut at {cut}");
            rig.put("d", "value");
            assert_eq!(rig.offsets(), Vec::from_iter(0..=whole as u64), "cut at {cut}");
        }
    }
}

/// Recovery and a refused append both cut a file, and a power cut can undo that.
#[test]
fn torn_bytes_that_come_back_do_not_hide_later_segments() {
    for checkpointed in [false, true] {
        let mut rig = Rig::new(keeping());
        rig.put("a", "1");
        rig.roll();
        rig.put("b", "2");
        rig.sync();
        if checkpointed {
            rig.checkpoint();
        }
        let machine = rig.cut_power();
        machine.sim.tamper(&machine.segments()[0], |bytes| bytes.extend([9; 200]));
        assert_eq!(machine.start().unwrap().offsets(), [0, 1]);
        assert_eq!(machine.sim.files(".torn").len(), 1);
    }
}

#[test]
fn discarded_segment_that_comes_back_is_not_joined_to_a_later_epoch() {
    let mut rig = Rig::new(keeping());
    rig.put("lost", "1");
    rig.log.seal();
    rig.put("lost", "2");
    let machine = rig.kill();
    let paths = machine.segments();
    let discarded = machine.contents(&paths[1]);
    machine.sim.remove(&paths[0]).unwrap();

    let mut rig = machine.start().unwrap();
    rig.put("new", "1");
    let machine = rig.kill();
    machine.sim.create(&paths[1]).unwrap().write(0, &[&discarded]).unwrap();
    assert_eq!(machine.start().unwrap().offsets(), [0]);
}

#[test]
fn second_tear_at_one_place_does_not_replace_the_first() {
    let mut machine = Rig::new(keeping()).kill();
    for _ in 0..2 {
        let mut rig = machine.start().unwrap();
        rig.put("a", "1");
        machine = rig.kill();
        machine.sim.tamper(&machine.segments()[0], |bytes| bytes.truncate(100));
    }
    machine.start().unwrap();
    assert_eq!(machine.sim.files(".torn").len(), 2);
}

#[test]
fn payload_that_looks_like_an_entry_is_not_taken_for_one() {
    let mut rig = Rig::new(keeping());
    rig.put("a", "1");
    rig.sync();
    let path = &rig.machine.segments()[0];
    let sound = rig.machine.contents(path);
    // A copy of a real entry, and a made-up one which says that everything was synced.
    let stamp = Stamp {
        append_time: rig.now(),
        epoch: 1,
        index: 1,
        synced: 9,
        cleaned_at: None,
        marker: None,
    };
    let head = Head::of(stamp, &batch_of(&[record(None, None)], Compression::None));
    let lookalike = head.encode(Salt(0), sound.len() as u64);
    rig.put("b", [&sound[FILE_HEADER_LEN..], &lookalike, &[0; 50]].concat());
    let machine = rig.kill();
    machine.sim.tamper(path, |bytes| bytes[sound.len()..][..64].fill(0));
    assert_eq!(machine.start().unwrap().offsets(), [0]);
}

#[test]
fn start_up_reads_only_the_tail() {
    let mut rig = Rig::new(with!(keeping(), segment_bytes = 100_000));
    (0..55).for_each(|_| rig.put("a", [1; 10_000]));
    rig.sync();
    rig.checkpoint();
    rig.put("b", [2; 1_000]);
    let machine = rig.kill();
    let before = machine.sim.bytes_read();
    assert_eq!(machine.start().unwrap().log.durable_end(), Offset(56));
    assert!(machine.sim.bytes_read() - before < 5_000);
}

#[test]
fn position_in_a_lost_tail_is_pulled_back_to_where_its_epoch_ended() {
    let mut rig = Rig::new(keeping());
    let old = rig.log.epoch();
    rig.put("kept", "");
    rig.roll();
    (0..3).for_each(|_| rig.put("lost", ""));
    let machine = rig.kill();
    machine.sim.remove(&machine.segments()[1]).unwrap();

    let mut rig = machine.start().unwrap();
    let new = rig.log.epoch();
    assert_eq!(rig.log.truncate_to_epoch(Offset(4), old), Offset(1));
    (0..5).for_each(|_| rig.put("new", ""));
    let rig = rig.close().start().unwrap().cut_power().start().unwrap();
    assert_eq!(rig.log.truncate_to_epoch(Offset(4), old), Offset(1));
    assert_eq!(rig.log.truncate_to_epoch(Offset(0), old), Offset(0));
    assert_eq!(rig.log.truncate_to_epoch(Offset(4), new), Offset(4));
}

#[test]
fn leftovers_are_deleted_and_other_peoples_files_are_not() {
    let mut rig = Rig::new(keeping());
    rig.put("a", "1");
    let folder = rig.store.folder(ID);
    let machine = rig.close();
    let ours = ["00000000000000000000-0000abcd.log", "00000000000000000009.index"];
    let theirs = ["notes.index", "notes.log"];
    for name in ours.iter().chain(&theirs) {
        machine.sim.create(&folder.join(name)).unwrap();
    }
    machine.start().unwrap();
    let names = machine.sim.list(&folder).unwrap().into_iter().map(|(name, _)| name);
    assert_eq!(Vec::from_iter(names), ["00000000000000000000.log", theirs[0], theirs[1]]);
}
