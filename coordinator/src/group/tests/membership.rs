//! One rule of membership at a time.

use ErrorKind::*;

use super::model::Leases;
use super::*;

impl Coordinator {
    /// A settled group whose members all read all of these topics.
    fn settled(topics: &[(&str, u32)], members: &[&str]) -> Coordinator {
        let mut coordinator = Coordinator::with_topics(topics);
        members.iter().for_each(|id| coordinator.join(id, reader_of(&[".*"])).unwrap());
        coordinator.settle();
        coordinator
    }

    /// A heartbeat from a member that is up to date, and has given up whatever was revoked.
    fn obey(&mut self, id: &str) {
        self.heartbeat(id, self.member(id).version, &[]).unwrap();
    }

    fn settle(&mut self) {
        self.ids().iter().for_each(|id| self.obey(id));
        assert_eq!(self.group().state(), GroupState::Stable);
    }

    fn ids(&self) -> Vec<String> {
        self.members().map(|(id, _)| id.clone()).collect()
    }

    fn leases(&self, id: &str) -> Leases {
        self.member(id).assigned().collect()
    }

    fn first_lease(&self, id: &str) -> (LogId, u64) {
        self.leases(id).pop_first().unwrap()
    }

    fn loads(&self) -> Vec<usize> {
        self.members().map(|(_, member)| member.assigned().count()).collect()
    }
}

fn with_static_id(id: &str) -> MemberMetadata {
    MemberMetadata { static_id: id.into(), ..reader_of(&[".*"]) }
}

#[test]
fn an_eleventh_member_moves_only_the_partitions_that_it_receives() {
    let ten = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    for (topics, share) in [
        (&[("t", 110)][..], 10),
        (&[("t", 32)], 2),
        (&[("t", 10)], 0),
        (&[("t", 50), ("u", 7), ("v", 1), ("w", 12)], 6),
    ] {
        let mut it = Coordinator::settled(topics, &ten);
        let all_leases =
            |it: &Coordinator| Leases::from_iter(ten.iter().flat_map(|id| it.leases(id)));
        let mut before = all_leases(&it);
        it.join("k", reader_of(&[".*"])).unwrap();
        let (meanwhile, woken) = (all_leases(&it), it.woken.len());
        it.settle();

        let received = it.leases("k");
        before.retain(|log, _| !received.contains_key(log));
        assert_eq!(received.len(), share, "{topics:?}");
        assert_eq!([&meanwhile, &all_leases(&it)], [&before; 2], "{topics:?}");
        assert!(woken <= share + 1, "{topics:?}: {woken} were woken");
    }
}

#[test]
fn a_partition_moves_only_when_its_owner_has_given_it_up() {
    let mut it = Coordinator::settled(&[("t", 2)], &["a"]);
    let (old_version, old_leases) = (it.member("a").version, it.leases("a"));
    it.join("b", reader_of(&["t"])).unwrap();
    let (log, version) = it.member("a").finishing().next().unwrap();

    it.heartbeat("a", old_version, &[]).unwrap();
    it.heartbeat("a", version, &[log]).unwrap();
    assert_eq!((it.loads(), it.group().state()), (vec![1, 0], GroupState::Rebalancing));
    assert!(it.member("b").expects_more());
    assert_eq!(it.commit("a", log, old_leases[&log]), Ok(()));

    it.heartbeat("a", version, &[]).unwrap();
    assert_eq!((it.first_lease("b").0, &it.woken), (log, &vec!["a".to_owned(), "b".to_owned()]));
    assert_eq!(kind(it.commit("a", log, old_leases[&log])), PartitionLost);
    assert_eq!(kind(it.commit("a", log, it.first_lease("b").1)), PartitionLost);
}

#[test]
fn a_clean_leave_takes_effect_at_once_and_may_be_repeated() {
    let mut it = Coordinator::settled(&[("t", 4)], &["a", "b"]);
    for _ in 0..2 {
        // Only a static member can keep its place.
        it.leave("a", true);
        assert_eq!(it.loads(), [4]);
    }
    it.leave("b", false);
    assert!(it.groups.0.is_empty() && it.stored.is_empty());
}

