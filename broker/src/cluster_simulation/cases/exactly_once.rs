//! Idempotent producers, transactions and their coordinators, across changes of leader.

use tidelog_coordinator::transaction::{TransactionRef, TxnProtocol};
use tidelog_storage::partition::TransactionRequest;

use super::*;
use crate::transactions::routing::Request;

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
