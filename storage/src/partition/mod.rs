//! A log in service: what may be written to it, what may be read, and what a failure does to both.
//!
//! ```text
//! start  ≤  last stable offset  ≤  high watermark  ≤  log end offset
//! ```
//!
//! Readers see up to the high watermark, which is the lowest end among the in-sync replicas. A
//! replica's end is its durable end on a `sync` topic, and its log end offset on an `async` one.
//! Committed reads stop at the last stable offset, where the oldest open transaction begins.
//!
//! | Condition | After                             | Reads | Writes | Until                |
//! |-----------|-----------------------------------|-------|--------|----------------------|
//! | Serving   |                                   | Yes   | Yes    |                      |
//! | Suspended | A failed sync, or in a truncation | Yes   | No     | It is recovered      |
//! | Unopened  | A failed recovery at start-up     | No    | No     | It is recovered      |
//! | Closed    | Damage, deletion or shutdown      | No    | No     | A repair, for damage |
//!
//! Recovering a partition opens its log again from the checkpoint, and begins a new *generation*.
//! Recovery may shorten or remove files, so a read that fails in an earlier generation proves no damage.

mod replication;
mod sequence;
mod tail;
mod transactions;

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_config::TopicSettings;
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{Error, ErrorKind, Isolation, Offset, Result, Timestamp};

pub use replication::{Following, Role};
pub use tail::{Tail, TailBudget};
pub use transactions::{Admissions, TransactionRequest};

use crate::disk;
use crate::log::{
    AppendError, Cleaning, Compacted, Head, Log, Segment, StoredBatch, Swap, SyncJob,
};
use replication::Replication;

pub struct Partition {
    /// What messages call the partition, such as `partition 0 of topic "orders"`.
    pub name: Arc<str>,
    /// The data folder, which an error names in the command that repairs it.
    root: Arc<Path>,
    settings: TopicSettings,
    condition: Condition,
    /// How many times the log has been opened.
    generation: u64,
    replication: Replication,
    pub admissions: Admissions,
    /// Producers with lower ids than this are older than the topic.
    pub first_producer_id: i64,
    pub tail: Arc<Tail>,
}

enum Condition {
    Serving(Log),
    Suspended(Log, Error),
    Unopened(Error),
    Closed(Error),
}

/// A partition's offsets and state at one moment, for those who wait for them to change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watermarks {
    /// The leader epoch. It is 0 if the partition cannot be read, or has never been assigned one.
    pub epoch: u64,
    /// Rises whenever the log is opened again, after a failure or a truncation.
    pub generation: u64,
    /// The log start offset. Later records may have expired without any reader having noticed yet.
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
    /// The end of what a power cut cannot take from this replica.
    pub durable: Offset,
    /// The part of `durable` that is synced in the segments, and not only in the journal.
    pub synced: Offset,
    /// The log end offset.
    pub written: Offset,
    /// Whether the log takes writes, and so whether `durable` can still rise in this generation.
    pub serving: bool,
    /// Whether the journal could make the log durable up to `written`.
    pub can_journal: bool,
    pub compacted: Compacted,
    /// Whether this replica takes its entries from a leader on another node, or waits for one.
    pub follows: bool,
    /// Where the log ended when this replica became its leader.
    pub epoch_start: Offset,
    /// Whether it leads, and its in-sync followers have all that it had then, and nothing else. Until
    /// then its high watermark may be lower than an earlier leader's, and a tail that it lacks may return.
    pub is_established: bool,
    /// Whether the high watermark has stopped, for want of replicas.
    pub lacks_replicas: bool,
    /// Whether it leads, and takes no more writes because another replica is about to.
    pub is_handing_over: bool,
    /// How far the log was committed when this replica last stopped leading.
    pub last_led: EpochCommit,
}

/// A leader epoch, with the high watermark that it reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EpochCommit {
    pub epoch: u64,
    pub high_watermark: Offset,
}

impl Watermarks {
    /// How far the entries that were written here in `epoch` are known to be committed.
    pub fn committed_in(&self, epoch: u64) -> Offset {
        match epoch {
            _ if epoch == self.epoch => self.high_watermark,
            _ if epoch == self.last_led.epoch => self.last_led.high_watermark,
            _ => Offset(0),
        }
    }

