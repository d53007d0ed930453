//! The file in which a node keeps who it is, and its part of the Raft log.
//!
//! They share one file so that neither can be lost without the other. A node that remembered its id and
//! had forgotten its votes could vote twice. Each value has a checksum, and all are read at start-up.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::io::ErrorKind::{InvalidData, UnexpectedEof};
use std::mem::take;
use std::ops::{Bound, RangeBounds};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use openraft::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, OptionalSend, RaftLogReader};
use parking_lot::Mutex;
use redb::backends::{FileBackend, InMemoryBackend};
use redb::{Database, ReadableDatabase, ReadableTable, StorageBackend, Table, TableDefinition};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidelog_broker::cluster::{Command, NodeId, Outcome, decode, encode};
use tidelog_broker::threads;

use super::patient_file::PatientFile;

openraft::declare_raft_types!(pub Types: D = Command, R = Outcome, NodeId = NodeId);

const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");
const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
const VOTE: &str = "vote";
const PURGED: &str = "purged";
/// All that is read often is also kept below, so redb needs next to no cache.
const CACHE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Store {
    /// Lets the file's writes wait for room. It comes first, so that it is dropped before the file is closed.
    _owner: Arc<()>,
    database: Arc<Database>,
    /// A copy of what the file holds, and the entries that are on their way into it.
    contents: Arc<Mutex<Contents>>,
    /// Whether entries have failed to reach the file. It is held while any are being written.
    has_lost_entries: Arc<tokio::sync::Mutex<bool>>,
}

#[derive(Default)]
struct Contents {
    values: BTreeMap<String, Bytes>,
    log: BTreeMap<u64, EntryOf<Types>>,
    /// The end of `log` that has yet to be written, as it will be stored, and who waits for that.
    unwritten: Vec<(u64, Vec<u8>)>,
    callbacks: Vec<IOFlushed<Types>>,
}

type Outcomes = Result<(), redb::StorageError>;

/// Without the check, redb trusts a file that was closed cleanly, and may panic if it is damaged.
fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

/// Gives the kind `InvalidData` to an error that means damage, and to no other.
fn classify(error: redb::Error) -> io::Error {
    match error {
        redb::Error::Corrupted(_) => io::Error::new(InvalidData, error),
        redb::Error::Io(cause) if cause.kind() == UnexpectedEof => {
            io::Error::new(InvalidData, cause)
        }
        redb::Error::Io(cause) => cause,
        other => io::Error::other(other),
    }
}

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [&crc32fast::hash(bytes).to_le_bytes(), bytes].concat()
}

fn verified(stored: &[u8]) -> io::Result<&[u8]> {
    let sound = stored
        .split_first_chunk()
        .filter(|(sum, rest)| crc32fast::hash(rest).to_le_bytes() == **sum);
    sound
        .map(|(_, bytes)| bytes)
        .ok_or_else(|| io::Error::new(InvalidData, "a value fails its checksum"))
}

impl Store {
    /// Opens the file, or makes an empty one. This blocks.
    pub fn open(path: &Path) -> io::Result<Store> {
        if !path.try_exists()? {
            // A crash while redb makes a file leaves one that it refuses for ever.
            let unfinished = path.with_extension("tmp");
            // The file holds the hashes of passwords, and others may be able to enter the data folder.
            let mut options = std::fs::OpenOptions::new();
            options.create(true).write(true).truncate(true).mode(0o600).open(&unfinished)?;
            let made = builder().create(&unfinished).map_err(io::Error::other)?;
            made.close().map_err(io::Error::other)?;
            std::fs::rename(&unfinished, path)?;
        }
        let file = FileBackend::new(std::fs::File::options().read(true).write(true).open(path)?);
        let store = Store::read(file).map_err(classify)?;
        std::fs::File::open(tidelog_storage::disk::parent(path))?.sync_all()?;
        Ok(store)
    }

