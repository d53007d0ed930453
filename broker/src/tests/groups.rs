//! Members over the groups' log, and lag.

use std::pin::pin;

use futures_util::FutureExt;

use super::*;
use crate::access::{Assignment, HeartbeatReply, MemberRef};
use crate::running_clock::RunningClock;
use crate::{Progress, Seek, SeekTo};
use tidelog_coordinator::group::{MemberMetadata, Subscription};
use tidelog_storage::disk::sim::Fault;

fn reader() -> MemberMetadata {
    MemberMetadata {
        subscription: Subscription { topics: vec!["t".into()], ..Subscription::default() },
        session_timeout_ms: 10_000,
        release_timeout_ms: 10_000,
        ..MemberMetadata::default()
    }
}

impl Rig {
    /// Lets time pass with the coordinators watching. Moving the clock in one step freezes them.
    pub(super) fn idle_for(&self, mut time: Duration) {
        self.run_tasks();
        while !time.is_zero() {
            let step = time.min(RunningClock::MAX_STEP);
            self.sim.advance(step);
            self.run_task("tending groups").and(self.run_task("ending transactions")).unwrap();
            time -= step;
        }
        self.run_tasks();
    }

    pub(super) fn enter(&self, id: &str) -> Assignment {
        self.join("g", id, reader()).unwrap().sync().unwrap()
    }

    fn send_heartbeat(&self, id: &str, version: u64) -> Result<Accepted<HeartbeatReply>> {
        let member = MemberRef { id: id.into(), version, ..MemberRef::default() };
        self.heartbeat("g", &member)
    }

    /// The assignment that a heartbeat is answered with, if it is a new one.
    pub(super) fn news(&self, id: &str, version: u64) -> Option<Assignment> {
        match self.send_heartbeat(id, version).unwrap().sync().unwrap() {
            HeartbeatReply::Changed(assignment) => Some(assignment),
            HeartbeatReply::Unchanged { .. } => None,
        }
    }

    fn progress_of_g(&self) -> Progress {
        self.partition_lags(&self.wait(self.group("g").unwrap().describe()).unwrap())
            .remove(0)
            .progress
            .unwrap()
    }

    pub(super) fn lag(&self) -> (u64, Duration) {
        let Progress { lag, age, .. } = self.progress_of_g();
        (lag, age)
    }

    fn put(&self, key: &str, value: Option<&str>) {
        let (topic, mut builder) = (self.get("t"), Builder::default());
        builder.push(
            self.now(),
            Some(key.as_bytes()),
            value.map(str::as_bytes),
            std::iter::empty(),
        );
        self.append(&topic, 0, builder.into_batch(), None, Acknowledgement::default())
            .unwrap()
            .sync()
            .unwrap();
    }
}

#[test]
fn members_and_a_handover_under_way_survive_power_cuts_and_compaction() {
    for seed in 0..10 {
        let mut rig = Rig::new(seed);
        rig.create("t", 2, &[]);
        let (a, b) = (rig.enter("a"), rig.enter("b"));
        assert!(a.grants.len() == 2 && b.grants.is_empty() && b.expects_more);
        let before = rig.wait(rig.group("g").unwrap().describe()).unwrap().members;
        rig.cut_power();
        rig.sim.advance(120 * MINUTE);
        (0..2).for_each(|_| rig.run_tasks());
        rig.cut_power();
        assert_eq!(
            rig.wait(rig.group("g").unwrap().describe()).unwrap().members,
            before,
            "seed {seed}"
        );

        let marks = a.grants.iter().map(|it| NewBookmark {
            partition: it.partition,
            lease: it.lease,
            metadata: "from a".into(),
            ..bookmark(rig.get("t"), 0)
        });
        rig.commit("g", Some("a"), marks.collect(), None).unwrap().sync().unwrap();
        rig.news("a", rig.news("a", a.version).unwrap().version);
        rig.cut_power();
        let [grant] = &rig.news("b", b.version).unwrap().grants[..] else { panic!("not one") };
        assert!(grant.lease > b.version);
        assert_eq!(grant.bookmark.as_ref().unwrap().metadata, "from a");
    }
}

