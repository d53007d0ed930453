//! Elections, and the records that have to survive them.

use super::*;
use crate::cluster::Command;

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
    async fn leader_takes_writes_again_after_the_briefest_lapse_of_its_lease(world) {
        // The controller renews its own lease, so another node has to lead.
        let (log, leader) = loop {
            let (log, [leader, ..]) = world.replicated_log(&[]).await;
            if world.controller.get() != Some(leader) {
                break (log, leader);
            }
        };
        let cluster = world.broker(leader).unwrap().cluster().unwrap().clone();
        // Only some of these lapses fall between two of the node's own looks at its lease.
        for _ in 0..10 {
            world.held_metadata.borrow_mut().insert(leader);
            world.agree(Command::Move(Vec::new()));
            while cluster.check_in_touch().is_ok() {
                world.sleep(1..2).await;
            }
            // This has the partition reviewed, whatever its answer is.
            let _ = world.write(leader, log, 0, Some(10)).await;
            world.held_metadata.borrow_mut().clear();
            world.sleep(1000..1500).await;
            world.write(leader, log, 0, Some(10)).await.unwrap();
        }
    }
}
