//! Groups of the classic protocol. Its rules are tested one by one beside the coordinator.

use super::*;

fn with_static_id(id: &str) -> JoinGroupRequest {
    join_group("g").with_group_instance_id(Some(text(id)))
}

/// A stable group in its second generation: the leader has partition 0, and the follower 1.
fn pair(broker: &Broker, first: JoinGroupRequest, second: JoinGroupRequest) -> (Classic, Classic) {
    let (mut leader, mut follower) = (Classic::alone(broker, first), Classic::new(broker, second));
    let joining = follower.begin_join();
    eventually("the leader hears of it", || leader.beat() == Err(Code::RebalanceInProgress));
    let (led, followed) = (leader.join(), follower.finish_join(joining));
    assert_eq!((led.generation_id, led.leader, led.members.len()), (2, leader.id(), 2));
    assert_eq!(
        (followed.generation_id, followed.leader, followed.members),
        (2, leader.id(), vec![])
    );

    let syncing = follower.client.send(&follower.sync_request(&[]));
    assert_eq!(leader.sync(&[(leader.id(), &[0]), (follower.id(), &[1])]), Ok(assignment(&[0])));
    assert_eq!(follower.client.receive(syncing).assignment, assignment(&[1]));
    (leader, follower)
}

#[test]
fn members_share_a_topic_and_the_last_one_takes_all_of_it() {
    let (broker, mut client) = start(&[]);
    client.create("t", 2, &[]);
    let (mut leader, mut follower) = pair(&broker, join_group("g"), join_group("g"));
    assert_eq!([leader.beat(), follower.beat(), leader.commit(1)], [Ok(()); 3]);

    leader.leave();
    assert_eq!(leader.commit(2), Err(Code::UnknownMemberId));
    assert_eq!(follower.beat(), Err(Code::RebalanceInProgress));
    assert_eq!(follower.join().leader, follower.id());
    assert_eq!(follower.commit(3), Err(Code::RebalanceInProgress));
    assert_eq!(follower.sync(&[(follower.id(), &[0, 1])]), Ok(assignment(&[0, 1])));
    follower.generation -= 1;
    assert_eq!([follower.beat(), follower.commit(4)], [Err(Code::IllegalGeneration); 2]);
    assert_eq!(client.bookmark("g").committed_offset, 1);
}

#[test]
fn a_silent_member_is_evicted_and_a_waiting_join_goes_on_without_it() {
    let (broker, mut client) = start(&[]);
    // A join in this version needs no invitation, and the member says nothing after it.
    client.ask_in(3, &join_group("g").with_session_timeout_ms(500));
    let mut second = Classic::new(&broker, join_group("g"));
    let joined = second.join();
    assert_eq!((joined.leader, only(joined.members).member_id), (second.id(), second.id()));
}

#[test]
fn a_static_member_that_restarts_gets_its_partitions_back_with_no_rebalance() {
    let (broker, _) = start(&[]);
    let (mut leader, mut old) = pair(&broker, with_static_id("a"), with_static_id("b"));
    let mut follower = Classic::new(&broker, with_static_id("b"));
    assert_eq!(follower.join().generation_id, 2);
    assert_eq!(follower.sync(&[]), Ok(assignment(&[1])));
    assert_eq!((leader.beat(), old.beat()), (Ok(()), Err(Code::FencedInstanceId)));

    let mut leader = Classic::new(&broker, with_static_id("a"));
    let joined = leader.join();
    assert_eq!(
        (joined.generation_id, joined.leader, joined.skip_assignment),
        (2, leader.id(), true)
    );
    assert_eq!(leader.sync(&[]), Ok(assignment(&[0])));

    // A client that cannot be told to skip the assigning is told that it is not the leader.
    let joined = Client::of(&broker).ask_in(8, &with_static_id("a"));
    assert_eq!((joined.generation_id, joined.leader, joined.members), (2, leader.id(), vec![]));
    assert_eq!(follower.beat(), Ok(()));
}

#[test]
fn a_group_outlasts_a_crash_of_the_broker_with_no_rebalance() {
    let (mut broker, mut client) = start(&[]);
    client.create("t", 2, &[]);
    let (mut leader, mut follower) = pair(&broker, join_group("g"), with_static_id("b"));
    let before = client.group("g");
    broker.restart();
    (leader.client, follower.client) = (Client::of(&broker), Client::of(&broker));
    assert_eq!([leader.beat(), follower.beat(), leader.commit(0)], [Ok(()); 3]);
    assert_eq!(follower.sync(&[]), Ok(assignment(&[1])));
    assert_eq!(Client::of(&broker).group("g"), before);
}

