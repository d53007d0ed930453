//! CreatePartitions 0 to 3.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;

use super::create_topics::check_replicas;
use super::prelude::*;
use crate::kafka::settings;
use tidelog_coordinator::catalog::Alteration;

impl Api for CreatePartitionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;
    const FIELDS: &[Field] = fields! {
        topics: [name: STRING, count: INT32, assignments: [broker_ids: [INT32]]],
        timeout_ms: INT32, validate_only: BOOL
    };

    async fn answer(self, call: Call) -> CreatePartitionsResponse {
        let topics = once_each(self.topics, |topic| topic.name.clone());
        let results = call.answer_each(topics, move |call, (wanted, is_unique)| async move {
            let change = is_unique.and_then(|()| plan(&call, &wanted));
            let outcome = settings::alter(&call, &wanted.name, change, self.validate_only).await;
            with_outcome!(CreatePartitionsTopicResult, &outcome).with_name(wanted.name)
        });
        CreatePartitionsResponse::default().with_results(results.await)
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
        return refuse(
            Code::InvalidReplicaAssignment,
            "give one assignment for each new partition",
        );
    }
    assignments.iter().try_for_each(|assignment| check_replicas(&assignment.broker_ids))?;
    Ok(Alteration { partitions: Some(count), ..Alteration::default() })
}
