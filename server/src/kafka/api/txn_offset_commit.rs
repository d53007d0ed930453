//! TxnOffsetCommit 0 to 5. From version 5 on, the call needs no AddOffsetsToTxn before it
//! (KIP-890).

use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use tidelog_broker::TxnProducer;
use tidelog_coordinator::group::Committer;

use super::prelude::*;

const FIRST_TO_ADD_PARTITIONS: i16 = 5;

impl Api for TxnOffsetCommitRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;
    const FIELDS: &[Field] = fields! {
        transactional_id: STRING, group_id: STRING, producer_id: INT64, producer_epoch: INT16,
        generation_id: INT32.since(3), member_id: STRING.since(3),
        group_instance_id: STRING.since(3),
        topics: [name: STRING, partitions: [
            partition_index: INT32, committed_offset: INT64, committed_leader_epoch: INT32.since(2),
            committed_metadata: STRING
        ]]
    };

    async fn answer(self, call: &Call) -> TxnOffsetCommitResponse {
        let (mut bookmarks, mut refusals) = (Vec::new(), Vec::new());
        for topic in &self.topics {
            for given in &topic.partitions {
                let (index, offset) = (given.partition_index, given.committed_offset);
                let (epoch, metadata) = (given.committed_leader_epoch, &given.committed_metadata);
                let decoded = decode_bookmark(call, &topic.name, index, offset, epoch, metadata);
                refusals.push(decoded.map(|bookmark| bookmarks.push(bookmark)).err());
            }
        }
        let txn_ref = txn_ref(&self.transactional_id, self.producer_id, self.producer_epoch);
        let producer =
            TxnProducer { txn_ref, adds_partition: call.version >= FIRST_TO_ADD_PARTITIONS };
        let who = identity(&self.member_id, &self.group_instance_id, self.generation_id);
        let is_unnamed = who.generation < 0 && who.id.is_empty() && who.static_id.is_empty();
        let committer = if is_unnamed { Committer::Unnamed } else { Committer::Kafka(&who) };
        let outcome = coordinated(&self.group_id, async {
            let group = call.access.commit_to(&self.group_id, Some(&producer))?;
            group.commit_unchecked(committer, bookmarks).await?.committed().await
        });
        // No client expects the replaced codes from this call.
        let common = Refusal::in_outcome(&outcome.await)
            .recode(Code::StaleMemberEpoch, Code::IllegalGeneration)
            .recode(Code::ProducerFenced, Code::InvalidProducerEpoch)
            .recode(Code::ConcurrentTransactions, Code::CoordinatorLoadInProgress);
        let mut codes = refusals.iter().map(|own| own.as_ref().unwrap_or(&common).code);
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut codes).map(|(it, code)| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code)
            });
            TxnOffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        TxnOffsetCommitResponse::default().with_topics(topics.collect())
    }
}
