//! An empty group waits for more members before it rebalances.

use super::*;

/// An empty group whose wait is 2 s, which is longer than its members' session timeout.
fn patient() -> Table {
    let mut table = Table { coordinator: Coordinator::with_topics(&[("t", 1)]) };
    table.coordinator.initial_rebalance_delay = Duration::from_secs(2);
    table
}

#[test]
fn members_that_start_together_share_one_generation() {
    let mut table = patient();
    for id in ["a", "b"] {
        table.enter(id).unwrap();
        table.pass(1900, &[]);
        assert_eq!(table.told("a"), None);
    }
    table.pass(100, &[]);
    assert_eq!(table.told("a").unwrap(), ["a", "b"]);
    assert_eq!(table.charter().generation, 1);
}

#[test]
fn the_rebalance_timeout_bounds_the_wait() {
    let mut table = patient();
    for id in ["a", "b", "c", "d", "e"] {
        table.enter(id).unwrap();
        table.pass(1000, &[]);
    }
    assert_eq!(table.told("a"), None);
    table.pass(100, &[]);
    assert_eq!(table.told("a").unwrap().len(), 5);
}

#[test]
fn only_an_empty_group_waits() {
    let mut table = patient();
    table.enter("a").unwrap();
    table.pass(2000, &[]);
    table.enter("b").unwrap();
    table.rejoin("a").unwrap();
    assert_eq!(table.told("a").unwrap(), ["a", "b"]);

    ["a", "b"].into_iter().for_each(|id| table.leave(id).unwrap());
    table.enter("c").unwrap();
    assert_eq!(table.told("c"), None);
    table.leave("c").unwrap();
    assert_eq!(table.phase(), Phase::Empty);
}

#[test]
fn a_restart_ends_the_wait() {
    let mut table = patient();
    table.enter("a").unwrap();
    table.coordinator.restart();
    table.rejoin("a").unwrap();
    assert_eq!(table.told("a").unwrap(), ["a"]);
}
