//! AddPartitionsToTxn 0 to 3. The later versions are for brokers.

use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};

use super::prelude::*;

const FIRST_WITH_FENCED: i16 = 2;

impl Api for AddPartitionsToTxnRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;
    const FIELDS: &[Field] = fields! {
        transactional_id: STRING, producer_id: INT64, producer_epoch: INT16,
        topics: [name: STRING, partitions: [INT32]]
    };

    async fn answer(self, call: &Call) -> AddPartitionsToTxnResponse {
        let (id, epoch) = (self.v3_and_below_producer_id, self.v3_and_below_producer_epoch);
        let txn_ref = txn_ref(&self.v3_and_below_transactional_id, id, epoch);
        let find = |name: &str, index| call.partition(name, index).map(|(it, at)| it.log(at));
        let topics = self.v3_and_below_topics;
        let logs = topics.iter().flat_map(|it| it.partitions.iter().map(|at| find(&it.name, *at)));
        let logs: Vec<_> = logs.collect();
        let outcome = match logs.iter().cloned().collect::<Result<Vec<_>, _>>() {
            Ok(logs) => {
                let add = async { call.access.transaction(&txn_ref)?.add_partitions(&logs).await };
                add.await.map_err(Refusal::of_transaction)
            }
            Err(_) => Err(Refusal::of(Code::OperationNotAttempted)),
        };
        let common = Refusal::in_outcome(&outcome).fenced_since(FIRST_WITH_FENCED, call.version);
        let mut codes = logs.iter().map(|log| log.as_ref().err().unwrap_or(&common).code);
        let results = topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut codes).map(|(index, code)| {
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(*index)
                    .with_partition_error_code(code)
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
    }
}
