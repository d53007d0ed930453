//! What the leader of one partition knows of its followers, in one leader epoch.
//!
//! The leader decides how far the high watermark may rise, and asks the controller to change the in-sync
//! set. It cannot tell when such a request takes effect. So until the partition's version has changed,
//! it waits for the members of both the old set and the new.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidelog_protocol::Offset;
use tidelog_storage::partition::Watermarks;

use crate::command::InSyncChange;
use crate::metadata::Metadata;
use crate::node::NodeId;
use crate::partition::PartitionState;

/// A replica that takes longer than this to store a record has to leave the in-sync set.
pub const MAX_LAG: Duration = Duration::from_secs(5);
/// How long a leader that is handing over waits for the writes that it has taken to be committed.
const MAX_HANDOVER: Duration = Duration::from_millis(500);

pub struct Leadership {
    leader: NodeId,
    incarnation: u64,
    state: PartitionState,
    /// The in-sync set that the controller has been asked for.
    requested: Option<InSyncChange>,
    /// The other replicas whose nodes are up. One whose disk is in trouble is left alone unless it is needed.
    pub followers: BTreeMap<NodeId, FollowerState>,
    own_lag: Lag,
    /// When the leader first found that it has a successor.
    handing_over_since: Option<Duration>,
}

/// What a follower says of its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub incarnation: u64,
    /// Rises whenever the follower's log is opened again, and so may have become shorter.
    pub generation: u64,
    /// The partition's version that its node acts on.
    pub version: u64,
    pub needs: Needs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Needs {
    /// Its log may have diverged, and it needs to know where this epoch ends in the leader's.
    EndOf { epoch: u64 },
    /// Its log is a prefix of the leader's.
    Entries {
        from: Offset,
        /// How far it has the log as safely as the topic asks for.
        stored: Offset,
        is_empty: bool,
        has_open_transaction: bool,
    },
    /// Its log differs from the leader's in records that it had as committed.
    Reset,
}

#[derive(Default)]
pub struct FollowerState {
    incarnation: u64,
    generation: u64,
    /// How far it has the log, once it has said so.
    stored: Option<Offset>,
    lag: Lag,
    /// Its answer to the last entries that it was sent. Without one, it is asked again.
    pub progress: Option<Progress>,
    /// The high watermark and the start that it was last sent.
    pub told: (Offset, Offset),
    /// Whether it is to be sent a message even if there are no entries for it.
    pub is_due: bool,
    /// The leader's count of cleanings when the follower was last known to have missed no deletion.
    pub checked_at: Option<u64>,
    /// While it is catching up, how many offsets it is still to gain on the leader under the throttle.
    pub backlog: Option<u64>,
}

/// Times how long a replica takes to reach the end that the leader's log once had.
#[derive(Default)]
struct Lag(Option<(Offset, Duration)>);

impl Lag {
    fn measure(&mut self, stored: Option<Offset>, written: Offset, now: Duration) -> Duration {
        self.0.take_if(|(goal, _)| stored >= Some(*goal));
        if stored >= Some(written) {
            return Duration::ZERO;
        }
        now.saturating_sub(self.0.get_or_insert((written, now)).1)
    }
}

impl Leadership {
    pub fn new(leader: NodeId, state: &PartitionState, metadata: &Metadata) -> Leadership {
        let mut leadership = Leadership {
            leader,
            incarnation: metadata.nodes[&leader].incarnation,
            state: state.clone(),
            requested: None,
            followers: BTreeMap::new(),
            own_lag: Lag::default(),
            handing_over_since: None,
        };
        leadership.update(state, metadata);
        leadership
    }

    pub fn state(&self) -> &PartitionState {
        &self.state
    }

    /// Takes in what the controller has decided since.
    pub fn update(&mut self, state: &PartitionState, metadata: &Metadata) {
        assert_eq!(state.epoch, self.state.epoch, "a leadership lasts for one epoch");
        self.requested.take_if(|requested| requested.version != state.version);
        let mut known = std::mem::take(&mut self.followers);
        let is_sent_to = |id: &&NodeId| {
            let is_needed = state.in_sync.contains(id) || !state.has_enough_in_sync();
            metadata.is_up(**id) && (metadata.nodes[id].trouble.is_none() || is_needed)
        };
        for id in state.replicas.iter().filter(|id| **id != self.leader).filter(is_sent_to) {
            let incarnation = metadata.nodes[id].incarnation;
            // A follower that has restarted or has left the set may have less than it last said.
            let has_left = self.state.in_sync.contains(id) && !state.in_sync.contains(id);
            let known = known.remove(id).filter(|it| it.incarnation == incarnation && !has_left);
            self.followers
                .insert(*id, known.unwrap_or(FollowerState { incarnation, ..Default::default() }));
        }
        self.handing_over_since.take_if(|_| state.successor.is_none());
        self.state = state.clone();
    }

