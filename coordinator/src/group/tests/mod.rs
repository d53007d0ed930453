//! The coordinator by itself, with a map for its log and a clock that the test moves.

mod assignor;
mod classic;
mod membership;
mod model;
mod polled;
mod simulation;

use std::time::Duration;

use tidelog_config::{LimitSettings, Settings};

use uuid::Uuid;

use super::*;
use crate::state::Changes;
use tidelog_storage::log::LogId;

const GROUP: &str = "g";

#[derive(Default)]
struct Coordinator {
    groups: Groups,
    sessions: Sessions,
    /// Each key's last record, which is all that compaction leaves.
    stored: BTreeMap<Vec<u8>, Vec<u8>>,
    end: u64,
    /// By name: the id and the number of partitions.
    topics: BTreeMap<String, (Uuid, u32)>,
    topics_version: u64,
    limits: Option<LimitSettings>,
    initial_rebalance_delay: Duration,
    now: Duration,
    /// The members whom the last turn woke.
    woken: Vec<String>,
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

    fn turn<T>(&mut self, step: impl FnOnce(&Groups, &mut Turn) -> Result<T>) -> Result<T> {
        let topics = self.topics.iter().map(|(name, (id, size))| (name.clone(), *id, *size));
        let mut changes = Changes::at(tidelog_protocol::Offset(self.end));
        let mut turn = Turn {
            now: self.now,
            time_of_day: tidelog_protocol::Timestamp(self.now.as_millis() as i64),
            initial_rebalance_delay: self.initial_rebalance_delay,
            topics: &TopicList::new(self.topics_version, topics),
            limits: self.limits.get_or_insert_with(|| Settings::default().limits),
            sessions: &mut self.sessions,
            changes: &mut changes,
            woken: Vec::new(),
        };
        let value = step(&self.groups, &mut turn)?;
        self.woken = turn.woken.into_iter().map(|(_, id)| id).collect();
        let Some(batch) = changes.into_batch() else { return Ok(value) };
        for record in batch.unpack(usize::MAX).unwrap().iter().map(Result::unwrap) {
            let key = record.key.unwrap();
            self.groups.apply(key, record.value).unwrap();
            match record.value {
                Some(value) => self.stored.insert(key.into(), value.into()),
                None => self.stored.remove(key),
            };
            self.end += 1;
        }
        self.assert_exclusive();
        Ok(value)
    }

    fn restart(&mut self) {
        let before = self.group();
        (self.groups, self.sessions) = Default::default();
        self.stored.iter().for_each(|(key, value)| self.groups.apply(key, Some(value)).unwrap());
        let after = self.group();
        assert_eq!((after.members, after.bookmarks), (before.members, before.bookmarks));
        assert_eq!(after.classic, before.classic);
    }

    fn join(&mut self, id: &str, profile: Profile) -> Result<()> {
        self.turn(|groups, turn| groups.join(GROUP, id, profile, turn))
    }

    fn beat(&mut self, id: &str, version: u64, finishing: &[LogId]) -> Result<()> {
        let beat = Heartbeat { version, is_finishing: &|log| finishing.contains(&log) };
        self.turn(|groups, turn| groups.heartbeat(GROUP, id, beat, turn))
    }

    fn leave(&mut self, id: &str, keep_place: bool) {
        let left = self.turn(|groups, turn| {
            groups.leave(GROUP, id, keep_place, turn);
            Ok(())
        });
        left.unwrap();
    }

    fn tick_after(&mut self, ms: u64) {
        self.now += Duration::from_millis(ms);
        let ticked = self.turn(|groups, turn| {
            groups.tick(turn);
            Ok(())
        });
        ticked.unwrap();
    }

    fn commit_as(&mut self, committer: Committer, log: LogId) -> Result<()> {
        let bookmarks = Bookmarks::from([(log, Bookmark::default())]);
        self.turn(|groups, turn| groups.commit(None, GROUP, committer, &bookmarks, turn))
    }

    fn commit(&mut self, id: &str, log: LogId, lease: u64) -> Result<()> {
        self.commit_as(Committer::Member { id, leases: &[(log, lease)].into() }, log)
    }

    fn group(&self) -> Group {
        self.groups.get(GROUP).cloned().unwrap_or_default()
    }

    fn members(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.groups.get(GROUP).into_iter().flat_map(|group| &group.members)
    }

    fn member(&self, id: &str) -> &Member {
        &self.groups.get(GROUP).unwrap().members[id]
    }

    fn assert_exclusive(&self) {
        let (mut leased, mut targeted) = (BTreeSet::new(), BTreeSet::new());
        for (_, member) in self.members() {
            assert!(member.leases.keys().all(|log| leased.insert(log)), "two leases on one");
            assert!(member.target.iter().all(|log| targeted.insert(log)), "two targets have one");
        }
    }
}

#[track_caller]
fn kind<T>(result: Result<T>) -> ErrorKind {
    result.map(drop).unwrap_err().kind()
}

/// A member with a session timeout of 1 s and a release timeout of 5 s. A name with a `*` in it is
/// a pattern.
fn reader_of(names: &[&str]) -> Profile {
    let (patterns, topics) = names.iter().map(|it| it.to_string()).partition(|it| it.contains('*'));
    Profile {
        subscription: Subscription { topics, patterns, user: String::new() },
        session_timeout_ms: 1000,
        release_timeout_ms: 5000,
        ..Profile::default()
    }
}

/// What a member may have, and what it has.
type Share = (BTreeSet<LogId>, BTreeSet<LogId>);

#[track_caller]
fn assert_complete_and_balanced(shares: &[Share]) {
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
