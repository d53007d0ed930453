//! The assignor, from any earlier assignment.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::group::assignment::uniform::assign;
use crate::group::subscription::PartitionCounts;

type Target = BTreeSet<LogId>;

/// The topics whose bits are set in `mask`.
fn topics(sizes: &[u32], mask: u8) -> PartitionCounts {
    let chosen = (0..).zip(sizes).filter(|(index, _)| mask >> index & 1 == 1);
    chosen.map(|(index, size)| (Uuid::from_u128(index), *size)).collect()
}

fn logs(topics: &PartitionCounts) -> Target {
    let of =
        |(&topic, &size): (&Uuid, &u32)| (0..size).map(move |partition| LogId { topic, partition });
    topics.iter().flat_map(of).collect()
}

/// Members that `before` lacks begin with nothing.
fn assign_from(subscriptions: &[PartitionCounts], before: &[Target]) -> Vec<Target> {
    let targets = before.iter().cloned().chain(std::iter::repeat(Target::new()));
    let members = targets.map(|target| Member { target, ..Member::default() });
    assign(Vec::from_iter(members.take(subscriptions.len())).iter().zip(subscriptions))
}

proptest! {
    #[test]
    fn any_start_ends_complete_and_balanced_and_then_stays(
        sizes in vec(1..12_u32, 1..6),
        masks in vec(any::<u8>(), 1..10),
        holders in vec(0..12_usize, 60),
    ) {
        let subscriptions = Vec::from_iter(masks.iter().map(|mask| topics(&sizes, *mask)));
        let mut before = vec![Target::new(); 12];
        for (log, holder) in logs(&topics(&sizes, u8::MAX)).into_iter().zip(holders) {
            before[holder].insert(log);
        }
        let after = assign_from(&subscriptions, &before);
        let shares = subscriptions.iter().map(logs).zip(after.clone());
        assert_complete_and_balanced(&Vec::from_iter(shares));
        prop_assert_eq!(assign_from(&subscriptions, &after), after);
    }

    #[test]
    fn among_equals_only_what_a_newcomer_takes_or_a_leaver_had_moves(
        sizes in vec(1..30_u32, 1..6),
        members in 2..14_usize,
        leaver in any::<prop::sample::Index>(),
    ) {
        let subscriptions = vec![topics(&sizes, u8::MAX); members + 1];
        let mut before = assign_from(&subscriptions[..members], &[]);

        let after = assign_from(&subscriptions, &before);
        prop_assert!(after.iter().zip(&before).all(|(new, old)| new.is_subset(old)));
        prop_assert_eq!(after[members].len(), sizes.iter().sum::<u32>() as usize / (members + 1));

        before.remove(leaver.index(members));
        let after = assign_from(&subscriptions[..members - 1], &before);
        prop_assert!(after.iter().zip(&before).all(|(new, old)| new.is_superset(old)));
    }
}