    /// The end of what a reader can see.
    pub fn end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Committed => self.last_stable,
            Isolation::Uncommitted => self.high_watermark,
        }
    }
}

/// Where a batch was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Appended {
    pub base_offset: Offset,
    pub count: u32,
    pub append_time: Timestamp,
    pub epoch: u64,
}

impl Appended {
    pub fn end(&self) -> Offset {
        self.base_offset + self.count.into()
    }
}

impl Partition {
    pub fn new(
        name: String,
        root: Arc<Path>,
        settings: TopicSettings,
        role: Role,
        log: disk::Result<Log>,
        tail_budget: &Arc<TailBudget>,
    ) -> Partition {
        let mut partition = Partition {
            name: name.into(),
            root,
            settings,
            condition: Condition::Unopened(ErrorKind::Unavailable.because("not open yet")),
            generation: 0,
            replication: Replication::new(role),
            admissions: Admissions::default(),
            first_producer_id: 0,
            tail: Tail::new(tail_budget, settings),
        };
        partition.recovered(log);
        partition
    }

    pub fn settings(&self) -> &TopicSettings {
        &self.settings
    }

    pub fn configure(&mut self, settings: TopicSettings) {
        self.settings = settings;
        self.tail.configure(settings);
        if !settings.sync {
            // A failure takes the partition out of service, which its watermarks show.
            let _ = self.flush();
        }
        self.advance_high_watermark();
    }

    pub fn watermarks(&self) -> Watermarks {
        let Ok(log) = self.log() else { return Watermarks::default() };
        Watermarks {
            epoch: log.epoch(),
            generation: self.generation,
            start: log.start(),
            last_stable: log.last_stable(),
            high_watermark: log.high_watermark(),
            durable: log.durable_end(),
            synced: log.synced_end(),
            written: log.written_end(),
            serving: self.outage().is_none(),
            can_journal: log.can_journal(),
            compacted: log.compacted(),
            follows: self.role() == Role::Follower,
            epoch_start: self.replication.epoch_start,
            is_established: self.replication.is_established,
            lacks_replicas: self.replication.shortage.is_some(),
            is_handing_over: self.replication.is_handing_over,
            last_led: self.replication.last_led,
        }
    }

    /// Why the partition takes no writes, if it takes none.
    pub fn outage(&self) -> Option<&Error> {
        match &self.condition {
            Condition::Serving(_) => None,
            Condition::Suspended(_, why) | Condition::Unopened(why) | Condition::Closed(why) => {
                Some(why)
            }
        }
    }

    /// Fails with the [outage](Partition::outage), if there is one.
    pub fn check_serving(&self) -> Result<()> {
        self.outage().cloned().map_or(Ok(()), Err)
    }

    /// The log, if it can be read.
    pub fn log(&self) -> Result<&Log> {
        match &self.condition {
            Condition::Serving(log) | Condition::Suspended(log, _) => Ok(log),
            Condition::Unopened(why) | Condition::Closed(why) => Err(why.clone()),
        }
    }

    /// The log, for changes that write nothing to it, if it can be read.
    pub(crate) fn readable(&mut self) -> Option<&mut Log> {
        match &mut self.condition {
            Condition::Serving(log) | Condition::Suspended(log, _) => Some(log),
            _ => None,
        }
    }

    /// The log, if it takes writes.
    pub(crate) fn serving(&mut self) -> Result<&mut Log> {
        match &mut self.condition {
            Condition::Serving(log) => Ok(log),
            Condition::Suspended(_, why) | Condition::Unopened(why) | Condition::Closed(why) => {
                Err(why.clone())
            }
        }
    }

    /// See [`Log::bytes_not_durable`].
    pub fn bytes_not_durable(&self) -> u64 {
        self.log().map_or(0, Log::bytes_not_durable)
    }

    /// The size of the partition's segments.
    pub fn stored_bytes(&self) -> u64 {
        self.log().map_or(0, |log| log.view(log.high_watermark()).segment_sizes().sum())
    }