    /// Opens a copy of the file in memory, since opening the file itself would change it. This blocks.
    pub fn open_copy(path: &Path) -> io::Result<Store> {
        let (bytes, copy) = (std::fs::read(path)?, InMemoryBackend::new());
        copy.set_len(bytes.len() as u64).map_err(io::Error::other)?;
        copy.write(0, &bytes).map_err(io::Error::other)?;
        Store::read(copy).map_err(classify)
    }

    fn read(file: impl StorageBackend) -> Result<Store, redb::Error> {
        let _owner = Arc::new(());
        let database =
            builder().create_with_backend(PatientFile { file, owner: Arc::downgrade(&_owner) })?;
        let (contents, has_lost_entries) = Default::default();
        let store = Store { _owner, database: Arc::new(database), contents, has_lost_entries };
        store.write_now(|_, _| Ok(()))?;

        let (transaction, mut contents) = (store.database.begin_read()?, Contents::default());
        for pair in transaction.open_table(VALUES)?.iter()? {
            let (key, value) = pair?;
            contents
                .values
                .insert(key.value().to_owned(), Bytes::copy_from_slice(verified(value.value())?));
        }
        for pair in transaction.open_table(LOG)?.iter()? {
            let (index, entry) = pair?;
            contents
                .log
                .insert(index.value(), decode(verified(entry.value())?).map_err(io::Error::other)?);
        }
        *store.contents.lock() = contents;
        Ok(store)
    }

    /// The entries of Raft's log from the index `from` on, whether or not they are committed.
    pub fn entries_from(&self, from: u64) -> Vec<EntryOf<Types>> {
        self.contents.lock().log.range(from..).map(|(_, entry)| entry.clone()).collect()
    }

    fn write_now(
        &self,
        change: impl FnOnce(&mut Table<&str, &[u8]>, &mut Table<u64, &[u8]>) -> Outcomes,
    ) -> Result<(), redb::Error> {
        let mut transaction = self.database.begin_write()?;
        // With one phase, damage to the last commit would pass for a crash, and silently undo a vote.
        transaction.set_two_phase_commit(true);
        change(&mut transaction.open_table(VALUES)?, &mut transaction.open_table(LOG)?)?;
        Ok(transaction.commit()?)
    }

    /// Changes the file durably, on a thread that may block.
    async fn write(
        &self,
        change: impl FnOnce(&mut Table<&str, &[u8]>, &mut Table<u64, &[u8]>) -> Outcomes
        + Send
        + 'static,
    ) -> io::Result<()> {
        let this = self.clone();
        threads::run_in_background(async move { this.write_now(change).map_err(io::Error::other) })
            .await
    }

