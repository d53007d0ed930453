//! The default assignor, which Kafka's clients know as `uniform`.
//!
//! The result is *balanced*: no member has a partition that another, with two fewer, could take.
//! It is also *sticky*: members keep what they have, except that the one with the most gives to the
//! one with the fewest until the balance is reached. A member's *load* is its number of partitions.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use tidelog_storage::log::LogId;
use uuid::Uuid;

use crate::group::member::Member;
use crate::group::subscription::PartitionCounts;

/// Returns a new target for each member, given the topics that it subscribes to.
pub fn assign<'a>(
    members: impl Iterator<Item = (&'a Member, &'a PartitionCounts)>,
) -> Vec<BTreeSet<LogId>> {
    let mut assignment = Assignment::default();
    let kept = assignment.keep_targets(members);
    assignment.assign_the_rest(&kept);
    while assignment.balance() {}
    let logs = |(topic, partitions): (Uuid, Vec<u32>)| {
        partitions.into_iter().map(move |partition| LogId { topic, partition })
    };
    let targets = assignment.targets.into_iter();
    targets.map(|target| target.partitions.into_iter().flat_map(logs).collect()).collect()
}

/// The assignment in progress. A member is known by its index in `targets`.
#[derive(Default)]
struct Assignment<'a> {
    targets: Vec<Target<'a>>,
    subscriptions: Vec<Subscribers<'a>>,
}

struct Target<'a> {
    member: &'a Member,
    /// The member's index in `subscriptions`.
    subscription: usize,
    /// By topic. Partitions that the member is reading come first, and so are the last to be taken.
    partitions: BTreeMap<Uuid, Vec<u32>>,
    load: usize,
}

/// The members that subscribe to the same topics.
struct Subscribers<'a> {
    topics: &'a PartitionCounts,
    /// Each member's load and index.
    by_load: BTreeSet<(usize, usize)>,
}

impl<'a> Assignment<'a> {
    /// Starts each member with the part of its old target that it still subscribes to. Returns all
    /// the partitions that were kept.
    fn keep_targets(
        &mut self,
        members: impl Iterator<Item = (&'a Member, &'a PartitionCounts)>,
    ) -> BTreeSet<LogId> {
        let (mut kept, mut subscriptions) = (BTreeSet::new(), BTreeMap::new());
        for (index, (member, topics)) in members.enumerate() {
            let subscription = *subscriptions.entry(topics).or_insert_with(|| {
                self.subscriptions.push(Subscribers { topics, by_load: BTreeSet::new() });
                self.subscriptions.len() - 1
            });
            let mut logs = Vec::from_iter(member.target.iter().copied());
            logs.retain(|log| topics.contains_key(&log.topic) && kept.insert(*log));
            logs.sort_by_key(|log| !is_reading(member, log));
            let mut partitions = BTreeMap::<_, Vec<_>>::new();
            logs.iter()
                .for_each(|log| partitions.entry(log.topic).or_default().push(log.partition));
            self.targets.push(Target { member, subscription, partitions, load: logs.len() });
            self.subscriptions[subscription].by_load.insert((logs.len(), index));
        }
        kept
    }

    /// Gives each partition that was not kept to the subscriber with the lowest load. Topics with
    /// few subscribers go first, since they leave the least choice.
    fn assign_the_rest(&mut self, kept: &BTreeSet<LogId>) {
        let mut subscribers = BTreeMap::<_, usize>::new();
        for Subscribers { topics, by_load } in &self.subscriptions {
            for (topic, partitions) in *topics {
                *subscribers.entry((*topic, *partitions)).or_default() += by_load.len();
            }
        }
        let mut topics = Vec::from_iter(subscribers);
        topics.sort_by_key(|(_, subscribers)| *subscribers);
        for ((topic, partitions), _) in topics {
            let all = (0..partitions).map(|partition| LogId { topic, partition });
            for log in all.filter(|log| !kept.contains(log)) {
                let to = self.least_loaded(usize::MAX, |topics| topics.contains_key(&topic));
                self.give(to.expect("the topic has a subscriber"), log);
            }
        }
    }

    /// Has each member give partitions away for as long as it has the highest load and another can
    /// take one. Returns true if any moved, since that may make further moves possible.
    fn balance(&mut self) -> bool {
        let mut givers: BinaryHeap<_> =
            self.subscriptions.iter().flat_map(|it| it.by_load.iter().copied()).collect();
        let mut has_moved = false;
        while let Some((_, from)) = givers.pop() {
            let Target { partitions, load, .. } = &self.targets[from];
            let can_take = |topics: &PartitionCounts| {
                partitions.keys().any(|topic| topics.contains_key(topic))
            };
            if let Some(to) = self.least_loaded(load.saturating_sub(1), can_take) {
                let log = self.take(from, self.best_topic(from, to));
                self.give(to, log);
                givers.push((self.targets[from].load, from));
                has_moved = true;
            }
        }
        has_moved
    }

    /// The member with the lowest load, of those whose load is `below` and whose topics are `wanted`.
    fn least_loaded(
        &self,
        below: usize,
        wanted: impl Fn(&PartitionCounts) -> bool,
    ) -> Option<usize> {
        let candidates = self.subscriptions.iter().filter_map(|Subscribers { topics, by_load }| {
            by_load.first().filter(|(load, _)| *load < below && wanted(topics))
        });
        candidates.min().map(|(_, index)| *index)
    }

    /// Prefers a partition that nobody has to stop reading, and then one that evens out its topic.
    fn best_topic(&self, from: usize, to: usize) -> Uuid {
        let (from, to) = (&self.targets[from], &self.targets[to]);
        let subscribed = self.subscriptions[to.subscription].topics;
        let offered = from.partitions.iter().filter(|(topic, _)| subscribed.contains_key(topic));
        let best = offered.max_by_key(|&(&topic, partitions)| {
            let last = LogId { topic, partition: partitions[partitions.len() - 1] };
            let taker_has = to.partitions.get(&topic).map_or(0, Vec::len);
            (!is_reading(from.member, &last), partitions.len() as isize - taker_has as isize)
        });
        *best.expect("the taker subscribes to one of the giver's topics").0
    }

    fn give(&mut self, index: usize, log: LogId) {
        self.targets[index].partitions.entry(log.topic).or_default().push(log.partition);
        self.set_load(index, self.targets[index].load + 1);
    }

    fn take(&mut self, index: usize, topic: Uuid) -> LogId {
        let partitions = &mut self.targets[index].partitions;
        let partition = partitions.get_mut(&topic).and_then(Vec::pop).expect("no list is empty");
        if partitions[&topic].is_empty() {
            partitions.remove(&topic);
        }
        self.set_load(index, self.targets[index].load - 1);
        LogId { topic, partition }
    }

    fn set_load(&mut self, index: usize, load: usize) {
        let target = &mut self.targets[index];
        let by_load = &mut self.subscriptions[target.subscription].by_load;
        by_load.remove(&(std::mem::replace(&mut target.load, load), index));
        by_load.insert((load, index));
    }
}

fn is_reading(member: &Member, log: &LogId) -> bool {
    member.leases.get(log).is_some_and(|lease| lease.revoked_in.is_none())
}
