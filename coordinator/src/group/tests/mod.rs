//! The coordinator by itself, with a map for its log and a clock that the test moves.

mod assignor;
mod classic;
mod consumer;
mod large;
mod membership;
mod migration;
mod model;
mod simulation;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidelog_config::{LimitSettings, Settings};
use tidelog_protocol::{ErrorKind, Offset, Result, Timestamp};
use tidelog_storage::log::LogId;
use uuid::Uuid;

use super::*;
use crate::state::{Changes, Replay};

const GROUP: &str = "g";

#[derive(Default)]
struct Coordinator {
    groups: ReplayedGroups,
    sessions: BTreeMap<String, Sessions>,
    /// Each key's last record, which is all that compaction leaves.
    stored: BTreeMap<Vec<u8>, Vec<u8>>,
    end: u64,
    /// By name: the id and the number of partitions.
    topics: BTreeMap<String, (Uuid, u32)>,
    topics_version: u64,
    limits: Option<LimitSettings>,
    initial_rebalance_delay: Duration,
    now: Duration,
    /// The members whom the last step woke.
    woken: Vec<String>,
    /// Set to leave out the checks after each step that go through every member.
    is_unchecked: bool,
}

impl Coordinator {
    fn with_topics(topics: &[(&str, u32)]) -> Coordinator {
        let mut coordinator = Coordinator::default();
        topics.iter().for_each(|(name, partitions)| coordinator.grow(name, *partitions));
        coordinator
    }

    /// Adds partitions to a topic, which is made if it does not exist.
    fn grow(&mut self, name: &str, partitions: u32) {
        self.topics_version += 1;
        let new = (Uuid::from_u128(self.topics_version.into()), 0);
        self.topics.entry(name.into()).or_insert(new).1 += partitions;
    }

    fn delete_topic(&mut self, name: &str) {
        self.topics_version += 1;
        self.topics.remove(name);
    }

    fn logs(&self, topic: &str) -> Vec<LogId> {
        let Some(&(topic, size)) = self.topics.get(topic) else { return Vec::new() };
        (0..size).map(|partition| LogId { topic, partition }).collect()
    }

    fn step<T>(&mut self, decide: impl FnOnce(&Group, &mut Step) -> Result<T>) -> Result<T> {
        self.step_in(GROUP, decide)
    }

    fn step_in<T>(
        &mut self,
        name: &str,
        decide: impl FnOnce(&Group, &mut Step) -> Result<T>,
    ) -> Result<T> {
        let topics = self.topics.iter().map(|(name, (id, size))| (name.clone(), *id, *size));
        let topics = TopicList::new(self.topics_version, topics);
        let mut step = Step {
            now: self.now,
            time_of_day: Timestamp(self.now.as_millis() as i64),
            initial_rebalance_delay: self.initial_rebalance_delay,
            topics: &topics.guarded_by(|_, topic| topic != "secret"),
            limits: self.limits.get_or_insert_with(|| Settings::default().limits),
            group_count: self.groups.0.values().filter(|group| group.exists()).count(),
            sessions: self.sessions.entry(name.to_owned()).or_default(),
            output: StepOutput { changes: Changes::at(Offset(self.end)), ..StepOutput::default() },
        };
        let value = decide(self.groups.0.get(name).unwrap_or(&Group::new(name)), &mut step)?;
        self.woken = step.output.woken;
        let Some(batch) = step.output.changes.into_batch() else { return Ok(value) };
        for record in batch.unpack(usize::MAX).unwrap().iter().map(Result::unwrap) {
            let key = record.key.unwrap();
            self.groups.apply(key, record.value).unwrap();
            match record.value {
                Some(value) => self.stored.insert(key.into(), value.into()),
                None => self.stored.remove(key),
            };
            self.end += 1;
        }
        if !self.is_unchecked {
            self.assert_exclusive();
        }
        Ok(value)
    }

