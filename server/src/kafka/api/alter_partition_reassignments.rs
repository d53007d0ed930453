//! AlterPartitionReassignments 0 and 1. The copies are made at `cluster.move_rate`, and Kafka's throttles
//! are refused.

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use tidelog_broker::cluster::{NodeId, Reassignment};
use tidelog_protocol::{Error, ErrorKind, Result};

use super::prelude::*;

impl Api for AlterPartitionReassignmentsRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;
    const FIELDS: &[Field] = fields! {
        timeout_ms: INT32, allow_replication_factor_change: BOOL.since(1),
        topics: [name: STRING, partitions: [partition_index: INT32, replicas: [INT32]]]
    };

    async fn answer(self, call: &Call) -> AlterPartitionReassignmentsResponse {
        let may_resize = self.allow_replication_factor_change;
        let wishes = self.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|partition| decode(call, &topic.name, partition, may_resize))
        });
        let wishes = Vec::from_iter(wishes);
        let mut begun = match begin(call, wishes.iter().flatten().cloned().collect()).await {
            Ok(begun) => begun.into_iter(),
            Err(error) => {
                let refused = Err::<(), _>(Refusal::of_controller(error));
                return with_outcome!(AlterPartitionReassignmentsResponse, &refused);
            }
        };
        let invalid = |error: Error| {
            Refusal::of_controller(error)
                .recode(Code::InvalidRequest, Code::InvalidReplicaAssignment)
        };
        let mut outcomes = wishes.into_iter().map(|wish| {
            let is_begun = wish
                .and_then(|_| begun.next().expect("each wish has an outcome").map_err(invalid))?;
            is_begun.then_some(()).ok_or(Refusal::of(Code::NoReassignmentInProgress))
        });
        let responses = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
                with_outcome!(ReassignablePartitionResponse, &outcome)
                    .with_partition_index(asked.partition_index)
            });
            ReassignableTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        AlterPartitionReassignmentsResponse::default()
            .with_error_message(None)
            .with_allow_replication_factor_change(may_resize)
            .with_responses(responses.collect())
    }
}

/// A partition without replicas asks for its move to be cancelled.
fn decode(
    call: &Call,
    topic: &str,
    asked: &ReassignablePartition,
    may_resize: bool,
) -> Result<Reassignment, Refusal> {
    let (topic, partition) = call.partition(topic, asked.partition_index)?;
    let (log, placement) = (topic.log(partition), topic.placement(partition));
    let Some(replicas) = &asked.replicas else { return Ok((log, None)) };
    let copies = placement.moving.map_or(placement.replicas.len(), |it| it.to.len());
    if !may_resize && replicas.len() != copies {
        return refuse(
            Code::InvalidReplicationFactor,
            format!("the partition's number of copies is {copies}, and may not change"),
        );
    }
    let node = |id: &BrokerId| {
        let unknown = |_| {
            Refusal::because(Code::InvalidReplicaAssignment, format!("there is no node {}", id.0))
        };
        id.0.try_into().map(NodeId).map_err(unknown)
    };
    Ok((log, Some(replicas.iter().map(node).collect::<Result<_, _>>()?)))
}

async fn begin(call: &Call, wishes: Vec<Reassignment>) -> Result<Vec<Result<bool>>> {
    if call.settings().is_clustered() {
        return call.access.reassign(wishes).await;
    }
    call.access.require_admin()?;
    let check = |(_, to): Reassignment| match to.as_deref() {
        None => Ok(false),
        Some([NodeId::FIRST]) => Ok(true),
        Some(_) => Err(ErrorKind::InvalidArgument.because("the only node is 1")),
    };
    Ok(wishes.into_iter().map(check).collect())
}