#[test]
fn a_rebalance_goes_on_after_a_crash_of_the_broker() {
    let (mut broker, _) = start(&[]);
    let (mut leader, mut follower) = pair(&broker, join_group("g"), join_group("g"));
    leader.begin_join();
    eventually("the rebalance begins", || follower.beat() == Err(Code::RebalanceInProgress));
    broker.restart();
    (leader.client, follower.client) = (Client::of(&broker), Client::of(&broker));
    let (first, second) = (leader.begin_join(), follower.begin_join());
    assert_eq!(leader.finish_join(first).members.len(), 2);
    assert_eq!(follower.finish_join(second).generation_id, 3);
}

#[test]
fn any_protocol_type_works_and_another_is_refused_by_name() {
    let (broker, mut client) = start(&[]);
    let mut request = join_group("g").with_protocol_type(text("connect"));
    request.protocols[0].metadata = Bytes::from_static(b"\xff opaque");
    let _worker = Classic::alone(&broker, request);
    let group = client.group("g");
    assert_eq!(&*group.protocol_type, "connect");
    assert_eq!(only(group.members).member_metadata, b"\xff opaque"[..]);
    assert_eq!(broker.json("group describe g")["members"][0]["partitions"], json!([]));

    let refused = client.ask(&join_group("g"));
    assert_eq!(outcome(refused.error_code), Err(Code::InconsistentGroupProtocol));
    await_log(&broker, r#"protocol type is \"connect\""#);
}

#[test]
fn only_members_change_the_bookmarks_of_a_group_that_has_some() {
    let (broker, mut client) = start(&[]);
    client.create("t", 1, &[]);
    let mut member = Classic::alone(&broker, join_group("g"));
    member.commit(1).unwrap();
    let delete_offset = |client: &mut Client| {
        outcome(only(only(client.ask(&offset_delete("g")).topics).partitions).error_code)
    };
    assert_eq!(client.commit(&offset_commit("g", 2)), Err(Code::UnknownMemberId));
    assert_eq!(delete_offset(&mut client), Err(Code::GroupSubscribedToTopic));
    assert_eq!(client.delete_group("g"), Err(Code::NonEmptyGroup));
    assert_eq!(client.bookmark("g").committed_offset, 1);

    member.leave();
    assert_eq!(&*client.group("g").group_state, "Empty");
    assert_eq!([delete_offset(&mut client), client.delete_group("g")], [Ok(()); 2]);
    assert_eq!(outcome(client.group("g").error_code), Err(Code::GroupIdNotFound));
}

#[test]
fn a_client_that_has_left_may_commit_in_an_empty_group_under_its_old_id() {
    let (broker, mut client) = start(&[]);
    client.create("t", 1, &[]);
    let mut member = Classic::alone(&broker, join_group("g"));
    member.leave();
    assert_eq!(member.commit(1), Err(Code::UnknownMemberId));
    member.generation = -1;
    assert_eq!(member.commit(1), Ok(()));
}

#[test]
fn a_broker_that_was_frozen_for_longer_than_the_timeouts_evicts_and_aborts_nothing() {
    const TIMEOUT_MS: i32 = 6000;
    let (mut broker, mut client) = start(&[]);
    let topic = client.create("t", 1, &[]);
    let init = init_producer_id("x").with_transaction_timeout_ms(TIMEOUT_MS);
    let given = client.ask(&init);
    let mut producer = Transactor::of("x", given.producer_id.0, given.producer_epoch);
    producer.send(&mut client, &topic, "a").unwrap();
    let mut member = Classic::alone(&broker, join_group("g").with_session_timeout_ms(TIMEOUT_MS));

    // The coordinators look at their timeouts both before and after the freeze.
    let sleep = |ms| std::thread::sleep(std::time::Duration::from_millis(ms));
    sleep(500);
    broker.process().signal(rustix::process::Signal::STOP);
    sleep(TIMEOUT_MS as u64);
    broker.process().signal(rustix::process::Signal::CONT);
    sleep(500);
    assert_eq!([member.beat(), producer.end(&mut client, true)], [Ok(()); 2]);
}
