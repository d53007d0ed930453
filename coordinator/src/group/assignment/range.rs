//! Kafka's `range` assignor: each topic is cut into one run of partitions for each subscriber.
//!
//! The result is neither balanced over topics nor sticky. But topics of one size with the same subscribers
//! are cut alike, so a member that joins them gets the same keys from each.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_storage::log::LogId;

use crate::group::member::Member;
use crate::group::subscription::PartitionCounts;

/// Whether most of the members have asked for this assignor.
pub fn is_preferred<'a>(members: impl ExactSizeIterator<Item = &'a Member>) -> bool {
    let all = members.len();
    2 * members.filter(|member| member.metadata.prefers_range).count() > all
}

/// Returns a target for each member, given its static id and its topics. Members are ordered by
/// static id first, so a static member that restarts gets the same runs.
pub fn assign<'a>(
    members: impl Iterator<Item = (&'a str, &'a PartitionCounts)>,
) -> Vec<BTreeSet<LogId>> {
    let (mut subscribers, mut targets) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
    for (static_id, topics) in members {
        for topic in topics {
            subscribers.entry(topic).or_default().insert((static_id, targets.len()));
        }
        targets.push(BTreeSet::new());
    }
    for ((&topic, &size), subscribers) in subscribers {
        let (mut partitions, count) = (0..size, subscribers.len());
        for (place, (_, index)) in subscribers.into_iter().enumerate() {
            let run_len = partitions.len().div_ceil(count - place);
            let run = partitions.by_ref().take(run_len);
            targets[index].extend(run.map(|partition| LogId { topic, partition }));
        }
    }
    targets
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn topics_of_one_size_are_cut_alike_in_the_order_of_static_ids() {
        let topics = PartitionCounts::from([(Uuid::from_u128(1), 5), (Uuid::from_u128(2), 5)]);
        let targets = assign([("b", &topics), ("a", &topics)].into_iter());
        let partitions = |of: usize| Vec::from_iter(targets[of].iter().map(|log| log.partition));
        assert_eq!(partitions(1), [0, 1, 2, 0, 1, 2]);
        assert_eq!(partitions(0), [3, 4, 3, 4]);
    }
}
