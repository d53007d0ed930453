//! Damaged files, and disks that are full, failing or slow.

use tidelog_storage::disk::sim::{self, PLENTY};
use tidelog_storage::folder::DiskTrouble;

use super::*;

impl World {
    /// Damages the machine's copy of `log`, and has a read find that.
    async fn damage_and_find(&self, machine: usize, log: LogId) {
        let is_in_segments = || {
            let marks = self.watermarks(machine, log);
            marks.synced.min(marks.high_watermark) == marks.written
        };
        self.until("the records are in their segment", is_in_segments).await;
        self.damage(machine, log);
        let replica = self.replica(machine, log).unwrap();
        let read = replica.snapshot().unwrap().read(|view| view.read(view.start, u64::MAX));
        assert_eq!(read.unwrap_err().kind(), ErrorKind::Corrupt);
    }

    fn trouble(&self, machine: usize) -> Option<DiskTrouble> {
        self.agreed.get().nodes[&self.node(machine)].trouble
    }

    fn has_old_segments(&self, machine: usize) -> bool {
        !self.disk(machine).files(".old").is_empty()
    }
}

case! {
    /// Jepsen's analysis of NATS 2.12.
    async fn damaged_copy_stops_leading_and_is_mended(world) {
        let (log, [damaged, ..]) = world.replicated_log(&[]).await;
        let stored = world.store(damaged, log).await;
        world.all_machines().for_each(|machine| world.hold_pushes(machine, true));
        world.damage_and_find(damaged, log).await;
        let next = world.next_leader(log, damaged).await;
        world.until("it has begun to mend", || world.has_old_segments(damaged)).await;
        world.kill(damaged);
        world.start(damaged);
        world.sleep(2000..2001).await;
        assert!(world.has_old_segments(damaged) && !world.is_in_sync(damaged, log));
        world.hold_pushes(next, false);
        assert_eq!(world.store(damaged, log).await.base_offset, stored.end());
    }
}

case! {
    /// Protocol-Aware Recovery for Consensus-Based Storage, FAST 2018.
    async fn damaged_copy_and_a_lagging_one_wait_for_the_third(world) {
        let (log, [damaged, third, lagging]) = world.replicated_log(&[]).await;
        world.stop(lagging).await;
        let stored = world.store(damaged, log).await;
        world.hold_pushes(damaged, true);
        world.start(lagging);
        world.until("the lagging node serves", || world.access(lagging).is_some()).await;
        world.kill(third);
        world.until("the third is known to be down", || !world.is_in_sync(third, log)).await;
        world.damage_and_find(damaged, log).await;
        world.hold_pushes(damaged, false);
        world.sleep(10_000..10_001).await;
        assert_eq!(world.leader(log), None);
        assert!(!world.has_old_segments(damaged));
        world.start(third);
        assert_eq!(world.store(lagging, log).await.base_offset, stored.end());
    }
}

case! {
    async fn damaged_copy_is_mended_while_too_few_are_in_sync_and_then_counts(world) {
        let (log, [leader, damaged, down]) = world.replicated_log(&[]).await;
        world.store(leader, log).await;
        world.kill(down);
        let stored = world.store(leader, log).await;
        world.damage_and_find(damaged, log).await;
        world.until("it is out of the set", || !world.is_in_sync(damaged, log)).await;
        assert_eq!(world.store(leader, log).await.base_offset, stored.end());
    }
}

case! {
    async fn mending_that_fails_at_any_step_is_tried_again(world) {
        for step in 0..16 {
            let (log, [leader, damaged, _]) = world.replicated_log(&[]).await;
            world.store(leader, log).await;
            world.damage_and_find(damaged, log).await;
            world.until("it is out of the set", || !world.is_in_sync(damaged, log)).await;
            world.disk(damaged).inject(step, sim::Fault::Fail(std::io::ErrorKind::Other));
            world.until("it is mended", || world.is_in_sync(damaged, log)).await;
        }
    }
}

