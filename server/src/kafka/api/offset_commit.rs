//! OffsetCommit 2 to 9. The retention time is not used.

use std::sync::Arc;

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use tidelog_protocol::Offset;

use super::prelude::*;
use tidelog_coordinator::group::Committer;
use tidelog_storage::log::LogId;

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

    async fn answer(self, call: Call) -> OffsetCommitResponse {
        let (mut bookmarks, mut response) = (Vec::new(), OffsetCommitResponse::default());
        for topic in self.topics {
            let partitions = topic.partitions.iter().map(|given| {
                let (offset, epoch) = (given.committed_offset, given.committed_leader_epoch);
                let outcome = decode_bookmark(
                    &call,
                    &topic.name,
                    given.partition_index,
                    offset,
                    epoch,
                    &given.committed_metadata,
                )
                .map(|(log, mut bookmark)| {
                    bookmark.is_reset_to_start = self.generation_id_or_member_epoch < 0
                        && is_reset_to_start(&call, log, offset);
                    bookmarks.push((log, bookmark));
                });
                OffsetCommitResponsePartition::default()
                    .with_partition_index(given.partition_index)
                    .with_error_code(Refusal::in_outcome(&outcome).code)
            });
            response.topics.push(
                OffsetCommitResponseTopic::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name),
            );
        }
        let who =
            identity(&self.member_id, &self.group_instance_id, self.generation_id_or_member_epoch);
        let group = self.group_id.clone();
        let outcome = coordinated(&call, &self.group_id, |access| async move {
            let is_outsider = who.generation < 0;
            let committer = if is_outsider { Committer::Outsider } else { Committer::Kafka(&who) };
            access.commit_to(&group, None)?.commit_unchecked(committer, bookmarks).await
        });
        let code = Refusal::in_outcome(&outcome.await)
            .recode(Code::NonEmptyGroup, Code::UnknownMemberId)
            .code;
        let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.filter(|it| it.error_code == 0).for_each(|it| it.error_code = code);
        response
    }
}
