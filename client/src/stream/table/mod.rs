//! A compacted topic as a map in memory, which a task keeps up to date.

mod follow;

use std::ops::Deref;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::decode::{self, Decode};
use super::{Failure, TableView};
use crate::debug::brief_debug;
use crate::{Client, Record, Result};
use follow::{Follower, TableOptions};

/// The latest value of each key of a compacted topic. Clones share it, and it follows the topic until the last is dropped.
///
/// ```no_run
/// # async fn example(client: tidelog_client::Client) -> tidelog_client::Result<()> {
/// use tidelog_client::stream::Table;
///
/// let limits = Table::<u64>::json("limits").open(&client).await?;
/// println!("{:?}", limits.get("alice")?);
/// # Ok(()) }
/// ```
///
/// While the broker is unreachable, the table keeps its last values. If it falls so far behind that
/// a tombstone may have been purged unread, it reads the whole topic again and then swaps in the
/// new rows.
pub struct Table<V>(TableView<V>);

/// Makes a [`Table`].
#[must_use]
pub struct TableBuilder<V>(TableOptions<V>);

impl<V: Send + Sync + 'static> Table<V> {
    /// Prepares a table of a topic whose values are JSON.
    pub fn json(topic: impl Into<String>) -> TableBuilder<V>
    where
        V: DeserializeOwned,
    {
        Table::with(topic, decode::json)
    }

    /// Prepares a table of whatever `decode` makes of each record. It is not called for tombstones.
    pub fn with(
        topic: impl Into<String>,
        decode: impl Fn(&Record) -> Result<V, Failure> + Send + Sync + 'static,
    ) -> TableBuilder<V> {
        let decode: Decode<V> = Box::new(decode);
        TableBuilder(TableOptions { topic: topic.into(), decode, skips: false, max_bytes: 1 << 30 })
    }
}

impl<V> Deref for Table<V> {
    type Target = TableView<V>;

    fn deref(&self) -> &TableView<V> {
        &self.0
    }
}

impl<V: Send + Sync + 'static> TableBuilder<V> {
    /// Treats a value that cannot be decoded as absent. By default, asking for such a value fails.
    pub fn skip_undecodable(self, skips: bool) -> Self {
        TableBuilder(TableOptions { skips, ..self.0 })
    }

    /// The table fails if its keys and values pass this size, as stored and with 100 bytes for each key. The default is 1 GiB.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        TableBuilder(TableOptions { max_bytes, ..self.0 })
    }

    /// Reads the topic to its end, and then follows it in the background.
    pub async fn open(self, client: &Client) -> Result<Table<V>> {
        let follower = Follower::load(client.clone(), Arc::new(self.0)).await?;
        let rows = Arc::clone(&follower.rows);
        // The last view of the table drops the set, which aborts the task.
        let mut task = JoinSet::new();
        task.spawn(follower.run());
        Ok(Table(TableView::new(rows, task)))
    }
}

impl<V> Clone for Table<V> {
    fn clone(&self) -> Self {
        Table(self.0.clone())
    }
}

brief_debug!(Table<V>);
brief_debug!(TableBuilder<V>, topic: 0.topic);
