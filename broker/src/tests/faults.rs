//! A disk that fails, is damaged or is full.

use std::io::ErrorKind::Other;

use futures_util::FutureExt;

use super::*;
use tidelog_storage::disk::sim::Fault;

fn outages(rig: &Rig) -> Vec<(String, u32)> {
    rig.status().outages.into_iter().map(|outage| (outage.topic, outage.partition)).collect()
}

#[test]
fn a_failed_fsync_is_never_acknowledged_and_the_partition_recovers() {
    for seed in 0..20 {
        let mut rig = Rig::new(seed);
        rig.create("t", 2, &[]);
        let epoch = rig.produce("t", 0, "before").epoch;
        let [early, late] = ["x", "y"].map(|value| rig.write("t", 0, value).unwrap());
        rig.sim.inject(0, Fault::Fail(Other));
        rig.run_syncs();

        assert_eq!(kind(early.committed().now_or_never().unwrap()), ErrorKind::OutcomeUnknown);
        assert_eq!(kind(rig.write("t", 0, "refused")), ErrorKind::Unavailable);
        assert_eq!(rig.values("t", 0), ["before"]);
        assert_eq!(outages(&rig), [("t".into(), 0)]);
        rig.produce("t", 1, "elsewhere");

        rig.run_tasks();
        assert_eq!(outages(&rig), []);
        for _ in 0..2 {
            assert!(rig.produce("t", 0, "after").epoch > epoch);
        }
        // The durable end has passed its offset, but that may now name another record.
        assert_eq!(kind(late.sync()), ErrorKind::OutcomeUnknown);
        let seen = rig.values("t", 0);
        assert!(seen[0] == "before" && seen.ends_with(&["after".into(), "after".into()]));
        rig.cut_power();
        assert_eq!(rig.values("t", 0), seen, "seed {seed}");
    }
}

#[test]
fn longer_ttl_waits_for_a_recovery_and_brings_nothing_back() {
    let rig = Rig::new(0);
    rig.create("t", 1, &[("durability", "async"), ("retention.ms", "1m")]);
    rig.produce("t", 0, "expired");
    rig.sim.inject(0, Fault::Fail(Other));
    rig.flush();
    rig.sim.advance(MINUTE);
    assert_eq!(rig.values("t", 0), NOTHING);

    let longer = &[("retention.ms", "1h")];
    assert_eq!(kind(rig.alter("t", None, longer)), ErrorKind::Unavailable);
    rig.alter("t", None, &[("retention.ms", "1s")]).expect("space can still be freed");
    rig.run_tasks();
    rig.alter("t", None, longer).unwrap();
    assert_eq!(rig.values("t", 0), NOTHING);
}

#[test]
fn epoch_that_could_not_be_recorded_is_not_used() {
    for (seed, changes) in (0..5).flat_map(|seed| (0..6).map(move |changes| (seed, changes))) {
        let mut rig = Rig::new(seed);
        rig.create("failed", 1, ASYNC);
        rig.produce("failed", 0, "x");
        rig.sim.inject(0, Fault::Fail(Other));
        rig.flush();
        rig.sim.inject(changes, Fault::Fail(Other));
        let _ = rig.storage.maintain();
        rig.sim.withdraw_fault();

        rig.create("new", 1, ASYNC);
        let epoch = rig.produce("new", 0, "unsynced").epoch;
        rig.cut_power();
        assert!(rig.produce("new", 0, "y").epoch > epoch, "seed {seed}, change {changes}");
    }
}

#[test]
fn bookmarks_work_again_after_a_failed_fsync() {
    let mut rig = Rig::new(0);
    rig.create("t", 1, &[]);
    rig.produce("t", 0, "a");
    rig.mark("g", "t", 0).unwrap();
    rig.sim.inject(1, Fault::Fail(Other));
    assert_eq!(kind(rig.mark("g", "t", 1)), ErrorKind::OutcomeUnknown);
    assert_eq!(kind(rig.bookmarks("g")), ErrorKind::Unavailable);
    rig.run_tasks();
    let seen = rig.marks("g");
    rig.mark("other", "t", 1).unwrap();
    rig.cut_power();
    assert_eq!([rig.marks("g"), rig.marks("other")], [seen, vec![1]]);
}

#[test]
fn damage_closes_only_its_partition() {
    let mut rig = Rig::new(0);
    let id = rig.create("t", 2, &[]).def.id;
    rig.produce("t", 0, "precious");
    rig.produce("t", 1, "sound");
    rig.stop();
    let path = rig.damage(format!("{id}-0"), "precious");
    rig.start().unwrap();

    let error = rig.try_values("t", 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt);
    assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
    rig.run_tasks();
    assert_eq!(kind(rig.write("t", 0, "more")), ErrorKind::Corrupt);
    assert_eq!(outages(&rig), [("t".into(), 0)]);
    assert_eq!(rig.segments(format!("{id}-0")), [path]);

    rig.produce("t", 1, "more");
    assert_eq!(rig.values("t", 1), ["sound", "more"]);
    rig.alter("t", Some(3), &[]).unwrap();
    rig.delete_topic("t").unwrap();
    assert_eq!((outages(&rig), rig.segments(id)), (vec![], vec![]));
}

