//! DescribeGroups 0 to 6. A group that the broker assigns is described here too, as if it were
//! classic, so that older tools can see it.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::protocol::Encodable;
use tidelog_broker::MemberDescription;
use tidelog_coordinator::group::classic::{ClassicGroup, Phase};

use super::prelude::*;

/// Before this version, a group that does not exist is no error, but "Dead".
const FIRST_WITH_NOT_FOUND: i16 = 6;

impl Api for DescribeGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=6;
    const FIELDS: &[Field] =
        fields! { groups: [STRING], include_authorized_operations: BOOL.since(3) };

    async fn answer(self, call: &Call) -> DescribeGroupsResponse {
        let (asked, mut groups) = (self.include_authorized_operations, Vec::new());
        for id in distinct(self.groups, Clone::clone) {
            let allowed = operations(asked, &call.access, Resource::Group, &id);
            let dead = DescribedGroup::default().with_group_state(text("Dead"));
            let group = match describe(call, &id).await {
                Ok(group) => group.with_authorized_operations(allowed),
                Err(Refusal { code, message }) if call.version >= FIRST_WITH_NOT_FOUND => {
                    dead.with_error_code(code).with_error_message(message)
                }
                Err(refusal) if refusal.code == Code::GroupIdNotFound.code() => dead,
                Err(refusal) => dead.with_error_code(refusal.code),
            };
            groups.push(group.with_group_id(id));
        }
        DescribeGroupsResponse::default().with_groups(groups)
    }
}

async fn describe(call: &Call, name: &str) -> Result<DescribedGroup, Refusal> {
    let group = find_group(call, name).await?;
    let ClassicGroup { metadata: classic, members: classic_members } = &group.classic;
    let is_stable = classic.phase() == Phase::Stable;
    let members = call.access.describe_members(&group).into_iter().map(|member| {
        let (subscription, assignment) = match classic_members.get(&member.id) {
            _ if group.is_broker_assigned() => as_if_classic(call, &member),
            Some(member) if is_stable => (
                member.protocol(&classic.protocol).cloned().unwrap_or_default().metadata,
                member.assignment.clone(),
            ),
            _ => Default::default(),
        };
        DescribedGroupMember::default()
            .with_member_id(text(member.id))
            .with_group_instance_id(nullable(&member.metadata.static_id))
            .with_client_id(text(member.metadata.client_name))
            .with_client_host(text(format!("/{}", member.metadata.address)))
            .with_member_metadata(subscription)
            .with_member_assignment(assignment)
    });
    let protocol = match group.is_broker_assigned() {
        true => assignor_of(&group),
        false if is_stable => &classic.protocol,
        false => "",
    };
    let state = state_of(&group).replace("Reconciling", "CompletingRebalance");
    Ok(DescribedGroup::default()
        .with_group_state(text(state))
        .with_protocol_type(text(protocol_type_of(&group)))
        .with_protocol_data(text(protocol))
        .with_members(members.collect()))
}

/// The member's subscription and assignment, as a classic consumer would have them.
fn as_if_classic(call: &Call, member: &MemberDescription) -> (Bytes, Bytes) {
    let topics = member.metadata.subscription.topics.iter().map(text).collect();
    let assigned = by_topic(member.partitions.iter().copied()).filter_map(|(id, partitions)| {
        let topic = name_of(&*call.access.topic_by_id(id)?);
        Some(TopicPartition::default().with_topic(topic).with_partitions(partitions))
    });
    let subscription = ConsumerProtocolSubscription::default().with_topics(topics);
    let assignment =
        ConsumerProtocolAssignment::default().with_assigned_partitions(assigned.collect());
    (in_version_0(&subscription), in_version_0(&assignment))
}

fn in_version_0(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0).expect("a topic's name is short");
    bytes.freeze()
}
