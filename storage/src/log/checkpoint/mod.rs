//! The checkpoint: one file that says, for every log, which segments it has and how far they are
//! settled. One sync covers all logs.
//!
//! The file has a segment's format. Each write is one entry, and so is atomic. The file is replaced
//! by a snapshot at start-up, when it has grown, and after any write that failed.
//!
//! | Record's key                       | Record's value                            |
//! |------------------------------------|-------------------------------------------|
//! | topic UUID, partition u32          | A [`LogState`], or null to forget the log |
//! | topic UUID, partition u32, byte 1  | The log's own leader epoch, u64           |
//! | empty                              | The run's record                          |
//!
//! The run's record has the base epoch u64, a byte that is 1 if the broker has stopped, and the two
//! times i64 of a [`SavedClock`]. Format 1 lacks those times, and has no log with an epoch of its own.
//!
//! A log gets an epoch of its own when one is assigned to it, or when it is recovered while the broker
//! runs. A log that has no other replica opens in that epoch or in the *base epoch*, whichever is later.
//! A crash can cost any log its unsynced tail, even a log that no checkpoint has mentioned yet. So an
//! unclean start raises the base epoch past every epoch in the folder.

mod journal;
mod salvage;
mod state;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, BufMut, TryGetError};
use tidelog_protocol::batch::{Builder, Record};
use tidelog_protocol::{Offset, Timestamp};

pub use state::LogState;

use super::aside::set_aside;
use super::clock::SavedClock;
use super::format::{FILE_HEADER_LEN, FileHeader, Salt, encode_entry};
use super::scan::{BULK_READ, Entry, Scanner, was_synced};
use super::{LogId, Store};
use crate::disk::{Error, File, Result};

/// The file may grow to four times its snapshot, and this much more.
const SLACK_BYTES: u64 = 1 << 20;
/// A snapshot is written as two equal entries. The second shows that the first was synced, and
/// either is enough for a repair.
const SNAPSHOT_ENTRIES: u64 = 2;
/// Follows the log's id in the key of its leader epoch.
const EPOCH_KEY_SUFFIX: u8 = 1;

pub struct Checkpoints {
    store: Arc<Store>,
    logs: BTreeMap<LogId, LogState>,
    base_epoch: u64,
    own_epochs: BTreeMap<LogId, u64>,
    /// Whether the broker has stopped cleanly.
    stopped: bool,
    /// The clock as it was read. A new folder has none, and nor has one of format 1.
    saved_clock: Option<SavedClock>,
    /// `None` if the file may lack some of the fields above, so that the next write is a snapshot.
    file: Option<Appender>,
    /// An unfinished write that is still to be set aside.
    torn: Option<(Arc<dyn File>, Range<u64>)>,
}

struct Appender {
    file: Arc<dyn File>,
    salt: Salt,
    len: u64,
    entries: u64,
    snapshot_len: u64,
}

impl Checkpoints {
    /// Records that the broker is running. Unless the last run ended with [`Checkpoints::close`], a
    /// new base epoch begins.
    pub fn begin_run(mut self) -> Result<Checkpoints> {
        if self.base_epoch > 0 && !self.stopped {
            tracing::warn!("the last run did not stop cleanly; recovering");
        }
        self.resume_clock();
        if !self.stopped {
            self.base_epoch = self.latest_epoch() + 1;
        }
        self.stopped = false;
        self.rewrite()?;
        Ok(self)
    }

    /// Makes the store's clock go on from the time at which the checkpoint was last written.
    pub fn resume_clock(&self) {
        let from_last_append = || {
            let latest_trusted = self.logs.values().map(|state| state.log_end.append_time).max()?;
            let trusted = latest_trusted.min(self.store.env.clock.now());
            Some(SavedClock { trusted, latest_trusted })
        };
        if let Some(saved) = self.saved_clock.or_else(from_last_append) {
            self.store.clock.resume(saved);
        }
    }

    /// Reads the checkpoint, and changes nothing. A folder that has no logs needs none.
    pub fn load(store: &Arc<Store>) -> Result<Checkpoints> {
        let (disk, mut this) = (&store.env.disk, Checkpoints::empty(store));
        match disk.open_if_present(&this.path())? {
            Some(file) => this.replay(file)?,
            None if disk.list(&store.logs_folder())?.is_empty() => {}
            None => return Err(Error::Missing { path: this.path() }),
        }
        Ok(this)
    }

