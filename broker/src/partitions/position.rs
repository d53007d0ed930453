//! Positions in a partition, as clients name them.

use serde::{Deserialize, Serialize};
use tidelog_protocol::{Error, ErrorKind, Isolation, Offset, Position};
use tidelog_storage::folder::Snapshot;

use super::Topic;

/// Where a read begins, and what it sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadFrom {
    pub position: Position,
    /// The epoch in which an offset was learnt, or 0 for the present one.
    pub epoch: u64,
    pub isolation: Isolation,
}

/// The error for an offset that the partition does not have, which says why not.
pub fn out_of_range(topic: &Topic, partition: u32, requested: Offset, of: &Snapshot) -> Error {
    let (name, start, end) = (topic.def.name(), of.view.start, of.view.end);
    let why = match requested < start {
        true => format!("has expired or was trimmed: the partition now starts at {start}"),
        false if end < of.high_watermark => {
            format!("is past {end}, where an open transaction begins; see `tidelog topic describe`")
        }
        false => format!("is past the end, which is {end}"),
    };
    ErrorKind::OffsetOutOfRange { requested, start, end }
        .because(format!("offset {requested} in partition {partition} of topic {name:?} {why}"))
}
