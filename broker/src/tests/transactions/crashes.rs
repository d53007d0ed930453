//! A crash or a failure at each disk operation of a commit, of an abort, and of their recovery.

use std::io::ErrorKind::{Other, StorageFull};

use super::*;
use tidelog_storage::disk::sim::Fault;

const LOGS: [(&str, u32); 3] = [("t", 0), ("t", 1), ("fast", 0)];

/// A transaction that is open in every one of `LOGS`, and has moved a bookmark from 0 to 1.
struct Scene {
    rig: Rig,
    txn_ref: TransactionRef,
    commits: bool,
    case: String,
}

impl Scene {
    /// With an odd seed, its producer has not waited for its writes to be acknowledged.
    fn new(seed: u64, commits: bool) -> Scene {
        let rig = Rig::new(seed);
        rig.create("t", 2, &[]);
        rig.create("fast", 1, ASYNC);
        rig.mark("g", "t", 0).unwrap();
        let txn_ref = rig.take("teller");
        for (name, partition) in LOGS {
            drop(rig.write_in(Some(&txn_ref), name, partition, "x").unwrap());
        }
        drop(rig.mark_in(&txn_ref, 1).unwrap());
        if seed.is_multiple_of(2) {
            rig.run_syncs();
        }
        Scene { rig, txn_ref, commits, case: format!("seed {seed}, commits {commits}") }
    }

    /// Ends it with a fault at `step`. Tells whether that was acknowledged, or `None` if there is no
    /// such step.
    fn end_with(&mut self, fault: Fault, step: u64) -> Option<bool> {
        self.case += &format!(", {fault:?} at step {step}");
        self.rig.sim.inject(step, fault);
        let is_acknowledged = self.rig.finish(&self.txn_ref, self.commits).is_ok();
        self.rig.run_syncs();
        (!self.rig.sim.withdraw_fault()).then_some(is_acknowledged)
    }

    fn crash(&mut self, cuts_power: bool) {
        self.rig.kill();
        if cuts_power {
            self.rig.sim.cut_power();
        }
    }

    /// Whether each part of the transaction counts.
    fn parts(&self) -> Vec<bool> {
        let records = LOGS.map(|(name, at)| self.rig.values(name, at).contains(&"x".into()));
        records.into_iter().chain([self.rig.marks("g") == [1]]).collect()
    }

    /// Asserts all or nothing, for good, and that nothing is left in anyone's way.
    fn check(mut self, is_acknowledged: bool) {
        let early = self.parts();
        (0..2).for_each(|_| self.rig.run_tasks());
        let (phase, case) = (self.rig.phase("teller"), self.case.clone());
        let decided = if self.commits { Phase::Committed } else { Phase::Aborted };
        assert!(phase == decided || phase == Phase::Open && !is_acknowledged, "{case}: {phase:?}");
        let counts = phase == Phase::Committed;
        assert!(counts || !early.contains(&true), "{case}: a part was seen");
        assert_eq!(self.parts(), [counts; 4], "{case}");

        let next = self.rig.take("teller");
        for (name, partition) in LOGS {
            drop(self.rig.write_in(Some(&next), name, partition, "next").expect(&case));
        }
        self.rig.finish(&next, COMMIT).expect(&case);
        self.rig.cut_power();
        assert_eq!(self.parts(), [counts; 4], "{case}");
        for (name, partition) in LOGS {
            assert!(self.rig.values(name, partition).ends_with(&["next".into()]), "{case}");
        }
        assert!(self.rig.unstable_bookmarks("g").unwrap().is_empty(), "{case}");
    }
}

/// Calls `then` after each step of a commit and of an abort has had the fault.
fn at_each_step(seeds: u64, fault: Fault, then: impl Fn(Scene, bool)) {
    for (seed, commits) in (0..seeds).flat_map(|seed| [(seed, COMMIT), (seed, ABORT)]) {
        let cut = |step| {
            let mut scene = Scene::new(seed, commits);
            scene.end_with(fault, step).map(|is_acknowledged| then(scene, is_acknowledged))
        };
        assert!((0..).map_while(cut).count() > LOGS.len(), "the markers were not reached");
    }
}

#[test]
fn a_kill_at_each_step_leaves_all_or_nothing() {
    at_each_step(2, Fault::Halt, |mut scene, is_acknowledged| {
        scene.crash(false);
        scene.rig.start().unwrap();
        scene.check(is_acknowledged);
    });
}

#[test]
fn a_power_cut_at_each_step_leaves_all_or_nothing() {
    at_each_step(8, Fault::Halt, |mut scene, is_acknowledged| {
        scene.rig.cut_power();
        scene.check(is_acknowledged);
    });
}