#[test]
fn a_silent_member_loses_its_partitions_after_its_session_timeout() {
    let mut it = Coordinator::settled(&[("t", 4)], &["a", "b"]);
    let (version, (log, lease)) = (it.member("a").version, it.first_lease("a"));
    it.tick_after(1000);
    assert_eq!(it.loads(), [2, 2]);
    it.obey("b");
    it.tick_after(1);
    assert_eq!((it.ids(), it.loads()), (vec!["b".into()], vec![4]));
    assert_eq!(kind(it.heartbeat("a", version, &[])), MemberEvicted);
    assert_eq!(kind(it.commit("a", log, lease)), MemberEvicted);

    // A late copy of its first request does not make its old assignment good again.
    it.join("a", reader_of(&["t"])).unwrap();
    assert_eq!(kind(it.heartbeat("a", version, &[])), MemberEvicted);
}

#[test]
fn after_a_restart_each_member_gets_a_whole_timeout() {
    let mut it = Coordinator::settled(&[("t", 4)], &["a", "b"]);
    it.tick_after(900);
    it.restart();
    for ms in [60_000, 1000] {
        it.tick_after(ms);
        assert_eq!((it.loads(), it.woken.len()), (vec![2, 2], 0));
    }
    it.tick_after(1);
    assert_eq!(it.loads(), [0_usize; 0]);
}

#[test]
fn a_stuck_member_is_evicted_but_keeps_its_partitions_while_it_may_still_read() {
    let mut it = Coordinator::settled(&[("t", 2)], &["a"]);
    it.join("b", reader_of(&["t"])).unwrap();
    let (log, version) = it.member("a").finishing().next().unwrap();
    for _ in 0..6 {
        it.heartbeat("a", version, &[log]).unwrap();
        it.obey("b");
        it.tick_after(1000);
    }
    assert_eq!(kind(it.heartbeat("a", version, &[log])), MemberEvicted);
    assert_eq!(it.loads(), [1, 0]);
    it.obey("b");
    it.tick_after(1);
    assert_eq!((it.ids(), it.loads()), (vec!["b".into()], vec![2]));
}

#[test]
fn a_static_member_returns_to_its_partitions_and_no_other_notices() {
    for closes in [true, false] {
        let mut it = Coordinator::settled(&[("t", 7)], &["m", "n"]);
        it.join("old", with_static_id("s")).unwrap();
        it.settle();
        let (before, (log, lease)) = (it.group().members.clone(), it.first_lease("old"));
        if closes {
            it.leave("old", true);
        }
        it.tick_after(1000);
        it.join("a", with_static_id("s")).unwrap();

        assert!(it.leases("a").keys().eq(before["old"].leases.keys()));
        assert_eq!([it.member("m"), it.member("n")], [&before["m"], &before["n"]]);
        assert_eq!(kind(it.commit("old", log, lease)), MemberEvicted);
        assert_eq!(kind(it.group().check_not_replaced("old", "s")), MemberReplaced);
        assert_eq!(it.group().check_not_replaced("a", "s"), Ok(()));
    }
}

#[test]
fn a_static_member_that_is_away_holds_up_no_move_and_times_out() {
    let mut it = Coordinator::with_topics(&[("t", 4)]);
    it.join("a", with_static_id("s")).unwrap();
    it.leave("a", true);
    assert_eq!(kind(it.join("a", with_static_id("s"))), MemberEvicted);
    it.tick_after(500);
    it.join("b", reader_of(&["t"])).unwrap();
    assert_eq!(it.loads(), [2, 2]);
    it.tick_after(501);
    assert_eq!(it.loads(), [4]);
}

