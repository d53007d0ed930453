//! What has to be true once the faults have stopped: every log takes writes, and all its copies are equal.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use tidelog_protocol::{Isolation, Offset};
use tidelog_replication::{INTERNAL_LOGS, PartitionState};
use tidelog_storage::folder::Replica;
use tidelog_storage::log::{Entry, LogId};

use super::model::Records;
use super::world::{PATIENCE, World};

impl World {
    pub async fn final_checks(self: &Rc<Self>) {
        self.heal();
        // An operator's request may still be on its way.
        self.spawn(|world| async move {
            loop {
                world.all_machines().for_each(|machine| world.restore_node(machine));
                world.sleep(400..500).await;
            }
        });
        self.settle().await;
        self.scrub_damaged_machine();
        self.settle().await;
        let mut producer = self.new_producer().await;
        for log in self.logs() {
            let serials = producer.batches(self, log, None, 1);
            self.send_until_stored(&serials, None).await.expect("11: every partition takes writes");
        }
        self.settle().await;

        // Everything is read first, since one record or bookmark can show that a transaction has committed.
        let groups = Vec::from_iter(self.model.borrow().bookmarks.keys().cloned());
        let mut bookmarks = Vec::new();
        for group in &groups {
            let attempt = || self.stored_bookmark(self.supposed_leader(LogId::BOOKMARKS), group);
            let found =
                self.retry("reading a bookmark", attempt).await.expect("anyone may read it");
            self.model.borrow_mut().check_bookmark(group, found, false);
            bookmarks.push((group, found));
        }
        self.settle().await;
        let mut copies = Vec::new();
        for log in self.logs() {
            self.model.borrow_mut().forget_unsynced(log);
            for machine in self.holders(log) {
                let ((offsets, entries), mut found) =
                    (self.read_copy(machine, log), Records::new());
                for entry in &entries {
                    found.extend(self.model.borrow_mut().read(log, entry, Isolation::Committed));
                }
                copies.push((format!("the copy of {log} on m{machine}"), log, offsets, found));
            }
        }
        for (name, log, offsets, found) in copies {
            self.model.borrow_mut().check_copy(&name, log, offsets, &found);
        }
        for (group, found) in bookmarks {
            self.model.borrow_mut().check_bookmark(group, found, true);
        }
        INTERNAL_LOGS.into_iter().for_each(|log| self.check_coordinator_log(log));
        self.check_topics();
        // A background task removes a deleted topic's key indexes.
        self.until_clear(PATIENCE, || {
            self.file_of_deleted_topic().or_else(|| self.leftover_segment())
        })
        .await;
    }

    /// Finds the damage that no read has found yet, as the scrub would in time.
    fn scrub_damaged_machine(&self) {
        let broker = self.damaged.get().and_then(|machine| self.broker(machine));
        for replica in broker.map(|it| it.partitions.storage.replicas()).unwrap_or_default() {
            let Ok(snapshot) = replica.snapshot_for(Isolation::Uncommitted) else { continue };
            let mut next = snapshot.view.start;
            while let Ok((end, 1..)) = snapshot.read(|view| view.scrub(next, 1 << 20)) {
                next = end;
            }
        }
    }

    /// Waits until every node serves, and every copy is in sync and has all of its log as committed.
    pub async fn settle(&self) {
        // Moves take longer on the plans that throttle them.
        let patience = if self.plan.move_rate < 1 << 20 { 3 * PATIENCE } else { PATIENCE };
        self.until_clear(patience, || {
            let metadata = self.agreed.get();
            let is_ready = |machine: usize| {
                let is_current =
                    self.broker(machine).and_then(|it| Some(it.cluster()?.metadata().version))
                        == Some(metadata.version);
                let node = self.node(machine);
                is_current
                    && self.access(machine).is_some()
                    && metadata.is_fit(node)
                    && metadata.topics_to_clear(node).is_empty()
            };
            let unsettled = metadata.logs().find_map(|(log, state)| self.why_unsettled(log, state));
            let unsettled =
                unsettled.or(metadata.balancing_since.map(|_| "it is balancing".to_owned()));
            unsettled.or_else(|| {
                self.all_machines()
                    .find(|it| !is_ready(*it))
                    .map(|it| format!("m{it} is not ready"))
            })
        })
        .await;
    }