case! {
    async fn copy_that_is_being_mended_never_leads(world) {
        let (log, [leader, damaged, lagging]) = world.replicated_log(&[]).await;
        world.stop(lagging).await;
        let stored = world.store(leader, log).await;
        world.until("it is told", || world.watermarks(damaged, log).high_watermark == stored.end()).await;
        world.hold_pushes(leader, true);
        world.damage_and_find(damaged, log).await;
        world.until("it is empty", || world.has_old_segments(damaged) && world.watermarks(damaged, log).serving).await;
        world.start(lagging);
        world.kill(leader);
        world.sleep(5000..5001).await;
        assert_eq!(world.leader(log), None);
    }
}

case! {
    async fn leader_whose_disk_is_full_refers_its_writes_to_another_and_returns_once_there_is_room(world) {
        let (log, [full, ..]) = world.replicated_log(&[]).await;
        world.disk(full).set_free_bytes(0);
        world.write(full, log, 0, Some(20_000)).await.map(drop).unwrap_or_else(|it| assert_ne!(it.kind(), ErrorKind::DiskFull));
        world.until("the cluster knows", || world.trouble(full) == Some(DiskTrouble::Full)).await;
        assert!(world.agreed.get().logs().all(|(log, _)| !world.is_in_sync(full, log)));
        world.store(world.next_leader(log, full).await, log).await;
        world.disk(full).set_free_bytes(PLENTY);
        world.until("it leads again", || world.leader(log) == Some(full)).await;
    }
}

case! {
    async fn follower_whose_disk_is_full_applies_a_trim_although_it_is_sent_nothing(world) {
        let (log, [leader, full, _]) = world.replicated_log(&[]).await;
        let stored = world.store(leader, log).await;
        world.until("it is told", || world.watermarks(full, log).high_watermark == stored.end()).await;
        world.disk(full).set_free_bytes(0);
        world.until("it is out of the set", || !world.is_in_sync(full, log)).await;
        world.retry("trimming", || world.trim(log, stored.end())).await.unwrap();
        world.sleep(1000..1001).await;
        // The checkpoint needs room, which a real node has in its reserve. No push may tell it of the trim.
        world.hold_pushes(leader, true);
        world.disk(full).set_free_bytes(PLENTY);
        world.until("it has trimmed", || world.watermarks(full, log).start == stored.end()).await;
        world.hold_pushes(leader, false);
    }
}

case! {
    async fn follower_whose_disk_is_slow_leaves_every_in_sync_set_until_it_is_quick_again(world) {
        let (log, [leader, slow, _]) = world.replicated_log(&[]).await;
        let (idle, _) = world.replicated_log(&[]).await;
        world.set_stalled(slow, true);
        world.store(leader, log).await;
        assert_eq!(world.trouble(slow), Some(DiskTrouble::Slow));
        world.sleep(10_000..10_001).await;
        assert!(!world.is_in_sync(slow, log) && !world.is_in_sync(slow, idle));
    }
}

case! {
    async fn node_whose_disk_keeps_failing_leaves_every_in_sync_set(world) {
        let (log, [leader, failing, _]) = world.replicated_log(&[]).await;
        let (idle, _) = world.replicated_log(&[]).await;
        world.spawn(|world| async move {
            while !world.is_healed.get() {
                world.disk(failing).inject(0, sim::Fault::Fail(std::io::ErrorKind::Other));
                world.sleep(1..2).await;
            }
        });
        while world.trouble(failing) != Some(DiskTrouble::Failing) {
            world.store(leader, log).await;
            world.sleep(100..200).await;
        }
        assert!(!world.is_in_sync(failing, idle));
    }
}

case! {
    async fn copies_stay_in_sync_when_every_disk_is_full(world) {
        let (log, [leader, ..]) = world.replicated_log(&[]).await;
        let stored = world.store(leader, log).await;
        world.all_machines().for_each(|machine| world.disk(machine).set_free_bytes(0));
        world.until("the cluster knows", || world.all_machines().all(|it| world.trouble(it).is_some())).await;
        let start = read_from(Position::Start, 0, Isolation::Committed);
        let read = world.retry("reading", || world.fetch(world.any_machine(), log, start, 1 << 20)).await;
        assert_eq!(read.unwrap().next, stored.end());
    }
}
