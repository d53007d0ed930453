//! Keeping this node's replicas in the roles that the controller has given them.
//!
//! Every node has a replica of every log. One that the controller has not placed here is an empty follower
//! to which nobody sends anything.
//!
//! A replica is *reviewed* shortly after anything about it has changed, and again until nothing is left to
//! do. A review works out from the present state what the controller has to be told, so a request that is
//! lost is simply made again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidelog_protocol::{Error, Missing, Offset};
use tidelog_replication::{
    Command, Leadership, LogEnd, Metadata, Needs, PartitionState, ReplicaChange,
};
use tidelog_storage::folder::{Assignment, Interest, Replica};
use tidelog_storage::log::LogId;
use tidelog_storage::partition::{Partition, Role, Watermarks};

use super::Cluster;
use super::cleanup::Cleanup;
use super::messages::SourceVersion;

const REVIEW_PAUSE: Duration = Duration::from_millis(50);

pub struct LocalReplica {
    pub replica: Arc<Replica>,
    pub state: Mutex<ReplicaState>,
}

pub struct ReplicaState {
    /// The generation of the log that the controller knows of. In any other, the log has been recovered
    /// from a failure, and may have lost what was not synced.
    pub generation: u64,
    pub leadership: Option<Leadership>,
    /// Whether its folder may still hold the segments of a damaged copy.
    pub may_have_old_segments: bool,
    /// The latest in which it has been sent entries as a follower.
    pub source_version: SourceVersion,
}

impl ReplicaState {
    pub fn has_failed(&self, marks: &Watermarks) -> bool {
        !marks.serving || marks.generation != self.generation
    }
}

/// How far a replica has the log as safely as its topic asks for.
pub fn stored_end(partition: &Partition) -> Offset {
    let marks = partition.watermarks();
    if partition.settings().sync { marks.durable } else { marks.written }
}

/// Tells a leader's partition how far its followers have got.
pub fn pass_on(leadership: &Leadership, partition: &mut Partition) {
    let epoch = leadership.state().epoch;
    // This fails if the replica no longer leads, which its next review deals with.
    if partition.role() == Role::Leader
        && partition.set_replicated_end(epoch, leadership.replicated_end()).is_ok()
    {
        let marks = partition.watermarks();
        // The last leader may have answered a trim and failed before this replica heard of it.
        if let Some(trim) = leadership.state().trim.filter(|_| !marks.is_established) {
            // A replica that cannot be trimmed has failed, which the next review deals with.
            let _ = partition.trim_at_once(trim.start, trim.epoch);
        }
        if marks.high_watermark >= marks.epoch_start && leadership.is_confirmed(marks.epoch_start) {
            partition.establish();
        }
    }
}

impl Cluster {
    pub(super) fn local(&self, log: LogId) -> Option<Arc<LocalReplica>> {
        self.replicas.read().get(&log).cloned()
    }

    /// Gives new roles to the replicas that `metadata` has changed.
    pub(super) fn assign_roles(&self, metadata: &Arc<Metadata>) {
        let mut assigned = self.assigned.lock();
        let old = std::mem::replace(&mut *assigned, metadata.clone());
        if old.topics.keys().any(|id| !metadata.topics.contains_key(id)) {
            self.replicas.write().retain(|log, _| metadata.topics.contains_key(&log.topic));
        }
        let mut changed = BTreeSet::from_iter(metadata.topics.changed_since(&old.topics));
        if !Arc::ptr_eq(&old.nodes, &metadata.nodes) {
            changed.extend(metadata.topics.hosted_by(self.id));
        }
        for &log in &changed {
            self.replicas.write().entry(log).or_insert_with(|| {
                let replica = self.storage.replica(log).expect("every log of the metadata is open");
                let state = ReplicaState {
                    generation: replica.watermarks().generation,
                    leadership: None,
                    may_have_old_segments: true,
                    source_version: SourceVersion::default(),
                };
                Arc::new(LocalReplica { replica, state: Mutex::new(state) })
            });
        }
        self.begin_epochs(metadata, &changed);
        for log in changed {
            let local = self.local(log).expect("it has just been added");
            self.warn_of_unclean_election(&local.replica, &old, metadata);
            self.take_role(&local, metadata);
            self.unsettled.add(log);
        }
    }

    fn warn_of_unclean_election(&self, replica: &Replica, old: &Metadata, new: &Metadata) {
        let was_incomplete = |it: &PartitionState| it.leader.is_none() && !it.is_complete(self.id);
        if old.partition(replica.id).is_some_and(was_incomplete)
            && new.partition(replica.id).is_some_and(|it| it.leader == Some(self.id))
        {
            tracing::warn!(
                "this node now leads {}, although it may lack acknowledged records",
                replica.name
            );
        }
    }

