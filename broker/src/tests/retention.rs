//! What goes by itself: expired records and bookmarks, and the past of the broker's own logs.

use super::*;

const TTL: (&str, &str) = ("retention.ms", "10m");

#[test]
fn a_longer_ttl_revives_nothing_even_across_a_crash() {
    for durability in ["sync", "async"] {
        for longer in [("retention.ms", "1d"), ("retention.paused", "true")] {
            for seed in 0..10 {
                let mut rig = Rig::new(seed);
                rig.create("t", 1, &[TTL, ("durability", durability)]);
                rig.produce("t", 0, "expired");
                rig.sim.advance(MINUTE);
                rig.produce("t", 0, "live");
                rig.sim.advance(9 * MINUTE);
                assert_eq!(rig.alter("t", None, &[longer]), Ok(0));
                assert_eq!(rig.values("t", 0), ["live"]);
                rig.flush();
                rig.cut_power();
                assert_eq!(rig.values("t", 0), ["live"], "{durability}, {longer:?}, seed {seed}");
            }
        }
    }
}

#[test]
fn a_shorter_ttl_tells_what_it_removes() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[]);
    rig.produce("t", 0, "old");
    rig.sim.advance(10 * MINUTE);
    rig.produce("t", 0, "new");
    let change = Alteration { set: map(&[TTL]), ..Alteration::default() };
    assert_eq!(rig.alter_topic("t", &change, true).unwrap().records_removed, 1);
    assert_eq!(rig.values("t", 0), ["old", "new"]);
    assert_eq!(rig.alter("t", None, &[TTL]), Ok(1));
    assert_eq!(rig.values("t", 0), ["new"]);
}

#[test]
fn a_paused_topic_keeps_its_records_until_it_is_resumed() {
    let rig = Rig::new(0);
    let id = rig.create("t", 1, &[TTL, ("retention.paused", "true")]).def.id;
    rig.produce("t", 0, "a");
    rig.sim.advance(60 * MINUTE);
    rig.run_tasks();
    assert_eq!(rig.values("t", 0), ["a"]);
    assert_eq!(rig.alter("t", None, &[("retention.paused", "false")]), Ok(1));
    rig.run_tasks();
    assert_eq!((rig.values("t", 0), rig.segments(id)), (vec![], vec![]));
}

#[test]
fn a_paused_broker_keeps_every_topics_records() {
    let mut rig = Rig::with(0, &[("retention.paused", "true")]);
    rig.create("t", 1, &[TTL]);
    rig.produce("t", 0, "a");
    rig.sim.advance(60 * MINUTE);
    rig.run_tasks();
    assert_eq!(rig.values("t", 0), ["a"]);
    rig.settings.retention.paused = false;
    rig.cut_power();
    assert_eq!(rig.values("t", 0), NOTHING);
}

#[test]
fn a_bookmark_expires_only_under_a_ttl_counted_from_its_last_commit() {
    for (ttl, left) in [("none", &["busy", "idle"][..]), ("10m", &["busy"])] {
        let mut rig = Rig::with(0, &[("groups.bookmark_ttl", ttl)]);
        rig.create("t", 1, &[]);
        rig.mark("idle", "t", 0).unwrap();
        for _ in 0..2 {
            rig.mark("busy", "t", 0).unwrap();
            rig.sim.advance(5 * MINUTE);
            rig.run_tasks();
        }
        rig.cut_power();
        assert_eq!(rig.group_names(), left);
    }
}

