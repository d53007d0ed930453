//! WriteTxnMarkers 1, which an operator's tool sends to abort a transaction in one partition. Here
//! that aborts all of it, since anything less would break it in two. A commit is refused.

use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use serde::{Deserialize, Serialize};
use tidelog_broker::access::Coordinator;
use tidelog_coordinator::transaction::TransactionMetadata;

use super::prelude::*;
use crate::net::forwarding::{Task, on_coordinator};
use crate::net::{Peer, Shared};

impl Api for WriteTxnMarkersRequest {
    const SERVED: RangeInclusive<i16> = 1..=1;
    const FIELDS: &[Field] = fields! {
        markers: [
            producer_id: INT64, producer_epoch: INT16, transaction_result: BOOL,
            topics: [name: STRING, partition_indexes: [INT32]], coordinator_epoch: INT32
        ]
    };
    const MAY_BLOCK: bool = false;

    async fn answer(self, call: &Call) -> WriteTxnMarkersResponse {
        let mut results = Vec::new();
        for marker in self.markers {
            let code = code_of(&abort(call, &marker).await);
            let topics = marker.topics.into_iter().map(|topic| {
                let partitions = topic.partition_indexes.into_iter().map(|index| {
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(code)
                });
                WritableTxnMarkerTopicResult::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            });
            let result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
            results.push(result.with_topics(topics.collect()));
        }
        WriteTxnMarkersResponse::default().with_markers(results)
    }
}

async fn abort(call: &Call, marker: &WritableTxnMarker) -> Result<(), Refusal> {
    let producer = marker.producer_id.0;
    let open = call
        .access
        .run_async(|access| async move { access.transaction_of(producer).await })
        .await?;
    for topic in &marker.topics {
        for index in &topic.partition_indexes {
            call.partition(&topic.name, *index)?;
        }
    }
    match open {
        _ if marker.transaction_result => Err(Refusal::of(Code::InvalidRequest)),
        None => Err(Refusal::of(Code::InvalidTxnState)),
        Some((_, open)) if open.epoch() != marker.producer_epoch => {
            Err(Refusal::of(Code::InvalidProducerEpoch))
        }
        Some((id, seen)) => {
            let task = AbortTransaction { id, seen };
            on_coordinator(task, call, &call.access, &call.peer)
                .await
                .map_err(Refusal::of_transaction)
        }
    }
}

/// Tools send the request to the partition's leader, and only the coordinator can abort.
#[derive(Serialize, Deserialize)]
pub struct AbortTransaction {
    id: String,
    seen: TransactionMetadata,
}

impl Task for AbortTransaction {
    const NAME: &str = "abort-transaction";
    type Reply = ();

    fn coordinator(&self) -> Coordinator {
        Coordinator::Transactions
    }

    fn is_repeatable(&self) -> bool {
        false
    }

    async fn run(self, _: &Shared, access: &Access, _: &Peer) -> tidelog_protocol::Result<()> {
        access
            .run_async(|access| async move { access.abort_transaction(&self.id, &self.seen).await })
            .await
    }
}
