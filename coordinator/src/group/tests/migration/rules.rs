//! One rule of mixed groups at a time.

use bytes::Bytes;

use super::client::{assignment, member_with, subscription};
use super::*;
use crate::group::classic::{ClassicMember, Identity};

/// A stable classic group on a topic of 6 partitions.
fn classic_group(ids: &[&str], is_cooperative: bool) -> Mixed {
    let mut it = Mixed::new(6);
    ids.iter().for_each(|id| it.start_classic(id, is_cooperative));
    it.settle();
    it
}

/// The classic member `a` and the member `x` of the consumer protocol.
fn mixed_group() -> Mixed {
    let mut it = classic_group(&["a"], true);
    it.start_consumer("x");
    it.settle();
    it
}

impl Coordinator {
    fn classic_join(&mut self, id: &str, protocol_type: &str, member: ClassicMember) -> Result<()> {
        let (who, is_new) = (identity(id, -1), !self.group().classic.members.contains_key(id));
        self.step(|group, step| group.classic_join(&who, is_new, protocol_type, member, step))
            .map(drop)
    }

    fn classic_heartbeat(&mut self, who: &Identity) -> Result<()> {
        self.step(|group, step| group.classic_heartbeat(who, step))
    }

    fn classic_sync(&mut self, id: &str, assignments: &[(&str, Bytes)]) {
        let who = identity(id, self.group().classic.metadata.generation);
        let assignments = assignments.iter().map(|(id, it)| (id.to_string(), it.clone())).collect();
        self.step(|group, step| group.classic_sync(&who, assignments, step)).unwrap();
    }
}

fn subscriber() -> ClassicMember {
    member_with(subscription("t", &BTreeSet::new()))
}

#[test]
fn a_group_moves_to_the_consumer_protocol_and_back_one_member_at_a_time() {
    for is_cooperative in [false, true] {
        let mut it = classic_group(&["a", "b", "c"], is_cooperative);
        for (old, new) in [("a", "x"), ("b", "y"), ("c", "z")] {
            it.start_consumer(new);
            it.settle();
            it.close(old);
            it.settle();
            it.coordinator.restart();
        }
        for (old, new) in [("x", "d"), ("y", "e"), ("z", "f")] {
            it.start_classic(new, is_cooperative);
            it.settle();
            it.close(old);
            it.settle();
            it.coordinator.restart();
        }
        assert_eq!(it.coordinator.group().classic.metadata.phase(), Phase::Stable);
    }
}

#[test]
fn an_upgrade_disturbs_only_the_member_that_has_to_give_a_partition_up() {
    let mut it = classic_group(&["a", "b", "c"], false);
    let state = |it: &Mixed| {
        ["a", "b", "c"].map(|id| (it.classic(id).who.generation, it.classic(id).owned.clone()))
    };
    let before = state(&it);
    it.start_consumer("x");
    it.settle();
    assert_eq!(before.iter().zip(state(&it)).filter(|(old, new)| *old != new).count(), 1);
}

#[test]
fn a_partition_that_a_cooperative_member_is_still_giving_up_is_not_granted() {
    let mut it = Coordinator::with_topics(&[("t", 2)]);
    it.classic_join("a", "consumer", member_with(subscription("t", &[0, 1].into()))).unwrap();
    it.classic_sync("a", &[("a", assignment([0]))]);
    assert_eq!(it.send(first("x")), Ok(Logs::new()));
    assert_eq!(kind(it.classic_heartbeat(&identity("a", 1))), Rebalancing);
    it.classic_join("a", "consumer", member_with(subscription("t", &[0].into()))).unwrap();
    assert_eq!(it.report("x", None), [it.logs("t")[1]].into());
}

#[test]
fn a_partition_that_the_leader_gave_to_two_members_is_taken_from_both() {
    let mut it = Coordinator { is_unchecked: true, ..Coordinator::with_topics(&[("t", 1)]) };
    ["a", "b", "a"].iter().for_each(|id| it.classic_join(id, "consumer", subscriber()).unwrap());
    it.classic_sync("a", &[("a", assignment([0])), ("b", assignment([0]))]);
    it.send(first("x")).unwrap();
    it.classic_join("a", "consumer", subscriber()).unwrap();
    assert!(it.members().all(|(_, member)| member.assigned().count() == 0));
    it.classic_join("b", "consumer", subscriber()).unwrap();
    it.assert_exclusive();
    assert_eq!(it.members().flat_map(|(_, member)| member.assigned()).count(), 1);
}

#[test]
fn members_that_wait_in_a_rebalance_are_woken_and_told_to_join_again() {
    let mut it = classic_group(&["a"], false).coordinator;
    it.classic_join("b", "consumer", subscriber()).unwrap();
    it.send(first("x")).unwrap();
    assert_eq!(kind(it.group().classic_join_reply(&identity("b", -1))), Rebalancing);
    it.classic_join("b", "consumer", subscriber()).unwrap();
    let reply = it.group().classic_join_reply(&identity("b", -1)).unwrap().unwrap();
    assert_eq!((&*reply.metadata.leader, &*reply.metadata.protocol), ("", "p"));
}

