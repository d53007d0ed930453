//! An empty group waits for more members before it rebalances.

use super::*;

/// An empty group whose wait is 2 s, which is longer than its members' session timeout.
fn patient() -> Classic {
    let mut group = Classic { coordinator: Coordinator::with_topics(&[("t", 1)]) };
    group.coordinator.initial_rebalance_delay = Duration::from_secs(2);
    group
}

#[test]
fn members_that_start_together_share_one_generation() {
    let mut group = patient();
    for id in ["a", "b"] {
        group.enter(id).unwrap();
        group.pass(1900, &[]);
        assert_eq!(group.told("a"), None);
    }
    group.pass(100, &[]);
    assert_eq!(group.told("a").unwrap(), ["a", "b"]);
    assert_eq!(group.metadata().generation, 1);
}

#[test]
fn the_rebalance_timeout_bounds_the_wait() {
    let mut group = patient();
    for id in ["a", "b", "c", "d", "e"] {
        group.enter(id).unwrap();
        group.pass(1000, &[]);
    }
    assert_eq!(group.told("a"), None);
    group.pass(100, &[]);
    assert_eq!(group.told("a").unwrap().len(), 5);
}

#[test]
fn only_an_empty_group_waits() {
    let mut group = patient();
    group.enter("a").unwrap();
    group.pass(2000, &[]);
    group.enter("b").unwrap();
    group.rejoin("a").unwrap();
    assert_eq!(group.told("a").unwrap(), ["a", "b"]);

    ["a", "b"].into_iter().for_each(|id| group.leave(id).unwrap());
    group.enter("c").unwrap();
    assert_eq!(group.told("c"), None);
    group.leave("c").unwrap();
    assert_eq!(group.phase(), Phase::Empty);
}

#[test]
fn a_restart_ends_the_wait() {
    let mut group = patient();
    group.enter("a").unwrap();
    group.coordinator.restart();
    group.rejoin("a").unwrap();
    assert_eq!(group.told("a").unwrap(), ["a"]);
}
