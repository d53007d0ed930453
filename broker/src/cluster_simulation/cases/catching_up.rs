//! Copies that have fallen behind, or that are made afresh.

use super::*;

case! {
    /// Kafka 3.9 to 4.2.
    async fn replica_that_is_away_while_a_tombstone_is_compacted_away_loses_the_key_too(world) {
        let (log, [leader, away, _]) = world.replicated_log(&COMPACTED).await;
        world.write(leader, log, 7, Some(10)).await.unwrap();
        world.settle().await;
        world.stop(away).await;
        let tombstone = world.retry("deleting", || world.write(leader, log, 7, None)).await.unwrap();
        for _ in 0..3 {
            world.store(leader, log).await;
            world.compact(leader, log).await.unwrap();
        }
        assert!(world.watermarks(leader, log).compacted.purged_to >= tombstone.end());
    }
}

case! {
    /// Kafka 3.9 to 4.2.
    async fn replica_that_is_away_while_a_marker_is_compacted_away_ends_the_transaction_too(world) {
        let (log, [leader, away, _]) = world.replicated_log(&COMPACTED).await;
        let mut aborted = Transaction::acquire(&world, "id", millis(60_000)).await;
        aborted.write(log).await.unwrap();
        world.stop(away).await;
        let mut committed = aborted.end(false).await.unwrap();
        committed.write(log).await.unwrap();
        committed.end(true).await.unwrap();
        for _ in 0..3 {
            world.store(leader, log).await;
            world.compact(leader, log).await.unwrap();
        }
        let start = read_from(Position::Start, 0, Isolation::Uncommitted);
        let left = world.fetch(leader, log, start, 1 << 20).await.unwrap().entries;
        assert!(left.iter().filter(|it| it.head.stamp.marker.is_some()).count() < 2);
        assert_eq!(world.watermarks(leader, log).compacted.purged_to, Offset(0));
    }
}

case! {
    async fn follower_takes_no_late_message_from_before_a_compaction_or_for_another_end(world) {
        use crate::cluster::{Push, PushBody, PushPart, SourceVersion};
        let (log, [leader, follower, _]) = world.replicated_log(&COMPACTED).await;
        world.store(leader, log).await;
        world.compact(leader, log).await.unwrap();
        let end = world.store(leader, log).await.end();
        let look = |it: &mut tidelog_storage::partition::Partition| (it.log().unwrap().base(), it.cleanings());
        let (base, cleanings) = world.replica(leader, log).unwrap().with_partition(look);
        let epoch = world.watermarks(leader, log).epoch;
        let incarnation = world.agreed.get().nodes[&world.node(leader)].incarnation;
        let is_taken = |cleanings, checked_end| {
            let version = SourceVersion { epoch, incarnation, cleanings };
            let body = PushBody::Entries { entries: Vec::new(), high_watermark: end, base, version, checked_end };
            let push = Push(vec![PushPart { log, epoch, body }]);
            world.broker(follower).unwrap().cluster().unwrap().take_push(push)[0].is_some()
        };
        assert!(is_taken(cleanings, Some(end)));
        assert!(!is_taken(0, None) && !is_taken(cleanings, Some(Offset(0))));
    }
}

case! {
    async fn copy_of_an_async_topic_has_synced_what_it_missed_before_it_is_in_sync_again(world) {
        let (log, [leader, away, _]) = world.replicated_log(&[("durability", "async")]).await;
        world.stop(away).await;
        let missed = world.store(leader, log).await;
        world.sleep(2000..2001).await;
        world.start(away);
        world.until("it is in sync", || world.is_in_sync(away, log)).await;
        assert_eq!(world.watermarks(away, log).durable, missed.end());
    }
}

case! {
    /// Iggy 4007.
    async fn replica_that_is_made_late_never_outranks_the_others(world) {
        world.settle().await;
        world.stop(2).await;
        let log = world.create_topic(1, None, &[]).await;
        let stored = world.store(0, log).await;
        let [leader, ..] = world.roles(log);
        world.all_machines().for_each(|machine| world.hold_pushes(machine, true));
        world.start(2);
        world.until("the late node serves", || world.access(2).is_some()).await;
        world.kill(leader);
        let next = world.next_leader(log, leader).await;
        assert_ne!(next, 2);
        world.hold_pushes(next, false);
        assert_eq!(world.store(2, log).await.base_offset, stored.end());
    }
}

