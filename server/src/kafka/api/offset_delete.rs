//! OffsetDelete 0.

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};

use super::prelude::*;

impl Api for OffsetDeleteRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;
    const FIELDS: &[Field] =
        fields! { group_id: STRING, topics: [name: STRING, partitions: [partition_index: INT32]] };

    async fn answer(self, call: &Call) -> OffsetDeleteResponse {
        let find = |name: &str, index| call.partition(name, index).map(|(it, at)| it.log(at));
        let all = self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| find(&topic.name, it.partition_index))
        });
        let (logs, group) = (Vec::from_iter(all.flatten()), &self.group_id);
        let still_read = match coordinated(group, call.access.erase_bookmarks(group, &logs)).await {
            Ok(topics) => topics,
            Err(refusal) => return OffsetDeleteResponse::default().with_error_code(refusal.code),
        };
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                let code = match find(&topic.name, it.partition_index) {
                    Ok(log) if still_read.contains(&log.topic) => {
                        Code::GroupSubscribedToTopic.code()
                    }
                    outcome => code_of(&outcome),
                };
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code)
            });
            OffsetDeleteResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        OffsetDeleteResponse::default().with_topics(topics.collect())
    }
}