#[test]
fn an_assignment_waits_for_its_sync_and_a_plain_heartbeat_does_not() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[]);
    let (a, b) = (rig.enter("a"), rig.enter("b"));
    let mut joined = pin!(rig.join("g", "c", reader()).unwrap().committed());
    let answer = rig.send_heartbeat("b", b.version).unwrap().committed().now_or_never();
    let Some(Ok(HeartbeatReply::Unchanged { mut change, .. })) = answer else {
        panic!("it waited")
    };
    assert!((&mut change).now_or_never().is_none());

    drop(rig.leave("g", "a", false).unwrap());
    assert!(change.now_or_never().is_some());
    let mut told = pin!(rig.send_heartbeat("b", b.version).unwrap().committed());
    assert!(joined.as_mut().now_or_never().is_none() && told.as_mut().now_or_never().is_none());
    rig.run_syncs();
    assert!(matches!(joined.now_or_never(), Some(Ok(_))));
    assert!(
        matches!(told.now_or_never(), Some(Ok(HeartbeatReply::Changed(new))) if new.grants.len() == 1)
    );
    assert_eq!(kind(rig.send_heartbeat("a", a.version)), ErrorKind::MemberEvicted);
}

#[test]
fn the_tasks_evict_a_silent_member_and_its_bookmarks_expire_only_then() {
    let rig = Rig::with(0, &[("groups.bookmark_ttl", "1s")]);
    rig.create("t", 1, &[]);
    rig.mark("g", "t", 0).unwrap();
    rig.enter("a");
    rig.idle_for(10 * SECOND);
    assert_eq!(
        (rig.wait(rig.group("g").unwrap().describe()).unwrap().members.len(), rig.marks("g")),
        (1, vec![0])
    );
    rig.idle_for(SECOND);
    assert_eq!(
        (rig.wait(rig.group("g").unwrap().describe()).unwrap().members.len(), rig.marks("g")),
        (0, vec![0])
    );
    rig.idle_for(SECOND);
    assert_eq!(rig.group_names(), NOTHING);
}

#[test]
fn a_bookmarks_ttl_counts_from_when_its_group_became_empty_across_a_restart() {
    let mut rig = Rig::with(0, &[("groups.bookmark_ttl", "1h")]);
    rig.create("t", 1, &[]);
    rig.mark("g", "t", 0).unwrap();
    for _ in 0..2 {
        rig.enter("a");
        rig.sim.advance(120 * MINUTE);
        rig.leave("g", "a", false).unwrap().sync().unwrap();
        rig.cut_power();
        rig.idle_for(59 * MINUTE);
        assert_eq!(rig.marks("g"), [0]);
    }
    rig.idle_for(MINUTE);
    assert_eq!(rig.group_names(), NOTHING);
}

#[test]
fn the_brokers_own_pause_does_not_count_against_a_member() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[]);
    let version = rig.enter("a").version;
    rig.enter("silent");
    rig.idle_for(5 * SECOND);
    rig.sim.advance(MINUTE);
    rig.run_tasks();
    assert!(rig.news("a", version).is_none());
    assert_eq!(rig.wait(rig.group("g").unwrap().describe()).unwrap().members.len(), 2);
    rig.idle_for(6 * SECOND);
    assert_eq!(
        Vec::from_iter(rig.wait(rig.group("g").unwrap().describe()).unwrap().members.into_keys()),
        ["a"]
    );
}

