//! Decides which member should have which partition.
//!
//! The result is *balanced*: no member has a partition that another, with two fewer, could take.
//! It is also *sticky*: members keep what they have, except that the one with the most gives to the
//! one with the least until the balance is reached.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::member::Lease;
use super::subscription::Sizes;
use tidelog_storage::log::LogId;

pub struct Claimant<'a> {
    /// What it subscribes to.
    pub topics: &'a Sizes,
    /// What it was to have until now. No two claimants' targets overlap.
    pub target: &'a BTreeSet<LogId>,
    pub leases: &'a BTreeMap<LogId, Lease>,
}

/// A new target for each claimant.
pub fn assign(claimants: &[Claimant]) -> Vec<BTreeSet<LogId>> {
    let mut table = Table::keeping_targets(claimants);
    table.deal_the_rest();
    while let Some((from, to, topic)) = table.next_move() {
        let log = table.take(from, topic);
        table.give(to, log);
    }
    let logs = |(topic, partitions): (Uuid, Vec<u32>)| {
        partitions.into_iter().map(move |partition| LogId { topic, partition })
    };
    table.hands.into_iter().map(|hand| hand.topics.into_iter().flat_map(logs).collect()).collect()
}

struct Table<'a> {
    claimants: &'a [Claimant<'a>],
    hands: Vec<Hand>,
    /// Each hand's load and index.
    by_load: BTreeSet<(usize, usize)>,
}

#[derive(Default)]
struct Hand {
    /// Partitions that the claimant is reading come first, and so are the last to be taken.
    topics: BTreeMap<Uuid, Vec<u32>>,
    load: usize,
}

impl<'a> Table<'a> {
    fn keeping_targets(claimants: &'a [Claimant]) -> Table<'a> {
        let hands = claimants.iter().map(|_| Hand::default()).collect();
        let by_load = (0..claimants.len()).map(|index| (0, index)).collect();
        let mut table = Table { claimants, hands, by_load };
        for (index, claimant) in claimants.iter().enumerate() {
            let wanted =
                claimant.target.iter().filter(|log| claimant.topics.contains_key(&log.topic));
            let (read, awaited): (Vec<&LogId>, Vec<_>) =
                wanted.partition(|log| claimant.reads(log));
            read.into_iter().chain(awaited).for_each(|log| table.give(index, *log));
        }
        table
    }

    /// Gives each partition that nobody has to the subscriber with the least. Topics with few
    /// subscribers go first, since they leave the least choice.
    fn deal_the_rest(&mut self) {
        let mut subscribers = BTreeMap::<_, usize>::new();
        for (topic, size) in self.claimants.iter().flat_map(|claimant| claimant.topics) {
            *subscribers.entry((*topic, *size)).or_default() += 1;
        }
        let mut topics: Vec<_> = subscribers.into_iter().collect();
        topics.sort_by_key(|(_, subscribers)| *subscribers);
        let kept = self.claimants.iter().flat_map(|claimant| {
            claimant.target.iter().filter(|log| claimant.topics.contains_key(&log.topic))
        });
        let kept: BTreeSet<_> = kept.collect();
        for ((topic, size), _) in topics {
            let all = (0..size).map(|partition| LogId { topic, partition });
            for log in all.filter(|log| !kept.contains(log)) {
                let mut by_load = self.by_load.iter().map(|(_, index)| *index);
                let least =
                    by_load.find(|index| self.claimants[*index].topics.contains_key(&topic));
                self.give(least.expect("the topic has a subscriber"), log);
            }
        }
    }

    /// From whom, to whom, and a partition of which topic.
    fn next_move(&self) -> Option<(usize, usize, Uuid)> {
        self.by_load.iter().rev().find_map(|&(most, from)| {
            let mut takers = self.by_load.iter().take_while(|(load, _)| load + 1 < most);
            takers.find_map(|&(_, to)| Some((from, to, self.best_topic(from, to)?)))
        })
    }

    /// Best is a partition that nobody has to stop reading, and then one that evens out its topic.
    fn best_topic(&self, from: usize, to: usize) -> Option<Uuid> {
        let offered = self.hands[from].topics.iter();
        let offered = offered.filter(|(topic, _)| self.claimants[to].topics.contains_key(topic));
        let best = offered.max_by_key(|&(&topic, partitions)| {
            let last = LogId { topic, partition: partitions[partitions.len() - 1] };
            let has = self.hands[to].topics.get(&topic).map_or(0, Vec::len);
            (!self.claimants[from].reads(&last), partitions.len() as isize - has as isize)
        });
        best.map(|(topic, _)| *topic)
    }

    fn give(&mut self, index: usize, log: LogId) {
        self.hands[index].topics.entry(log.topic).or_default().push(log.partition);
        self.set_load(index, self.hands[index].load + 1);
    }

    fn take(&mut self, index: usize, topic: Uuid) -> LogId {
        let topics = &mut self.hands[index].topics;
        let partition = topics.get_mut(&topic).and_then(Vec::pop).expect("it has one");
        if topics[&topic].is_empty() {
            topics.remove(&topic);
        }
        self.set_load(index, self.hands[index].load - 1);
        LogId { topic, partition }
    }

    fn set_load(&mut self, index: usize, load: usize) {
        self.by_load.remove(&(std::mem::replace(&mut self.hands[index].load, load), index));
        self.by_load.insert((load, index));
    }
}

impl Claimant<'_> {
    fn reads(&self, log: &LogId) -> bool {
        self.leases.get(log).is_some_and(|lease| lease.revoked_in.is_none())
    }
}
