//! CreatePartitions 0 to 3.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;

use super::create_topics::check_replicas;
use super::prelude::*;
use tidelog_coordinator::catalog::Alteration;

impl Api for CreatePartitionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;
    const FIELDS: &[Field] = fields! {
        topics: [name: STRING, count: INT32, assignments: [broker_ids: [INT32]]],
        timeout_ms: INT32, validate_only: BOOL
    };

    async fn answer(self, call: Call) -> CreatePartitionsResponse {
        let validate_only = self.validate_only;
        let results = call.answer_each(
            once_each(self.topics, |it| it.name.clone()),
            move |call, (wanted, is_alone)| async move {
                let grown = async {
                    is_alone?;
                    grow(&call, &wanted, validate_only).await
                };
                let Refusal { code, message } = Refusal::in_outcome(&grown.await);
                CreatePartitionsTopicResult::default()
                    .with_name(wanted.name)
                    .with_error_code(code)
                    .with_error_message(message)
            },
        );
        CreatePartitionsResponse::default().with_results(results.await)
    }
}

async fn grow(
    call: &Call,
    wanted: &CreatePartitionsTopic,
    validate_only: bool,
) -> Result<(), Refusal> {
    let has = call.partition(&wanted.name, 0)?.0.def.partitions();
    let Some(count) = u32::try_from(wanted.count).ok().filter(|count| *count > has) else {
        return Err(Refusal::because(
            Code::InvalidPartitions,
            format!("the topic has {has} partitions, and their number can only grow"),
        ));
    };
    if let Some(assignments) = wanted.assignments.as_ref().filter(|it| !it.is_empty()) {
        if assignments.len() != (count - has) as usize {
            return Err(Refusal::because(
                Code::InvalidReplicaAssignment,
                "give one assignment for each new partition",
            ));
        }
        assignments.iter().try_for_each(|it| check_replicas(&it.broker_ids))?;
    }
    let change = Alteration { partitions: Some(count), ..Alteration::default() };
    Ok(call.broker.alter_topic(&wanted.name, &change, validate_only).await.map(drop)?)
}
