//! The APIs about groups and their bookmarks.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;

use super::*;

/// A newcomer to a group of its own, with a static id if the version is at least `first`.
fn newcomer(it: &Scene, first: i16) -> JoinGroupRequest {
    join_group(&it.name()).with_group_instance_id(it.since(first, text("static")))
}

pub fn find_coordinator_names_the_node(it: &mut Scene) {
    let port = it.broker.kafka_address().unwrap().port().into();
    let mut find = |kind| {
        let request = FindCoordinatorRequest::default().with_key_type(kind);
        if it.version < 4 {
            let found = it.client.ask_in(it.version.max(kind.into()), &request.with_key(text("g")));
            return (found.error_code, found.node_id, found.port);
        }
        let found = only(it.ask(&request.with_coordinator_keys(vec![text("g")])).coordinators);
        assert_eq!(&*found.key, "g");
        (found.error_code, found.node_id, found.port)
    };
    assert_eq!([find(0), find(1)], [(0, NODE, port); 2]);
    assert!(matches!(find(2), (1.., BrokerId(-1), -1)), "share groups have a coordinator");
}

pub fn offset_commit_stores_a_bookmark(it: &mut Scene) {
    let member = Classic::alone(&it.broker, newcomer(it, 7));
    let mut request = offset_commit(&it.name(), 1)
        .with_member_id(member.id())
        .with_group_instance_id(member.request.group_instance_id)
        .with_generation_id_or_member_epoch(member.generation);
    let partitions = &mut request.topics[0].partitions;
    let wordy = partitions[0].clone().with_committed_metadata(Some(text(&"x".repeat(4097))));
    partitions
        .extend([wordy.with_partition_index(1), partitions[0].clone().with_partition_index(2)]);
    let codes = only(it.ask(&request).topics).partitions.into_iter().map(|it| it.error_code);
    let expected = [Ok(()), Err(Code::OffsetMetadataTooLarge), Err(Code::UnknownTopicOrPartition)];
    assert_outcomes(codes, &expected);
    let stored = it.client.bookmark(&it.name());
    assert_eq!((stored.committed_offset, stored.metadata), (1, Some(text("note"))));
}

pub fn offset_fetch_returns_a_bookmark(it: &mut Scene) {
    it.client.commit(&offset_commit("g", 1)).unwrap();
    let mut fetch = |group: &str, wants_all: bool| {
        if it.version < 8 {
            let topic = OffsetFetchRequestTopic::default().with_name(text("t"));
            let request = OffsetFetchRequest::default()
                .with_group_id(text(group))
                .with_topics((!wants_all).then(|| vec![topic.with_partition_indexes(vec![0])]));
            let reply = it.client.ask_in(it.version.max(2 * i16::from(wants_all)), &request);
            let found = only(only(reply.topics).partitions);
            return (outcome(found.error_code), found.committed_offset, found.metadata);
        }
        let mut request = offset_fetch(group).with_require_stable(true);
        request.groups[0].topics.take_if(|_| wants_all);
        let group = only(it.ask(&request).groups);
        let found = only(only(group.topics).partitions);
        (outcome(group.error_code), found.committed_offset, found.metadata)
    };
    assert_eq!(fetch("g", false), (Ok(()), 1, Some(text("note"))));
    assert_eq!(fetch("g", true), (Ok(()), 1, Some(text("note"))));
    assert_eq!(fetch("new", false), (Ok(()), -1, Some(text(""))));
    assert_eq!(fetch("a\nb", false).0, Err(Code::InvalidGroupId));
}

pub fn offset_delete_removes_a_bookmark(it: &mut Scene) {
    it.client.commit(&offset_commit("g", 1)).unwrap();
    assert_eq!(only(only(it.ask(&offset_delete("g")).topics).partitions).error_code, 0);
    assert_eq!(it.client.bookmark("g").committed_offset, -1);
    assert_outcomes([it.ask(&offset_delete("missing")).error_code], &[Err(Code::GroupIdNotFound)]);
}