    fn empty(store: &Arc<Store>) -> Checkpoints {
        let (logs, base_epoch, own_epochs, stopped, saved_clock, file, torn) = Default::default();
        let store = store.clone();
        Checkpoints { store, logs, base_epoch, own_epochs, stopped, saved_clock, file, torn }
    }

    /// The checkpoint of a broker that has these logs, and crashed in `epoch`.
    pub(super) fn of(store: &Arc<Store>, logs: BTreeMap<LogId, LogState>, epoch: u64) -> Self {
        Checkpoints { logs, base_epoch: epoch, ..Checkpoints::empty(store) }
    }

    /// Replaces the file with a snapshot.
    pub fn rewrite(&mut self) -> Result<()> {
        let disk = &*self.store.env.disk;
        self.file = None;
        if let Some((file, torn)) = self.torn.take() {
            set_aside(disk, &*file, torn)?;
        }
        disk.create_folder(&self.store.logs_folder())?;
        self.write_snapshot()
    }

    /// Whether the last run ended with everything synced. This is known until the next run begins.
    pub fn has_stopped_cleanly(&self) -> bool {
        self.stopped
    }
    /// The logs that have ever been written.
    pub fn logs(&self) -> impl Iterator<Item = LogId> {
        self.logs.keys().copied()
    }

    /// The last leader epoch that was recorded for `log` itself, or 0.
    pub fn own_epoch(&self, log: LogId) -> u64 {
        self.own_epochs.get(&log).copied().unwrap_or(0)
    }

    /// The leader epoch in which `log` opens if it has no other replica.
    pub fn epoch_alone(&self, log: LogId) -> u64 {
        self.own_epoch(log).max(self.base_epoch)
    }

    /// No log of the folder has been in a later epoch than this.
    pub fn latest_epoch(&self) -> u64 {
        self.own_epochs.values().copied().fold(self.base_epoch, u64::max)
    }

    pub fn state(&self, log: LogId) -> LogState {
        self.logs.get(&log).cloned().unwrap_or_default()
    }

    /// Whether the last write failed, so that the next has to be made even with nothing new.
    pub fn is_behind(&self) -> bool {
        self.file.is_none()
    }

    /// Records the logs' states durably. `None` forgets a log.
    pub fn write<'a>(
        &mut self,
        changes: impl IntoIterator<Item = (LogId, Option<&'a LogState>)>,
    ) -> Result<()> {
        let mut records = self.run_record();
        for (log, state) in changes {
            let mut known = self.logs.remove(&log).unwrap_or_default();
            let record = state.map(|state| state.encode(&known));
            if let Some(record) = &record {
                known.apply(record).expect("what was just encoded can be decoded");
                self.logs.insert(log, known);
            } else {
                self.own_epochs.remove(&log);
            }
            push_log(&mut records, log, record);
        }
        self.append(records)
    }

    /// Durably replaces all that is recorded of a log, except its leader epoch.
    pub fn replace(&mut self, log: LogId, state: LogState) -> Result<()> {
        self.logs.insert(log, state);
        self.rewrite()
    }
    /// Durably raises the logs' own leader epochs. No log may use an epoch before this has returned,
    /// or the next start could use the same epoch again.
    pub fn raise_epochs(&mut self, epochs: impl IntoIterator<Item = (LogId, u64)>) -> Result<()> {
        let mut records = self.run_record();
        for (log, epoch) in epochs {
            let epoch = epoch.max(self.own_epoch(log));
            self.own_epochs.insert(log, epoch);
            push_epoch(&mut records, log, epoch);
        }
        self.append(records)
    }

    /// Makes `records` durable, which have been applied in memory.
    fn append(&mut self, records: Builder) -> Result<()> {
        match self.file.take() {
            Some(mut file) if file.len < 4 * file.snapshot_len + SLACK_BYTES => {
                let entry = encode_entry(&records.into_batch(), file.salt, file.len, file.entries);
                file.file.write(file.len, &[&entry])?;
                file.file.sync()?;
                file.len += entry.len() as u64;
                file.entries += 1;
                self.file = Some(file);
                Ok(())
            }
            _ => self.write_snapshot(),
        }
    }

    /// Records that nothing was left unsynced, so that the next run goes on in the same epoch.
    pub fn close(&mut self) -> Result<()> {
        self.stopped = true;
        self.write([])
    }

    fn path(&self) -> PathBuf {
        self.store.root().join("checkpoint")
    }

