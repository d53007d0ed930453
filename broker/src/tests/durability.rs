//! What a power cut may take, and what it may not.

use std::pin::pin;

use futures_util::FutureExt;

use super::*;
use crate::{Seek, SeekTo};
use tidelog_coordinator::group::{Bookmark, Committer};

#[test]
fn whatever_was_acknowledged_survives_a_power_cut() {
    for seed in 0..20 {
        let mut rig = Rig::new(seed);
        let id = rig.create("kept", 1, &[]).def.id;
        rig.create("gone", 1, &[]);
        rig.cut_power();
        for value in ["a", "b", "c"] {
            rig.produce("kept", 0, value);
        }
        rig.cut_power();
        rig.mark("readers", "kept", 2).unwrap();
        rig.cut_power();
        rig.alter("kept", Some(2), &[("retention.ms", "1h")]).unwrap();
        rig.cut_power();
        rig.trim(&rig.get("kept"), &[0], at(1, 0), false).unwrap();
        rig.cut_power();
        rig.delete_topic("gone").unwrap();
        rig.cut_power();

        let [topic] = &rig.topics()[..] else { panic!("seed {seed}: not one topic") };
        assert_eq!((topic.def.id, topic.def.partitions()), (id, 2), "seed {seed}");
        assert_eq!(topic.def.settings.ttl, Some(60 * MINUTE), "seed {seed}");
        assert_eq!(rig.values("kept", 0), ["b", "c"], "seed {seed}");
        assert_eq!(rig.marks("readers"), [2], "seed {seed}");
    }
}

#[test]
fn a_sync_record_is_neither_acknowledged_nor_read_before_its_sync() {
    let rig = Rig::new(0);
    let topic = rig.create("t", 1, &[]);
    let epoch = rig.fetch(&topic, 0, ReadFrom::default(), 1).unwrap().epoch;
    let mut readable = pin!(topic.readable_past(0, Offset(0), epoch, Default::default()).unwrap());
    let mut acknowledged = pin!(rig.write("t", 0, "a").unwrap().committed());
    assert_eq!(acknowledged.as_mut().now_or_never(), None);
    assert_eq!(readable.as_mut().now_or_never(), None);
    assert_eq!(rig.values("t", 0), NOTHING);

    rig.run_syncs();
    assert_eq!(acknowledged.now_or_never().unwrap().unwrap().base_offset, Offset(0));
    assert_eq!(readable.now_or_never(), Some(()));
    assert_eq!(rig.values("t", 0), ["a"]);
}

#[test]
fn a_bookmark_is_neither_acknowledged_nor_read_before_its_sync() {
    let rig = Rig::new(0);
    let topic = rig.create("t", 1, &[]);
    let mut committed =
        pin!(rig.commit("g", None, vec![bookmark(topic, 0)], None).unwrap().committed());
    let mut read = pin!(rig.group("g").unwrap().bookmarks().map(|placed| placed.len()).committed());
    assert_eq!((committed.as_mut().now_or_never(), read.as_mut().now_or_never()), (None, None));
    rig.run_syncs();
    assert_eq!((committed.now_or_never(), read.now_or_never()), (Some(Ok(())), Some(Ok(1))));
}

#[test]
fn an_async_record_is_read_at_once_and_synced_by_the_tasks() {
    for seed in 0..10 {
        let mut rig = Rig::new(seed);
        rig.create("t", 1, ASYNC);
        assert!(rig.write("t", 0, "a").unwrap().committed().now_or_never().unwrap().is_ok());
        assert_eq!(rig.values("t", 0), ["a"]);
        rig.run_tasks();
        rig.sim.advance(SECOND);
        rig.run_tasks();
        rig.cut_power();
        assert_eq!(rig.values("t", 0), ["a"], "seed {seed}");
    }
}

#[test]
fn an_async_sync_starts_within_a_second_of_each_write_though_more_keep_coming() {
    let rig = Rig::new(0);
    let topic = rig.create("t", 1, ASYNC);
    let syncing = rig.tasks.iter().find(|task| task.name == "syncing").unwrap();
    let runs_in_a_second = SECOND.div_duration_f64(syncing.pause) as u64;
    for run in 1..=40_u64 {
        // Just after a run is the worst time for a write.
        rig.produce("t", 0, "a");
        rig.sim.advance(syncing.pause);
        rig.run_task("syncing").unwrap();
        rig.run_syncs();
        let unsynced = run - topic.replicas[0].watermarks().durable.0;
        assert!(unsynced < runs_in_a_second, "{unsynced} writes wait after run {run}");
    }
}