pub fn join_group_begins_a_generation(it: &mut Scene) {
    let mut request = newcomer(it, 5).with_reason(Some(text("starting")));
    if it.version == 4 {
        let invitation = it.ask(&request);
        assert_outcomes([invitation.error_code], &[Err(Code::MemberIdRequired)]);
        request.member_id = invitation.member_id;
    }
    let joined = it.ask(&request);
    assert_eq!(
        (joined.error_code, joined.generation_id, &joined.leader),
        (0, 1, &joined.member_id)
    );
    assert_eq!(joined.protocol_name, Some(text("range")));
    assert_eq!(joined.protocol_type, it.since(7, text("consumer")));
    let member = only(joined.members);
    assert_eq!(
        (member.metadata, &member.group_instance_id),
        (subscription(), &request.group_instance_id)
    );

    let failing = [
        join_group(&it.name()).with_member_id(text("stranger")),
        join_group(&it.name()).with_session_timeout_ms(1),
        join_group(&it.name()).with_protocols(Vec::new()),
        join_group(""),
    ];
    let codes = [
        Code::UnknownMemberId,
        Code::InvalidSessionTimeout,
        Code::InconsistentGroupProtocol,
        Code::InvalidGroupId,
    ];
    assert_outcomes(failing.map(|request| it.ask(&request).error_code), &codes.map(Err));
}

pub fn sync_group_hands_out_an_assignment(it: &mut Scene) {
    let mut member = Classic::new(&it.broker, newcomer(it, 3));
    member.join();
    let request = member
        .sync_request(&[(member.id(), &[0, 1])])
        .with_protocol_type(Some(text("consumer")))
        .with_protocol_name(Some(text("range")));
    let synced = it.ask(&request);
    assert_eq!((synced.error_code, synced.assignment), (0, assignment(&[0, 1])));
    assert_eq!(synced.protocol_name, it.since(5, text("range")));
    let stale = it.ask(&request.with_generation_id(9));
    assert_outcomes([stale.error_code], &[Err(Code::IllegalGeneration)]);
}

pub fn heartbeat_checks_the_generation(it: &mut Scene) {
    let request = Classic::alone(&it.broker, newcomer(it, 3)).heartbeat_request();
    let codes =
        [request.clone(), request.with_generation_id(9)].map(|each| it.ask(&each).error_code);
    assert_outcomes(codes, &[Ok(()), Err(Code::IllegalGeneration)]);
}

pub fn leave_group_removes_a_member(it: &mut Scene) {
    let member = Classic::alone(&it.broker, newcomer(it, 3));
    let request = LeaveGroupRequest::default().with_group_id(text(&it.name()));
    let codes = if it.version < 3 {
        let request = request.with_member_id(member.id());
        vec![it.ask(&request).error_code, it.ask(&request).error_code]
    } else {
        let leaver = MemberIdentity::default()
            .with_group_instance_id(Some(text("static")))
            .with_reason(Some(text("closing")));
        let members = it.ask(&request.with_members(vec![leaver; 2])).members;
        members.iter().map(|member| member.error_code).collect()
    };
    assert_outcomes(codes, &[Ok(()), Err(Code::UnknownMemberId)]);
    assert_eq!(it.client.group(&it.name()).members, []);
}

pub fn consumer_group_heartbeat_assigns(it: &mut Scene) {
    // The broker makes up the id in version 0, and the client later.
    let first = first_heartbeat(&it.name(), it.since(1, "a").unwrap_or_default())
        .with_rack_id(Some(text("r")))
        .with_server_assignor(Some(text("uniform")))
        .with_subscribed_topic_regex(it.since(1, text("u.*")));
    let joined = it.ask(&first);
    assert!(joined.error_code == 0 && joined.member_epoch > 0 && joined.heartbeat_interval_ms > 0);
    let given = only(joined.assignment.unwrap().topic_partitions);
    assert_eq!((given.topic_id, &given.partitions[..]), (it.topic.id, &[0, 1][..]));

    let owned =
        TopicPartitions::default().with_topic_id(given.topic_id).with_partitions(given.partitions);
    let next = first
        .with_member_id(joined.member_id.unwrap())
        .with_member_epoch(joined.member_epoch)
        .with_topic_partitions(Some(vec![owned]));
    let requests = [
        next.clone(),
        next.clone().with_member_id(text("stranger")),
        next.with_server_assignor(Some(text("nonesuch"))),
    ];
    let expected = [Ok(()), Err(Code::UnknownMemberId), Err(Code::UnsupportedAssignor)];
    assert_outcomes(requests.map(|request| it.ask(&request).error_code), &expected);
}

