//! The usual requests about groups, and a member of each of the two protocols.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_delete_request::*;
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponsePartitions;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::protocol::Encodable;

use super::client::Pending;
use super::*;

/// What a classic consumer says to read topic `t`.
pub fn subscription() -> Bytes {
    in_version_0(&ConsumerProtocolSubscription::default().with_topics(vec![text("t")]))
}

/// What it is told to read these partitions of it.
pub fn assignment(partitions: &[i32]) -> Bytes {
    let topic = TopicPartition::default().with_topic(text("t")).with_partitions(partitions.into());
    in_version_0(&ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]))
}

fn in_version_0(message: &impl Encodable) -> Bytes {
    let mut bytes = vec![0, 0];
    message.encode(&mut bytes, 0).unwrap();
    bytes.into()
}

/// A newcomer that never times out.
pub fn join_group(group: &str) -> JoinGroupRequest {
    let range = JoinGroupRequestProtocol::default().with_name(text("range"));
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_session_timeout_ms(FOR_EVER_MS)
        .with_rebalance_timeout_ms(FOR_EVER_MS)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![range.with_metadata(subscription())])
}

/// A commit in partition 0 of topic `t`, by someone who is no member.
pub fn offset_commit(group: &str, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_committed_offset(offset)
        .with_committed_metadata(Some(text("note")));
    let topic = OffsetCommitRequestTopic::default().with_name(text("t"));
    OffsetCommitRequest::default()
        .with_group_id(text(group))
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

pub fn offset_delete(group: &str) -> OffsetDeleteRequest {
    let topic = OffsetDeleteRequestTopic::default().with_name(text("t"));
    OffsetDeleteRequest::default()
        .with_group_id(text(group))
        .with_topics(vec![topic.with_partitions(vec![OffsetDeleteRequestPartition::default()])])
}

/// It suits version 8 and later.
pub fn offset_fetch(group: &str) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopics::default().with_name(text("t"));
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(text(group))
        .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]));
    OffsetFetchRequest::default().with_groups(vec![group])
}

impl Client {
    #[track_caller]
    pub fn commit(&mut self, request: &OffsetCommitRequest) -> Result<(), Code> {
        outcome(only(only(self.ask(request).topics).partitions).error_code)
    }

    #[track_caller]
    pub fn bookmark(&mut self, group: &str) -> OffsetFetchResponsePartitions {
        only(only(only(self.ask(&offset_fetch(group)).groups).topics).partitions)
    }

    #[track_caller]
    pub fn group(&mut self, name: &str) -> DescribedGroup {
        only(self.ask(&DescribeGroupsRequest::default().with_groups(vec![text(name)])).groups)
    }

    #[track_caller]
    pub fn await_state(&mut self, group: &str, state: &str) {
        eventually(&format!("the group is {state}"), || &*self.group(group).group_state == state);
    }

    #[track_caller]
    pub fn delete_group(&mut self, name: &str) -> Result<(), Code> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(name)]);
        outcome(only(self.ask(&request).results).error_code)
    }
}

/// A member of a classic group, with its own connection.
pub struct Classic {
    pub client: Client,
    /// What it sends to join, which has its group and its ids.
    pub request: JoinGroupRequest,
    pub generation: i32,
}

impl Classic {
    pub fn new(broker: &Broker, request: JoinGroupRequest) -> Classic {
        Classic { client: Client::of(broker), request, generation: -1 }
    }

    /// The only member of a stable group, which has partition 0.
    #[track_caller]
    pub fn alone(broker: &Broker, request: JoinGroupRequest) -> Classic {
        let mut member = Classic::new(broker, request);
        member.join();
        assert_eq!(member.sync(&[(member.id(), &[0])]), Ok(assignment(&[0])));
        member
    }

    pub fn id(&self) -> StrBytes {
        self.request.member_id.clone()
    }

    #[track_caller]
    pub fn join(&mut self) -> JoinGroupResponse {
        let pending = self.begin_join();
        self.finish_join(pending)
    }

    #[track_caller]
    pub fn begin_join(&mut self) -> Pending<JoinGroupRequest> {
        if self.id().is_empty() && self.request.group_instance_id.is_none() {
            let invitation = self.client.ask(&self.request);
            assert_eq!(outcome(invitation.error_code), Err(Code::MemberIdRequired));
            self.request.member_id = invitation.member_id;
        }
        self.client.send(&self.request)
    }

