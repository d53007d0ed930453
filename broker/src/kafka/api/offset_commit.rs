//! OffsetCommit 2 to 9. The retention time is not used, and a negative offset deletes the bookmark.

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};

use super::prelude::*;
use crate::group::{Bookmark, Committer, check_metadata};

impl Api for OffsetCommitRequest {
    const SERVED: RangeInclusive<i16> = 2..=9;
    const FIELDS: &[Field] = &[
        TEXT,
        I32,
        TEXT,
        TEXT.since(7),
        I64.until(4),
        each(&[TEXT, each(&[I32, I64, I32.since(6), TEXT])]),
    ];

    async fn answer(self, call: Call) -> OffsetCommitResponse {
        let (mut bookmarks, mut response) = (Vec::new(), OffsetCommitResponse::default());
        for topic in self.topics {
            let partitions = topic.partitions.iter().map(|given| {
                let outcome =
                    decode(&call, &topic.name, given).map(|bookmark| bookmarks.push(bookmark));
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
        let who = identity(
            &self.group_id,
            &self.member_id,
            &self.group_instance_id,
            self.generation_id_or_member_epoch,
        );
        let outcome = coordinated(&call, &self.group_id, move |broker| {
            let is_outsider = who.generation < 0;
            let committer = if is_outsider { Committer::Outsider } else { Committer::Kafka(&who) };
            broker.commit_unchecked(&who.group, committer, bookmarks)
        });
        let code = Refusal::in_outcome(&outcome.await)
            .recode(Code::NonEmptyGroup, Code::UnknownMemberId)
            .code;
        let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.filter(|it| it.error_code == 0).for_each(|it| it.error_code = code);
        response
    }
}

fn decode(
    call: &Call,
    name: &str,
    given: &OffsetCommitRequestPartition,
) -> Result<(LogId, Option<Bookmark>), Refusal> {
    let (topic, partition) = call.partition(name, given.partition_index)?;
    let metadata = or_empty(&given.committed_metadata);
    check_metadata(&metadata).map_err(|_| Refusal::of(Code::OffsetMetadataTooLarge))?;
    let epoch = given.committed_leader_epoch.max(0) as u64;
    let offset = u64::try_from(given.committed_offset).ok();
    let bookmark = offset.map(|offset| Bookmark { offset, epoch, metadata, commit_time: 0 });
    Ok((LogId { topic: topic.def.id, partition }, bookmark))
}
