//! ConsumerGroupDescribe 0 and 1. It covers groups that the broker assigns, whichever wire their
//! members use. A group has no epoch of its own, so it shows its members' highest.

use kafka_protocol::messages::consumer_group_describe_response::{
    self as wire, Assignment, DescribedGroup, TopicPartitions,
};
use tidelog_coordinator::group::{Group, Member};

use super::prelude::*;

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl Api for ConsumerGroupDescribeRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;
    const FIELDS: &[Field] = fields! { group_ids: [STRING], include_authorized_operations: BOOL };

    async fn answer(self, call: &Call) -> ConsumerGroupDescribeResponse {
        let (asked, mut groups) = (self.include_authorized_operations, Vec::new());
        for id in distinct(self.group_ids, Clone::clone) {
            let allowed = operations(asked, &call.access, Resource::Group, &id);
            let group = match describe(call, &id).await {
                Ok(group) => group.with_authorized_operations(allowed),
                refused => with_outcome!(DescribedGroup, &refused),
            };
            groups.push(group.with_group_id(id));
        }
        ConsumerGroupDescribeResponse::default().with_groups(groups)
    }
}

async fn describe(call: &Call, name: &str) -> Result<DescribedGroup, Refusal> {
    let group = find_group(call, name).await?;
    let Some(epoch) = group.members.values().map(Member::epoch).max() else {
        return refuse(Code::GroupIdNotFound, format!("Group {name} is not a consumer group."));
    };
    Ok(DescribedGroup::default()
        .with_group_state(text(state_of(&group)))
        .with_group_epoch(epoch)
        .with_assignment_epoch(epoch)
        .with_assignor_name(text(assignor_of(&group)))
        .with_members(group.members.iter().map(|(id, it)| member(call, &group, id, it)).collect()))
}

fn member(call: &Call, group: &Group, id: &str, member: &Member) -> wire::Member {
    let (metadata, subscription) = (&member.metadata, &member.metadata.subscription);
    let (member_type, epoch) = match group.classic.members.get(id) {
        Some(classic) => (CLASSIC_MEMBER, classic.generation),
        None => (CONSUMER_MEMBER, if member.is_away { -2 } else { member.epoch() }),
    };
    let topics = subscription.topics.iter().map(|it| TopicName(text(it)));
    wire::Member::default()
        .with_member_id(text(id))
        .with_instance_id(nullable(&metadata.static_id))
        .with_member_epoch(epoch)
        .with_client_id(text(&metadata.client_name))
        .with_client_host(text(format!("/{}", metadata.address)))
        .with_subscribed_topic_names(topics.collect())
        .with_subscribed_topic_regex(nullable(&subscription.patterns.join("|")))
        .with_assignment(assignment(call, member.assigned().map(|(log, _)| log)))
        .with_target_assignment(assignment(call, member.target.iter().copied()))
        .with_member_type(member_type)
}

fn assignment(call: &Call, logs: impl Iterator<Item = LogId>) -> Assignment {
    let topics = by_topic(logs).filter_map(|(id, partitions)| {
        let name = name_of(&*call.access.topic_by_id(id)?);
        let topic = TopicPartitions::default().with_topic_id(id).with_topic_name(name);
        Some(topic.with_partitions(partitions))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
