//! A compacted topic as a map in memory, which a task keeps up to date.

mod follow;
mod rows;

use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::task::AbortHandle;

use super::{Failure, codec};
use crate::{Client, Record, Result};
use follow::Follower;
use rows::Rows;

type Decode<V> = Box<dyn Fn(&Record) -> Result<V, Failure> + Send + Sync>;
/// The rows, or why they can no longer be kept up to date.
type Shared<V> = Arc<RwLock<Result<Rows<V>>>>;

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
/// While the broker is away it keeps its last values. If it falls so far behind that a tombstone may have been
/// purged unread, it reads the topic anew, and then swaps.
pub struct Table<V> {
    rows: Shared<V>,
    _task: Arc<Task>,
}

struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Makes a [`Table`].
#[must_use]
pub struct TableBuilder<V> {
    topic: String,
    decode: Decode<V>,
    skips: bool,
    max_bytes: u64,
}

impl<V: Send + Sync + 'static> Table<V> {
    /// Prepares a table of a topic whose values are JSON.
    pub fn json(topic: impl Into<String>) -> TableBuilder<V>
    where
        V: DeserializeOwned,
    {
        Table::with(topic, |record| Ok(codec::json(record)?))
    }

    /// Prepares a table of whatever `decode` makes of each record. It is not called for tombstones.
    pub fn with(
        topic: impl Into<String>,
        decode: impl Fn(&Record) -> Result<V, Failure> + Send + Sync + 'static,
    ) -> TableBuilder<V> {
        TableBuilder {
            topic: topic.into(),
            decode: Box::new(decode),
            skips: false,
            max_bytes: 1 << 30,
        }
    }

    /// A key's value.
    ///
    /// # Errors
    /// [`Undecodable`](crate::ErrorKind::Undecodable), for as long as the key's value is. Any other has stopped the table for good.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Arc<V>>> {
        self.rows.read().as_ref().map_err(Clone::clone)?.get(key.as_ref())
    }

    /// Shows `visit` each key and value, in the order of the keys. The table stands still meanwhile,
    /// so `visit` must not use it.
    pub fn for_each(&self, visit: impl FnMut(&[u8], &V)) -> Result<()> {
        self.rows.read().as_ref().map_err(Clone::clone)?.for_each(visit)
    }
}

impl<V: Send + Sync + 'static> TableBuilder<V> {
    /// Takes a value that cannot be decoded for no value, instead of failing those who ask for it.
    pub fn skip_undecodable(self, skips: bool) -> Self {
        TableBuilder { skips, ..self }
    }

    /// The table fails if its keys and values pass this size, as stored and with 100 bytes for each key. The default is 1 GiB.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        TableBuilder { max_bytes, ..self }
    }

    /// Reads the topic to its end, and then follows it in the background.
    pub async fn open(self, client: &Client) -> Result<Table<V>> {
        let (follower, rows) = Follower::start(client.clone(), self).await?;
        let task = Task(tokio::spawn(follower.run()).abort_handle());
        Ok(Table { rows, _task: Arc::new(task) })
    }
}

impl<V> Clone for Table<V> {
    fn clone(&self) -> Self {
        Table { rows: Arc::clone(&self.rows), _task: Arc::clone(&self._task) }
    }
}

impl<V> fmt::Debug for Table<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").finish_non_exhaustive()
    }
}

impl<V> fmt::Debug for TableBuilder<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableBuilder").field("topic", &self.topic).finish_non_exhaustive()
    }
}