pub fn consumer_group_describe_shows_members(it: &mut Scene) {
    Consumer::join(&it.broker, first_heartbeat(&it.name(), "a")).unwrap();
    let names = vec![text(&it.name()), text("missing")];
    let groups = it.ask(&ConsumerGroupDescribeRequest::default().with_group_ids(names)).groups;
    assert_outcomes(groups.iter().map(|it| it.error_code), &[Ok(()), Err(Code::GroupIdNotFound)]);
    let member = only(&groups[0].members);
    assert_eq!((&*groups[0].group_state, &*member.member_id), ("Stable", "a"));
    let given = only(&member.assignment.topic_partitions);
    assert_eq!((&given.topic_name, &given.partitions[..]), (&it.topic.name, &[0, 1][..]));
    assert_eq!(member.target_assignment, member.assignment);
}

pub fn describe_groups_shows_both_protocols(it: &mut Scene) {
    Classic::alone(&it.broker, newcomer(it, 0));
    Consumer::join(
        &it.broker,
        first_heartbeat("consumer", "a").with_instance_id(Some(text("static"))),
    )
    .unwrap();
    let names = vec![text(&it.name()), text("consumer"), text("missing")];
    let groups = it.ask(&DescribeGroupsRequest::default().with_groups(names)).groups;
    let missing = it.since(6, Code::GroupIdNotFound).map_or(Ok(()), Err);
    assert_outcomes(groups.iter().map(|it| it.error_code), &[Ok(()), Ok(()), missing]);
    assert!(groups.iter().map(|it| &*it.group_state).eq(["Stable", "Stable", "Dead"]));
    for (group, partitions) in groups.iter().zip([&[0][..], &[0, 1]]) {
        let member = only(&group.members);
        assert_eq!((&*group.protocol_type, &*member.client_id), ("consumer", client::CLIENT_ID));
        assert_eq!(member.group_instance_id, it.since(4, text("static")));
        assert_eq!(member.member_metadata, subscription());
        assert_eq!(member.member_assignment, assignment(partitions));
    }
}

pub fn list_groups_filters(it: &mut Scene) {
    if it.version == 0 {
        Classic::alone(&it.broker, join_group("classic"));
        it.client.commit(&offset_commit("empty", 1)).unwrap();
    }
    Consumer::join(&it.broker, first_heartbeat("consumer", "a")).unwrap();
    let request = ListGroupsRequest::default()
        .with_states_filter(Vec::from_iter(it.since(4, text("stable"))))
        .with_types_filter(Vec::from_iter(it.since(5, text("Classic"))));
    let all = [("classic", "consumer"), ("consumer", "consumer"), ("empty", "")];
    let expected = &all[..it.since(5, 1).or(it.since(4, 2)).unwrap_or(3)];
    let groups = it.ask(&request).groups;
    let listed = groups.iter().map(|group| (group.group_id.as_str(), &*group.protocol_type));
    assert_eq!(Vec::from_iter(listed), expected);
}

pub fn delete_groups_removes_a_group(it: &mut Scene) {
    it.client.commit(&offset_commit("g", 1)).unwrap();
    let request =
        DeleteGroupsRequest::default().with_groups_names(vec![text("g"), text("missing")]);
    let codes = it.ask(&request).results.into_iter().map(|result| result.error_code);
    assert_outcomes(codes, &[Ok(()), Err(Code::GroupIdNotFound)]);
    assert_eq!(it.client.bookmark("g").committed_offset, -1);
}
