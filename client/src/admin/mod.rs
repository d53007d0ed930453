//! Managing topics and groups, and looking at the broker. The types mirror the wire's, so that no
//! generated type is part of the public API.

mod accounts;
mod backup;
mod broker;
mod group;
mod offsets;
mod progress;
mod topic;
mod transaction;

pub use accounts::{NewToken, NewUser, Token, User, UserChange};
pub use backup::{Backup, BackupChunk, BackupFile};
pub use broker::{BrokerInfo, BrokerStatus, DiskState, Lag, Outage};
pub use group::{Bookmark, DeletedGroup, Move, Seek};
pub use offsets::{Compaction, PartitionOffset, Trim, Trimmed};
pub use progress::{GroupDescription, GroupState, GroupSummary, Member, Progress, TopicPartition};
pub use topic::{
    AlteredTopic, CreatedTopic, NewTopic, PartitionState, Topic, TopicChange, TopicDescription,
};

pub use transaction::{PendingBookmark, TransactionState, TransactionStatus};

use crate::{Client, ErrorKind, Result};

/// Manages topics and groups. Every change is on disk when its method returns.
///
/// A call waits for a broker that is away, until the [client's timeout](Client::with_timeout). A
/// change whose answer was lost fails with [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
///
/// ```no_run
/// # async fn example(client: tidelog_client::Client) -> tidelog_client::Result<()> {
/// use tidelog_client::NewTopic;
///
/// let admin = client.admin();
/// admin.create_topic(NewTopic::new("orders").partitions(6).set("retention.ms", "1h")).await?;
/// for partition in admin.describe_topic("orders").await?.partitions {
///     println!("{}: {} records", partition.partition, partition.records);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
}

impl Admin {
    pub(crate) fn new(client: Client) -> Admin {
        Admin { client }
    }
}

/// Unwraps a field that the API promises, but that protobuf cannot make required.
pub(crate) fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| ErrorKind::Internal.because(format!("the broker's reply has no {name}")))
}
