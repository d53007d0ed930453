//! ConsumerGroupHeartbeat 0 and 1 (KIP-848). A member chooses its assignor only on joining.

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use tidelog_coordinator::catalog::check_name;
use tidelog_coordinator::group::{ConsumerHeartbeat, Member, MemberMetadata, Subscription};

use super::prelude::*;

/// Kafka's default.
const SESSION_TIMEOUT_MS: u32 = 45_000;
const INTERVAL_MS: i32 = 1000;
/// The interval while a partition is on its way to or from the member.
const SHORT_INTERVAL_MS: i32 = 100;

impl Api for ConsumerGroupHeartbeatRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;
    const FIELDS: &[Field] = fields! {
        group_id: STRING, member_id: STRING, member_epoch: INT32, instance_id: STRING,
        rack_id: STRING, rebalance_timeout_ms: INT32, subscribed_topic_names: [STRING],
        subscribed_topic_regex: STRING.since(1), server_assignor: STRING,
        topic_partitions: [topic_id: UUID, partitions: [INT32]]
    };
    const MAY_BLOCK: bool = false;

    async fn answer(self, call: &Call) -> ConsumerGroupHeartbeatResponse {
        heartbeat(call, self).await.unwrap_or_else(|refusal| {
            let Refusal { code, message } = refusal
                .recode(Code::StaleMemberEpoch, Code::FencedMemberEpoch)
                .recode(Code::NonEmptyGroup, Code::UnreleasedInstanceId)
                .recode(Code::InconsistentGroupProtocol, Code::GroupIdNotFound)
                .recode(Code::InvalidGroupId, Code::InvalidRequest);
            ConsumerGroupHeartbeatResponse::default()
                .with_error_code(code)
                .with_error_message(message)
        })
    }
}

async fn heartbeat(
    call: &Call,
    request: ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
    let assignor = request.server_assignor.as_deref().unwrap_or(UNIFORM);
    if ![UNIFORM, RANGE].contains(&assignor) {
        let why = format!("the assignors are {UNIFORM} and {RANGE}, not {assignor:?}");
        return refuse(Code::UnsupportedAssignor, why);
    }
    let patterns = request.subscribed_topic_regex.iter().map(ToString::to_string).collect();
    let checked = Subscription { patterns, ..Subscription::default() }.check();
    checked.map_err(|error| Refusal::because(Code::InvalidRegularExpression, error))?;

    let (group, epoch) = (request.group_id.clone(), request.member_epoch);
    let heartbeat = decode(call, request);
    let response =
        ConsumerGroupHeartbeatResponse::default().with_member_id(Some(text(&heartbeat.id)));
    let wants_all = heartbeat.owned.is_some();
    let Some(member) = as_member(call, &group, move |it| it.consumer_heartbeat(heartbeat)).await?
    else {
        return Ok(response.with_member_epoch(epoch));
    };
    let is_moving = member.expects_more() || member.finishing().next().is_some();
    Ok(response
        .with_member_epoch(member.epoch())
        .with_heartbeat_interval_ms(if is_moving { SHORT_INTERVAL_MS } else { INTERVAL_MS })
        .with_assignment((wants_all || member.epoch() != epoch).then(|| assignment(&member))))
}

fn decode(call: &Call, request: ConsumerGroupHeartbeatRequest) -> ConsumerHeartbeat {
    let owned = request.topic_partitions.map(|topics| {
        let logs = topics.into_iter().flat_map(|it| {
            let topic = it.topic_id;
            it.partitions.into_iter().map(move |index| LogId { topic, partition: index as u32 })
        });
        logs.collect()
    });
    let id = match (&*request.member_id, request.member_epoch) {
        ("", 0) => call.access.new_member_id(&call.client_id),
        (id, _) => id.to_owned(),
    };
    ConsumerHeartbeat {
        id,
        epoch: request.member_epoch,
        metadata: MemberMetadata {
            subscription: Subscription::default(),
            static_id: or_empty(&request.instance_id),
            client_name: call.client_name(),
            address: call.address(),
            session_timeout_ms: SESSION_TIMEOUT_MS,
            release_timeout_ms: request.rebalance_timeout_ms.clamp(100, 86_400_000) as u32,
            is_kafka: true,
            prefers_range: request.server_assignor.as_deref() == Some(RANGE),
        },
        topics: request.subscribed_topic_names.map(|all| {
            // A name that no topic can have matches nothing, as in Kafka, and so need not be kept.
            all.iter().filter(|it| check_name(it).is_ok()).map(|it| it.to_string()).collect()
        }),
        pattern: request.subscribed_topic_regex.map(|it| it.to_string()),
        owned,
    }
}

fn assignment(member: &Member) -> Assignment {
    let topics = by_topic(member.assigned().map(|(log, _)| log));
    let topics = topics.map(|(id, partitions)| {
        TopicPartitions::default().with_topic_id(id).with_partitions(partitions)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
