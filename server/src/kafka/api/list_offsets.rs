//! ListOffsets 1 to 10. The leader epoch in a reply is the present one.

use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use tidelog_broker::ReadFrom;
use tidelog_protocol::{Isolation, Timestamp};

use super::prelude::*;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const FIRST_WITH_NOT_AVAILABLE: i16 = 5;

impl Api for ListOffsetsRequest {
    const SERVED: RangeInclusive<i16> = 1..=10;
    const FIELDS: &[Field] = fields! {
        replica_id: INT32, isolation_level: INT8.since(2),
        topics: [name: STRING, partitions: [
            partition_index: INT32, current_leader_epoch: INT32.since(4), timestamp: INT64
        ]],
        timeout_ms: INT32.since(10)
    };

    async fn answer(self, call: &Call) -> ListOffsetsResponse {
        let mut response = ListOffsetsResponse::default();
        for topic in self.topics {
            let mut partitions = Vec::with_capacity(topic.partitions.len());
            for wanted in &topic.partitions {
                let none = ListOffsetsPartitionResponse::default()
                    .with_partition_index(wanted.partition_index);
                partitions.push(
                    match find(call, &topic.name, wanted, isolation(self.isolation_level)).await {
                        Ok(Some((offset, time, epoch))) => none
                            .with_offset(offset as i64)
                            .with_timestamp(time)
                            .with_leader_epoch(if call.version >= 4 { epoch } else { -1 }),
                        Ok(None) => none,
                        Err(refusal) => none.with_error_code(refusal.code),
                    },
                );
            }
            let result = ListOffsetsTopicResponse::default().with_name(topic.name);
            response.topics.push(result.with_partitions(partitions));
        }
        response
    }
}

/// The offset, its record's time or -1, and the epoch.
async fn find(
    call: &Call,
    name: &str,
    wanted: &ListOffsetsPartition,
    isolation: Isolation,
) -> Result<Option<(u64, i64, i32)>, Refusal> {
    let (topic, partition) = call.led_partition(name, wanted.partition_index)?;
    let epoch = leader_epoch(&topic, partition, wanted.current_leader_epoch)?;
    // A new leader could give a lower offset than the last one did (KIP-207).
    if topic.check_established(partition).is_err_and(|error| error.missing().is_some()) {
        return Err(Refusal::of(match call.version {
            FIRST_WITH_NOT_AVAILABLE.. => Code::OffsetNotAvailable,
            _ => Code::LeaderNotAvailable,
        }));
    }
    let time = match wanted.timestamp {
        edge @ (LATEST | EARLIEST | EARLIEST_LOCAL) => {
            let from = ReadFrom { isolation, ..ReadFrom::default() };
            let found = &call.access.locate(&topic, &[partition], from).await?[0];
            if edge == LATEST {
                return Ok(Some((found.end.0, -1, epoch)));
            }
            call.tell_to_start(&topic, partition, found.start);
            return Ok(Some((found.start.0, -1, epoch)));
        }
        MAX_TIMESTAMP => None,
        time @ 0.. => Some(Timestamp(time)),
        // The others ask about tiered storage.
        _ => return Ok(None),
    };
    let found = call.access.find_by_time(&topic, partition, time, isolation)?;
    // A time from before the start finds the start.
    if let Some((offset, _)) = found
        && topic.start(partition).is_ok_and(|start| start >= offset)
    {
        call.tell_to_start(&topic, partition, offset);
    }
    Ok(found.map(|(offset, time)| (offset.0, time.0, epoch)))
}
