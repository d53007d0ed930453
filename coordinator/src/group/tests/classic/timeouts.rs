//! Members that fall silent or hold up a rebalance, in each phase.

use super::*;

#[test]
fn a_silent_member_of_a_stable_group_is_evicted() {
    for silent in ["b", "s#1"] {
        let mut it = Classic::stable(&["a", silent]);
        it.pass(1000, &["a"]);
        assert_eq!(it.phase(), Phase::Stable);
        it.pass(100, &["a"]);
        assert_eq!(
            (kind(it.heartbeat(silent)), kind(it.heartbeat("a"))),
            (MemberEvicted, Rebalancing)
        );
    }
}

#[test]
fn a_commit_is_a_sign_of_life() {
    let mut it = Classic::stable(&["a"]);
    for _ in 0..3 {
        it.pass(900, &[]);
        assert_eq!(it.commit("a"), Ok(()));
    }
}

#[test]
fn a_rebalance_waits_for_a_silent_member_only_for_its_session() {
    let mut it = Classic::stable(&["a", "b"]);
    it.enter("c").unwrap();
    it.rejoin("b").unwrap();
    it.pass(1000, &[]);
    assert_eq!(it.phase(), Phase::Joining);
    it.pass(100, &[]);
    assert_eq!(it.told(&it.metadata().leader), Some(vec!["b".into(), "c".into()]));
}

#[test]
fn a_rebalance_waits_for_a_living_member_for_the_longest_rebalance_timeout() {
    let mut it = Classic::stable(&["a"]);
    it.join(
        "b",
        true,
        "consumer",
        ClassicMember { rebalance_timeout_ms: 8000, ..offering(&["range"]) },
    )
    .unwrap();
    it.pass(8000, &["a"]);
    assert_eq!(it.told("b"), None);
    it.pass(100, &["a"]);
    assert_eq!((it.told("b"), kind(it.heartbeat("a"))), (Some(vec!["b".into()]), MemberEvicted));

    // The time that it spent waiting is not held against it.
    it.pass(1000, &[]);
    assert_eq!(it.sync("b"), Ok(Some("b".into())));
}

#[test]
fn a_group_that_nobody_joins_again_empties() {
    let mut it = Classic::stable(&["a", "b"]);
    it.leave("b").unwrap();
    it.pass(5100, &["a"]);
    assert_eq!((it.phase(), it.ids()), (Phase::Empty, vec![]));
}

#[test]
fn a_leader_that_sends_no_assignments_is_evicted_and_its_followers_are_not() {
    for (ms, living) in [(1000, &[][..]), (5000, &["a"])] {
        let mut it = Classic::syncing(&["a", "b"]);
        it.pass(ms, living);
        assert_eq!(it.phase(), Phase::Syncing);
        it.pass(100, living);
        assert_eq!(it.coordinator.woken, ["a", "b"]);
        it.pass(900, &[]);
        assert_eq!((it.ids(), kind(it.sync("b"))), (vec!["b".to_owned()], Rebalancing));
    }
}

#[test]
fn a_followers_session_begins_again_when_a_slow_leader_has_assigned() {
    let mut it = Classic::syncing(&["a", "b"]);
    it.pass(4000, &["a"]);
    it.sync("a").unwrap();
    it.pass(1000, &["a"]);
    assert_eq!(it.ids(), ["a", "b"]);
    it.pass(100, &["a"]);
    assert_eq!(it.ids(), ["a"]);
}

#[test]
fn a_restart_gives_every_member_a_whole_session() {
    let mut it = Classic::stable(&["a"]);
    it.pass(900, &[]);
    it.coordinator.restart();
    it.pass(1000, &[]);
    assert_eq!(it.ids(), ["a"]);
    it.pass(100, &[]);
    assert_eq!(it.phase(), Phase::Empty);
}

#[test]
fn a_newcomers_id_can_be_used_once_in_its_group_within_a_minute() {
    let mut ids = crate::group::classic::NewMemberIds::default();
    ["b", "late"].iter().for_each(|id| ids.add(GROUP, id, Duration::ZERO).unwrap());
    ids.expire(Duration::from_millis(59_900));
    assert_eq!(["other", GROUP, GROUP].map(|group| ids.take(group, "b")), [false, true, false]);
    ids.expire(Duration::from_secs(60));
    assert!(!ids.take(GROUP, "late"));
}

#[test]
fn an_empty_group_is_forgotten_after_ten_minutes_unless_it_has_bookmarks() {
    for has_bookmark in [false, true] {
        let mut it = Classic::stable(&["a"]);
        if has_bookmark {
            it.commit("a").unwrap();
        }
        it.leave("a").unwrap();
        [0, 600_000].into_iter().for_each(|ms| it.coordinator.tick_after(ms));
        assert!(it.coordinator.group().exists());
        it.coordinator.tick_after(1);
        assert_eq!(it.coordinator.group().exists(), has_bookmark);
        assert_eq!(it.coordinator.stored.is_empty(), !has_bookmark);
    }
}

#[test]
fn the_time_at_which_a_group_became_empty_is_stored_and_goes_with_the_group() {
    let mut group = Classic::stable(&["a", "b"]);
    group.commit("a").unwrap();
    group.pass(500, &["a", "b"]);
    ["a", "b"].into_iter().for_each(|id| group.leave(id).unwrap());
    let coordinator = &mut group.coordinator;
    coordinator.restart();
    assert_eq!(coordinator.group().emptied_at, Some(Timestamp(500)));

    coordinator.step(|group, step| group.delete(&BTreeSet::new(), step)).unwrap();
    coordinator.tick_after(0);
    assert!(coordinator.stored.is_empty());
}