#[test]
fn a_seek_counts_the_records_that_it_skips_or_repeats_also_where_there_is_no_bookmark() {
    let rig = Rig::new(0);
    let topic = rig.create("t", 3, &[]);
    for partition in [0, 1, 2].repeat(5) {
        rig.produce("t", partition, "a");
    }
    rig.mark("g", "t", 3).unwrap();
    rig.trim(&topic, &[2], at(1, 0), false).unwrap();
    let seek = |to, dry_run| {
        let moves =
            rig.wait(rig.seek("g", &topic, Seek { partitions: &[], to, dry_run, force: false }))?;
        Ok(Vec::from_iter(moves.iter().map(|it| (it.skipped, it.repeated))))
    };
    assert_eq!(seek(SeekTo::Position(at(5, 0)), true), Ok(vec![(2, 0), (5, 0), (4, 0)]));

    let trimmed = BTreeMap::from([(0, Offset(1)), (2, Offset(0))]);
    let refusal = kind(seek(SeekTo::Offsets(&trimmed), false));
    assert!(matches!(refusal, ErrorKind::OffsetOutOfRange { .. }));
    assert_eq!(rig.marks("g"), [3]);
    let reviewed = BTreeMap::from([(0, Offset(1)), (2, Offset(4))]);
    assert_eq!(seek(SeekTo::Offsets(&reviewed), false), Ok(vec![(0, 2), (3, 0)]));
    assert_eq!(rig.marks("g"), [1, 4]);
}

#[test]
fn new_partitions_are_shared_out_again_if_a_failed_fsync_lost_that() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[]);
    let version = rig.enter("a").version;
    rig.alter("t", Some(2), &[]).unwrap();
    rig.run_syncs();
    let (path, mut synced) = (rig.segments("bookmarks").remove(0), 0);
    rig.sim.tamper(&path, |bytes| synced = bytes.len());

    (0..2).for_each(|_| rig.run_task("tending groups").unwrap());
    rig.sim.inject(0, Fault::Fail(std::io::ErrorKind::Other));
    rig.run_syncs();
    // The system drops the pages that it could not write.
    rig.sim.tamper(&path, |bytes| bytes.truncate(synced));
    assert_eq!(kind(rig.send_heartbeat("a", version)), ErrorKind::Unavailable);
    rig.run_tasks();
    assert_eq!(rig.news("a", version).map(|it| it.grants.len()), Some(2));
}

#[test]
fn time_in_which_the_groups_log_was_out_of_service_evicts_nobody() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[]);
    let version = rig.enter("a").version;
    rig.sim.inject(1, Fault::Fail(std::io::ErrorKind::Other));
    assert_eq!(kind(rig.mark("other", "t", 0)), ErrorKind::OutcomeUnknown);
    rig.sim.advance(MINUTE);
    assert_eq!(kind(rig.send_heartbeat("a", version)), ErrorKind::Unavailable);
    rig.run_tasks();
    assert!(rig.news("a", version).is_none());
}

#[test]
fn lag_counts_from_the_oldest_unread_record_that_is_left() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[("retention.ms", "10m")]);
    for value in ["a", "b", "c"] {
        rig.produce("t", 0, value);
        rig.sim.advance(MINUTE);
    }
    rig.mark("g", "t", 1).unwrap();
    assert_eq!((rig.lag(), rig.progress_of_g().expires_in), ((2, 2 * MINUTE), Some(8 * MINUTE)));
    rig.sim.advance(8 * MINUTE);
    assert_eq!((rig.lag(), rig.progress_of_g().expires_in), ((1, 9 * MINUTE), Some(MINUTE)));
    rig.alter("t", None, &[("retention.paused", "true")]).unwrap();
    assert_eq!((rig.lag(), rig.progress_of_g().expires_in), ((1, 9 * MINUTE), None));
}

#[test]
fn lag_is_zero_once_all_that_was_unread_has_expired() {
    for read in [0, 2] {
        let rig = Rig::new(0);
        rig.create("t", 1, &[("retention.ms", "1m")]);
        (0..2).for_each(|_| rig.put("k", Some("v")));
        rig.mark("g", "t", read).unwrap();
        rig.sim.advance(2 * MINUTE);
        for _ in 0..2 {
            assert_eq!((rig.lag(), rig.progress_of_g().expires_in), ((0, Duration::ZERO), None));
            rig.run_tasks();
        }
    }
}