#[test]
fn assignments_follow_the_topics_and_the_subscription() {
    let mut it = Coordinator::default();
    it.join("a", reader_of(&["later", "log-.*"])).unwrap();
    for (topic, load) in [("later", 2), ("log-1", 4), ("my-log-1", 4), ("later2", 4), ("later", 6)]
    {
        it.grow(topic, 2);
        it.tick_after(0);
        assert_eq!(it.loads(), [load], "{topic}");
    }
    it.delete_topic("later");
    it.tick_after(0);
    assert_eq!((it.loads(), it.group().state()), (vec![2], GroupState::Stable));

    it.join("a", reader_of(&["later2"])).unwrap();
    it.settle();
    assert_eq!(Vec::from_iter(it.leases("a").into_keys()), it.logs("later2"));
}

#[test]
fn only_a_forced_seek_overrules_members_and_only_where_it_moves_them() {
    let mut it = Coordinator::settled(&[("t", 2)], &["alice"]);
    let [(moved, old), (other, kept)] = Vec::from_iter(it.leases("alice"))[..] else { panic!() };
    let refusal = it.commit_as(Committer::Outsider, moved).unwrap_err();
    assert!(refusal.kind() == GroupActive && refusal.to_string().contains("alice"), "{refusal}");
    assert_eq!(kind(it.step(|group, step| group.delete(&Default::default(), step))), GroupActive);

    it.commit_as(Committer::Forced, moved).unwrap();
    assert_eq!(it.woken, ["alice"]);
    assert_eq!(kind(it.commit("alice", moved, old)), PartitionLost);
    assert_eq!(it.commit("alice", moved, it.leases("alice")[&moved]), Ok(()));
    assert_eq!(it.commit("alice", other, kept), Ok(()));
}

#[test]
fn limits_refuse_only_what_would_add_a_member_or_a_group() {
    let mut it = Coordinator::with_topics(&[("t", 2)]);
    let limits = it.limits.insert(Settings::default().limits);
    (limits.groups, limits.group_members) = (1, 2);
    it.join("a", reader_of(&["t"])).unwrap();
    it.join("b", with_static_id("s")).unwrap();
    assert_eq!(kind(it.join("c", reader_of(&["t"]))), LimitReached);
    assert_eq!(
        kind(it.step_in("h", |group, step| group.join("a", reader_of(&["t"]), step))),
        LimitReached
    );
    it.join("a", reader_of(&["t"])).unwrap();
    it.join("c", with_static_id("s")).unwrap();
    assert_eq!(it.ids(), ["a", "c"]);
}

#[test]
fn a_bad_request_is_refused_and_stores_nothing() {
    let mut it = Coordinator::with_topics(&[("t", 1)]);
    let (sound, long) = (|| reader_of(&["t"]), "x".repeat(32_768));
    for metadata in [
        reader_of(&[]),
        reader_of(&["not a topic"]),
        reader_of(&["t"; 10_001]),
        reader_of(&["t.*"; 17]),
        reader_of(&["(.*"]),
        reader_of(&["a)|(.*"]),
        reader_of(&[&"a*".repeat(513)]),
        reader_of(&["((a*){100}){100}"]),
        with_static_id(&long),
        MemberMetadata { client_name: "two\nlines".into(), ..sound() },
        MemberMetadata { session_timeout_ms: 99, ..sound() },
        MemberMetadata { session_timeout_ms: 3_600_001, ..sound() },
        MemberMetadata { release_timeout_ms: u32::MAX, ..sound() },
    ] {
        assert_eq!(kind(it.join("a", metadata.clone())), InvalidArgument, "{metadata:?}");
    }
    for bad in ["", "\0", &long] {
        assert_eq!(kind(it.join(bad, sound())), InvalidArgument);
        assert_eq!(
            kind(it.step_in(bad, |group, step| group.join("a", sound(), step))),
            InvalidArgument
        );
        assert_eq!(kind(it.heartbeat(bad, 1, &[])), MemberEvicted);
    }
    assert_eq!(it.end, 0);

    let longest = "é".repeat(16_383) + "x";
    it.step_in(&longest, |group, step| group.join(&longest, sound(), step)).unwrap();
    it.join("a", sound()).unwrap();
    it.restart();
    assert!(it.groups.0[&longest].member(&longest).is_ok());
    assert_eq!(kind(it.heartbeat("a", u64::MAX, &[])), MemberEvicted);
}