    /// Writes all the entries that have been appended so far, in one commit.
    async fn flush(&self) -> io::Result<()> {
        let mut has_lost_entries = self.has_lost_entries.lock().await;
        let (entries, callbacks) = {
            let mut contents = self.contents.lock();
            (take(&mut contents.unwritten), take(&mut contents.callbacks))
        };
        let outcome = if *has_lost_entries {
            // Later entries would leave a hole in the log.
            Err(io::Error::other("an earlier write of the metadata's log has failed"))
        } else if entries.is_empty() {
            Ok(())
        } else {
            self.write(move |_, log| {
                entries.iter().try_for_each(|(index, it)| log.insert(index, &it[..]).map(drop))
            })
            .await
        };
        *has_lost_entries = outcome.is_err();
        for callback in callbacks {
            let copy = outcome.as_ref().map_err(|error| io::Error::other(error.to_string()));
            callback.io_completed(copy.copied());
        }
        outcome
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> io::Result<Option<T>> {
        let bytes = self.contents.lock().values.get(key).cloned();
        bytes.map(|bytes| decode(&bytes).map_err(io::Error::other)).transpose()
    }

    pub async fn put(&self, key: &'static str, value: &(impl Serialize + Sync)) -> io::Result<()> {
        self.put_encoded(key, encode(value)).await
    }

    pub async fn put_encoded(&self, key: &'static str, bytes: Bytes) -> io::Result<()> {
        let stored = with_checksum(&bytes);
        self.write(move |values, _| values.insert(key, &stored[..]).map(drop)).await?;
        self.contents.lock().values.insert(key.to_owned(), bytes);
        Ok(())
    }

    /// Forgets everything but `value`, in one step.
    pub async fn clear_but(
        &self,
        key: &'static str,
        value: &(impl Serialize + Sync),
    ) -> io::Result<()> {
        let bytes = encode(value);
        let stored = with_checksum(&bytes);
        self.write(move |values, log| {
            values.retain(|_, _| false)?;
            log.retain(|_, _| false)?;
            values.insert(key, &stored[..]).map(drop)
        })
        .await?;
        *self.contents.lock() =
            Contents { values: [(key.to_owned(), bytes)].into(), ..Contents::default() };
        Ok(())
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        let contents = self.contents.lock();
        let from = contents.log.range((range.start_bound(), Bound::Unbounded));
        Ok(from
            .take_while(|(index, _)| range.contains(index))
            .map(|(_, entry)| entry.clone())
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.get(VOTE)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Store;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.get(PURGED)?;
        let last = self.contents.lock().log.last_key_value().map(|(_, entry)| entry.log_id);
        Ok(LogState { last_log_id: last.or(last_purged_log_id), last_purged_log_id })
    }

    async fn get_log_reader(&mut self) -> Store {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.flush().await?;
        self.put(VOTE, vote).await
    }

    /// This does not wait for the disk, since Raft sends and answers no heartbeat until it returns.
    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        let (mut contents, this) = (self.contents.lock(), self.clone());
        for entry in entries {
            contents.unwritten.push((entry.log_id.index, with_checksum(&encode(&entry))));
            contents.log.insert(entry.log_id.index, entry);
        }
        contents.callbacks.push(callback);
        // Raft learns of a failure through the callback.
        tokio::spawn(async move { this.flush().await });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.flush().await?;
        let from = last.map_or(0, |last| last.index + 1);
        self.write(move |_, log| log.retain_in(from.., |_, _| false)).await?;
        self.contents.lock().log.split_off(&from);
        Ok(())
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.flush().await?;
        let bytes = encode(&last);
        let stored = with_checksum(&bytes);
        self.write(move |values, log| {
            log.retain_in(..=last.index, |_, _| false)?;
            values.insert(PURGED, &stored[..]).map(drop)
        })
        .await?;
        let mut contents = self.contents.lock();
        contents.log = contents.log.split_off(&(last.index + 1));
        contents.values.insert(PURGED.to_owned(), bytes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use openraft::testing::blank_ent;
    use openraft::type_config::TypeConfigExt;

    use super::*;

    #[tokio::test]
    async fn an_append_returns_while_the_disk_is_busy_and_is_confirmed_only_once_it_is_stored() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("cluster");
        let mut store = Store::open(&path).unwrap();
        let entries = [0, 1].map(|index| blank_ent::<Types>(1, NodeId(1), index));

        let busy = store.database.begin_write().unwrap();
        let mut confirmations = entries.clone().map(|entry| {
            let (sender, confirmation) = Types::oneshot();
            store.append([entry], IOFlushed::signal(sender)).now_or_never().unwrap().unwrap();
            Box::pin(confirmation)
        });
        tokio::task::yield_now().await;
        assert_eq!(store.try_get_log_entries(..).await.unwrap(), entries);
        assert!(confirmations.iter_mut().all(|it| it.now_or_never().is_none()));

        drop(busy);
        for confirmation in confirmations {
            confirmation.await.unwrap().unwrap();
        }
        assert_eq!(Store::open_copy(&path).unwrap().entries_from(0), entries);
    }
}