#[test]
fn a_damaged_catalog_stops_the_start_and_deletes_nothing() {
    let mut rig = Rig::new(0);
    rig.create("orders", 1, &[]);
    rig.produce("orders", 0, "a");
    rig.stop();
    let (path, files) = (rig.damage("catalog", "orders"), rig.segments(""));
    let error = rig.start().unwrap_err().to_string();
    assert!(error.contains(path.to_str().unwrap()), "{error}");
    assert_eq!(rig.segments(""), files);

    rig.damage("catalog", "nrders");
    rig.kill();
    rig.start().unwrap();
    assert_eq!(rig.values("orders", 0), ["a"]);
}

#[test]
fn damaged_bookmarks_leave_topics_in_service() {
    let mut rig = Rig::new(0);
    rig.create("t", 1, &[]);
    rig.mark("billing", "t", 0).unwrap();
    rig.stop();
    rig.damage("bookmarks", "billing");
    rig.start().unwrap();
    assert_eq!(kind(rig.bookmarks("billing")), ErrorKind::Corrupt);
    assert_eq!(outages(&rig), [("(bookmarks)".into(), 0)]);
    rig.delete_topic("t").unwrap();
    rig.create("t", 1, &[]);
    rig.produce("t", 0, "a");
    rig.run_tasks();
    assert_eq!(rig.values("t", 0), ["a"]);
}

#[test]
fn a_full_disk_refuses_records_and_nothing_else() {
    let mut rig = Rig::new(0);
    for name in ["t", "spare"] {
        rig.create(name, 1, &[]);
        rig.produce(name, 0, "a");
        rig.produce(name, 0, "b");
    }
    rig.sim.set_free_bytes(rig.settings.data.reserve);
    rig.run_tasks();
    assert_eq!(kind(rig.write("t", 0, "refused")), ErrorKind::DiskFull);
    rig.mark("g", "t", 1).unwrap();
    rig.trim(&rig.get("t"), &[], at(1, 0), false).unwrap();
    rig.delete_topic("spare").unwrap();
    rig.cut_power();
    assert_eq!(kind(rig.write("t", 0, "refused")), ErrorKind::DiskFull);
    assert_eq!((rig.values("t", 0), rig.marks("g")), (vec!["b".into()], vec![1]));

    rig.sim.set_free_bytes(1 << 40);
    assert_eq!(rig.produce("t", 0, "c").base_offset, Offset(2));
}

#[test]
fn no_pipelined_batch_overtakes_one_whose_sync_failed() {
    let rig = Rig::new(0);
    let (topic, pipeline) = (rig.create("t", 1, &[]), Arc::<crate::Pipeline>::default());
    let send = |value: &str| {
        let mut builder = Builder::default();
        builder.push(rig.now(), None, Some(value.as_bytes()), std::iter::empty());
        rig.append(
            &topic,
            0,
            builder.into_batch(),
            None,
            Acknowledgement { pipeline: Some(&pipeline), ..Default::default() },
        )
    };
    let fail_next_sync = || {
        rig.sim.inject(0, Fault::Fail(std::io::ErrorKind::Other));
        rig.run_syncs();
        rig.storage.maintain().unwrap();
    };
    let first = send("first").unwrap();
    fail_next_sync();
    assert_eq!(kind(send("second")), ErrorKind::EarlierBatchRefused);
    assert_eq!(kind(first.sync()), ErrorKind::OutcomeUnknown);
    assert_eq!(kind(send("second")), ErrorKind::EarlierBatchRefused);
    pipeline.resume(topic.def.id, Some(0));
    send("first").unwrap().sync().unwrap();

    // Another client's failure does not stop a pipeline whose batches are all acknowledged.
    drop(rig.write("t", 0, "other").unwrap());
    fail_next_sync();
    assert_eq!(send("second").unwrap().sync().unwrap().epoch, 3);
}

#[test]
fn backup_whose_unsynced_records_a_failed_sync_drops_asks_to_be_run_again() {
    let outcomes = Vec::from_iter((0..20).map(|seed| {
        let rig = Rig::new(seed);
        let topic = rig.create("t", 1, ASYNC);
        rig.produce("t", 0, &"unsynced".repeat(2000));
        let files = rig.wait(rig.services.backup_files()).unwrap();
        rig.sim.inject(0, Fault::Fail(std::io::ErrorKind::Other));
        topic.replicas[0].sync().unwrap_err();
        rig.sim.evict();
        let at =
            files.list.iter().position(|it| it.path.contains(&topic.def.id.to_string())).unwrap();
        rig.wait(files.read(at, 0, files.list[at].len)).err().map(|error| error.kind())
    }));
    assert!(outcomes.contains(&Some(ErrorKind::Unavailable)), "{outcomes:?}");
    assert!(!outcomes.contains(&Some(ErrorKind::Corrupt)), "{outcomes:?}");
}
