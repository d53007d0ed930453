//! DeleteRecords 0 to 2. As in Kafka, a topic whose policy lacks `delete` is refused. Unlike in
//! Kafka, nothing is deleted past the start of an open transaction.

use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use tidelog_broker::ReadFrom;
use tidelog_protocol::{Offset, Position};

use super::prelude::*;

impl Api for DeleteRecordsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;
    const FIELDS: &[Field] = fields! {
        topics: [name: STRING, partitions: [partition_index: INT32, offset: INT64]],
        timeout_ms: INT32
    };

    async fn answer(self, call: &Call) -> DeleteRecordsResponse {
        let mut response = DeleteRecordsResponse::default();
        for topic in self.topics {
            let mut partitions = Vec::new();
            for wanted in &topic.partitions {
                let start = trim(call, &topic.name, wanted).await;
                partitions.push(
                    DeleteRecordsPartitionResult::default()
                        .with_partition_index(wanted.partition_index)
                        .with_error_code(code_of(&start))
                        .with_low_watermark(start.map_or(-1, |start| start.0 as i64)),
                );
            }
            let result = DeleteRecordsTopicResult::default().with_name(topic.name);
            response.topics.push(result.with_partitions(partitions));
        }
        response
    }
}

async fn trim(call: &Call, name: &str, wanted: &DeleteRecordsPartition) -> Result<Offset, Refusal> {
    let (topic, partition) = call.led_partition(name, wanted.partition_index)?;
    let position = match wanted.offset {
        _ if !topic.def.settings.delete => return Err(Refusal::of(Code::PolicyViolation)),
        -1 => Position::End,
        offset @ 0.. => Position::Offset(Offset(offset as u64)),
        _ => return Err(Refusal::of(Code::OffsetOutOfRange)),
    };
    let before = ReadFrom { position, ..ReadFrom::default() };
    Ok(call.access.trim(&topic, &[partition], before, false).await?[0].start)
}
