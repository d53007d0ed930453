//! Groups of the consumer protocol (KIP-848).

use super::*;

fn join(broker: &Broker, id: &str) -> Consumer {
    Consumer::join(broker, first_heartbeat("g", id)).unwrap()
}

#[test]
fn a_partition_moves_only_once_its_owner_has_given_it_up() {
    let (broker, mut client) = start(&[]);
    let topic = client.create("t", 2, &[]);
    let mut first = join(&broker, "a");
    assert_eq!((first.assigned[0].topic_id, first.partitions()), (topic.id, vec![0, 1]));
    let mut second = join(&broker, "b");
    let kept = only(first.beat().unwrap());
    assert_eq!((first.beat(), second.beat()), (Ok(vec![kept]), Ok(vec![])));
    assert_eq!(first.commit(0), Ok(()));

    assert_eq!((first.acknowledge(), second.beat()), (Ok(vec![kept]), Ok(vec![1 - kept])));
    first.leave(-1);
    assert_eq!(second.beat(), Ok(vec![0, 1]));
}

#[test]
fn a_pattern_takes_in_topics_as_they_are_made() {
    let (broker, mut client) = start(&[]);
    let request = first_heartbeat("g", "a").with_subscribed_topic_names(None);
    let with_pattern = |it| request.clone().with_subscribed_topic_regex(Some(text(it)));
    let refusal = Consumer::join(&broker, with_pattern("(")).err();
    assert_eq!(refusal, Some(Code::InvalidRegularExpression));
    let mut member = Consumer::join(&broker, with_pattern("orders-.*")).unwrap();
    client.create("old-orders-1", 1, &[]);
    let wanted = client.create("orders-1", 1, &[]);
    eventually("it is assigned", || !member.beat().unwrap().is_empty());
    assert_eq!(only(member.assigned).topic_id, wanted.id);
}

#[test]
fn a_static_member_that_restarts_gets_its_partitions_back_and_disturbs_nobody() {
    let (broker, mut client) = start(&[]);
    client.create("t", 2, &[]);
    let as_static = |id| first_heartbeat("g", id).with_instance_id(Some(text("i")));
    let mut other = join(&broker, "other");
    let mut old = Consumer::join(&broker, as_static("old")).unwrap();
    other.beat().unwrap();
    other.acknowledge().unwrap();
    let (had, epoch) = (only(old.beat().unwrap()), other.request.member_epoch);
    assert_eq!(Consumer::join(&broker, as_static("new")).err(), Some(Code::UnreleasedInstanceId));

    old.leave(-2);
    assert_eq!(other.beat(), Ok(vec![1 - had]));
    assert_eq!(Consumer::join(&broker, as_static("new")).unwrap().partitions(), [had]);
    assert_eq!((other.beat(), other.request.member_epoch), (Ok(vec![1 - had]), epoch));
}

#[test]
fn a_member_with_an_epoch_that_it_was_never_given_is_fenced_and_may_join_again() {
    let (broker, mut client) = start(&[]);
    client.create("t", 1, &[]);
    let mut member = join(&broker, "a");
    member.request.member_epoch += 5;
    assert_eq!(member.beat(), Err(Code::FencedMemberEpoch));
    assert_eq!(member.commit(0), Err(Code::StaleMemberEpoch));
    assert_eq!(join(&broker, "a").partitions(), [0]);
}

#[test]
fn a_member_keeps_its_epoch_and_its_partitions_over_a_crash_of_the_broker() {
    let (mut broker, mut client) = start(&[]);
    client.create("t", 2, &[]);
    let mut member = join(&broker, "a");
    let epoch = member.request.member_epoch;
    broker.restart();
    member.client = Client::of(&broker);
    assert_eq!((member.acknowledge(), member.request.member_epoch), (Ok(vec![0, 1]), epoch));
    assert_eq!(member.commit(0), Ok(()));
}

#[test]
fn a_name_that_no_topic_can_have_does_not_keep_the_others_from_being_read() {
    let (broker, mut client) = start(&[]);
    client.create("t", 1, &[]);
    let names = Some(["bad!", "t", ""].map(text).into());
    let request = first_heartbeat("g", "a").with_subscribed_topic_names(names);
    assert_eq!(Consumer::join(&broker, request).unwrap().partitions(), [0]);
}

#[test]
fn bookmarks_are_refused_to_a_member_that_has_lost_its_place() {
    let (broker, mut client) = start(&[]);
    client.create("t", 2, &[]);
    let epoch = join(&broker, "a").request.member_epoch;
    // This raises the first member's epoch, which has not been told yet.
    join(&broker, "b");
    let mut fetch = |id: Option<&str>, epoch| {
        let mut request = offset_fetch("g");
        (request.groups[0].member_id, request.groups[0].member_epoch) = (id.map(text), epoch);
        outcome(only(client.ask(&request).groups).error_code)
    };
    assert_eq!([fetch(Some("a"), epoch), fetch(None, -1)], [Ok(()); 2]);
    assert_eq!(fetch(Some("a"), 99), Err(Code::StaleMemberEpoch));
    assert_eq!(fetch(Some("evicted"), 1), Err(Code::UnknownMemberId));
}