#[test]
fn a_failed_call_at_each_step_leaves_all_or_nothing_with_no_restart() {
    for cause in [Other, StorageFull] {
        at_each_step(2, Fault::Fail(cause), |scene, is_acknowledged| {
            // One that finds its log still out of service says so.
            scene.rig.tasks.iter().for_each(|task| drop(scene.rig.run_task(task.name)));
            scene.rig.run_syncs();
            scene.check(is_acknowledged);
        });
    }
}

#[test]
fn a_producer_that_got_no_answer_can_ask_again_after_a_power_cut() {
    at_each_step(1, Fault::Halt, |mut scene, _| {
        scene.rig.cut_power();
        scene.rig.finish(&scene.txn_ref, scene.commits).expect(&scene.case);
        scene.check(true);
    });
}

#[test]
fn a_second_crash_at_each_step_of_recovery_changes_nothing() {
    // Just before the decision is synced, just after, and with some of the markers written.
    for (first, commits) in [(1, COMMIT), (2, COMMIT), (4, COMMIT), (4, ABORT)] {
        let cut = |step: u64| {
            let mut scene = Scene::new(2 * step, commits);
            let is_acknowledged = scene.end_with(Fault::Halt, first).unwrap();
            scene.crash(step.is_multiple_of(3));
            scene.rig.sim.inject(step, Fault::Halt);
            if scene.rig.start().is_ok() {
                let _ = scene.rig.run_task("ending transactions");
                scene.rig.run_syncs();
            }
            (!scene.rig.sim.withdraw_fault()).then(|| {
                scene.rig.cut_power();
                scene.check(is_acknowledged);
            })
        };
        assert!((0..).map_while(cut).count() > LOGS.len());
    }
}

#[test]
fn an_open_transaction_outlasts_a_long_outage_and_then_commits() {
    for seed in [0, 2, 4, 6] {
        let mut scene = Scene::new(seed, COMMIT);
        scene.rig.run_tasks();
        scene.crash(true);
        scene.rig.sim.advance(60 * MINUTE);
        scene.rig.start().unwrap();
        scene.rig.idle_for(SECOND);
        scene.rig.add(&scene.txn_ref, "y");
        assert_eq!(scene.parts(), [false; 4]);
        scene.rig.finish(&scene.txn_ref, COMMIT).unwrap();
        assert_eq!(scene.rig.seen(), ["x", "y"]);
        scene.check(true);
    }
}

#[test]
fn a_damaged_partition_gets_its_marker_once_it_is_back_and_delays_no_other() {
    let (mut rig, txn_ref) = rig_with(&[]);
    rig.add(&txn_ref, "precious");
    rig.write_in(Some(&txn_ref), "t", 1, "sound").unwrap().sync().unwrap();
    let folder = format!("{}-0", rig.get("t").def.id);
    rig.stop();
    rig.damage(&folder, "precious");
    rig.start().unwrap();
    let read = ReadFrom { isolation: Isolation::Uncommitted, ..ReadFrom::default() };
    assert_eq!(kind(rig.fetch(&rig.get("t"), 0, read, 1)), ErrorKind::Corrupt);

    let next = rig.finish(&txn_ref, COMMIT).unwrap();
    assert_eq!(
        (rig.values("t", 1), rig.phase("teller")),
        (vec!["sound".into()], Phase::Committing)
    );
    assert_eq!(kind(rig.write_in(Some(&next), "t", 1, "early")), ErrorKind::TransactionPending);

    rig.kill();
    rig.damage(&folder, "qrecious");
    crate::offline::Folder::open_on(rig.sim.env(), &rig.settings.data.dir)
        .unwrap()
        .repair()
        .unwrap();
    rig.start().unwrap();
    rig.run_tasks();
    assert_eq!((rig.seen(), rig.phase("teller")), (vec!["precious".into()], Phase::Committed));
}

#[test]
fn a_commit_does_not_outlive_both_its_unsynced_bookmark_and_the_deletion_of_that() {
    for seed in [1, 3, 5, 7] {
        let cut = |step| {
            let mut scene = Scene::new(seed, COMMIT);
            drop(scene.rig.delete_bookmarks("g", &[]).unwrap());
            scene.end_with(Fault::Halt, step)?;
            scene.rig.cut_power();
            scene.rig.run_tasks();
            let is_committed = scene.rig.phase("teller") == Phase::Committed;
            let is_left_behind = !scene.rig.group_names().is_empty() && scene.rig.marks("g") == [0];
            assert!(!(is_committed && is_left_behind), "{}", scene.case);
            Some(())
        };
        assert!((0..).map_while(cut).count() > LOGS.len(), "the markers were not reached");
    }
}
