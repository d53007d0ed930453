//! Rebalances in which every member does its part.

use super::*;

#[test]
fn a_generation_begins_when_the_last_member_has_joined_again() {
    let mut it = Classic::stable(&["b", "a"]);
    let before = it.metadata().generation;
    it.enter("c").unwrap();
    assert_eq!((kind(it.heartbeat("a")), kind(it.sync("a"))), (Rebalancing, Rebalancing));
    it.rejoin("a").unwrap();
    assert_eq!((it.told("a"), it.told("c"), it.metadata().generation), (None, None, before));

    it.rejoin("b").unwrap();
    assert_eq!(it.coordinator.woken, ["a", "b", "c"]);
    assert_eq!((it.phase(), it.metadata().generation), (Phase::Syncing, before + 1));
    assert_eq!((it.told("b"), it.told("a")), (Some(it.ids()), Some(vec![])));
}

#[test]
fn followers_wait_for_the_leaders_assignments_and_their_own_are_ignored() {
    let mut it = Classic::syncing(&["a", "b"]);
    assert_eq!((it.sync("b"), it.heartbeat("b")), (Ok(None), Ok(())));
    assert_eq!(it.sync("a"), Ok(Some("a".into())));
    assert!(it.coordinator.woken.contains(&"b".to_owned()));
    assert_eq!(it.sync("b"), Ok(Some("b".into())));
}

#[test]
fn a_member_that_the_leader_leaves_out_loses_its_old_assignment() {
    let mut it = Classic::stable(&["a", "b"]);
    ["a", "b"].iter().for_each(|id| _ = it.rejoin(id).unwrap());
    let leader = it.who("a");
    it.coordinator.step(|group, step| group.classic_sync(&leader, BTreeMap::new(), step)).unwrap();
    assert_eq!(it.sync("b"), Ok(Some(Bytes::new())));
}

#[test]
fn a_newcomer_sends_those_who_wait_for_assignments_back_to_join() {
    let mut it = Classic::syncing(&["a", "b"]);
    it.enter("c").unwrap();
    assert_eq!(it.coordinator.woken, ["a", "b"]);
    assert_eq!((kind(it.sync("a")), kind(it.sync("b"))), (Rebalancing, Rebalancing));
}

#[test]
fn a_repeated_join_starts_a_rebalance_only_from_the_leader_or_with_a_change() {
    let phase_after = |mut it: Classic, id, protocols: &[&'static str]| {
        it.rejoin_with(id, protocols).unwrap();
        it.phase()
    };
    let ids = &["a", "b"];
    assert_eq!(phase_after(Classic::stable(ids), "b", &["range"]), Phase::Stable);
    assert_eq!(phase_after(Classic::stable(ids), "a", &["range"]), Phase::Joining);
    assert_eq!(phase_after(Classic::stable(ids), "b", &["range", "new"]), Phase::Joining);
    assert_eq!(phase_after(Classic::syncing(ids), "a", &["range"]), Phase::Syncing);
    assert_eq!(phase_after(Classic::syncing(ids), "b", &["range", "new"]), Phase::Joining);
}

#[test]
fn when_the_leader_leaves_another_leads() {
    let mut it = Classic::stable(&["a", "b", "c"]);
    it.leave("a").unwrap();
    ["c", "b"].iter().for_each(|id| _ = it.rejoin(id).unwrap());
    assert_eq!(it.told(&it.metadata().leader), Some(vec!["b".into(), "c".into()]));
    assert_eq!(
        [kind(it.heartbeat("a")), kind(it.rejoin("a")), kind(it.leave("a"))],
        [MemberEvicted; 3]
    );
    assert_eq!(it.phase(), Phase::Syncing);
}

#[test]
fn a_rebalance_goes_on_when_the_member_that_it_waits_for_leaves() {
    let mut it = Classic::stable(&["a", "b"]);
    it.rejoin("a").unwrap();
    it.leave("b").unwrap();
    assert_eq!(it.told("a"), Some(vec!["a".into()]));
}

#[test]
fn the_protocol_is_the_one_that_most_prefer_of_those_that_all_support() {
    for (offers, elected) in [
        (&[&["x", "y"][..], &["y", "x"], &["y", "x"]][..], "y"),
        (&[&["x", "y"], &["x", "y"], &["y"]], "y"),
        (&[&["x", "y"], &["z", "y", "x"], &["w", "y", "x"]], "y"),
        (&[&["x", "y"], &["y", "x"]], "x"),
    ] {
        let mut it = Classic::default();
        ["a", "b", "c"]
            .iter()
            .zip(offers)
            .for_each(|(id, its)| _ = it.enter_with(id, its).unwrap());
        it.rejoin_with("a", offers[0]).unwrap();
        let JoinReply { metadata, members } = it.joined("a").unwrap().unwrap();
        assert_eq!((&*metadata.protocol, members.len()), (elected, offers.len()), "{offers:?}");
        assert!(members.iter().all(|member| member.metadata == elected));
    }
}