    /// Rebuilds the groups from what compaction leaves, which must give the same state and indexes.
    fn restart(&mut self) {
        let before = std::mem::take(&mut self.groups);
        self.sessions.clear();
        self.stored.iter().for_each(|(key, value)| self.groups.apply(key, Some(value)).unwrap());
        assert_eq!(self.groups.0, before.0);
    }

    fn join(&mut self, id: &str, metadata: MemberMetadata) -> Result<()> {
        self.step(|group, step| group.join(id, metadata, step))
    }

    fn heartbeat(&mut self, id: &str, version: u64, finishing: &[LogId]) -> Result<()> {
        let heartbeat = Heartbeat { version, is_finishing: &|log| finishing.contains(&log) };
        self.step(|group, step| group.heartbeat(id, heartbeat, step))
    }

    fn leave(&mut self, id: &str, keep_place: bool) {
        let left = self.step(|group, step| {
            group.leave(id, keep_place, step);
            Ok(())
        });
        left.unwrap();
    }

    fn tick_after(&mut self, ms: u64) {
        self.now += Duration::from_millis(ms);
        let ticked = self.step(|group, step| {
            group.tick(step);
            Ok(())
        });
        ticked.unwrap();
    }

    fn commit_as(&mut self, committer: Committer, log: LogId) -> Result<()> {
        let bookmarks = Bookmarks::from([(log, Bookmark::default())]);
        self.step(|group, step| group.commit(None, committer, &bookmarks, step))
    }

    fn commit(&mut self, id: &str, log: LogId, lease: u64) -> Result<()> {
        self.commit_as(Committer::Member { id, leases: &[(log, lease)].into() }, log)
    }

    fn group(&self) -> &Group {
        static EMPTY: std::sync::LazyLock<Group> = std::sync::LazyLock::new(|| Group::new(GROUP));
        self.groups.0.get(GROUP).unwrap_or(&EMPTY)
    }

    fn members(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.group().members.iter()
    }

    fn member(&self, id: &str) -> &Member {
        &self.group().members[id]
    }

    fn assert_exclusive(&self) {
        let (mut leased, mut targeted) = (BTreeSet::new(), BTreeSet::new());
        for (_, member) in self.members() {
            assert!(member.leases.keys().all(|log| leased.insert(log)), "two leases on one");
            assert!(member.target.iter().all(|log| targeted.insert(log)), "two targets have one");
        }
        let Group { members, classic, .. } = self.group();
        let has_both_records = classic.members.keys().all(|id| members.contains_key(id));
        assert!(members.is_empty() || has_both_records, "a classic member was left behind");
    }
}

#[track_caller]
fn kind<T>(result: Result<T>) -> ErrorKind {
    result.map(drop).unwrap_err().kind()
}

/// A member with a session timeout of 1 s and a release timeout of 5 s. A name with a `*` in it is
/// a pattern.
fn reader_of(names: &[&str]) -> MemberMetadata {
    let (patterns, topics) = names.iter().map(|it| it.to_string()).partition(|it| it.contains('*'));
    MemberMetadata {
        subscription: Subscription { topics, patterns, ..Subscription::default() },
        session_timeout_ms: 1000,
        release_timeout_ms: 5000,
        ..MemberMetadata::default()
    }
}

/// What a member may have, and what it has.
type Holding = (BTreeSet<LogId>, BTreeSet<LogId>);

#[track_caller]
fn assert_complete_and_balanced(shares: &[Holding]) {
    let wanted: BTreeSet<_> = shares.iter().flat_map(|(wants, _)| wants).collect();
    let mut given: Vec<_> = shares.iter().flat_map(|(_, has)| has).collect();
    given.sort();
    assert_eq!(given, Vec::from_iter(wanted), "not each partition once");
    for (wants, has) in shares {
        assert!(has.is_subset(wants), "a member has what it does not subscribe to");
        for (_, more) in shares.iter().filter(|(_, more)| more.len() >= has.len() + 2) {
            assert!(more.is_disjoint(wants), "one with {} could take from {more:?}", has.len());
        }
    }
}