case! {
    async fn copy_that_is_made_afresh_begins_inside_a_trimmed_batch_and_knows_its_producers(world) {
        let (log, [leader, wiped, other]) = world.replicated_log(&[]).await;
        let retried = world.new_producer().await.batches(&world, log, None, 1);
        let first = world.send(leader, &retried, None).await.unwrap();
        let cut = world.new_batch(log, Producer::NONE, None, vec![(0, None); 2]);
        let start = world.send(leader, &[cut], None).await.unwrap().base_offset + 1;
        world.trim(log, start).await.unwrap();
        world.install(wiped);
        world.settle().await;
        world.stop(other).await;
        world.stop(leader).await;
        world.start(other);
        assert_eq!(world.next_leader(log, leader).await, wiped);
        assert_eq!(world.watermarks(wiped, log).start, start);
        let again = world.send_until_stored(&retried, None).await.unwrap().unwrap();
        assert_eq!(again.base_offset, first.base_offset);
    }
}

case! {
    async fn copy_that_is_made_afresh_ends_a_transaction_whose_records_have_expired(world) {
        let (log, [leader, wiped, other]) = world.replicated_log(&[("retention.ms", "2000")]).await;
        let mut txn = Transaction::acquire(&world, "id", millis(60_000)).await;
        txn.write(log).await.unwrap();
        let end = world.watermarks(leader, log).written;
        world.until("they expire", || world.watermarks(leader, log).start == end).await;
        world.sleep(1000..1001).await;
        world.install(wiped);
        world.until("the copy is in sync", || world.is_in_sync(wiped, log)).await;
        world.stop(other).await;
        world.stop(leader).await;
        assert_eq!(world.next_leader(log, leader).await, wiped);
        world.heal();
        txn.end(true).await.unwrap();
        world.settle().await;
        assert_eq!(world.watermarks(other, log).written, end + 1);
    }
}

case! {
    async fn node_that_does_not_know_of_its_new_copy_is_not_in_sync(world) {
        let log = world.create_topic(1, Some(2), &[]).await;
        world.settle().await;
        let added = world.all_machines().find(|it| !world.holders(log).contains(it)).unwrap();
        let controller = world.controller.get().unwrap();
        // The controller learns everything at once, so another node has to be that.
        while world.controller.get().is_none_or(|it| it == added) {
            world.isolate(controller);
            world.sleep(1000..1001).await;
            world.reconnect(controller);
        }
        world.settle().await;
        world.held_metadata.borrow_mut().insert(added);
        let grow = Alteration { replicas: Some(3), ..Alteration::default() };
        world.retry("altering", || world.alter(log, grow.clone())).await.unwrap();
        world.sleep(500..501).await;
        assert!(world.holders(log).contains(&added) && !world.is_in_sync(added, log));
    }
}

case! {
    async fn copy_with_records_that_an_async_topic_has_lost_rejoins_once_the_topic_is_sync(world) {
        let (log, _) = world.replicated_log(&[("durability", "async")]).await;
        let durability = |value| Alteration { set: owned(&[("durability", value)]), ..Alteration::default() };
        // A power cut spares an unsynced record now and then.
        for _ in 0..50 {
            let [leader, other, away] = world.roles(log);
            let stored = world.store(leader, log).await;
            world.until("it is told", || world.watermarks(away, log).high_watermark == stored.end()).await;
            world.stop(away).await;
            for machine in [leader, other] {
                world.cut_power(machine);
                world.start(machine);
            }
            let is_lost = world.store(leader, log).await.base_offset < stored.end();
            if is_lost {
                return world.retry("altering", || world.alter(log, durability("sync"))).await.unwrap();
            }
            world.start(away);
            world.settle().await;
        }
        panic!("no power cut has lost a record");
    }
}

case! {
    async fn copy_that_is_made_afresh_takes_no_sequence_from_a_producers_earlier_epoch(world) {
        let (log, [leader, wiped, other]) = world.replicated_log(&[]).await;
        let mut txn = loop {
            let txn = Transaction::acquire(&world, "id", millis(60_000)).await;
            // Only Kafka's protocol gives each transaction its own epoch.
            if txn.producer.txn_ref.number.is_none() {
                break txn;
            }
        };
        txn.write(log).await.unwrap();
        let start = world.watermarks(leader, log).written;
        txn.write(log).await.unwrap();
        let mut next = txn.end(true).await.unwrap();
        world.trim(log, start).await.unwrap();
        world.install(wiped);
        world.settle().await;
        world.stop(other).await;
        world.stop(leader).await;
        world.start(other);
        assert_eq!(world.next_leader(log, leader).await, wiped);
        next.write(log).await.unwrap();
        next.end(true).await.unwrap();
    }
}
