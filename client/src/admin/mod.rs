//! The admin API, which manages topics, groups, users and transactions. Its types mirror those of
//! the wire, so that no generated type is part of the public API.

mod accounts;
mod backup;
mod broker;
mod cluster;
mod group;
mod offsets;
mod progress;
mod queue;
mod topic;
mod transaction;

pub use accounts::{NewToken, NewUser, Token, User, UserChange};
pub use backup::{Backup, BackupChunk, BackupFile};
pub use broker::{BrokerStatus, DiskState, Lag, Outage};
pub use cluster::{ClusterStatus, Moves, Node, NodeDuty, NodeState, PartitionMove};
pub use group::{Bookmark, DeletedGroup, Move, Seek};
pub use offsets::{Compaction, PartitionOffset, Trim, Trimmed};
pub use progress::{GroupDescription, GroupState, GroupSummary, Member, Progress, TopicPartition};
pub use queue::{NewQueue, QueueDescription, QueueSettings};
pub use topic::{
    AlteredTopic, CreatedTopic, NewTopic, PartitionState, Topic, TopicChange, TopicDescription,
};

pub use transaction::{PendingBookmark, TransactionState, TransactionStatus};

use crate::Client;

/// Manages topics and groups. Every change is on disk when its method returns.
///
/// While the broker is unreachable, a call is retried until the [client's
/// timeout](Client::with_timeout). A change whose answer was lost fails with
/// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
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

impl Client {
    /// Manages topics and groups.
    pub fn admin(&self) -> Admin {
        Admin { client: self.clone() }
    }
}