#[test]
fn lag_is_zero_past_the_last_record_that_compaction_left() {
    let rig = Rig::new(0);
    let topic = rig.create("t", 1, &[("cleanup.policy", "compact"), ("delete.retention.ms", "1s")]);
    for (key, value) in [("a", Some("1")), ("a", Some("2")), ("b", Some("3")), ("b", None)] {
        rig.put(key, value);
        rig.sim.advance(MINUTE);
    }
    for _ in 0..2 {
        rig.compact(&topic).unwrap();
        rig.sim.advance(MINUTE);
    }
    assert_eq!(rig.values("t", 0), ["2"]);
    for (offset, lag) in [(0, (1, 5 * MINUTE)), (2, (0, Duration::ZERO)), (4, (0, Duration::ZERO))]
    {
        rig.mark("g", "t", offset).unwrap();
        assert_eq!(rig.lag(), lag, "at {offset}");
    }
}

/// Runs `meanwhile` while another thread is in the middle of a step of the group "busy".
fn while_a_group_is_busy<T>(rig: &Rig, meanwhile: impl FnOnce() -> T) -> (Result<()>, T) {
    let (groups, barrier) = (&rig.services.groups, std::sync::Barrier::new(2));
    std::thread::scope(|scope| {
        let busy = scope.spawn(|| {
            let joined = groups.step("busy", |group, step| {
                group.join("a", reader(), step)?;
                (0..2).for_each(|_| _ = barrier.wait());
                Ok(())
            });
            joined.uncommitted()
        });
        barrier.wait();
        let value = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meanwhile));
        barrier.wait();
        (busy.join().unwrap(), value.unwrap())
    })
}

#[test]
fn a_step_of_one_group_holds_up_no_other_group() {
    let mut rig = Rig::new(0);
    rig.create("t", 1, &[]);
    let (joined, version) = while_a_group_is_busy(&rig, || {
        rig.mark("g", "t", 0).unwrap();
        rig.enter("a").version
    });
    joined.unwrap();
    // The busy group's records follow ones that were written after its version was chosen.
    let first = rig.join("busy", "a", reader()).unwrap().sync().unwrap();
    rig.leave("busy", "a", false).unwrap().sync().unwrap();
    rig.cut_power();
    let second = rig.join("busy", "a", reader()).unwrap().sync().unwrap();
    assert!(second.grants[0].lease > first.grants[0].lease.max(version));
    assert!(rig.news("a", version).is_none());
}

#[test]
fn two_groups_that_are_created_together_cannot_both_take_the_last_place() {
    let rig = Rig::with(0, &[("limits.groups", "1")]);
    rig.create("t", 1, &[]);
    let (joined, marked) = while_a_group_is_busy(&rig, || rig.mark("g", "t", 0));
    assert_eq!((kind(joined), marked.is_ok()), (ErrorKind::LimitReached, true));
    assert_eq!(rig.group_names(), ["g"]);
    rig.delete_bookmarks("g", &[]).unwrap().sync().unwrap();
    rig.mark("other", "t", 0).unwrap();
}

#[test]
fn a_step_that_outlasts_a_recovery_of_the_log_stores_nothing() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[]);
    rig.mark("g", "t", 0).unwrap();
    let (joined, ()) = while_a_group_is_busy(&rig, || {
        rig.sim.inject(1, Fault::Fail(std::io::ErrorKind::Other));
        assert_eq!(kind(rig.mark("g", "t", 0)), ErrorKind::OutcomeUnknown);
        rig.sim.advance(MINUTE);
        rig.run_tasks();
        rig.mark("g", "t", 0).unwrap();
    });
    assert_eq!((kind(joined), rig.group_names()), (ErrorKind::Unavailable, vec!["g".into()]));
}

#[test]
fn a_read_waits_for_its_own_groups_commit_and_for_no_other() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[]);
    ["quiet", "deleted"].iter().for_each(|group| rig.mark(group, "t", 0).unwrap());
    drop(rig.join("joined", "a", reader()).unwrap());
    drop(rig.delete_bookmarks("deleted", &[]).unwrap());
    let is_answered = |name| rig.group(name).unwrap().find().now_or_never().is_some();
    assert_eq!(["quiet", "joined", "deleted"].map(is_answered), [true, false, false]);
    assert!(rig.group("deleted").unwrap().describe().now_or_never().is_none());
    rig.run_syncs();
    assert_eq!(["quiet", "joined", "deleted"].map(is_answered), [true; 3]);
}
