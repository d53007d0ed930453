//! A bookmark, which Kafka calls a committed offset, and its record.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidelog_protocol::{ErrorKind, Result};
use tidelog_storage::log::LogId;

const MAX_METADATA_LEN: usize = 4096;

/// A group's place in one partition.
#[derive(Clone, PartialEq, prost::Message, Serialize, Deserialize)]
pub struct Bookmark {
    /// The next offset to read.
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    /// The partition's epoch when the offset was read.
    #[prost(uint64, tag = "2")]
    pub epoch: u64,
    #[prost(string, tag = "3")]
    pub metadata: String,
    #[prost(int64, tag = "4")]
    pub commit_time: i64,
    /// Orders the commits, so that a transaction which ends late does not undo a later one.
    #[prost(uint64, tag = "5")]
    pub version: u64,
    /// The offset that a Kafka client committed, if it was negative. `offset` then means nothing.
    #[prost(sint64, optional, tag = "6")]
    pub negative_offset: Option<i64>,
    /// The leader epoch that a Kafka client committed, which is -1 if it gave none. Unlike `epoch`,
    /// this one is only kept to be returned to the client.
    #[prost(sint32, optional, tag = "7")]
    pub leader_epoch: Option<i32>,
    /// Whether the bookmark was reset to the partition's start. If the start has since moved on, a
    /// Kafka consumer that resumes here is served from the new start instead of jumping to the end.
    #[prost(bool, tag = "8")]
    pub is_reset_to_start: bool,
}

pub type Bookmarks = BTreeMap<LogId, Bookmark>;

pub fn check_metadata(metadata: &str) -> Result<()> {
    match metadata.len() {
        0..=MAX_METADATA_LEN => Ok(()),
        len => Err(ErrorKind::InvalidArgument.because(format!(
            "a bookmark's metadata has at most {MAX_METADATA_LEN} bytes, not {len}"
        ))),
    }
}
