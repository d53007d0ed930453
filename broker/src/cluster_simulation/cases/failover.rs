//! Elections, and what has to survive them.

use tidelog_coordinator::transaction::{TransactionRef, TxnProtocol};
use tidelog_storage::partition::TransactionRequest;

use super::*;
use crate::transactions::routing::Request;

case! {
    /// KIP-101.
    async fn follower_that_restarts_with_a_stale_high_watermark_loses_nothing_when_elected(world) {
        let (log, [leader, follower, lagging]) = world.replicated_log(&[]).await;
        world.kill(lagging);
        let stored = world.store(leader, log).await;
        assert!(world.watermarks(follower, log).high_watermark < stored.end());
        world.cut_power(leader);
        world.cut_power(follower);
        world.start(follower);
        world.start(lagging);
        assert_eq!(world.next_leader(log, leader).await, follower);
        assert_eq!(world.store(follower, log).await.base_offset, stored.end());
    }
}

case! {
    /// KIP-279.
    async fn logs_end_up_equal_after_two_quick_changes_of_leader(world) {
        let (log, [first, ..]) = world.replicated_log(&[]).await;
        let shared = world.store(first, log).await;
        drop(world.write_alone(first, log).await);
        world.kill(first);
        let second = world.next_leader(log, first).await;
        drop(world.write_alone(second, log).await);
        world.kill(second);
        world.start(first);
        let third = world.next_leader(log, second).await;
        assert_eq!(world.store(third, log).await.base_offset, shared.end());
    }
}

case! {
    /// KIP-320.
    async fn reader_of_a_tail_that_an_election_loses_is_pulled_back(world) {
        let (log, _) = world.replicated_log(&[("durability", "async")]).await;
        // A power cut spares an unsynced record now and then.
        for _ in 0..50 {
            let [leader, ..] = world.roles(log);
            let stored = world.store(leader, log).await;
            let from = read_from(Position::Offset(stored.base_offset), 0, Isolation::Committed);
            let read = world.fetch(leader, log, from, 1 << 20).await.unwrap();
            world.all_machines().for_each(|machine| world.cut_power(machine));
            world.all_machines().for_each(|machine| world.start(machine));
            world.settle().await;
            let [leader, ..] = world.roles(log);
            let replacement = world.store(leader, log).await;
            if replacement.base_offset < read.next {
                let from = read_from(Position::Offset(read.next), read.epoch, Isolation::Committed);
                let again = world.fetch(leader, log, from, 1 << 20).await.unwrap();
                return assert_eq!((again.from, again.next), (replacement.base_offset, replacement.end()));
            }
        }
        panic!("no power cut has lost a record");
    }
}

case! {
    /// KIP-966.
    async fn last_in_sync_replica_that_loses_its_tail_does_not_lead(world) {
        let (log, [leader, first, second]) = world.replicated_log(&[("durability", "async")]).await;
        world.stop(first).await;
        world.set_stalled(leader, true);
        let stored = world.store(leader, log).await;
        world.stop(second).await;
        world.cut_power(leader);
        world.start(leader);
        world.start(first);
        world.until("both serve", || world.access(leader).and(world.access(first)).is_some()).await;
        assert_eq!(world.leader(log), None);
        world.set_stalled(leader, false);
        world.start(second);
        assert_eq!(world.store(first, log).await.base_offset, stored.end());
    }
}

