//! Members with a `group.instance.id`.

use super::*;

#[test]
fn a_restarted_member_takes_its_old_place_with_no_rebalance_and_fences_its_predecessor() {
    let mut it = Classic::stable(&["a", "s#1"]);
    let before = it.metadata();
    assert_eq!(it.enter("s#2"), Ok(JoinOutcome::Replaced("s#1".into())));
    assert_eq!((it.metadata(), it.sync("s#2")), (before, Ok(Some("s#1".into()))));
    let old = [it.heartbeat("s#1"), it.commit("s#1"), it.leave("s#1"), it.rejoin("s#1").map(drop)];
    assert_eq!(old.map(kind), [MemberReplaced; 4]);
}

#[test]
fn a_restarted_leader_still_leads_but_cannot_change_the_assignments() {
    let mut it = Classic::stable(&["s#1", "b"]);
    it.enter("s#2").unwrap();
    assert_eq!((it.phase(), &*it.metadata().leader), (Phase::Stable, "s#2"));
    assert_eq!(it.sync("s#2"), Ok(Some("s#1".into())));
}

#[test]
fn a_restart_that_changes_the_elected_protocol_starts_a_rebalance() {
    let mut it = Classic::stable(&["s#1"]);
    assert_eq!(it.enter_with("s#2", &["other"]), Ok(JoinOutcome::Joined));
    assert_eq!((it.phase(), &*it.metadata().protocol), (Phase::Syncing, "other"));
}

#[test]
fn a_restart_while_the_leader_assigns_to_the_old_id_starts_a_rebalance() {
    let mut it = Classic::syncing(&["a", "s#1"]);
    assert_eq!(it.enter("s#2"), Ok(JoinOutcome::Joined));
    assert_eq!(kind(it.sync("a")), Rebalancing);
}

#[test]
fn a_predecessor_that_waits_to_join_is_woken_and_fenced() {
    let mut it = Classic::stable(&["s#1", "b"]);
    it.rejoin("s#1").unwrap();
    it.enter("s#2").unwrap();
    assert!(it.coordinator.woken.contains(&"s#1".to_owned()));
    assert_eq!((kind(it.joined("s#1")), it.told("s#2")), (MemberReplaced, None));
}

#[test]
fn a_member_can_be_removed_by_its_static_id_alone() {
    let mut it = Classic::stable(&["a", "s#1"]);
    let by_static_id = |id| Identity { id: String::new(), ..identity(id, -1) };
    assert_eq!((kind(it.leave_as(by_static_id("t#"))), it.phase()), (MemberEvicted, Phase::Stable));
    it.leave_as(by_static_id("s#")).unwrap();
    assert_eq!((it.ids(), it.phase()), (vec!["a".to_owned()], Phase::Joining));
}

#[test]
fn a_full_group_still_takes_a_restarted_member() {
    let mut it = Classic::stable(&["a", "s#1"]);
    it.coordinator.limits.as_mut().unwrap().group_members = 2;
    assert_eq!((it.enter("s#2").is_ok(), kind(it.enter("t#1"))), (true, LimitReached));
}

#[test]
fn a_late_member_keeps_its_place_and_is_assigned_to_but_does_not_lead() {
    let mut it = Classic::stable(&["s#1", "b"]);
    it.rejoin_with("b", &["range", "new"]).unwrap();
    it.pass(5100, &["s#1"]);
    assert_eq!(it.told("b"), Some(vec!["b".into(), "s#1".into()]));
    it.sync("b").unwrap();
    it.rejoin("s#1").unwrap();
    assert_eq!(it.sync("s#1"), Ok(Some("s#1".into())));
}
