//! A transaction as every verb prints it.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tidelog_client::{PendingBookmark, Timestamp, TransactionState, TransactionStatus};

use crate::report::{self, millis};

pub fn to_json(status: &TransactionStatus) -> Value {
    json!({
        "id": status.id,
        "number": status.number,
        "state": status.state.as_str(),
        // A producer id is too large for a double.
        "producer_id": status.producer_id.to_string(),
        "producer_epoch": status.producer_epoch,
        "timeout_ms": millis(status.timeout),
        "start_time": status.start_time.map(|time| time.0),
        "open_ms": open_for(status).map(millis),
    })
}

/// Like [`to_json`], with the partitions and bookmarks that wait for the transaction's outcome.
pub fn to_full_json(status: &TransactionStatus) -> Value {
    let bookmarks = status.bookmarks.iter().map(|PendingBookmark { group, bookmark: it, .. }| {
        json!({ "group": group, "topic": it.topic, "partition": it.partition, "offset": it.offset.0 })
    });
    let mut json = to_json(status);
    json["partitions"] = report::partitions(&status.partitions);
    json["bookmarks"] = bookmarks.collect();
    json
}

pub fn holds_readers(status: &TransactionStatus) -> bool {
    use TransactionState::*;
    matches!(status.state, Open | Committing | Aborting)
}

/// For how long the transaction has held back committed readers, if it does.
pub fn open_for(status: &TransactionStatus) -> Option<Duration> {
    let start = status.start_time.filter(|_| holds_readers(status))?;
    Some(Timestamp::from(SystemTime::now()).since(start))
}
