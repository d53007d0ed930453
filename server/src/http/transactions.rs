//! Looking at transactions, and aborting them.

use bytes::Bytes;
use serde_json::{Value, json};
use tidelog_broker::TransactionStatus;
use tidelog_broker::access::Access;
use tidelog_coordinator::transaction::{Phase, TransactionMetadata};
use tidelog_protocol::Result;

use super::reply::{to_json, to_list};

pub fn encode_metadata(id: &str, metadata: TransactionMetadata) -> Value {
    let state = match metadata.phase() {
        Phase::Idle => "idle",
        Phase::Open => "open",
        Phase::Committing => "committing",
        Phase::Aborting => "aborting",
        Phase::Committed => "committed",
        Phase::Aborted => "aborted",
    };
    json!({
        "id": id,
        "number": metadata.latest_number(),
        "state": state,
        "producer_id": metadata.producer_id.to_string(),
        "producer_epoch": metadata.epoch(),
        "timeout_ms": metadata.timeout_ms,
        "start_time": metadata.started_at,
    })
}

fn encode(id: &str, status: TransactionStatus) -> Value {
    let mut fields = encode_metadata(id, status.metadata);
    let partitions = status.partitions.iter();
    fields["partitions"] = partitions
        .map(|(topic, it)| json!({ "topic": topic.def.name(), "partition": it }))
        .collect();
    fields
}

pub async fn list(access: Access) -> Result<Bytes> {
    let all = access.list_transactions().await?.into_iter();
    Ok(to_list("transactions", all.map(|(id, it)| encode_metadata(&id, it))))
}

pub async fn describe(access: Access, id: String) -> Result<Bytes> {
    Ok(to_json(encode(&id, access.describe_transaction(&id).await?)))
}

/// Answers with the transaction as it was.
pub async fn abort(access: Access, id: String) -> Result<Bytes> {
    Ok(to_json(encode(&id, access.abort_open_transaction(&id).await?)))
}
