//! Files that are missing, cut, zeroed, swapped or too new.

use super::*;

const ENDINGS: [Ending; 2] = [Ending::Stopped, Ending::Killed];

fn checkpoint() -> &'static Path {
    Path::new("/data/checkpoint")
}

fn flip(path: &Path, at: usize) -> impl Fn(&Rig) {
    move |rig| rig.sim.tamper(path, |bytes| bytes[at] ^= 1)
}

#[track_caller]
fn assert_lost(report: &Report, offsets: Range<u64>) {
    assert!(lost(report).into_iter().flatten().eq(offsets), "{report:#?}");
}

#[test]
fn a_missing_segment_costs_exactly_its_offsets() {
    let sample = Sample::new(Ending::Stopped);
    for (path, offsets) in sample.segments("plain").into_iter().zip([0..3, 3..6, 6..11]) {
        assert_lost(&sample.survives(path, |rig| rig.remove(path)), offsets);
    }
    for path in ["ledger", "keyed"].into_iter().flat_map(|name| sample.segments(name)) {
        sample.survives(path, |rig| rig.remove(path));
    }
}

#[test]
fn a_lost_end_that_may_have_grown_skips_every_offset_that_it_can_have_had() {
    let sample = Sample::new(Ending::Killed);
    let path = sample.segments("plain")[2];
    let missing = sample.survives(path, |rig| rig.remove(path));
    let cut = sample.survives(path, |rig| rig.sim.tamper(path, |bytes| bytes.truncate(64)));
    for report in [missing, cut] {
        assert!(report.damage[0].is_open_ended);
        assert_eq!(report.damage[0].lost, Offset(6)..Offset(9 + (1 << 31)));
    }
}

#[test]
fn a_segment_that_is_cut_keeps_the_entries_before_the_cut() {
    let sample = Sample::new(Ending::Stopped);
    for (path, end) in sample.segments("plain").into_iter().zip([3, 6, 11]) {
        let (second, base) = (sample.entries(path)[1], (end - 3).min(6));
        for (len, first) in [(0, 0), (30, 0), (second, 1), (second + 9, 1), (second + 130, 1)] {
            let cut = |rig: &Rig| rig.sim.tamper(path, |bytes| bytes.truncate(len));
            assert_lost(&sample.survives(path, cut), base + first..end);
        }
    }
}

#[test]
fn zeroed_sectors_cost_only_their_entries_and_are_set_aside() {
    let sample = Sample::new(Ending::Killed);
    let path = sample.segments("plain")[2];
    let zero = |rig: &Rig| rig.sim.tamper(path, |bytes| bytes[..256].fill(0));
    assert_lost(&sample.survives(path, zero), 6..9);

    let rig = sample.copy();
    zero(&rig);
    let damaged = rig.bytes(path);
    let kept = rig.repair().damage.into_iter().flat_map(|it| rig.bytes(&it.kept_in.unwrap()));
    assert_eq!(Vec::from_iter(kept), damaged[..sample.entries(path)[2]]);
}

#[test]
fn another_partitions_file_is_set_aside_whole() {
    let sample = Sample::new(Ending::Killed);
    let foreign = &sample.files[sample.segments("plain")[0]];
    // The first is listed in the checkpoint, and the last is not.
    for path in [0, 2].map(|at| sample.segments("ledger")[at]) {
        let report = sample.survives(path, |rig| rig.sim.tamper(path, |it| it.clone_from(foreign)));
        assert!(report.damage[0].kept_in.is_some());
    }
}

#[test]
fn a_missing_or_damaged_checkpoint_costs_no_record() {
    for sample in ENDINGS.map(Sample::new) {
        let path = checkpoint();
        assert_lost(&sample.survives(path, |rig| rig.remove(path)), 0..0);
        for at in sample.entries(path).into_iter().rev().skip(1) {
            assert_lost(&sample.survives(path, flip(path, at)), 0..0);
        }
    }
}

#[test]
fn an_empty_log_does_not_begin_again_when_the_checkpoint_is_lost() {
    let mut rig = Rig::new(0);
    rig.create("t", 1, &[]);
    rig.produce("t", 0, "trimmed");
    rig.trim(&rig.get("t"), &[], at(1, 0), false).unwrap();
    rig.stop();
    rig.remove(checkpoint());
    assert!(rig.repair().damage[1].is_open_ended);
    rig.start().unwrap();
    assert_eq!(rig.produce("t", 0, "new").base_offset, Offset(1 << 31));
}

#[test]
fn a_lost_marker_is_a_commit_only_where_no_abort_can_have_been() {
    let sample = Sample::new(Ending::Stopped);
    for (segment, entry, presumed) in [(0, 1, 0), (1, 1, 1), (1, 3, 1), (2, 2, 1)] {
        let path = sample.segments("ledger")[segment];
        let at = sample.entries(path)[entry];
        assert_eq!(sample.survives(path, flip(path, at)).presumed_aborted.len(), presumed);
        // With its head, it is whole again.
        let report = sample.survives(path, flip(path, at + 130));
        assert_eq!((lost(&report), report.presumed_aborted.len()), (vec![], 0));
    }
}