    fn run_record(&self) -> Builder {
        let mut records = Builder::default();
        let (mut value, clock) = (Vec::new(), self.store.clock.save());
        value.put_u64_le(self.base_epoch);
        value.put_u8(self.stopped.into());
        value.put_i64_le(clock.trusted.0);
        value.put_i64_le(clock.latest_trusted.0);
        records.push(Timestamp(0), Some(&[]), Some(&value), std::iter::empty());
        records
    }

    /// The salt and the bytes of a new file that holds the whole checkpoint.
    pub(super) fn snapshot(&self) -> (Salt, Vec<u8>) {
        let salt = self.store.new_salt();
        let mut records = self.run_record();
        for (log, state) in &self.logs {
            push_log(&mut records, *log, Some(state.encode(&LogState::default())));
        }
        self.own_epochs.iter().for_each(|(log, epoch)| push_epoch(&mut records, *log, *epoch));
        let mut bytes =
            FileHeader { log: LogId::CHECKPOINTS, base_offset: Offset(0), salt }.encode().to_vec();
        let records = records.into_batch();
        for index in 0..SNAPSHOT_ENTRIES {
            bytes.extend(encode_entry(&records, salt, bytes.len() as u64, index));
        }
        (salt, bytes)
    }

    fn write_snapshot(&mut self) -> Result<()> {
        let (salt, bytes) = self.snapshot();
        let file = self.store.env.disk.replace_atomically(&self.path(), &[&bytes])?;
        let len = bytes.len() as u64;
        self.file =
            Some(Appender { file, salt, len, entries: SNAPSHOT_ENTRIES, snapshot_len: len });
        Ok(())
    }

    fn replay(&mut self, file: Arc<dyn File>) -> Result<()> {
        let header = FileHeader::parse(file.path(), &file.read(0, FILE_HEADER_LEN)?)?;
        if header.log != LogId::CHECKPOINTS {
            return Err(Error::corrupt(file.path(), 0, "it is not a checkpoint"));
        }
        let len = file.size()?;
        let mut scanner =
            Scanner::new(file.clone(), header.salt, FILE_HEADER_LEN as u64..len, BULK_READ);
        let mut entries = 0;
        loop {
            let entry = match scanner.next_entry() {
                Ok(Some(entry)) => entry,
                Ok(None) if entries >= SNAPSHOT_ENTRIES => return Ok(()),
                Ok(None) => return Err(scanner.corrupt("it is cut short")),
                Err(Error::Corrupt { position, .. })
                    if entries >= SNAPSHOT_ENTRIES && !was_synced(&file, position, entries)? =>
                {
                    self.torn = Some((file, position..len));
                    return Ok(());
                }
                Err(error) => return Err(error),
            };
            self.apply_entry(&entry).map_err(|why| scanner.corrupt(why))?;
            entries += 1;
        }
    }

    fn apply_entry(&mut self, entry: &Entry) -> Result<(), Box<dyn std::error::Error>> {
        for record in entry.batch().unpack(usize::MAX)?.iter() {
            self.apply(record?)?;
        }
        Ok(())
    }

    fn apply(&mut self, record: Record) -> Result<(), TryGetError> {
        let mut key = record.key.unwrap_or_default();
        if key.is_empty() {
            let mut value = record.value.unwrap_or_default();
            (self.base_epoch, self.stopped) = (value.try_get_u64_le()?, value.try_get_u8()? == 1);
            if !value.is_empty() {
                let trusted = Timestamp(value.try_get_i64_le()?);
                let latest_trusted = Timestamp(value.try_get_i64_le()?);
                self.saved_clock = Some(SavedClock { trusted, latest_trusted });
            }
            return Ok(());
        }
        let log = LogId::take_from(&mut key)
            .ok_or(TryGetError { requested: 20, available: key.len() })?;
        match record.value {
            Some(mut value) if key == [EPOCH_KEY_SUFFIX] => {
                self.own_epochs.insert(log, value.try_get_u64_le()?);
            }
            Some(value) => self.logs.entry(log).or_default().apply(value)?,
            None => {
                self.logs.remove(&log);
                self.own_epochs.remove(&log);
            }
        }
        Ok(())
    }
}

fn push_log(records: &mut Builder, log: LogId, value: Option<Vec<u8>>) {
    records.push(Timestamp(0), Some(&log.to_bytes()), value.as_deref(), std::iter::empty());
}

fn push_epoch(records: &mut Builder, log: LogId, epoch: u64) {
    let key = [log.to_bytes(), vec![EPOCH_KEY_SUFFIX]].concat();
    records.push(Timestamp(0), Some(&key), Some(&epoch.to_le_bytes()), std::iter::empty());
}