    fn why_unsettled(&self, log: LogId, state: &PartitionState) -> Option<String> {
        let is_whole =
            !state.is_under_replicated() && state.moving.is_none() && state.successor.is_none();
        let Some(leader) = self.leader(log).filter(|_| is_whole) else {
            return Some(format!("{log} is not whole: {state:?}"));
        };
        let leaders = self.watermarks(leader, log);
        let trimmed = self
            .model
            .borrow()
            .logs
            .get(&log)
            .filter(|it| !it.may_have_lost)
            .map(|it| it.trim_acknowledged);
        self.holders(log).into_iter().find_map(|machine| {
            let marks = self.watermarks(machine, log);
            let is_settled = marks.serving
                && leaders.is_established
                && (marks.epoch, marks.last_stable, marks.written)
                    == (state.epoch, leaders.written, leaders.written)
                && Some(marks.start) >= trimmed;
            (!is_settled).then(|| {
                format!("{log} is {marks:?} on m{machine}, and {leaders:?} on its leader m{leader}")
            })
        })
    }

    /// The machines that keep a copy of `log`.
    pub fn holders(&self, log: LogId) -> Vec<usize> {
        let replicas = self.partition(log).map(|it| it.replicas).unwrap_or_default();
        replicas.into_iter().filter_map(|node| self.machine_of(node)).collect()
    }

    fn read_copy(&self, machine: usize, log: LogId) -> (Range<Offset>, Vec<Entry>) {
        committed_entries(&self.replica(machine, log).expect("it has settled"))
    }

    /// Any copy has to give a coordinator the same state, however far each has been compacted.
    fn check_coordinator_log(&self, log: LogId) {
        let state_on = |machine| {
            let mut state = BTreeMap::new();
            for entry in self.read_copy(machine, log).1.iter().filter(|it| it.head.records() > 0) {
                for record in entry.batch().unpack(usize::MAX).expect("it is whole").iter() {
                    let record = record.expect("it is whole");
                    state.insert(
                        record.key.map(<[u8]>::to_vec),
                        record.value.map(|it| (record.offset, it.to_vec())),
                    );
                }
            }
            state.retain(|_, value| value.is_some());
            state
        };
        let states = Vec::from_iter(self.holders(log).into_iter().map(state_on));
        assert!(
            states.iter().all(|it| *it == states[0]),
            "8: the copies of {log} differ: {states:?}"
        );
    }

    fn check_topics(&self) {
        let metadata = self.agreed.get();
        for (id, topic) in &self.model.borrow().topics {
            let (name, exists) = (&topic.name, metadata.topics.contains_key(id));
            assert!(
                if exists { !topic.is_deleted } else { topic.may_be_deleted },
                "1: {name} exists: {exists}"
            );
            for machine in self.all_machines() {
                let is_served =
                    self.access(machine).is_some_and(|it| it.topic_by_id(*id).is_some());
                assert_eq!(is_served, exists, "1: m{machine} is wrong about {name}");
            }
        }
    }

    /// A segment of a copy that has moved away, or of a damaged one that has been made again.
    fn leftover_segment(&self) -> Option<String> {
        self.all_machines().find_map(|machine| {
            let moved =
                self.logs().into_iter().filter(|log| !self.holders(*log).contains(&machine));
            let mut files =
                Vec::from_iter(moved.flat_map(|log| self.disk(machine).files(&format!("{log}/"))));
            files.retain(|file| file.extension().is_some_and(|it| it == "log"));
            let file = files.pop().or_else(|| self.disk(machine).files(".old").pop())?;
            Some(format!("m{machine} keeps {file:?}"))
        })
    }

    fn file_of_deleted_topic(&self) -> Option<String> {
        let (metadata, model) = (self.agreed.get(), self.model.borrow());
        let mut deleted = model.topics.keys().filter(|id| !metadata.topics.contains_key(*id));
        deleted.find_map(|id| {
            self.all_machines().find_map(|machine| {
                let file = self.disk(machine).files(&id.to_string()).pop()?;
                Some(format!("m{machine} keeps {file:?} of a deleted topic"))
            })
        })
    }
}

/// The offsets that a copy holds, and the entries that a committed read finds there.
pub fn committed_entries(replica: &Replica) -> (Range<Offset>, Vec<Entry>) {
    let snapshot = replica.snapshot().expect("it has settled");
    let (offsets, mut visible) = (snapshot.view.start..snapshot.view.end, Vec::new());
    let mut next = offsets.start;
    loop {
        let entries = snapshot.view.read(next, u64::MAX).expect("9: no copy is left damaged");
        let Some(end) = entries.last().map(|it| it.head.batch.end_offset()) else {
            return (offsets, visible);
        };
        let aborts =
            snapshot.view.aborts_among(&entries, next..end).expect("9: no copy is left damaged");
        visible.extend(aborts.visible(&entries).cloned());
        next = end;
    }
}
