//! Damage is reported: never served, never cut off, and never a reason to delete.

use super::*;

/// Three segments of two records, each record synced by itself.
fn filled(id: LogId) -> Rig {
    let mut rig =
        Machine { sim: Sim::new(id.partition.into()), settings: keeping() }.start_log(id).unwrap();
    for offset in 0..6 {
        if offset % 2 == 0 {
            rig.roll();
        }
        rig.put("key", "value");
        rig.sync();
    }
    rig
}

#[track_caller]
fn damage_leaves_the_files(machine: &Machine) -> Error {
    let files = || {
        let paths = machine.sim.files(&ID.to_string());
        Vec::from_iter(paths.into_iter().map(|path| (machine.contents(&path), path)))
    };
    let before = files();
    let error = machine.damage();
    assert_eq!(files(), before);
    error
}

fn flip_each_byte(machine: &Machine, paths: &[PathBuf]) {
    for path in paths {
        for at in 0..machine.contents(path).len() {
            let flip = || machine.sim.tamper(path, |bytes| bytes[at] ^= 1 << (at % 8));
            flip();
            let error = damage_leaves_the_files(machine);
            assert!(error.to_string().contains(path.to_str().unwrap()), "byte {at}: {error}");
            flip();
        }
    }
    assert_eq!(machine.start().unwrap().records().len(), 6);
}

#[test]
fn flipped_bit_in_checkpointed_data_is_reported() {
    let machine = filled(ID).close();
    flip_each_byte(&machine, &machine.segments()[2..]);
}

#[test]
fn flipped_bit_in_a_synced_tail_is_reported() {
    let machine = filled(ID).cut_power();
    flip_each_byte(&machine, &machine.segments()[1..2]);
}

#[test]
fn flipped_bit_in_the_header_of_the_last_file_is_reported() {
    let machine = filled(ID).cut_power();
    let path = &machine.segments()[2];
    for at in 0..64 {
        machine.sim.tamper(path, |bytes| bytes[at] ^= 4);
        damage_leaves_the_files(&machine);
        machine.sim.tamper(path, |bytes| bytes[at] ^= 4);
    }
}

#[test]
fn missing_segment_is_reported() {
    for missing in 0..3 {
        let machine = filled(ID).close();
        let gone = machine.segments().remove(missing);
        machine.sim.remove(&gone).unwrap();
        let error = damage_leaves_the_files(&machine);
        assert!(matches!(error, Error::Missing { path } if path == gone));
    }
}

#[test]
fn segment_missing_from_a_synced_tail_is_reported() {
    for missing in 0..2 {
        let machine = filled(ID).cut_power();
        machine.sim.remove(&machine.segments()[missing]).unwrap();
        damage_leaves_the_files(&machine);
    }
}

#[test]
fn cut_at_an_entry_boundary_is_reported() {
    for (machine, at) in [(filled(ID).close(), 2), (filled(ID).cut_power(), 1)] {
        machine.sim.tamper(&machine.segments()[at], |bytes| bytes.truncate((bytes.len() + 64) / 2));
        damage_leaves_the_files(&machine);
    }
}

#[test]
fn another_logs_file_is_reported() {
    let other = filled(LogId { partition: 1, ..ID }).close();
    for (at, path) in other.sim.files(".log").iter().enumerate() {
        let machine = filled(ID).close();
        machine.sim.tamper(&machine.segments()[at], |bytes| *bytes = other.contents(path));
        damage_leaves_the_files(&machine);
    }
}

#[test]
fn another_logs_file_does_not_pass_for_a_torn_tail() {
    let mut other = Rig::seeded(1, keeping()).kill().start_log(LogId::CATALOG).unwrap();
    other.put("key", [1; 500]);
    let foreign = other.machine.contents(&other.sim().files(".log")[0]);
    for stop in [Rig::close, Rig::kill] {
        let mut rig = Rig::new(keeping());
        rig.put("key", "value");
        let machine = stop(rig);
        machine.sim.tamper(&machine.segments()[0], |bytes| *bytes = foreign.clone());
        damage_leaves_the_files(&machine);
    }
}

#[test]
fn file_of_a_newer_format_is_refused() {
    for stop in [Rig::close, Rig::kill] {
        for name in ["04.log", "checkpoint"] {
            let machine = stop(filled(ID));
            machine.sim.tamper(&machine.sim.files(name)[0], |bytes| {
                bytes[8] = 3;
                let checksum = crc32fast::hash(&bytes[..60]);
                bytes[60..64].copy_from_slice(&checksum.to_le_bytes());
            });
            let error = damage_leaves_the_files(&machine);
            assert!(matches!(error, Error::NewerFormat { version: 3, .. }), "{error}");
        }
    }
}