#[test]
fn a_group_whose_assignments_the_broker_cannot_take_over_is_not_upgraded() {
    let with_user_data = Bytes::from_static(b"\0\0\0\0\0\0\0\0\0\x01x");
    for (protocol_type, member, assigned) in [
        ("connect", subscriber(), assignment([0])),
        ("consumer", member_with("malformed".into()), assignment([0])),
        ("consumer", subscriber(), "malformed".into()),
        ("consumer", subscriber(), with_user_data),
    ] {
        let mut it = Coordinator::with_topics(&[("t", 1)]);
        it.classic_join("a", protocol_type, member).unwrap();
        it.classic_sync("a", &[("a", assigned)]);
        let end = it.end;
        assert_eq!(kind(it.send(first("x"))), WrongProtocol);
        assert_eq!((it.end, it.classic_heartbeat(&identity("a", 1))), (end, Ok(())));
    }
}

#[test]
fn a_standard_assignors_data_does_not_keep_a_group_from_being_upgraded() {
    let (mut it, mut member) = (Coordinator::with_topics(&[("t", 1)]), subscriber());
    member.protocols[0].name = "cooperative-sticky".into();
    it.classic_join("a", "consumer", member).unwrap();
    it.classic_sync("a", &[("a", Bytes::from_static(b"\0\0\0\0\0\0\0\0\0\x01x"))]);
    it.send(first("x")).unwrap();
    assert_eq!(it.group().members.len(), 2);
}

#[test]
fn a_member_that_does_not_fit_a_mixed_group_is_refused() {
    let mut it = mixed_group().coordinator;
    let (end, mut other_protocol) = (it.end, subscriber());
    other_protocol.protocols[0].name = "other".into();
    assert_eq!(kind(it.classic_join("b", "connect", subscriber())), WrongProtocol);
    assert_eq!(kind(it.classic_join("b", "consumer", member_with("?".into()))), WrongProtocol);
    assert_eq!(kind(it.classic_join("b", "consumer", other_protocol)), WrongProtocol);
    assert_eq!(kind(it.send(first("a"))), WrongProtocol);
    it.limits.as_mut().unwrap().group_members = 2;
    assert_eq!(kind(it.classic_join("b", "consumer", subscriber())), LimitReached);
    assert_eq!(it.end, end);
}

#[test]
fn a_classic_member_commits_until_the_join_in_which_it_gives_a_partition_up() {
    let mut it = classic_group(&["a"], false);
    let (old, log) = (it.classic("a").who.clone(), it.coordinator.logs("t")[5]);
    it.start_consumer("x");
    it.act("x").unwrap();
    assert_eq!(it.coordinator.commit_as(Committer::Kafka(&old), log), Ok(()));
    it.settle();
    let new = it.classic("a").who.clone();
    assert_eq!(kind(it.coordinator.commit_as(Committer::Kafka(&old), log)), StaleGeneration);
    assert_eq!(it.coordinator.commit_as(Committer::Kafka(&new), log), Ok(()));
}

#[test]
fn a_static_member_changes_protocol_and_no_other_member_notices() {
    for is_mixed in [false, true] {
        let mut it = classic_group(&["a", "s#1"], false);
        if is_mixed {
            it.start_consumer("x");
            it.settle();
        }
        let (old, had) = (it.classic("s#1").who.clone(), it.clients["s#1"].owned());
        let generation = it.classic("a").who.generation;
        it.clients.remove("s#1");
        it.start_consumer("s#2");
        it.settle();
        assert_eq!(it.clients["s#2"].owned(), had);
        assert_eq!(kind(it.coordinator.classic_heartbeat(&old)), MemberReplaced);
        assert_eq!(it.classic("a").who.generation, generation);

        it.clients.remove("s#2");
        it.start_classic("s#3", false);
        (0..5).for_each(|_| it.act("s#3").unwrap());
        assert_eq!(it.clients["s#3"].owned(), had);
        it.settle();
    }
}

#[test]
fn a_classic_member_that_is_silent_or_never_joins_again_loses_its_partitions() {
    for keeps_heartbeating in [false, true] {
        let group = classic_group(&["a"], false);
        let (who, mut it) = (group.classic("a").who.clone(), group.coordinator);
        it.send(first("x")).unwrap();
        let seconds = (1..20).find(|_| {
            if keeps_heartbeating {
                assert!(matches!(kind(it.classic_heartbeat(&who)), Rebalancing | MemberEvicted));
            }
            it.report("x", None);
            it.tick_after(1000);
            it.report("x", None).len() == 6
        });
        assert_eq!(seconds, Some(if keeps_heartbeating { 7 } else { 2 }));
        assert!(it.group().classic.members.is_empty());
    }
}

#[test]
fn a_group_is_downgraded_only_when_its_members_are_in_one_generation() {
    let mut it = classic_group(&["a", "b", "c"], true);
    it.start_consumer("x");
    it.settle();
    it.close("x");
    (0..2).for_each(|_| it.coordinator.tick_after(0));
    assert!(it.coordinator.group().is_broker_assigned());
    it.settle();
}

#[test]
fn a_forced_seek_evicts_a_classic_member_of_a_mixed_group() {
    let group = mixed_group();
    let (who, mut it) = (group.classic("a").who.clone(), group.coordinator);
    it.commit_as(Committer::Forced, *it.member("a").target.first().unwrap()).unwrap();
    assert_eq!((kind(it.classic_heartbeat(&who)), it.report("x", None).len()), (MemberEvicted, 6));
}

#[test]
fn a_classic_member_is_assigned_no_topic_that_its_user_may_not_read() {
    let mut it = Coordinator::with_topics(&[("t", 1), ("secret", 1)]);
    it.join("native", reader_of(&["t"])).unwrap();
    it.classic_join("a", "consumer", member_with(subscription("secret", &[].into()))).unwrap();
    assert!(it.member("a").target.is_empty());
}
