//! Changes to topics when they are cut short, and the limits on them.

use std::io::ErrorKind::{Other, StorageFull};

use tidelog_protocol::Retry;

use super::*;
use tidelog_coordinator::catalog::{Catalog, TopicDef};
use tidelog_coordinator::state::Changes;
use tidelog_storage::disk::sim::Fault;

/// Gives each disk operation of `change` each fault in turn, on a topic "t" with two records in
/// each of two partitions and a bookmark. `is_made` asserts that it finds the state before or the
/// state after, and tells which.
fn interrupt(change: impl Fn(&Rig) -> Result<()>, is_made: impl Fn(&Rig, &TopicDef) -> bool) {
    for fault in [Fault::Halt, Fault::Fail(Other), Fault::Fail(StorageFull)] {
        for seed in 0..6 {
            for step in 0.. {
                println!("{fault:?}, seed {seed}, step {step}");
                let mut rig = Rig::new(seed * 1000 + step);
                let old = rig.create("t", 2, &[]).def.clone();
                for (partition, value) in [(0, "a"), (0, "b"), (1, "a"), (1, "b")] {
                    rig.produce("t", partition, value);
                }
                rig.mark("g", "t", 1).unwrap();
                rig.sim.inject(step, fault);
                let outcome = change(&rig);
                let is_past_the_last = rig.sim.withdraw_fault();

                let mut seen = None;
                if fault != Fault::Halt {
                    rig.run_tasks();
                    seen = Some(is_made(&rig, &old));
                }
                rig.cut_power();
                let made = is_made(&rig, &old);
                assert!(seen.is_none_or(|seen| seen == made), "the cut changed what was seen");
                match outcome {
                    Ok(()) => assert!(made, "it was acknowledged"),
                    Err(error) if error.retry() == Retry::MayDuplicate => {}
                    Err(error) => assert!(!made, "it was refused: {error}"),
                }
                if is_past_the_last {
                    assert!(made && step > 0);
                    break;
                }
            }
        }
    }
}

fn assert_untouched(rig: &Rig) {
    assert_eq!([rig.values("t", 0), rig.values("t", 1)], [["a", "b"]; 2]);
    assert_eq!(rig.marks("g"), [1]);
}

#[test]
fn an_interrupted_create_makes_the_whole_topic_or_none() {
    let create = |rig: &Rig| rig.try_create("new", 3, ASYNC).map(drop);
    interrupt(create, |rig, _| {
        assert_untouched(rig);
        let Ok(topic) = rig.topic("new", "") else { return false };
        assert_eq!((topic.def.partitions(), topic.def.settings.sync), (3, false));
        rig.produce("new", 2, "usable");
        true
    });
}

#[test]
fn an_interrupted_alteration_is_made_whole_or_not_at_all() {
    let alter = |rig: &Rig| rig.alter("t", Some(3), ASYNC).map(drop);
    interrupt(alter, |rig, _| {
        assert_untouched(rig);
        let def = &rig.get("t").def;
        assert_eq!(def.partitions(), if def.settings.sync { 2 } else { 3 });
        !def.settings.sync
    });
}

#[test]
fn an_interrupted_trim_moves_every_start_or_none() {
    let trim = |rig: &Rig| rig.trim(&rig.get("t"), &[], at(2, 0), false).map(drop);
    interrupt(trim, |rig, _| {
        if !rig.values("t", 0).is_empty() {
            assert_untouched(rig);
            return false;
        }
        let holdings = rig.get("t").stats().into_iter().map(Result::unwrap);
        assert_eq!(
            Vec::from_iter(holdings.map(|it| (it.start.0, it.high_watermark.0))),
            [(2, 2); 2]
        );
        true
    });
}

#[test]
fn an_interrupted_delete_leaves_everything_or_is_finished() {
    interrupt(
        |rig| rig.delete_topic("t"),
        |rig, old| {
            if rig.topic("t", "").is_ok() {
                assert_untouched(rig);
                return false;
            }
            let folders = rig.sim.env().disk.list(&rig.storage.store.logs_folder()).unwrap();
            assert!(!folders.iter().any(|(name, _)| name.contains(&old.id.to_string())));
            assert_eq!(rig.group_names(), NOTHING);
            true
        },
    );
}