    /// Stamps and writes `batch`, unless it is a retry of one that is stored. After an error, none of
    /// it is stored. A new producer is refused if all partitions together remember `max_producers`.
    pub fn append(
        &mut self,
        batch: &mut Batch,
        now: Timestamp,
        max_producers: usize,
    ) -> Result<Appended> {
        self.check_leading()?;
        self.check_admission(&batch.header)?;
        let first_producer_id = self.first_producer_id;
        let log = self.serving()?;
        if let Some(original) =
            sequence::check(log.producers(), &batch.header, first_producer_id, max_producers)?
        {
            let StoredBatch { base_offset, count, append_time, .. } = original;
            return Ok(Appended { base_offset, count, append_time, epoch: log.epoch() });
        }
        let stamp = self.write(now, |log, settings| log.append(batch, now, settings))?;
        let copy = self.log()?.journal_copy();
        // A copy lets go of the request's buffer, which may be far larger than the batch.
        self.tail.push(Head::of(stamp, batch), || match copy {
            Some(entry) => entry.slice(entry.len() - batch.header.batch_len()..),
            None => batch.to_bytes(),
        });
        let (base_offset, count) = (batch.header.base_offset, batch.header.count);
        Ok(Appended { base_offset, count, append_time: stamp.append_time, epoch: stamp.epoch })
    }

    /// Makes all that has been appended outlive the process, for a writer that does not wait for a sync.
    pub fn flush(&mut self) -> Result<()> {
        self.serving()?.flush().map_err(|cause| {
            let why = self.fail(&cause);
            ErrorKind::OutcomeUnknown.because(format!("{why}, so a write may or may not be stored"))
        })
    }

    /// Lets `write` append an entry that this replica stamps as the leader.
    fn write<T>(
        &mut self,
        now: Timestamp,
        write: impl FnOnce(&mut Log, &TopicSettings) -> Result<T, AppendError>,
    ) -> Result<T> {
        self.check_leading()?;
        self.check_replicas()?;
        self.check_staying()?;
        self.correct_append_times(now);
        self.write_log(write)
    }

    /// Lets `write` append an entry, and acts on the outcome.
    fn write_log<T>(
        &mut self,
        write: impl FnOnce(&mut Log, &TopicSettings) -> Result<T, AppendError>,
    ) -> Result<T> {
        let settings = self.settings;
        let value = write(self.serving()?, &settings).map_err(|error| match error {
            AppendError::Refused(cause) => self.report(&cause),
            AppendError::Broken(cause) => self.fail(&cause),
        })?;
        self.advance_high_watermark();
        Ok(value)
    }

    fn correct_append_times(&mut self, now: Timestamp) {
        if self.serving().is_ok_and(|log| log.correct_append_times(now)) {
            self.tail.clear();
        }
    }

    pub fn finish_sync(&mut self, job: SyncJob, outcome: disk::Result<()>) -> Result<()> {
        let log = self.serving()?;
        match outcome {
            Ok(()) => log.finish_sync(job),
            Err(cause) => return Err(self.fail(&cause)),
        }
        self.advance_high_watermark();
        Ok(())
    }

    pub fn finish_journal(&mut self, is_durable: bool) {
        self.serving().into_iter().for_each(|log| log.finish_journal(is_durable));
        self.advance_high_watermark();
    }

    /// Moves the high watermark to the lowest end among the in-sync replicas, this one included.
    fn advance_high_watermark(&mut self) {
        if let Condition::Serving(log) = &mut self.condition {
            let own_end = if self.settings.sync { log.durable_end() } else { log.written_end() };
            log.advance_high_watermark(own_end.min(self.replication.replicated_end));
        }
    }

    /// Ends the active segment, and returns the segments whose indexes are still to be saved.
    pub fn seal(&mut self) -> Vec<Segment> {
        let Ok(log) = self.serving() else { return Vec::new() };
        log.seal();
        log.take_unsaved_indexes()
    }

    /// Applies the TTL and the size cap, and returns the segments whose indexes are still to be saved.
    pub fn enforce_retention(&mut self, now: Timestamp) -> Vec<Segment> {
        self.tail.age();
        self.correct_append_times(now);
        let settings = self.settings;
        let Ok(log) = self.serving() else { return Vec::new() };
        log.enforce_retention(now, &settings);
        log.take_unsaved_indexes()
    }

