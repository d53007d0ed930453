//! Small appends that share one sync.

use std::io::ErrorKind::Other;

use futures_util::FutureExt;

use super::*;
use crate::offline::Folder;
use tidelog_storage::disk::Disk;
use tidelog_storage::disk::sim::Fault;

const PARTITIONS: u32 = 8;

fn rig_with(seed: u64) -> Rig {
    use_journal(Rig::new(seed))
}

/// Gives every partition of `t` a segment, and has the journal made.
fn use_journal(rig: Rig) -> Rig {
    rig.create("t", PARTITIONS, &[]);
    for _ in 0..2 {
        (0..PARTITIONS).for_each(|partition| _ = rig.produce("t", partition, "early"));
    }
    (0..2).for_each(|_| rig.run_tasks());
    rig
}

impl Rig {
    /// Acknowledges a write to each partition, and tells whether two changes to the disk did that.
    fn share_one_sync(&self, value: &str) -> bool {
        let held: Vec<_> = (0..PARTITIONS).map(|at| self.write("t", at, value).unwrap()).collect();
        self.sim.inject(2, Fault::Fail(Other));
        self.run_syncs();
        let is_shared = self.sim.withdraw_fault();
        is_shared
            && held.into_iter().all(|it| it.committed().now_or_never().is_some_and(|it| it.is_ok()))
    }

    fn journal_holds(&self, text: &str) -> bool {
        self.files_hold("journal-", text)
    }

    /// Whether any file with `part` in its path holds `text`.
    fn files_hold(&self, part: &str, text: &str) -> bool {
        let holds = |path: &PathBuf| {
            self.sim.map(path).unwrap().windows(text.len()).any(|it| it == text.as_bytes())
        };
        self.sim.files(part).iter().any(holds)
    }
}

#[test]
fn one_write_and_one_sync_acknowledge_many_partitions_and_survive_a_power_cut() {
    for seed in 0..20 {
        let mut rig = rig_with(seed);
        assert!(rig.share_one_sync("shared"));
        rig.cut_power();
        (0..PARTITIONS)
            .for_each(|at| assert_eq!(rig.values("t", at), ["early", "early", "shared"]));
    }
}

#[test]
fn an_append_during_a_write_of_the_journal_joins_the_next_and_syncs_no_segment() {
    let rig = Arc::new(rig_with(0));
    let segment_syncs = || rig.storage.store.meters.segment_syncs.buckets();
    let (before, first) = (segment_syncs(), rig.write("t", 0, "first").unwrap());
    let during = rig.clone();
    rig.sim.interleave(|| rig.run_syncs(), move |_| drop(during.write("t", 0, "second")));
    first.sync().unwrap();
    assert_eq!(rig.values("t", 0)[2..], ["first", "second"]);
    assert_eq!(segment_syncs(), before);
}

#[test]
fn small_appends_reach_their_segment_together_and_survive_a_kill() {
    let mut rig = rig_with(0);
    let segment_holds = |rig: &Rig, text: &str| rig.files_hold(".log", text);
    assert!(rig.share_one_sync("first") && rig.share_one_sync("second"));
    assert!(!segment_holds(&rig, "first"));
    assert_eq!(rig.values("t", 0)[2..], ["first", "second"]);
    rig.kill();
    rig.start().unwrap();
    assert!(segment_holds(&rig, "first") && segment_holds(&rig, "second"));
    assert_eq!(rig.values("t", 0)[2..], ["first", "second"]);
}

