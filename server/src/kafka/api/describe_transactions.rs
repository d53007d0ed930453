//! DescribeTransactions 0. Bookmarks are in no topic here, so they are not among the partitions.

use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use tidelog_broker::TransactionStatus;

use super::prelude::*;

impl Api for DescribeTransactionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;
    const FIELDS: &[Field] = fields! { transactional_ids: [STRING] };

    async fn answer(self, call: &Call) -> DescribeTransactionsResponse {
        let mut states = Vec::new();
        for id in distinct(self.transactional_ids, Clone::clone) {
            let status = call.access.describe_transaction(&id).await;
            let state = match status.map_err(Refusal::of_transaction) {
                Ok(status) => encode(status),
                Err(refusal) => TransactionState::default().with_error_code(refusal.code),
            };
            states.push(state.with_transactional_id(id));
        }
        DescribeTransactionsResponse::default().with_transaction_states(states)
    }
}

fn encode(TransactionStatus { metadata, partitions, .. }: TransactionStatus) -> TransactionState {
    let topics = partitions.chunk_by(|(a, _), (b, _)| a.def.id == b.def.id).map(|its| {
        TopicData::default()
            .with_topic(name_of(&its[0].0))
            .with_partitions(its.iter().map(|(_, partition)| *partition as i32).collect())
    });
    TransactionState::default()
        .with_transaction_state(text(state_in(metadata.phase())))
        .with_transaction_timeout_ms(metadata.timeout_ms as i32)
        .with_transaction_start_time_ms(metadata.started_at.unwrap_or(-1))
        .with_producer_id(ProducerId(metadata.producer_id))
        .with_producer_epoch(metadata.epoch())
        .with_topics(topics.collect())
}