case! {
    /// KAFKA-8733.
    async fn leader_with_a_slow_disk_steps_down_and_evicts_nobody(world) {
        let (log, [leader, first, second]) = world.replicated_log(&[]).await;
        world.set_stalled(leader, true);
        let answer = world.write(leader, log, 0, Some(10)).await;
        assert_eq!(answer.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
        assert!(world.is_in_sync(first, log) && world.is_in_sync(second, log));
        let next = world.next_leader(log, leader).await;
        world.store(next, log).await;
    }
}

case! {
    /// The probe of the disk finds nothing wrong, so the leader has to notice by itself.
    async fn leader_with_one_stuck_sync_steps_down(world) {
        let (log, [leader, ..]) = world.replicated_log(&[]).await;
        world.delay_next_sync(leader, millis(15_000));
        let answer = world.write(leader, log, 0, Some(10)).await;
        assert_eq!(answer.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
        let next = world.next_leader(log, leader).await;
        world.store(next, log).await;
    }
}

case! {
    /// KIP-207.
    async fn latest_offset_is_refused_after_an_election_until_it_is_no_lower(world) {
        let (log, [leader, ..]) = world.replicated_log(&[]).await;
        let stored = world.store(leader, log).await;
        world.all_machines().for_each(|machine| world.hold_pushes(machine, true));
        world.kill(leader);
        let next = world.next_leader(log, leader).await;
        assert!(world.watermarks(next, log).high_watermark < stored.end());
        let end = read_from(Position::End, 0, Isolation::Uncommitted);
        assert_eq!(world.fetch(next, log, end, 0).await.unwrap_err().missing(), Some(Missing::Leadership));
        assert_eq!(world.latest_offset(next, log).await.unwrap_err().missing(), Some(Missing::Leadership));
        world.hold_pushes(next, false);
        assert_eq!(world.retry("asking", || world.latest_offset(next, log)).await, Ok(stored.end()));
    }
}

case! {
    async fn new_leader_whose_sync_fails_shows_no_lower_offset_either(world) {
        let (log, [leader, ..]) = world.replicated_log(&[]).await;
        world.store(leader, log).await;
        world.all_machines().for_each(|machine| world.hold_pushes(machine, true));
        world.kill(leader);
        let next = world.next_leader(log, leader).await;
        let (replica, broker) = (world.replica(next, log).unwrap(), world.broker(next).unwrap());
        world.set_stalled(next, true);
        let (writer, end) = (world.clone(), replica.watermarks().written);
        let _answer = world.spawn_in(OUTSIDE, async move { writer.write(next, log, 0, Some(10)).await });
        world.until("it has written the record", || replica.watermarks().written > end).await;
        world.disk(next).inject(0, tidelog_storage::disk::sim::Fault::Fail(std::io::ErrorKind::Other));
        replica.sync().unwrap_err();
        let refusal = broker.partitions.topic_of(log).unwrap().check_established(log.partition);
        assert_eq!(refusal.unwrap_err().missing(), Some(Missing::Leadership));
    }
}

case! {
    async fn coordinator_that_knows_of_its_successor_sends_no_request(world) {
        let (log, _) = world.replicated_log(&[]).await;
        let [replaced, ..] = world.roles(LogId::TRANSACTIONS);
        let coordinator_epoch = world.watermarks(replaced, LogId::TRANSACTIONS).epoch;
        world.stop(replaced).await;
        world.start(replaced);
        world.settle().await;
        let leader_epoch = world.partition(log).unwrap().epoch;
        let request = TransactionRequest { coordinator_epoch, leader_epoch, producer_id: 1, number: 1 };
        let answer = world.broker(replaced).unwrap().transactions.participants.send(log, Request::Fence(request));
        assert_eq!(answer.await.unwrap_err().missing(), Some(Missing::Leadership));
    }
}

case! {
    /// KAFKA-20634.
    async fn commit_of_a_deposed_coordinator_fails_though_its_log_is_refilled_past_it(world) {
        let (log, _) = world.replicated_log(&[]).await;
        let [deposed, ..] = world.roles(LogId::BOOKMARKS);
        world.hold_pushes(deposed, true);
        let commit = world.new_commit("group", log, None);
        let waiting = world.call(deposed, move |access| async move { commit.store(&access, None).await }).await.unwrap();
        let end = world.watermarks(deposed, LogId::BOOKMARKS).written;
        world.isolate(deposed);
        let next = world.next_leader(LogId::BOOKMARKS, deposed).await;
        while world.watermarks(next, LogId::BOOKMARKS).written <= end {
            let commit = world.new_commit("group", log, None);
            world.retry("committing", || world.commit_bookmark(next, commit, None)).await.unwrap();
        }
        world.heal();
        world.settle().await;
        assert_eq!(waiting.committed().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    }
}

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
    /// KAFKA-13574.
    async fn leader_that_is_deposed_after_appending_says_that_the_outcome_is_unknown(world) {
        let (log, [leader, ..]) = world.replicated_log(&[]).await;
        let answer = world.write_alone(leader, log).await;
        world.isolate(leader);
        world.next_leader(log, leader).await;
        world.reconnect(leader);
        assert_eq!(answer.await.unwrap().unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    }
}

case! {
    async fn node_that_is_cut_off_acknowledges_nothing_and_then_refuses_at_once(world) {
        let (log, [leader, ..]) = world.replicated_log(&[("durability", "async")]).await;
        world.isolate(leader);
        assert_eq!(world.write(leader, log, 0, Some(10)).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
        let asked_at = world.now();
        assert_eq!(world.write(leader, log, 0, Some(10)).await.unwrap_err().missing(), Some(Missing::Replicas));
        assert!(world.now() < asked_at + millis(10));
    }
}

case! {
    /// Jepsen's analysis of Redpanda.
    async fn idempotent_retry_across_pauses_and_kills_is_stored_once(world) {
        let (log, [first, ..]) = world.replicated_log(&[]).await;
        let batches = world.new_producer().await.batches(&world, log, None, 5);
        let stored = world.send(first, &batches, None).await.unwrap().base_offset;
        world.set_paused(first, true);
        let second = world.next_leader(log, first).await;
        assert_eq!(world.send(second, &batches, None).await.unwrap().base_offset, stored);
        world.kill(second);
        world.set_paused(first, false);
        assert_eq!(world.send_until_stored(&batches, None).await.unwrap().unwrap().base_offset, stored);
    }
}

case! {
    /// Jepsen's analysis of Redpanda.
    async fn replaced_entries_and_open_transactions_are_never_read_across_an_election(world) {
        let (log, [leader, ..]) = world.replicated_log(&[]).await;
        let mut open = Transaction::acquire(&world, "id", millis(60_000)).await;
        open.write(log).await.unwrap();
        let committed = world.store(leader, log).await.end();
        drop(world.write_alone(leader, log).await);
        let start = |isolation| read_from(Position::Offset(Offset(0)), 0, isolation);
        assert_eq!(world.fetch(leader, log, start(Isolation::Uncommitted), 1 << 20).await.unwrap().next, committed);
        world.kill(leader);
        let next = world.next_leader(log, leader).await;
        assert_eq!(world.fetch(next, log, start(Isolation::Committed), 1 << 20).await.unwrap().next, Offset(0));
        assert_eq!(world.store(next, log).await.base_offset, committed);
        open.end(false).await.unwrap();
    }
}

case! {
    /// Redpanda 6018.
    async fn transaction_is_whole_when_its_coordinator_and_its_partition_both_fail_over(world) {
        let (first, _) = world.replicated_log(&[]).await;
        let (second, _) = world.replicated_log(&[]).await;
        let mut txn = Transaction::acquire(&world, "id", millis(60_000)).await;
        for commits in [true, false] {
            txn.write(first).await.unwrap();
            txn.commit_bookmark(first).await.unwrap();
            for log in [LogId::TRANSACTIONS, first, LogId::BOOKMARKS] {
                let [leader, ..] = world.roles(log);
                world.cut_power(leader);
                txn.write(second).await.unwrap();
                world.start(leader);
                let is_back = || world.access(leader).is_some() && world.agreed.get().logs().all(|(log, _)| world.is_in_sync(leader, log));
                world.until("it is back", is_back).await;
            }
            // The coordinator dies with the decision in its log, and the markers still to be written.
            let [coordinator, ..] = world.roles(LogId::TRANSACTIONS);
            let end = world.watermarks(coordinator, LogId::TRANSACTIONS).written;
            world.spawn(|world| async move {
                while world.watermarks(coordinator, LogId::TRANSACTIONS).high_watermark <= end {
                    world.sleep(1..2).await;
                }
                world.kill(coordinator);
                world.start(coordinator);
            });
            txn = txn.end(commits).await.unwrap();
            world.settle().await;
        }
        let attempt = || world.stored_bookmark(world.supposed_leader(LogId::BOOKMARKS), "id");
        assert_eq!(world.retry("reading", attempt).await, Ok(Some(0)));
    }
}

case! {
    async fn transaction_on_an_async_topic_survives_a_power_cut_of_its_followers(world) {
        let (log, [leader, first, second]) = world.replicated_log(&[("durability", "async")]).await;
        let mut txn = Transaction::acquire(&world, "id", millis(60_000)).await;
        txn.write(log).await.unwrap();
        txn.end(true).await.unwrap();
        let end = world.watermarks(leader, log).written;
        assert_eq!([first, second].map(|it| world.watermarks(it, log).durable), [end; 2]);
        world.stop(leader).await;
        for follower in [first, second] {
            world.cut_power(follower);
            world.start(follower);
        }
        assert_eq!(world.store(first, log).await.base_offset, end);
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
    async fn longest_log_brings_back_no_write_of_a_transaction_that_has_been_aborted(world) {
        // The coordinator has to go on while this leader's pushes are held.
        let (log, old) = loop {
            let (log, [leader, ..]) = world.replicated_log(&[("durability", "async")]).await;
            if world.leader(LogId::TRANSACTIONS) != Some(leader) {
                break (log, leader);
            }
        };
        world.store(old, log).await;
        let mut txn = Transaction::acquire(&world, "id", millis(60_000)).await;
        let end = world.watermarks(old, log).written;
        world.hold_pushes(old, true);
        tokio::select! {
            biased;
            _ = txn.write(log) => panic!("no follower has the write"),
            () = world.until("it is synced", || world.watermarks(old, log).durable > end) => {}
        }
        world.kill(old);
        world.next_leader(log, old).await;
        world.sleep(100..101).await;
        world.hold_pushes(old, false);
        txn.end(false).await.unwrap();
        world.sleep(2000..2001).await;

        world.all_machines().for_each(|machine| world.cut_power(machine));
        world.start(old);
        world.all_machines().filter(|it| *it != old).for_each(|machine| world.start(machine));
        assert_eq!(world.store(old, log).await.base_offset, end);
    }
}

case! {
    /// Jepsen's analysis of NATS 2.12.
    async fn power_cut_on_every_node_loses_nothing(world) {
        let (log, [leader, ..]) = world.replicated_log(&[]).await;
        let stored = world.store(leader, log).await;
        world.all_machines().for_each(|machine| world.cut_power(machine));
        world.all_machines().for_each(|machine| world.start(machine));
        assert_eq!(world.store(leader, log).await.base_offset, stored.end());
    }
}

case! {
    /// Jepsen's analysis of NATS 2.12.
    async fn power_cut_on_one_node_between_pauses_of_the_others_loses_nothing(world) {
        let (log, [leader, follower, lagging]) = world.replicated_log(&[]).await;
        world.set_paused(lagging, true);
        let stored = world.store(leader, log).await;
        world.cut_power(follower);
        world.set_paused(leader, true);
        world.set_paused(lagging, false);
        world.start(follower);
        assert_eq!(world.next_leader(log, leader).await, follower);
        assert_eq!(world.store(follower, log).await.base_offset, stored.end());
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
    async fn coordinator_that_has_been_replaced_fences_nobody(world) {
        let (log, _) = world.replicated_log(&[]).await;
        let [replaced, ..] = world.roles(LogId::TRANSACTIONS);
        world.isolate(replaced);
        let next = world.next_leader(LogId::TRANSACTIONS, replaced).await;
        let acquire = |access: Access| async move { access.acquire_id("id", millis(60_000), None).await };
        let txn_ref = world.retry("acquiring", || world.call(next, acquire)).await.unwrap().to_ref("id");
        let add = move |access: Access| async move { access.transaction(&txn_ref)?.add_partitions(&[log]).await };
        assert_eq!(world.call(replaced, add).await.unwrap_err().missing(), Some(Missing::Leadership));
    }
}

case! {
    async fn replaced_leader_calls_no_batch_out_of_sequence(world) {
        let (log, [replaced, ..]) = world.replicated_log(&[]).await;
        let batches = world.new_producer().await.batches(&world, log, None, 2);
        world.isolate(replaced);
        let next = world.next_leader(log, replaced).await;
        world.retry("sending", || world.send(next, &batches[..1], None)).await.unwrap();
        let refusal = world.send(replaced, &batches[1..], None).await.unwrap_err();
        assert!(is_passing(&refusal), "{refusal}");
    }
}

case! {
    async fn node_that_has_not_heard_of_a_producer_id_does_not_call_it_unknown(world) {
        let (log, [_, behind, _]) = world.replicated_log(&[]).await;
        world.isolate(behind);
        let batches = world.new_producer().await.batches(&world, log, None, 1);
        let refusal = world.send(behind, &batches, None).await.unwrap_err();
        assert!(is_passing(&refusal), "{refusal}");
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

case! {
    async fn replaced_coordinator_does_not_say_that_a_transaction_never_opened(world) {
        let (log, _) = world.replicated_log(&[]).await;
        let mut txn = Transaction::acquire(&world, "id", millis(60_000)).await;
        let [replaced, ..] = world.roles(LogId::TRANSACTIONS);
        world.isolate(replaced);
        let next = world.next_leader(LogId::TRANSACTIONS, replaced).await;
        let txn_ref = txn.producer.txn_ref.clone();
        let add = |txn_ref: TransactionRef| move |access: Access| async move { access.transaction(&txn_ref)?.add_partitions(&[log]).await };
        world.retry("opening", || world.call(next, add(txn_ref.clone()))).await.unwrap();
        let commit = |access: Access| async move { access.transaction(&txn_ref)?.end(true, TxnProtocol::Native).await };
        let refusal = world.call(replaced, commit).await.unwrap_err();
        assert!(is_passing(&refusal), "{refusal}");
        world.heal();
        txn.write(log).await.unwrap();
        txn.end(true).await.unwrap();
    }
}