#[test]
fn appends_that_a_full_disk_keeps_from_their_segment_are_read_meanwhile_and_written_later() {
    let rig = rig_with(0);
    rig.produce("t", 0, "acknowledged");
    let waiting = rig.write("t", 0, "waiting").unwrap();
    rig.sim.set_free_bytes(0);
    assert!(rig.get("t").replica(0).unwrap().sync().is_err());
    assert_eq!(waiting.sync().unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(rig.values("t", 0)[2..], ["acknowledged"]);
    rig.sim.set_free_bytes(1 << 40);
    rig.run_tasks();
    assert_eq!(rig.values("t", 0)[2..], ["acknowledged", "waiting"]);
}

#[test]
fn what_waits_in_memory_fits_where_the_ballast_was_so_a_full_disk_cannot_stop_a_start() {
    let mut rig = rig_with(0);
    rig.stop();
    (rig.settings.data.reserve, rig.settings.data.journal_bytes) = (512 << 10, 4 << 20);
    rig.start().unwrap();
    for round in 0..8 {
        (0..PARTITIONS).for_each(|at| _ = rig.produce("t", at, &"x".repeat(100 + round * 1000)));
        if round < 3 {
            rig.run_tasks();
        }
    }
    assert!(rig.storage.store.buffered_bytes() > 0);
    rig.sim.set_free_bytes(0);
    rig.kill();
    rig.start().unwrap();
    (0..PARTITIONS).for_each(|at| assert_eq!(rig.values("t", at).len(), 10));
}

#[test]
fn a_read_that_has_begun_finds_what_waited_in_memory_when_its_topic_was_deleted() {
    let rig = rig_with(0);
    rig.produce("t", 0, "in memory");
    let view = rig.get("t").replica(0).unwrap().snapshot().unwrap().view;
    rig.delete_topic("t").unwrap();
    assert_eq!(view.read(Offset(2), u64::MAX).unwrap().len(), 1);
}

#[test]
fn an_append_that_waits_for_no_sync_survives_a_kill() {
    let mut rig = rig_with(0);
    let (topic, mut builder) = (rig.get("t"), Builder::default());
    builder.push(rig.now(), None, Some(b"waived"), std::iter::empty());
    let waived = Acknowledgement { is_waived: true, ..Default::default() };
    let pending = rig.append(&topic, 0, builder.into_batch(), None, waived).unwrap();
    assert!(pending.committed().now_or_never().unwrap().is_ok());
    rig.kill();
    rig.start().unwrap();
    assert_eq!(rig.values("t", 0)[2..], ["waived"]);
}

#[test]
fn files_that_fill_up_grow_to_their_limit_and_are_wiped_once_the_load_has_ended() {
    for seed in 0..5 {
        let mut rig = rig_with(seed);
        let limit = rig.settings.data.journal_bytes;
        let size = |rig: &Rig| -> u64 {
            rig.sim.files("journal-").iter().map(|it| rig.sim.map(it).unwrap().len() as u64).sum()
        };
        assert_eq!(size(&rig), limit / 4);
        let value = "secret".repeat(limit as usize / 600);
        for _ in 0..300 {
            rig.produce("t", 0, &value);
            rig.storage.rotate_journal(SECOND).unwrap();
        }
        assert_eq!(size(&rig), limit);
        if seed > 0 {
            rig.cut_power();
            assert_eq!(rig.values("t", 0).len(), 302);
            continue;
        }
        rig.sim.advance(SECOND);
        (0..2).for_each(|_| rig.storage.rotate_journal(SECOND).unwrap());
        assert!(!rig.journal_holds("secret"));
    }
}

#[test]
fn a_small_append_behind_a_large_one_is_not_acknowledged_without_it() {
    for seed in 0..20 {
        let (mut rig, large) = (rig_with(seed), "x".repeat(300_000));
        drop(rig.write("t", 0, &large).unwrap());
        rig.produce("t", 0, "small");
        rig.cut_power();
        assert_eq!(rig.values("t", 0)[2..], [&large, "small"]);
    }
}

#[test]
fn laps_are_used_again_only_once_their_segments_are_synced() {
    for seed in 0..10 {
        let mut rig = rig_with(seed);
        for round in 0..60 {
            (0..PARTITIONS).for_each(|at| _ = rig.produce("t", at, "again"));
            if round % 7 == 0 {
                rig.storage.rotate_journal(Duration::ZERO).unwrap();
            }
        }
        rig.cut_power();
        (0..PARTITIONS).for_each(|at| assert_eq!(rig.values("t", at).len(), 62));
    }
}

#[test]
fn a_replay_brings_back_neither_a_deleted_topic_nor_a_trimmed_record() {
    let mut rig = rig_with(0);
    let doomed = rig.create("doomed", 1, &[]).def.id;
    (0..2).for_each(|_| _ = rig.produce("doomed", 0, "early"));
    rig.run_tasks();
    rig.produce("doomed", 0, "secret");
    rig.produce("t", 0, "trimmed");
    assert!(rig.journal_holds("secret") && rig.journal_holds("trimmed"));
    rig.delete_topic("doomed").unwrap();
    rig.trim(&rig.get("t"), &[0], at(3, 0), false).unwrap();
    rig.cut_power();
    assert_eq!((rig.values("t", 0), rig.segments(doomed)), (vec![], vec![]));
}

#[test]
fn no_record_stays_in_it_for_long_and_a_clean_stop_leaves_none() {
    let mut rig = rig_with(0);
    assert!(rig.share_one_sync("secret") && rig.journal_holds("secret"));
    rig.sim.advance(SECOND);
    rig.run_tasks();
    assert!(!rig.journal_holds("secret"));
    rig.stop();
    assert_eq!(rig.sim.files("journal-"), [] as [PathBuf; 0]);
}

#[test]
fn a_failed_sync_of_the_journal_costs_nothing_but_its_sharing() {
    let mut rig = rig_with(0);
    let held = rig.write("t", 0, "kept").unwrap();
    rig.sim.inject(1, Fault::Fail(Other));
    held.sync().unwrap();
    rig.run_syncs();
    assert!(rig.share_one_sync("later"));
    rig.cut_power();
    assert_eq!(rig.values("t", 0)[2..], ["kept", "later"]);
}

/// A crash leaves the last two writes to `t` in the journal. Topic `idle` used it a while before.
fn crash_with_journal_in_use() -> Rig {
    let mut rig = rig_with(0);
    rig.create("idle", 1, &[]);
    for _ in 0..3 {
        rig.produce("idle", 0, "safe");
        rig.run_tasks();
    }
    for _ in 0..2 {
        rig.sim.advance(SECOND);
        (0..PARTITIONS).for_each(|partition| _ = rig.produce("t", partition, "early"));
        rig.run_tasks();
    }
    assert!(rig.share_one_sync("first") && rig.share_one_sync("second"));
    rig.kill();
    rig.sim.cut_power();
    rig
}

/// Asserts that only `t` waits for a repair, and returns what the repair leaves of its last writes.
fn repair_lost_journal(mut rig: Rig) -> Vec<String> {
    for _ in 0..2 {
        rig.start().unwrap();
        let outages = rig.status().outages;
        assert_eq!(Vec::from_iter(outages.iter().map(|it| &*it.topic)), ["t"; PARTITIONS as usize]);
        let error = rig.try_values("t", 0).unwrap_err().to_string();
        assert!(error.contains("journal") && error.contains("tidelog log repair"), "{error}");
        assert_eq!(rig.values("idle", 0), ["safe"; 3]);
        rig.stop();
    }
    let report = Folder::open_on(rig.sim.env(), &rig.settings.data.dir).unwrap().repair().unwrap();
    assert_eq!(report.damage.iter().filter(|it| it.is_open_ended).count(), PARTITIONS as usize);
    rig.start().unwrap();
    let values = rig.values("t", 0).split_off(4);
    assert!(rig.produce("t", 0, "later").base_offset > Offset(1 << 31));
    assert_eq!(rig.produce("idle", 0, "later").base_offset, Offset(3));
    values
}

#[test]
fn damage_to_it_takes_only_the_partitions_that_used_it_out_of_service() {
    let rig = crash_with_journal_in_use();
    for path in rig.sim.files("journal-") {
        rig.sim.tamper(&path, |bytes| {
            let at = bytes.windows(5).position(|it| it == b"first");
            at.into_iter().for_each(|at| bytes[at] ^= 1);
        });
    }
    assert!(
        ["first", "second"]
            .starts_with(&Vec::from_iter(repair_lost_journal(rig).iter().map(String::as_str)))
    );
}

#[test]
fn files_that_are_deleted_or_cut_after_a_crash_are_missed() {
    for (name, is_cut) in [("journal-", false), ("journal-0", false), ("journal-", true)] {
        let rig = crash_with_journal_in_use();
        for path in rig.sim.files(name) {
            match is_cut {
                true => rig.sim.tamper(&path, |bytes| bytes.truncate(64)),
                false => rig.sim.remove(&path).unwrap(),
            }
        }
        repair_lost_journal(rig);
    }
}

#[test]
fn a_repair_before_any_start_reports_a_missing_journal_too() {
    let mut rig = crash_with_journal_in_use();
    rig.sim.files("journal-").iter().for_each(|path| rig.sim.remove(path).unwrap());
    let report = Folder::open_on(rig.sim.env(), &rig.settings.data.dir).unwrap().repair().unwrap();
    assert!(report.damage[0].cause.ends_with("is missing"), "{report:?}");
    assert_eq!(report.damage.iter().filter(|it| it.is_open_ended).count(), PARTITIONS as usize);
    rig.start().unwrap();
    assert!(rig.status().outages.is_empty());
}

#[test]
fn either_copy_of_the_salt_is_enough() {
    for at in 40..48 {
        let mut rig = rig_with(at as u64);
        assert!(rig.share_one_sync("first") && rig.share_one_sync("second"));
        rig.sim.files("journal-").iter().for_each(|path| rig.sim.tamper(path, |it| it[at] ^= 1));
        rig.cut_power();
        assert_eq!(rig.values("t", 0)[2..], ["first", "second"]);
    }
}

#[test]
fn a_lone_append_writes_the_journal_itself_unless_another_thread_is_about_to() {
    let mut rig = rig_with(0);
    let append_alone = |value: &str| {
        let (topic, mut builder) = (rig.get("t"), Builder::default());
        builder.push(rig.now(), None, Some(value.as_bytes()), std::iter::empty());
        rig.append(
            &topic,
            0,
            builder.into_batch(),
            None,
            Acknowledgement { is_alone: true, ..Default::default() },
        )
        .unwrap()
        .committed()
        .boxed()
    };
    assert!(append_alone("first").now_or_never().unwrap().is_ok());
    assert!(rig.jobs.lock().is_empty());

    drop(rig.write("t", 1, "other").unwrap());
    let mut second = append_alone("second");
    assert!((&mut second).now_or_never().is_none());
    rig.run_syncs();
    assert!(second.now_or_never().unwrap().is_ok());
    rig.cut_power();
    assert_eq!(rig.values("t", 0), ["early", "early", "first", "second"]);
}

#[test]
fn partitions_join_the_journal_without_waiting_for_retention() {
    let mut rig = Rig::new(0);
    rig.create("t", PARTITIONS, &[]);
    for _ in 0..2 {
        (0..PARTITIONS).for_each(|partition| _ = rig.produce("t", partition, "early"));
    }
    rig.run_syncs();
    rig.storage.admit_to_journal().unwrap();
    assert!(rig.share_one_sync("shared"));
    rig.cut_power();
    (0..PARTITIONS).for_each(|at| assert_eq!(rig.values("t", at), ["early", "early", "shared"]));
}

#[test]
fn buffer_is_written_in_the_background_once_it_is_due() {
    // With this reserve, 2 KiB are due.
    let rig = use_journal(Rig::with(0, &[("data.reserve", "1MiB")]));
    for value in ["a", "b"] {
        let written = rig.write("t", 0, &value.repeat(1100)).unwrap();
        assert!(!rig.files_hold(".log", "aaaaaaaa"));
        written.sync().unwrap();
        rig.run_syncs();
    }
    assert!(rig.files_hold(".log", "aaaaaaaa") && rig.files_hold(".log", "bbbbbbbb"));
    assert_eq!(rig.storage.store.buffered_bytes(), 0);
}