#[test]
fn a_slow_disk_holds_acknowledgements_until_one_sync_covers_them_all() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[]);
    rig.run_syncs();
    let mut waiting =
        ["a", "b", "c"].map(|it| Box::pin(rig.write("t", 0, it).unwrap().committed()));
    rig.sim.advance(MINUTE);
    assert!(waiting.iter_mut().all(|it| it.now_or_never().is_none()));
    assert_eq!(rig.jobs.lock().len(), 1);
    rig.run_syncs();
    assert_eq!(waiting.map(|it| it.now_or_never().unwrap().unwrap().base_offset.0), [0, 1, 2]);
}

#[test]
fn past_max_unsynced_a_producer_does_the_disks_waiting() {
    let rig = Rig::with(0, &[("data.max_unsynced", "1MiB")]);
    let topic = rig.create("t", 1, ASYNC);
    let value = "x".repeat(300 << 10);
    // No background sync is run, so only the append itself can have synced.
    let durable_after_a_write = |_| {
        drop(rig.write("t", 0, &value).unwrap());
        topic.replicas[0].watermarks().durable.0
    };
    assert_eq!(Vec::from_iter((0..8).map(durable_after_a_write)), [0, 0, 0, 4, 4, 4, 4, 8]);
}

#[test]
fn a_clean_stop_keeps_async_records_and_the_epoch() {
    let mut rig = Rig::new(0);
    rig.create("t", 1, ASYNC);
    let epoch = rig.produce("t", 0, "a").epoch;
    rig.close().unwrap();
    assert_eq!(kind(rig.write("t", 0, "late")), ErrorKind::Unavailable);
    rig.cut_power();
    assert_eq!(rig.produce("t", 0, "b").epoch, epoch);
    assert_eq!(rig.values("t", 0), ["a", "b"]);
}

/// A topic whose offsets 1 and 2 were read, bookmarked, lost and given out again, and the epoch in
/// which they were lost.
fn after_a_loss() -> (Rig, u64) {
    let attempt = |seed| {
        let mut rig = Rig::new(seed);
        rig.create("t", 1, ASYNC);
        let epoch = rig.produce("t", 0, "synced").epoch;
        rig.flush();
        rig.produce("t", 0, "lost");
        rig.produce("t", 0, "lost");
        rig.mark("g", "t", 3).unwrap();
        rig.cut_power();
        (rig.values("t", 0) == ["synced"]).then_some((rig, epoch))
    };
    let (rig, epoch) = (0..100).find_map(attempt).expect("some cut loses the tail");
    assert_eq!(rig.marks("g"), [1]);
    for value in ["x", "y", "z"] {
        assert!(rig.produce("t", 0, value).epoch > epoch);
    }
    (rig, epoch)
}

#[test]
fn positions_and_bookmarks_are_pulled_back_to_where_a_loss_begins() {
    let (mut rig, epoch) = after_a_loss();
    for _ in 0..2 {
        let from = |start| rig.fetch(&rig.get("t"), 0, start, 1).unwrap().from.0;
        assert_eq!([at(3, epoch), at(0, epoch), at(3, 0)].map(from), [1, 0, 3]);
        assert_eq!(rig.marks("g"), [1]);
        rig.flush();
        rig.run_tasks();
        rig.cut_power();
    }
    let late = NewBookmark { epoch, ..bookmark(rig.get("t"), 3) };
    rig.commit("late", None, vec![late], None).unwrap().sync().unwrap();
    assert_eq!(rig.marks("late"), [1]);
}

#[test]
fn a_kafka_bookmark_is_pulled_back_and_keeps_the_leader_epoch_that_it_was_given() {
    let (rig, epoch) = after_a_loss();
    let leader_epoch = Some(epoch as i32);
    let late = Bookmark { offset: 3, epoch, leader_epoch, ..Bookmark::default() };
    let new = vec![(rig.get("t").log(0), late)];
    let stored =
        rig.wait(rig.commit_to("late", None).unwrap().commit_unchecked(Committer::Outsider, new));
    rig.wait(stored.unwrap().committed()).unwrap();
    let fetch = |group| {
        rig.wait(rig.group(group).unwrap().kafka_bookmarks(None).committed())
            .unwrap()
            .remove(0)
            .bookmark
    };
    assert_eq!((fetch("g").offset, fetch("late").offset), (1, 1));
    assert_eq!(fetch("late").leader_epoch, leader_epoch);
}

#[test]
fn a_trim_or_seek_to_a_lost_offset_passes_no_record_written_since() {
    let (rig, epoch) = after_a_loss();
    let to = SeekTo::Position(at(3, epoch));
    let seek = Seek { partitions: &[], to, dry_run: false, force: false };
    rig.wait(rig.seek("other", &rig.get("t"), seek)).unwrap();
    assert_eq!(rig.marks("other"), [1]);
    rig.trim(&rig.get("t"), &[], at(3, epoch), false).unwrap();
    assert_eq!(rig.values("t", 0), ["x", "y", "z"]);
}