#[test]
fn the_brokers_own_logs_compact_themselves() {
    let mut rig = Rig::new(0);
    rig.create("t", 1, &[]);
    for round in 1..=100 {
        rig.produce("t", 0, "a");
        rig.mark("g", "t", round).unwrap();
        rig.create("passing", 1, &[]);
        rig.mark("passing", "passing", 0).unwrap();
        rig.delete_topic("passing").unwrap();
    }
    let sizes = |rig: &Rig| {
        let size = |path: &PathBuf| rig.sim.env().disk.open(path).unwrap().size().unwrap();
        ["catalog", "bookmarks"].map(|log| rig.segments(log).iter().map(size).sum::<u64>())
    };
    let before = sizes(&rig);
    rig.sim.advance(60 * MINUTE);
    rig.run_tasks();
    let after = sizes(&rig);
    assert!(after[0] < before[0] / 2 && after[1] < before[1] / 2, "{before:?} became {after:?}");

    rig.cut_power();
    assert_eq!(Vec::from_iter(rig.topics().iter().map(|topic| topic.def.name())), ["t"]);
    assert_eq!((rig.group_names(), rig.marks("g")), (vec!["g".into()], vec![100]));
}

#[test]
fn compaction_keeps_to_its_rate() {
    let rig = Rig::with(0, &[("compaction.rate", "10KiB")]);
    let topic = rig.create("t", 1, &[("cleanup.policy", "compact")]);
    let value = format!("k={}", "x".repeat(10 << 10));
    (0..5).for_each(|_| _ = rig.write_in(None, "t", 0, &value).unwrap().sync().unwrap());
    rig.storage.compact(topic.replica(0).unwrap()).unwrap();
    // Each record is read once for its key, and once to be kept or dropped.
    assert_eq!((rig.values("t", 0).len(), rig.sim.paused().as_secs()), (1, 10));
}

#[test]
fn among_thousands_of_idle_partitions_each_expires_within_four_rounds() {
    let rig = Rig::new(0);
    let topic = rig.create("t", 5000, &[("retention.ms", "1m")]);
    (0..8).for_each(|partition| _ = rig.produce("t", partition, "old"));
    (0..2).for_each(|_| rig.storage.maintain().unwrap());
    rig.sim.advance(2 * MINUTE);
    let left = [(); 4].map(|()| {
        rig.storage.maintain().unwrap();
        rig.segments(topic.def.id).len()
    });
    assert_eq!(left, [6, 4, 2, 0]);
}

#[test]
fn the_rate_gives_way_to_expired_bytes_that_wait_in_another_topic() {
    let rig = Rig::with(0, &[("compaction.rate", "1KiB")]);
    let compacted = rig.create("c", 1, &[("cleanup.policy", "compact")]);
    (0..5).for_each(|_| _ = rig.write_in(None, "c", 0, "k=v").unwrap().sync().unwrap());
    rig.create("t", 1, &[]);
    rig.produce("t", 0, "old");
    rig.sim.advance(10 * MINUTE);
    rig.produce("t", 0, "new");
    rig.alter("t", None, &[("retention.ms", "1m")]).unwrap();
    rig.storage.maintain().unwrap();
    rig.storage.compact(compacted.replica(0).unwrap()).unwrap();
    assert_eq!((rig.values("c", 0).len(), rig.sim.paused()), (1, Duration::ZERO));
}

#[test]
fn nothing_that_a_reader_saw_expire_while_the_ttl_grew_returns_after_a_crash() {
    let mut rig = Rig::new(0);
    let replica = rig.create("t", 1, &[TTL]).replicas[0].clone();
    rig.produce("t", 0, "last moment");
    rig.run_tasks();
    rig.sim.advance(10 * MINUTE - SECOND);
    rig.run_tasks();
    // The only sync that the change needs is the catalog's, and a reader comes during it.
    let (sim, seen) = (rig.sim.clone(), Arc::new(parking_lot::Mutex::new(None)));
    let seen_meanwhile = seen.clone();
    let read = move |_: &std::path::Path| {
        sim.advance(2 * SECOND);
        *seen_meanwhile.lock() = Some(replica.snapshot().unwrap().view.start);
    };
    rig.sim.interleave(|| rig.alter("t", None, &[("retention.ms", "1d")]), read).unwrap();
    rig.cut_power();
    assert_eq!(Some(rig.get("t").start(0).unwrap()), *seen.lock());
}