    /// Whether the high watermark waits for this follower.
    pub fn waits_for(&self, id: NodeId) -> bool {
        self.state.in_sync.contains(&id)
            || self.requested.as_ref().is_some_and(|it| it.members.contains_key(&id))
    }

    /// How far the followers let the high watermark rise.
    pub fn replicated_end(&self) -> Offset {
        if !self.state.has_enough_in_sync() {
            return Offset(0);
        }
        let awaited =
            self.state.replicas.iter().filter(|id| **id != self.leader && self.waits_for(**id));
        let stored = |id| self.followers.get(id).and_then(|it| it.stored).unwrap_or_default();
        awaited.map(stored).min().unwrap_or(Offset(u64::MAX))
    }

    /// Whether enough replicas are in sync, and each has matched the log up to `epoch_start`.
    pub fn is_confirmed(&self, epoch_start: Offset) -> bool {
        let has_matched =
            |id| self.followers.get(id).is_some_and(|it| it.stored >= Some(epoch_start));
        self.state.has_enough_in_sync()
            && self.state.in_sync.iter().all(|id| *id == self.leader || has_matched(id))
    }

    /// Takes in what a follower has said in this epoch, and asks for it to be added to the in-sync set if
    /// it has caught up. The high watermark must not move between `marks` and the next call of
    /// [`Leadership::replicated_end`].
    pub fn hear(&mut self, id: NodeId, progress: Progress, marks: &Watermarks) {
        let Some(follower) = self.followers.get_mut(&id) else { return };
        if progress.incarnation != follower.incarnation || progress.generation < follower.generation
        {
            return;
        }
        if progress.generation > follower.generation {
            (follower.generation, follower.stored, follower.backlog) =
                (progress.generation, None, None);
        }
        // The end of a log that has not been compared with the leader's says nothing of its records.
        let Needs::Entries { from, stored, .. } = progress.needs else { return };
        if from > marks.written {
            return;
        }
        follower.stored = follower.stored.max(Some(stored));
        // A new leader's high watermark may be lower than its predecessor's, but not its epoch's start.
        let has_caught_up = stored >= marks.high_watermark.max(marks.epoch_start);
        // A node that is behind with the metadata may yet act on an older decision, and delete its copy.
        let is_informed = progress.version >= self.state.version;
        if has_caught_up
            && is_informed
            && !self.state.in_sync.contains(&id)
            && !self.state.offline.contains(&id)
        {
            self.request(|member| member == id, |_| false);
        }
    }

    /// Asks for the followers that are too slow to be taken out of the in-sync set. Returns true if it is
    /// the leader that is too slow, and another replica could take over.
    pub fn check_lag(&mut self, own_stored: Offset, written: Offset, now: Duration) -> bool {
        let own_lag = self.own_lag.measure(Some(own_stored), written, now);
        let lags = self
            .followers
            .iter_mut()
            .map(|(id, it)| (*id, it.lag.measure(it.stored, written, now)));
        let late = Vec::from_iter(lags.filter(|(_, lag)| *lag > MAX_LAG).map(|(id, _)| id));
        // A leader whose disk is stuck cannot send either, and must not blame its followers for that.
        if own_lag <= MAX_LAG / 2 && late.iter().any(|id| self.state.in_sync.contains(id)) {
            self.request(|_| false, |member| late.contains(&member));
        }
        own_lag > MAX_LAG && self.state.in_sync.len() > 1
    }

    /// Whether the successor may take over now, because no client waits for a commit any longer.
    pub fn may_hand_over(&mut self, marks: &Watermarks, now: Duration) -> bool {
        self.state.successor.is_some()
            && (marks.high_watermark == marks.written
                || now >= *self.handing_over_since.get_or_insert(now) + MAX_HANDOVER)
    }

    /// There is one request at a time, so that the leader always knows whom it has to wait for.
    fn request(&mut self, is_added: impl Fn(NodeId) -> bool, is_removed: impl Fn(NodeId) -> bool) {
        if self.requested.is_some() {
            return;
        }
        let is_member =
            |id: NodeId| (self.state.in_sync.contains(&id) || is_added(id)) && !is_removed(id);
        let mut members = BTreeMap::from([(self.leader, self.incarnation)]);
        for (id, follower) in self.followers.iter_mut().filter(|(id, _)| is_member(**id)) {
            members.insert(*id, follower.incarnation);
            // The time that it has taken to catch up does not count against it.
            if is_added(*id) {
                follower.lag = Lag::default();
            }
        }
        self.requested = Some(InSyncChange { version: self.state.version, members });
    }

    /// The change that the controller is to be asked for, until the partition's version changes.
    pub fn requested(&self) -> Option<&InSyncChange> {
        self.requested.as_ref()
    }

    /// Whether this follower has yet to be sent something, or to be heard from.
    pub fn is_behind(&self, id: NodeId, marks: &Watermarks) -> bool {
        let follower = &self.followers[&id];
        follower.stored != Some(marks.written)
            || follower.told != (marks.high_watermark, marks.start)
            || !self.state.in_sync.contains(&id)
    }
}