#[test]
fn a_topic_made_again_has_nothing_of_the_old_one() {
    let mut rig = Rig::new(0);
    let old = rig.create("t", 1, &[]);
    rig.produce("t", 0, "old");
    rig.mark("g", "t", 1).unwrap();
    rig.delete_topic("t").unwrap();
    rig.create("t", 1, &[]);
    assert_eq!(kind(rig.fetch(&old, 0, ReadFrom::default(), 1)), ErrorKind::TopicNotFound);
    assert_eq!(kind(rig.topic("t", &old.def.id.to_string())), ErrorKind::TopicNotFound);
    rig.cut_power();
    assert_eq!(rig.produce("t", 0, "new").base_offset, Offset(0));
    assert_eq!(rig.group_names(), NOTHING);
}

#[test]
fn partitions_are_limited_over_all_topics() {
    let rig = Rig::with(0, &[("limits.partitions", "4")]);
    rig.create("a", 3, &[]);
    assert_eq!(kind(rig.try_create("b", 2, &[])), ErrorKind::LimitReached);
    assert_eq!(kind(rig.try_create("b", u32::MAX, &[])), ErrorKind::LimitReached);
    rig.create("b", 1, &[]);
    assert_eq!(kind(rig.alter("b", Some(2), &[])), ErrorKind::LimitReached);
    rig.alter("b", None, ASYNC).unwrap();
    rig.delete_topic("a").unwrap();
    rig.alter("b", Some(4), &[]).unwrap();
}

#[test]
fn at_the_limit_on_groups_only_new_ones_are_refused() {
    let rig = Rig::with(0, &[("limits.groups", "1")]);
    rig.create("t", 1, &[]);
    rig.mark("first", "t", 0).unwrap();
    assert_eq!(kind(rig.mark("second", "t", 0)), ErrorKind::LimitReached);
    rig.mark("first", "t", 0).unwrap();
    assert_eq!(rig.delete_bookmarks("first", &[]).unwrap().sync(), Ok(1));
    rig.mark("second", "t", 0).unwrap();
}

#[test]
fn flush_settings_make_an_async_topics_acknowledgements_survive_a_power_cut() {
    for limit in [("flush.messages", "1"), ("flush.ms", "0")] {
        for seed in 0..10 {
            let mut rig = Rig::new(seed);
            rig.create("t", 1, &[ASYNC[0], limit]);
            rig.produce("t", 0, "a");
            rig.cut_power();
            assert_eq!(rig.values("t", 0), ["a"], "{limit:?}, seed {seed}");
        }
    }
}

/// A topic as the catalog of the first release stored it.
#[derive(prost::Message)]
struct VersionZero {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, tag = "2")]
    partitions: u32,
    #[prost(btree_map = "string, string", tag = "4")]
    overrides: BTreeMap<String, String>,
}

#[test]
fn an_old_topic_has_the_same_settings_wherever_its_migration_is_cut_short() {
    let overrides = map(&[("message.timestamp.before.max.ms", "1"), ("retention.ms", "5000")]);
    let old = VersionZero { name: "t".into(), partitions: 1, overrides };
    let is_stored = |rig: &Rig| {
        rig.services
            .topics
            .catalog
            .read(|catalog| Ok(catalog.migrate(&mut Changes::default()) == 0))
            .uncommitted()
            .unwrap()
    };
    let check = |rig: &Rig| {
        let settings = rig.get("t").def.settings;
        assert_eq!((settings.max_time_behind, settings.max_time_ahead), (None, None));
        assert_eq!((settings.ttl, settings.tombstone_grace), (Some(5 * SECOND), 1440 * MINUTE));
    };
    for fault in [Fault::Halt, Fault::Fail(Other), Fault::Fail(StorageFull)] {
        for step in 0.. {
            println!("{fault:?}, step {step}");
            let mut rig = Rig::new(step);
            let store = |_: &Catalog, changes: &mut Changes| {
                changes.put(&[1; 17], &old);
                Ok(())
            };
            rig.wait(rig.services.topics.catalog.local().update(store).committed()).unwrap();
            rig.cut_power();
            check(&rig);
            assert!(!is_stored(&rig));

            rig.sim.inject(step, fault);
            rig.wait(rig.services.topics.migrate());
            let is_past_the_last = rig.sim.withdraw_fault();
            rig.cut_power();
            check(&rig);
            rig.wait(rig.services.topics.migrate());
            rig.cut_power();
            check(&rig);
            assert!(is_stored(&rig));
            if is_past_the_last {
                break;
            }
        }
    }
}