    /// Forgets the producers that have not written since `cutoff`.
    pub fn forget_producers(&mut self, cutoff: Timestamp) {
        if let Ok(log) = self.serving() {
            log.forget_producers(cutoff);
        }
    }

    /// Moves the start with the next checkpoint, to an offset that was read in `epoch`. The start
    /// stops at the high watermark.
    pub fn trim(&mut self, start: Offset, epoch: u64) -> Result<()> {
        let log = self.serving()?;
        log.trim(log.truncate_to_epoch(start, epoch).min(log.high_watermark()));
        Ok(())
    }

    /// Installs a cleaning's new segments, or gives them back if the cleaning is out of date.
    pub fn install(&mut self, cleaning: &Cleaning, swap: Swap) -> Result<(), Swap> {
        self.tail.clear();
        match &mut self.condition {
            Condition::Serving(log)
                if cleaning.suits(&self.settings) && !self.replication.holds_cleaning =>
            {
                self.replication.cleanings += 1;
                log.install(swap)
            }
            _ => Err(swap),
        }
    }

    pub fn needs_recovery(&self) -> bool {
        matches!(self.condition, Condition::Suspended(..) | Condition::Unopened(_))
    }

    /// Takes in the outcome of opening the log again.
    pub fn recovered(&mut self, log: disk::Result<Log>) {
        match (log, &self.condition) {
            (_, Condition::Serving(_) | Condition::Closed(_)) => {}
            (Ok(mut log), _) => {
                // The checkpoint may lag behind the high watermark that this replica knew.
                log.advance_high_watermark(self.watermarks().high_watermark.min(log.written_end()));
                self.tail.clear();
                self.generation += 1;
                self.condition = Condition::Serving(log);
                let role = if self.role() == Role::Alone { Role::Alone } else { Role::Follower };
                self.replication = Replication::new(role);
                self.advance_high_watermark();
            }
            (Err(cause), _) => {
                let why = self.report(&cause);
                if let Condition::Suspended(_, old) | Condition::Unopened(old) = &mut self.condition
                    && *old != why
                {
                    tracing::error!("{why}; it takes no writes until that passes");
                    *old = why;
                }
            }
        }
    }

    /// The error for a caller for whom one of the partition's files failed. Damage also closes the
    /// partition.
    pub fn report(&mut self, cause: &disk::Error) -> Error {
        let name = &self.name;
        if cause.is_damage() {
            let unless =
                if self.role() == Role::Alone { "" } else { ", unless another node has a copy" };
            let remedy = cause.with_remedy(&self.root);
            let why =
                ErrorKind::Corrupt.because(format!("{name} is out of service: {remedy}{unless}"));
            tracing::error!("{why}");
            if let Ok(Err(error)) = self.log().map(|log| log.quarantine(cause)) {
                tracing::warn!(%error, "a restart will serve it again until the damage is next read");
            }
            self.close(why.clone());
            return why;
        }
        let kind = if cause.is_disk_full() { ErrorKind::DiskFull } else { ErrorKind::Unavailable };
        kind.because(format!("{name} is not available: {cause}"))
    }

    /// Like [`Partition::report`], for a read of a view that was taken in `generation`.
    pub fn report_read(&mut self, cause: &disk::Error, generation: u64) -> Error {
        match self.log() {
            Err(why) => why,
            Ok(_) if generation == self.generation && !self.needs_recovery() => self.report(cause),
            Ok(_) => ErrorKind::Unavailable.because(format!("{} is being recovered", self.name)),
        }
    }

    fn fail(&mut self, cause: &disk::Error) -> Error {
        let why = self.report(cause);
        tracing::error!("{why}; it takes no writes until it has been recovered");
        self.suspend(why.clone());
        why
    }

    /// Makes writes fail with `why` until the partition is recovered.
    fn suspend(&mut self, why: Error) {
        let placeholder = Condition::Unopened(why.clone());
        self.condition = match std::mem::replace(&mut self.condition, placeholder) {
            Condition::Serving(log) => Condition::Suspended(log, why),
            other => other,
        };
    }

    /// From now on, everything fails with `why`.
    pub fn close(&mut self, why: Error) {
        self.tail.clear();
        self.condition = Condition::Closed(why);
    }
}