    #[track_caller]
    pub fn finish_join(&mut self, pending: Pending<JoinGroupRequest>) -> JoinGroupResponse {
        let joined = self.client.receive(pending);
        assert_eq!(outcome(joined.error_code), Ok(()));
        (self.request.member_id, self.generation) =
            (joined.member_id.clone(), joined.generation_id);
        joined
    }

    pub fn sync_request(&self, shares: &[(StrBytes, &[i32])]) -> SyncGroupRequest {
        let assignments = shares.iter().map(|(id, partitions)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(assignment(partitions))
        });
        SyncGroupRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation)
            .with_assignments(assignments.collect())
    }

    #[track_caller]
    pub fn sync(&mut self, shares: &[(StrBytes, &[i32])]) -> Result<Bytes, Code> {
        let synced = self.client.ask(&self.sync_request(shares));
        outcome(synced.error_code).map(|()| synced.assignment)
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation)
    }

    #[track_caller]
    pub fn beat(&mut self) -> Result<(), Code> {
        outcome(self.client.ask(&self.heartbeat_request()).error_code)
    }

    #[track_caller]
    pub fn commit(&mut self, offset: i64) -> Result<(), Code> {
        let request = offset_commit(&self.request.group_id, offset)
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id_or_member_epoch(self.generation);
        self.client.commit(&request)
    }

    #[track_caller]
    pub fn leave(&mut self) {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_members(vec![MemberIdentity::default().with_member_id(self.id())]);
        assert_eq!(outcome(only(self.client.ask(&request).members).error_code), Ok(()));
    }
}

/// The first heartbeat of a member of the consumer protocol (KIP-848) that reads topic `t`.
pub fn first_heartbeat(group: &str, id: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(id))
        .with_rebalance_timeout_ms(FOR_EVER_MS)
        .with_subscribed_topic_names(Some(vec![text("t")]))
        .with_topic_partitions(Some(Vec::new()))
}

/// Such a member, with its own connection.
pub struct Consumer {
    pub client: Client,
    /// Its next heartbeat, which says only what has changed.
    pub request: ConsumerGroupHeartbeatRequest,
    pub assigned: Vec<TopicPartitions>,
}

impl Consumer {
    #[track_caller]
    pub fn join(broker: &Broker, first: ConsumerGroupHeartbeatRequest) -> Result<Consumer, Code> {
        let mut member = Consumer { client: Client::of(broker), request: first, assigned: vec![] };
        member.beat().map(|_| member)
    }

    /// Returns the partitions that it should have.
    #[track_caller]
    pub fn beat(&mut self) -> Result<Vec<i32>, Code> {
        let reply = self.client.ask(&self.request);
        outcome(reply.error_code)?;
        self.request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_instance_id(self.request.instance_id.clone())
            .with_member_id(reply.member_id.unwrap())
            .with_member_epoch(reply.member_epoch);
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.into_iter().map(|it| {
                TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions)
            });
            self.assigned = topics.collect();
        }
        Ok(self.partitions())
    }

    pub fn partitions(&self) -> Vec<i32> {
        self.assigned.iter().flat_map(|topic| topic.partitions.clone()).collect()
    }

    /// A heartbeat which says that it owns just what it was assigned.
    #[track_caller]
    pub fn acknowledge(&mut self) -> Result<Vec<i32>, Code> {
        self.request.topic_partitions = Some(self.assigned.clone());
        self.beat()
    }

    #[track_caller]
    pub fn commit(&mut self, offset: i64) -> Result<(), Code> {
        let request = offset_commit(&self.request.group_id, offset)
            .with_member_id(self.request.member_id.clone())
            .with_generation_id_or_member_epoch(self.request.member_epoch);
        self.client.commit(&request)
    }

    /// `epoch` is -1, or -2 for a static member that will be back.
    #[track_caller]
    pub fn leave(&mut self, epoch: i32) {
        self.request.member_epoch = epoch;
        self.beat().unwrap();
        assert_eq!(self.request.member_epoch, epoch);
    }
}
