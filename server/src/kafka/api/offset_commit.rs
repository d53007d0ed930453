//! OffsetCommit 2 to 9. The retention time is not used.

use std::sync::Arc;

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use tidelog_coordinator::group::Committer;
use tidelog_protocol::Offset;

use super::prelude::*;

/// Kafka's tools reset a group to the earliest offset by asking where that is and committing it.
fn is_reset_to_start(call: &Call, log: LogId, offset: i64) -> bool {
    let Ok(offset) = u64::try_from(offset).map(Offset) else { return false };
    let has_records =
        |topic: Arc<Topic>| topic.end_of_epoch(log.partition, 0).is_ok_and(|end| offset < end);
    call.was_told_to_start(log, offset)
        && call.access.topic_by_id(log.topic).is_some_and(has_records)
}

impl Api for OffsetCommitRequest {
    const SERVED: RangeInclusive<i16> = 2..=9;
    const FIELDS: &[Field] = fields! {
        group_id: STRING, generation_id_or_member_epoch: INT32, member_id: STRING,
        group_instance_id: STRING.since(7), retention_time_ms: INT64.until(4),
        topics: [name: STRING, partitions: [
            partition_index: INT32, committed_offset: INT64, committed_leader_epoch: INT32.since(6),
            committed_metadata: STRING
        ]]
    };

    async fn answer(self, call: &Call) -> OffsetCommitResponse {
        let generation = self.generation_id_or_member_epoch;
        let who = identity(&self.member_id, &self.group_instance_id, generation);
        let is_outsider = generation < 0;
        let (mut bookmarks, mut response) = (Vec::new(), OffsetCommitResponse::default());
        for topic in self.topics {
            let partitions = topic.partitions.iter().map(|given| {
                let (index, offset) = (given.partition_index, given.committed_offset);
                let (epoch, metadata) = (given.committed_leader_epoch, &given.committed_metadata);
                let decoded = decode_bookmark(call, &topic.name, index, offset, epoch, metadata);
                let code = code_of(&decoded);
                if let Ok((log, mut bookmark)) = decoded {
                    bookmark.is_reset_to_start =
                        is_outsider && is_reset_to_start(call, log, offset);
                    bookmarks.push((log, bookmark));
                }
                OffsetCommitResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(code)
            });
            let result = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
            response.topics.push(result.with_name(topic.name));
        }
        let committer = if is_outsider { Committer::Outsider } else { Committer::Kafka(&who) };
        let commit = coordinated(&self.group_id, async {
            let group = call.access.commit_to(&self.group_id, None)?;
            group.commit_unchecked(committer, bookmarks).await?.committed().await
        });
        let outcome =
            commit.await.map_err(|it| it.recode(Code::NonEmptyGroup, Code::UnknownMemberId));
        let code = code_of(&outcome);
        let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.filter(|it| it.error_code == 0).for_each(|it| it.error_code = code);
        response
    }
}