#[test]
fn an_abort_that_is_lost_from_the_tail_is_not_committed_with_the_next_transaction() {
    let mut rig = Rig::new(0);
    let id = rig.create("t", 1, &[]).def.id;
    let add = |rig: &Rig, txn_ref, value| {
        rig.write_in(Some(txn_ref), "t", 0, value).unwrap().sync().unwrap();
    };
    let first = rig.take("teller");
    add(&rig, &first, "aborted");
    let path = rig.segments(id).remove(0);
    let marker = rig.bytes(&path).len();
    let second = rig.finish(&first, false).unwrap();
    add(&rig, &second, "committed");
    rig.kill();
    flip(&path, marker)(&rig);
    assert_eq!(rig.repair().presumed_aborted[0].offsets, Offset(0)..Offset(1));
    rig.start().unwrap();
    rig.finish(&second, true).unwrap();
    assert_eq!(rig.values("t", 0), ["committed"]);
}

#[test]
fn a_topic_whose_record_is_lost_is_adopted() {
    let sample = Sample::new(Ending::Killed);
    let path = sample.segments("catalog")[0];
    let report = sample.survives(path, flip(path, sample.entries(path)[0]));
    assert_eq!(report.adopted, [format!("recovered-{}", sample.logs[0].id.topic)]);
}

#[test]
fn transactions_whose_records_are_lost_are_aborted_at_the_next_start() {
    let sample = Sample::new(Ending::Stopped);
    let (mut rig, ledger) = (sample.copy(), &sample.logs[3]);
    sample.segments("transactions").into_iter().for_each(|path| rig.remove(path));
    rig.repair();
    rig.start().unwrap();
    rig.run_syncs();
    let seen = rig.records(ledger.id, Isolation::Committed).unwrap();
    assert_eq!(Vec::from_iter(seen.values()), ["committed", "committed", "last"]);
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    let sample = Sample::new(Ending::Killed);
    for path in [checkpoint(), sample.segments("plain")[1]] {
        let mut rig = sample.copy();
        flip(sample.segments("keyed")[0], 64)(&rig);
        rig.sim.tamper(path, |bytes| {
            bytes[8] = 3;
            let checksum = crc32fast::hash(&bytes[..60]);
            bytes[60..64].copy_from_slice(&checksum.to_le_bytes());
        });
        let (digest, bytes) = (rig.sim.digest(), rig.bytes(path));
        let repaired = Folder::open_on(rig.sim.env(), Path::new("/data")).and_then(Folder::repair);
        assert!(repaired.unwrap_err().to_string().contains("only a newer Tidelog"));
        assert_eq!(rig.sim.digest(), digest);

        let refusal = match rig.start() {
            Ok(()) => rig.try_values("plain", 0).unwrap_err().to_string(),
            Err(error) => error.to_string(),
        };
        assert!(refusal.ends_with("only a newer Tidelog can read"), "{refusal}");
        assert_eq!(rig.bytes(path), bytes);
        assert!(path != checkpoint() || rig.sim.digest() == digest);
    }
}

#[test]
fn damage_keeps_its_partition_out_of_service_over_restarts_until_a_repair() {
    let mut rig = Rig::new(0);
    let id = rig.create("t", 2, &[]).def.id;
    for value in ["before", "precious", "after"] {
        rig.produce("t", 0, value);
    }
    rig.stop();
    let path = rig.damage(format!("{id}-0"), "precious");
    rig.start().unwrap();
    assert_eq!(kind(rig.try_values("t", 0)), ErrorKind::Corrupt);
    for _ in 0..2 {
        rig.cut_power();
        let error = rig.write("t", 0, "refused").map(drop).unwrap_err().to_string();
        assert!(error.contains(path.to_str().unwrap()), "{error}");
        rig.produce("t", 1, "elsewhere");
    }
    rig.stop();
    assert_lost(&rig.repair(), 1..2);
    rig.start().unwrap();
    assert_eq!(rig.values("t", 0), ["before", "after"]);
}

#[test]
fn a_good_copy_that_is_put_back_loses_nothing() {
    let sample = Sample::new(Ending::Stopped);
    let (mut rig, path) = (sample.copy(), sample.segments("plain")[1]);
    flip(path, 64)(&rig);
    assert!(sample.serve(&mut rig, path));
    flip(path, 64)(&rig);
    let report = rig.repair();
    assert!(report.damage[0].cause.starts_with("it is sound now"));
    assert_lost(&report, 0..0);
    sample.assert_lacks_only(&mut rig, &report);
}

#[test]
fn a_longer_ttl_that_the_catalog_has_lost_costs_no_record() {
    let mut rig = Rig::new(0);
    rig.create("t", 1, &[("retention.ms", "1m")]);
    rig.alter("t", None, &[("retention.ms", "987654321")]).unwrap();
    rig.produce("t", 0, "precious");
    rig.sim.advance(5 * MINUTE);
    rig.stop();
    rig.damage("catalog", "987654321");
    rig.repair();
    rig.start().unwrap();
    assert_eq!(rig.get("t").def.settings.ttl, Some(MINUTE));
    assert_eq!(rig.values("t", 0), ["precious"]);
}