    /// Moves those of `logs` that are behind to their present leader epochs, with one checkpoint.
    fn begin_epochs(&self, metadata: &Metadata, logs: &BTreeSet<LogId>) -> bool {
        let locals = Vec::from_iter(logs.iter().filter_map(|log| self.local(*log)));
        let assignments = Vec::from_iter(locals.iter().filter_map(|local| {
            let (state, marks) =
                (metadata.partition(local.replica.id)?, local.replica.watermarks());
            if !marks.serving || marks.epoch >= state.epoch {
                return None;
            }
            // The controller may have elected this replica without knowing of its failure.
            let leads = state.leader == Some(self.id) && !local.state.lock().has_failed(&marks);
            let role = if leads { Role::Leader } else { Role::Follower };
            Some(Assignment { replica: &local.replica, epoch: state.epoch, role })
        }));
        let assign = || {
            self.storage
                .assign(&assignments)
                .inspect_err(|error| tracing::error!(%error, "replicas cannot take their roles"))
        };
        !assignments.is_empty() && assign().is_ok()
    }

    /// Sets up what a replica needs in its role, which [`Cluster::begin_epochs`] has given it.
    fn take_role(&self, LocalReplica { replica, state }: &LocalReplica, metadata: &Metadata) {
        let Some(partition) = metadata.partition(replica.id) else { return };
        let (mut state, marks) = (state.lock(), replica.watermarks());
        replica.is_in_sync.store(partition.in_sync.contains(&self.id), Relaxed);
        let leads = marks.serving && !marks.follows && marks.epoch == partition.epoch;
        state.leadership.take_if(|it| !leads || it.state().epoch != partition.epoch);

        let links = self.links.read().clone();
        let mut watchers = vec![(Interest::Anything, self.unsettled.clone())];
        if !leads {
            let leader = partition.leader.and_then(|leader| links.get(&leader));
            let reports = leader.filter(|_| metadata.topics[&replica.id.topic].spec.is_sync);
            watchers.extend(reports.map(|link| (Interest::Durable, link.to_report.clone())));
            return replica.set_watchers(watchers);
        }
        let leadership =
            state.leadership.get_or_insert_with(|| Leadership::new(self.id, partition, metadata));
        leadership.update(partition, metadata);
        let pushes =
            Vec::from_iter(leadership.followers.keys().map(|id| links[id].outbox.in_sync.clone()));
        watchers.extend(pushes.iter().map(|logs| (Interest::Written, logs.clone())));
        replica.set_watchers(watchers);
        replica.with_partition_in_background(|it| {
            it.set_shortage(self.shortage(replica, partition));
            it.set_handing_over(partition.successor.is_some());
            pass_on(leadership, it);
        });
        pushes.iter().for_each(|logs| logs.add(replica.id));
    }

    /// Why a leader must refuse writes, if it must.
    fn shortage(&self, replica: &Replica, state: &PartitionState) -> Option<Error> {
        if state.has_enough_in_sync() {
            return self.check_in_touch().err();
        }
        let missing =
            super::list_nodes(state.replicas.iter().filter(|id| !state.in_sync.contains(id)));
        Some(Missing::Replicas.because(format!(
            "{} takes no writes: it needs {} copies in sync (min.insync.replicas) and has {}, without {missing}",
            replica.name, state.min_in_sync, state.in_sync.len()
        )))
    }

    pub(super) async fn review_replicas(self: Arc<Self>) {
        loop {
            self.unsettled.wait().await;
            let changes = self.review_all(self.unsettled.take());
            if !changes.is_empty() {
                let (node, incarnation) = (self.id, self.incarnation);
                changes.iter().for_each(|(log, _)| self.unsettled.add(*log));
                // The replicas are reviewed again whatever comes of this, and a shortage must not wait for it.
                let proposed =
                    self.consensus.propose(Command::ChangeReplicas { node, incarnation, changes });
                self.within(Duration::from_secs(1), proposed).await;
            }
            self.sleep(REVIEW_PAUSE).await;
        }
    }

    fn review_all(&self, logs: BTreeSet<LogId>) -> Vec<(LogId, ReplicaChange)> {
        let metadata = self.assigned.lock();
        let has_new_epochs = self.begin_epochs(&metadata, &logs);
        let mut cleanup = Cleanup::default();
        let review = |log| {
            let local = self.local(log)?;
            if has_new_epochs {
                self.take_role(&local, &metadata);
            }
            Some((log, self.review(&local, &metadata, &mut cleanup)?))
        };
        logs.into_iter().filter_map(review).collect()
    }

