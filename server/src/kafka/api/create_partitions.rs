//! CreatePartitions 0 to 3. A new partition has as many copies as its topic asks for.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use tidelog_coordinator::catalog::Alteration;

use super::create_topics::check_assignment;
use super::prelude::*;

impl Api for CreatePartitionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;
    const FIELDS: &[Field] = fields! {
        topics: [name: STRING, count: INT32, assignments: [broker_ids: [INT32]]],
        timeout_ms: INT32, validate_only: BOOL
    };

    async fn answer(self, call: &Call) -> CreatePartitionsResponse {
        let mut results = Vec::new();
        for (wanted, is_unique) in once_each(self.topics, |topic| topic.name.clone()) {
            let alter = async {
                let change = is_unique.and_then(|()| plan(call, &wanted))?;
                call.access
                    .alter_topic(&wanted.name, &change, self.validate_only)
                    .await
                    .map_err(Refusal::of_controller)
            };
            let result = with_outcome!(CreatePartitionsTopicResult, &alter.await);
            results.push(result.with_name(wanted.name));
        }
        CreatePartitionsResponse::default().with_results(results)
    }
}

fn plan(call: &Call, wanted: &CreatePartitionsTopic) -> Result<Alteration, Refusal> {
    let current = call.topic_named(&wanted.name)?.def.partitions();
    let Some(count) = u32::try_from(wanted.count).ok().filter(|count| *count > current) else {
        let why = format!("the topic has {current} partitions, and their number can only grow");
        return refuse(Code::InvalidPartitions, why);
    };
    let assignments = wanted.assignments.as_deref().unwrap_or_default();
    if !assignments.is_empty() && assignments.len() != (count - current) as usize {
        let why = "give one assignment for each new partition";
        return refuse(Code::InvalidReplicaAssignment, why);
    }
    assignments.iter().try_for_each(|assignment| check_assignment(call, &assignment.broker_ids))?;
    Ok(Alteration { partitions: Some(count), ..Alteration::default() })
}
