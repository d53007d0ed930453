//! Where every topic's partitions are, with counts and lists that each change keeps up to date.
//!
//! The maps are persistent: a clone shares all that a later change leaves alone. So applying a command
//! costs time for the partitions that it changes, and none for the rest.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use tidelog_storage::log::LogId;
use uuid::Uuid;

use crate::metadata::TopicSpec;
use crate::node::NodeId;
use crate::partition::PartitionState;

type Topics = OrdMap<Uuid, Arc<TopicLayout>>;

/// It dereferences to the topics, by id. Only those are stored, and the rest is counted again on loading.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Topics", into = "Topics")]
pub struct Layouts {
    topics: Topics,
    loads: BTreeMap<NodeId, Load>,
    /// Each node's copies, by partition number and then by topic. Any run of them is thus a fair sample of
    /// the topics.
    hosted: BTreeMap<NodeId, OrdSet<(u32, Uuid)>>,
    moving: OrdSet<LogId>,
    displaced: OrdSet<LogId>,
    under_replicated: OrdSet<LogId>,
    leaderless: OrdSet<LogId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicLayout {
    pub spec: TopicSpec,
    pub partitions: OrdMap<u32, Arc<PartitionState>>,
}

/// What one node has of the topics' partitions. The coordinators' logs do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub replicas: usize,
    pub leaders: usize,
    /// How many copies it will have once the present moves have ended.
    pub planned: usize,
    /// Of how many partitions it will then be the preferred leader.
    pub preferred: usize,
    /// How many of its copies have yet to catch up for the first time.
    pub incoming: usize,
}

impl Deref for Layouts {
    type Target = Topics;

    fn deref(&self) -> &Topics {
        &self.topics
    }
}

impl From<Topics> for Layouts {
    fn from(topics: Topics) -> Layouts {
        let mut layouts = Layouts::default();
        for (log, state) in topics.values().flat_map(|topic| topic.logs()) {
            layouts.note(log, None, Some(state));
        }
        Layouts { topics, ..layouts }
    }
}

impl From<Layouts> for Topics {
    fn from(layouts: Layouts) -> Topics {
        layouts.topics
    }
}

impl TopicLayout {
    pub fn logs(&self) -> impl Iterator<Item = (LogId, &PartitionState)> {
        let topic = self.spec.id;
        self.partitions.iter().map(move |(&partition, it)| (LogId { topic, partition }, &**it))
    }
}

impl Layouts {
    pub fn load(&self, node: NodeId) -> Load {
        self.loads.get(&node).copied().unwrap_or_default()
    }

    /// The logs of which `node` has a copy, as they are now. That includes the coordinators' logs.
    pub fn hosted_by(&self, node: NodeId) -> impl Iterator<Item = LogId> + use<> {
        let hosted = self.hosted.get(&node).cloned().unwrap_or_default();
        hosted.into_iter().map(|(partition, topic)| LogId { topic, partition })
    }

    /// The logs whose copies are being moved.
    pub fn moving(&self) -> impl ExactSizeIterator<Item = LogId> {
        self.moving.iter().copied()
    }

    /// The partitions whose preferred leader is in sync, and does not lead.
    pub fn displaced(&self) -> impl Iterator<Item = LogId> {
        self.displaced.iter().copied()
    }

    pub fn under_replicated(&self) -> impl ExactSizeIterator<Item = LogId> {
        self.under_replicated.iter().copied()
    }

    pub fn leaderless(&self) -> impl ExactSizeIterator<Item = LogId> {
        self.leaderless.iter().copied()
    }

    /// The logs that are new or have changed since `earlier`.
    pub fn changed_since(&self, earlier: &Layouts) -> Vec<LogId> {
        let mut changed = Vec::new();
        for (id, topic) in &self.topics {
            let old = earlier.get(id);
            if old.is_none_or(|old| !Arc::ptr_eq(old, topic)) {
                let old = old.filter(|old| old.spec == topic.spec);
                let version_of = |log: &LogId| Some(old?.partitions.get(&log.partition)?.version);
                let differing =
                    topic.logs().filter(|(log, it)| version_of(log) != Some(it.version));
                changed.extend(differing.map(|(log, _)| log));
            }
        }
        changed
    }

    /// Adds a topic without any partition, or replaces its spec.
    pub(crate) fn set_spec(&mut self, spec: TopicSpec) {
        let partitions = self.get(&spec.id).map(|old| old.partitions.clone()).unwrap_or_default();
        self.topics.insert(spec.id, Arc::new(TopicLayout { spec, partitions }));
    }

    pub(crate) fn set_partition(&mut self, log: LogId, state: PartitionState) {
        let (topic, state) = (self.topics.get_mut(&log.topic), Arc::new(state));
        let partitions = &mut Arc::make_mut(topic.expect("a partition has a topic")).partitions;
        let old = partitions.insert(log.partition, state.clone());
        self.note(log, old.as_deref(), Some(&state));
    }

    pub(crate) fn remove_topic(&mut self, id: Uuid) {
        if let Some(topic) = self.topics.remove(&id) {
            topic.logs().for_each(|(log, state)| self.note(log, Some(state), None));
        }
    }

    /// Brings the counts and the lists from a partition's `old` state to its `new` one.
    fn note(&mut self, log: LogId, old: Option<&PartitionState>, new: Option<&PartitionState>) {
        old.into_iter().for_each(|old| self.count(log, old, |count| *count -= 1));
        new.into_iter().for_each(|new| self.count(log, new, |count| *count += 1));

        let key = (log.partition, log.topic);
        let [before, after] = [old, new].map(|it| it.map_or(&[][..], |it| &it.replicas));
        for node in after.iter().filter(|node| !before.contains(node)) {
            self.hosted.entry(*node).or_default().insert(key);
        }
        for node in before.iter().filter(|node| !after.contains(node)) {
            let hosted = self.hosted.get_mut(node).expect("it had a copy");
            hosted.remove(&key);
            if hosted.is_empty() {
                self.hosted.remove(node);
                self.loads.remove(node);
            }
        }

        let update = |list: &mut OrdSet<LogId>, belongs: &dyn Fn(&PartitionState) -> bool| {
            match (old.is_some_and(belongs), new.is_some_and(belongs)) {
                (false, true) => list.insert(log),
                (true, false) => list.remove(&log),
                _ => None,
            };
        };
        update(&mut self.moving, &|it| it.moving.is_some());
        update(&mut self.under_replicated, &PartitionState::is_under_replicated);
        update(&mut self.leaderless, &|it| it.leader.is_none());
        update(&mut self.displaced, &|it| !log.is_internal() && it.is_displaced());
    }

    /// Calls `change` with each count that `state` adds one to.
    fn count(&mut self, log: LogId, state: &PartitionState, change: fn(&mut usize)) {
        for node in &state.replicas {
            let load = self.loads.entry(*node).or_default();
            let counts = [
                (&mut load.replicas, true),
                (&mut load.leaders, state.leader == Some(*node)),
                (&mut load.planned, state.destination().contains(node)),
                (&mut load.preferred, state.preferred_leader() == *node),
                (&mut load.incoming, state.new.contains(node)),
            ];
            for (count, applies) in counts {
                if applies && !log.is_internal() {
                    change(count);
                }
            }
        }
    }
}
