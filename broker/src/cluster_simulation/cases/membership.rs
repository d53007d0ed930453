//! Nodes that are drained, removed or lost, copies that move, and backups.

use std::cell::Cell;

use tidelog_storage::disk::sim::Fault;

use super::*;

impl World {
    fn spare_for(&self, log: LogId) -> usize {
        self.all_machines().find(|it| !self.holders(log).contains(it)).expect("there are four")
    }

    fn nodes_of<const N: usize>(&self, machines: [usize; N]) -> Vec<NodeId> {
        machines.map(|machine| self.node(machine)).into()
    }

    /// Writes through `machine` for as long as `work` takes. No write is repeated, and none may fail.
    async fn write_throughout(self: &Rc<Self>, machine: usize, log: LogId, work: impl Future) {
        let is_done = Cell::new(false);
        let write = async || {
            while !is_done.get() {
                self.write(machine, log, 0, Some(10)).await.expect("no client sees an error");
            }
        };
        tokio::join!(write(), write(), write(), work.map(|_| is_done.set(true)));
    }
}

case! {
    async fn planned_changes_of_leader_fail_no_write(world) {
        let (log, [first, _, gateway]) = world.replicated_log(&[]).await;
        world.write_throughout(first, log, async {
            world.set_duty(first, Duty::Draining).await.unwrap();
            world.next_leader(log, first).await;
        }).await;
        world.set_duty(first, Duty::Full).await.unwrap();
        let second = world.leader(log).unwrap();
        world.write_throughout(gateway, log, async {
            world.stop(second).await;
            world.next_leader(log, second).await;
        }).await;
    }
}

case! {
    async fn move_adds_its_copy_under_the_throttle_before_it_drops_one(world: roomy) {
        let (log, [leader, first, second]) = world.replicated_log(&[]).await;
        for _ in 0..40 {
            world.write(leader, log, 0, Some(1000)).await.unwrap();
        }
        let (spare, began) = (world.spare_for(log), world.now());
        world.reassign(log, world.nodes_of([spare, first, second])).await.unwrap();
        while world.holders(log).contains(&leader) {
            assert!(world.partition(log).unwrap().in_sync.len() >= 3);
            world.sleep(1..5).await;
        }
        assert!(world.now() - began > millis(4000), "40 KB have been copied at 8 KB a second");
        assert_eq!((world.leader(log), world.partition(log).unwrap().in_sync.len()), (Some(spare), 3));
    }
}

case! {
    async fn move_ends_though_clients_write_faster_than_the_throttle(world: roomy) {
        let (log, [leader, first, second]) = world.replicated_log(&[]).await;
        let spare = world.spare_for(log);
        for _ in 0..10 {
            world.write(leader, log, 0, Some(1000)).await.unwrap();
        }
        world.reassign(log, world.nodes_of([leader, first, spare])).await.unwrap();
        let deadline = world.now() + millis(30_000);
        while world.holders(log).contains(&second) {
            assert!(world.now() < deadline, "11: the new copy never catches up");
            world.write(leader, log, 0, Some(2000)).await.unwrap();
        }
    }
}

case! {
    async fn node_that_stays_dead_has_its_copies_made_again_and_gets_its_share_when_it_returns(world: roomy) {
        let log = world.create_topic(4, None, &[]).await;
        world.settle().await;
        let [dead, ..] = world.roles(log);
        world.store(dead, log).await;
        let copies = || world.agreed.get().topics.hosted_by(world.node(dead)).count();
        let before = copies();
        world.kill(dead);
        world.sleep(15_000..15_001).await;
        assert_eq!(copies(), before);
        world.until("its copies are elsewhere", || copies() == 0).await;
        assert_eq!(world.agreed.get().topics.under_replicated().len(), 0);
        world.start(dead);
        world.until("it has its share", || world.agreed.get().topics.load(world.node(dead)).replicas == 3).await;
    }
}

case! {
    /// NATS 7545.
    async fn node_that_is_removed_amid_a_partition_and_kills_takes_nothing_acknowledged_with_it(world: roomy) {
        let (log, [leaving, lagging, killed]) = world.replicated_log(&[]).await;
        let spare = world.spare_for(log);
        world.hold_pushes(leaving, true);
        world.retry("removing", || world.set_duty(leaving, Duty::Leaving)).await.unwrap();
        world.hold_pushes(leaving, false);
        world.isolate(lagging);
        let mut stored = world.store(spare, log).await;
        for _ in 0..20 {
            stored = world.retry("writing", || world.write(spare, log, 0, Some(1000))).await.unwrap();
        }
        world.kill(killed);
        world.reconnect(lagging);
        world.sleep(1..3000).await;
        world.kill(leaving);
        world.start(killed);
        world.until("it is removed", || world.is_removed(leaving)).await;
        assert_eq!(world.store(spare, log).await.base_offset, stored.end());
    }
}

case! {
    async fn removal_goes_on_under_another_controller(world: roomy) {
        let (log, [leader, leaving, _]) = world.replicated_log(&[]).await;
        for _ in 0..30 {
            world.write(leader, log, 0, Some(1000)).await.unwrap();
        }
        world.set_duty(leaving, Duty::Leaving).await.unwrap();
        world.until("the move has begun", || world.partition(log).unwrap().moving.is_some()).await;
        let controller = world.controller.get().unwrap();
        world.kill(controller);
        world.until("there is another", || world.controller.get().is_some_and(|it| it != controller)).await;
        assert!(!world.is_removed(leaving));
        world.start(controller);
        world.until("it is removed", || world.is_removed(leaving)).await;
    }
}

case! {
    async fn backups_have_each_transaction_whole_while_transactions_go_on(world) {
        let (first, _) = world.replicated_log(&[]).await;
        let (second, _) = world.replicated_log(&[]).await;
        let is_done = Cell::new(false);
        let transact = async {
            let mut txn = Transaction::acquire(&world, "id", millis(60_000)).await;
            while !is_done.get() {
                txn.write(first).await.unwrap();
                txn.write(second).await.unwrap();
                txn = txn.end(world.chance(0.8)).await.unwrap();
            }
        };
        let back_up = async {
            for _ in 0..10 {
                // One node takes its images long after the others.
                let late = world.leader(world.pick(&[first, second])).unwrap();
                world.slow_images.set(Some(late));
                world.check_a_backup().await.unwrap();
                world.sleep(1..300).await;
            }
            is_done.set(true);
        };
        tokio::join!(transact, back_up);
    }
}

case! {
    async fn copy_whose_first_write_has_failed_leaves_no_file_when_it_moves_away(world: roomy) {
        // One of these steps comes after the segment is made, and before it has an entry.
        for step in 0..8 {
            let (log, [leader, first, second]) = world.replicated_log(&[]).await;
            world.disk(leader).inject(step, Fault::Fail(std::io::ErrorKind::Other));
            let _ = world.write(leader, log, 0, Some(10)).await;
            let nodes = world.nodes_of([first, second, world.spare_for(log)]);
            world.retry("moving", || world.reassign(log, nodes.clone())).await.unwrap();
            world.until("it has moved", || !world.holders(log).contains(&leader)).await;
        }
    }
}