    fn review(
        &self,
        LocalReplica { replica, state }: &LocalReplica,
        metadata: &Metadata,
        cleanup: &mut Cleanup,
    ) -> Option<ReplicaChange> {
        let (partition, mut state) = (metadata.partition(replica.id)?, state.lock());
        let (is_damaged, needs_recovery) = match replica.watermarks().serving {
            true => (false, false),
            false => {
                replica.with_partition_in_background(|it| (it.is_damaged(), it.needs_recovery()))
            }
        };
        // A recovery that finds damage changes no watermark, so nothing else would lead to a review.
        if needs_recovery {
            self.unsettled.add(replica.id);
        }
        self.clean_up(replica, &mut state, metadata, is_damaged, cleanup);
        let marks = replica.watermarks();
        if !partition.replicas.contains(&self.id) {
            state.generation = marks.generation;
            return None;
        }
        // No leader tells this replica of a trim while its disk is full, and it is the one that needs the room.
        if metadata.is_full(self.id) && !partition.in_sync.contains(&self.id) {
            replica.with_partition_in_background(|it| apply_trim(partition, it));
        }
        let may_have_lost = state.has_failed(&marks) && partition.may_be_unsynced(self.id);
        if partition.offline.contains(&self.id)
            && !(may_have_lost && partition.is_complete(self.id))
        {
            // A replica that does not serve is reviewed again when it has been recovered.
            if marks.serving && (marks.epoch != partition.epoch || marks.durable < marks.written) {
                self.unsettled.add(replica.id);
            } else if marks.serving {
                state.generation = marks.generation;
                return Some(ReplicaChange::Online);
            } else if is_damaged && partition.could_give_up_on(self.id) {
                return Some(ReplicaChange::Damaged { version: partition.version });
            }
            return None;
        }
        let has_wrong_role =
            marks.epoch != partition.epoch || marks.follows == (partition.leader == Some(self.id));
        if state.has_failed(&marks) || has_wrong_role {
            return Some(ReplicaChange::Offline { may_have_lost });
        }
        if partition.wants_end_of(self.id) {
            let end = end_for_election(replica, partition.can_do_without(self.id))?;
            return Some(ReplicaChange::End { epoch: partition.epoch, end });
        }
        self.review_leader(replica, state.leadership.as_mut()?)
    }

    fn review_leader(
        &self,
        replica: &Replica,
        leadership: &mut Leadership,
    ) -> Option<ReplicaChange> {
        let shortage = self.shortage(replica, leadership.state());
        // A lapse of the lease can be too short for anything else to notice that it has ended.
        if shortage.is_some() && leadership.state().has_enough_in_sync() {
            self.unsettled.add(replica.id);
        }
        let (marks, stored) = replica.with_partition_in_background(|partition| {
            partition.set_shortage(shortage);
            pass_on(leadership, partition);
            let marks = partition.watermarks();
            partition.hold_cleaning(is_being_copied(leadership, &marks));
            apply_trim(leadership.state(), partition);
            (marks, stored_end(partition))
        });
        let is_too_slow = leadership.check_lag(stored, marks.written, self.running_time());

        let behind = leadership.followers.keys().filter(|id| leadership.is_behind(**id, &marks));
        let behind = Vec::from_iter(behind.copied());
        if !behind.is_empty() || stored < marks.written {
            self.unsettled.add(replica.id);
        }
        for id in behind {
            leadership.followers.get_mut(&id)?.is_due = true;
            self.links.read().get(&id)?.outbox.in_sync.add(replica.id);
        }
        if is_too_slow {
            tracing::warn!(
                "giving up the lead of {}, because this node's disk is too slow",
                replica.name
            );
            return Some(ReplicaChange::Offline { may_have_lost: false });
        }
        if leadership.may_hand_over(&marks, self.running_time()) {
            return Some(ReplicaChange::HandOver { epoch: marks.epoch });
        }
        leadership.requested().cloned().map(ReplicaChange::InSync)
    }

    /// Whether every copy on this node has caught up since it started, as far as its partition has a leader.
    /// Until then, stopping another node could leave too few in sync.
    pub fn has_caught_up(&self) -> bool {
        let metadata = self.metadata();
        let is_behind = |log| {
            metadata.partition(log).is_some_and(|it| {
                it.leader.is_some() && it.is_under_replicated() && !it.in_sync.contains(&self.id)
            })
        };
        if !self.has_caught_up.load(Relaxed) && !metadata.topics.hosted_by(self.id).any(is_behind) {
            self.has_caught_up.store(true, Relaxed);
        }
        self.has_caught_up.load(Relaxed)
    }
}

/// The end with which a replica competes to be the longest log.
///
/// One that `was_left_behind` may have writes of a transaction that has since been aborted without them, and
/// so with no marker. It gives way, since the others have synced every committed transaction.
fn end_for_election(replica: &Replica, was_left_behind: bool) -> Option<LogEnd> {
    replica.with_partition_in_background(|partition| {
        let log = partition.log().ok()?;
        if was_left_behind && log.producers().unstable_transactions().next().is_some() {
            return Some(LogEnd { last_entry_epoch: 0, offset: Offset(0) });
        }
        Some(LogEnd { last_entry_epoch: log.last_entry_epoch(), offset: log.written_end() })
    })
}

fn apply_trim(state: &PartitionState, partition: &mut Partition) {
    if let Some(trim) = state.trim.filter(|trim| partition.watermarks().start < trim.start) {
        // A replica that cannot be trimmed has failed, which the next review deals with.
        let _ = partition.trim(trim.start, trim.epoch);
    }
}

/// Whether a follower is copying the compacted part of the log. Another cleaning would make it start again.
fn is_being_copied(leadership: &Leadership, marks: &Watermarks) -> bool {
    let compacted_to = marks.compacted.cleaned_to.max(marks.compacted.purged_to);
    let mut needs = leadership.followers.values().filter_map(|it| Some(it.progress?.needs));
    needs.any(|needs| matches!(needs, Needs::Entries { from, .. } if from < compacted_to))
}