#[test]
fn a_member_that_does_not_fit_is_refused_and_disturbs_nobody() {
    let mut it = Classic::stable(&["a", "b"]);
    it.coordinator.limits.as_mut().unwrap().group_members = 2;
    let (end, range) = (it.coordinator.end, || offering(&["range"]));
    assert_eq!(kind(it.enter_with("c", &["other"])), WrongProtocol);
    assert_eq!(kind(it.rejoin_with("b", &["other"])), WrongProtocol);
    assert_eq!(kind(it.enter_with("c", &[])), WrongProtocol);
    assert_eq!(kind(it.join("c", true, "connect", range())), WrongProtocol);
    let hasty = ClassicMember { session_timeout_ms: 99, ..range() };
    assert_eq!(kind(it.join("c", true, "consumer", hasty)), InvalidSetting);
    assert!(matches!(kind(it.enter_with("c", &["range"; 65])), TooLarge { .. }));
    assert_eq!(kind(it.enter("c")), LimitReached);
    assert_eq!(kind(it.coordinator.join("c", reader_of(&["t"]))), WrongProtocol);
    assert_eq!((it.coordinator.end, it.rejoin("b")), (end, Ok(JoinOutcome::Joined)));
}

#[test]
fn a_lone_member_may_change_its_protocol() {
    let mut it = Classic::stable(&["a"]);
    it.rejoin_with("a", &["other"]).unwrap();
    assert_eq!(it.metadata().protocol, "other");
}

#[test]
fn a_member_in_another_generation_can_do_nothing_but_join() {
    let mut it = Classic::stable(&["a", "b"]);
    let (present, log) = (it.metadata().generation, it.coordinator.logs("t")[0]);
    for who in [identity("b", present - 1), identity("b", present + 1)] {
        let it = &mut it.coordinator;
        let heartbeat = it.step(|group, step| group.classic_heartbeat(&who, step));
        let sync = it.step(|group, step| group.classic_sync(&who, BTreeMap::new(), step));
        let commit = it.commit_as(Committer::Kafka(&who), log);
        assert_eq!([heartbeat, sync, commit].map(kind), [StaleGeneration; 3]);
    }
    assert!(it.coordinator.group().bookmarks.is_empty());
}

#[test]
fn members_may_commit_except_while_assignments_are_awaited() {
    let mut it = Classic::stable(&["a", "b"]);
    assert_eq!((it.commit("b"), kind(it.commit("stranger"))), (Ok(()), MemberEvicted));
    it.rejoin("a").unwrap();
    assert_eq!((it.phase(), it.commit("b")), (Phase::Joining, Ok(())));
    it.rejoin("b").unwrap();
    assert_eq!(kind(it.commit("b")), Rebalancing);
    it.sync("a").unwrap();
    assert_eq!(it.commit("b"), Ok(()));
}

#[test]
fn a_forced_seek_evicts_every_member_and_wakes_those_that_wait() {
    let mut it = Classic::stable(&["a", "s#1"]);
    it.rejoin("a").unwrap();
    let log = it.coordinator.logs("t")[0];
    assert_eq!(kind(it.coordinator.commit_as(Committer::Outsider, log)), GroupActive);
    it.coordinator.commit_as(Committer::Forced, log).unwrap();
    assert_eq!(it.coordinator.woken, ["a", "s#1"]);
    assert_eq!([kind(it.joined("a")), kind(it.commit("s#1"))], [MemberEvicted; 2]);
}

#[test]
fn a_restart_after_any_step_changes_no_outcome() {
    let steps: [fn(&mut Classic) -> Result<()>; 9] = [
        |it| it.enter("c").map(drop),
        |it| it.commit("a"),
        |it| it.rejoin("a").map(drop),
        |it| it.enter("s#2").map(drop),
        |it| it.sync("c").map(drop),
        |it| it.sync("a").map(drop),
        |it| it.enter("s#3").map(drop),
        |it| it.leave("a"),
        |it| it.rejoin("c").map(drop),
    ];
    let (mut steady, mut restarted) =
        (Classic::stable(&["a", "s#1"]), Classic::stable(&["a", "s#1"]));
    for step in steps {
        assert_eq!([step(&mut steady), step(&mut restarted)], [Ok(()), Ok(())]);
        restarted.coordinator.restart();
        assert_eq!(restarted.coordinator.stored, steady.coordinator.stored);
    }
}
