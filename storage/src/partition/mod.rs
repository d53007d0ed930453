//! A log in service: what may be written, what may be read, and what a failure does to both.
//!
//! ```text
//! start  ≤  stable  ≤  committed  ≤  written
//! ```
//!
//! Readers see up to the committed end, which is the durable end on a `sync` topic and the written
//! end on an `async` one. Committed reads stop at the stable end, where the oldest open
//! transaction begins.
//!
//! | Condition | After                          | Reads | Writes | Until                          |
//! |-----------|--------------------------------|-------|--------|--------------------------------|
//! | Serving   |                                | Yes   | Yes    |                                |
//! | Failed    | A failed sync                  | Yes   | No     | It is recovered in a new epoch |
//! | Unopened  | A failed recovery at start-up  | No    | No     | It is recovered in a new epoch |
//! | Closed    | Damage, deletion or shutdown   | No    | No     | A repair, for damage           |

mod sequence;
mod tail;
mod transactions;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tidelog_config::TopicSettings;
use tidelog_protocol::batch::Batch;
use tidelog_protocol::{Error, ErrorKind, Isolation, Offset, Result, Timestamp};

pub use tail::{Tail, TailBudget};

use crate::disk;
use crate::log::journal::Backlog;
use crate::log::{
    AppendError, Cleaning, Compacted, Head, Log, LogState, Segment, Stored, Swap, SyncJob, View,
};

pub struct Partition {
    /// What messages call it, such as `partition 0 of topic "orders"`.
    name: String,
    /// The data folder, for the command that mends it.
    root: Arc<Path>,
    settings: TopicSettings,
    condition: Condition,
    high_watermark: Offset,
    /// The producers that may write in a transaction, each with its epoch.
    admitted: BTreeMap<i64, i16>,
    /// Producers with lower ids are older than its topic.
    pub first_producer_id: i64,
    pub tail: Arc<Tail>,
}

enum Condition {
    Serving(Log),
    Failed(Log, Error),
    Unopened(Error),
    Closed(Error),
}

/// What those who wait for a partition need to know of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watermarks {
    /// 0 if the partition cannot be read.
    pub epoch: u64,
    /// Records after it may have expired without anyone having looked.
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
    pub durable: Offset,
    /// The part of `durable` that is synced in the segments, and not only in the journal.
    pub synced: Offset,
    pub written: Offset,
    /// Whether it takes writes, and so whether `durable` can still rise in this epoch.
    pub serving: bool,
    /// Whether the journal could make it durable up to `written`.
    pub can_journal: bool,
    pub compacted: Compacted,
}

impl Watermarks {
    /// The end of what a reader can see.
    pub fn end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Committed => self.last_stable,
            Isolation::Uncommitted => self.high_watermark,
        }
    }
}

/// Where a batch was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        log: disk::Result<Log>,
        tail_budget: &Arc<TailBudget>,
    ) -> Partition {
        let unopened = Condition::Unopened(ErrorKind::Unavailable.because("not open yet"));
        let mut partition = Partition {
            name,
            root,
            settings,
            condition: unopened,
            high_watermark: Offset(0),
            admitted: BTreeMap::new(),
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
        self.commit();
    }

    pub fn watermarks(&self) -> Watermarks {
        self.log().map_or_else(
            |_| Watermarks::default(),
            |log| Watermarks {
                epoch: log.epoch(),
                start: log.start(),
                last_stable: log.stable_end(self.high_watermark),
                high_watermark: self.high_watermark,
                durable: log.durable_end(),
                synced: log.synced_end(),
                written: log.written_end(),
                serving: self.outage().is_none(),
                can_journal: log.can_journal(),
                compacted: log.compacted(),
            },
        )
    }

    /// Why it takes no writes.
    pub fn outage(&self) -> Option<&Error> {
        match &self.condition {
            Condition::Serving(_) => None,
            Condition::Failed(_, why) | Condition::Unopened(why) | Condition::Closed(why) => {
                Some(why)
            }
        }
    }

    /// The log, if it can be read.
    pub fn log(&self) -> Result<&Log> {
        match &self.condition {
            Condition::Serving(log) | Condition::Failed(log, _) => Ok(log),
            Condition::Unopened(why) | Condition::Closed(why) => Err(why.clone()),
        }
    }

    fn readable(&mut self) -> Option<&mut Log> {
        match &mut self.condition {
            Condition::Serving(log) | Condition::Failed(log, _) => Some(log),
            _ => None,
        }
    }

    fn serving(&mut self) -> Result<&mut Log> {
        match &mut self.condition {
            Condition::Serving(log) => Ok(log),
            Condition::Failed(_, why) | Condition::Unopened(why) | Condition::Closed(why) => {
                Err(why.clone())
            }
        }
    }

    /// The committed records.
    pub fn view(&self) -> Result<View> {
        Ok(self.log()?.view(self.high_watermark))
    }

    pub fn stored_bytes(&self) -> u64 {
        self.view().map_or(0, |view| view.segment_sizes().sum())
    }

    /// Writes `batch`, unless it repeats one that is stored. After an error, nothing of it is. A new
    /// producer is refused if all partitions together remember `max_producers`.
    pub fn append(
        &mut self,
        batch: &mut Batch,
        now: Timestamp,
        max_producers: usize,
    ) -> Result<Appended> {
        self.check_admission(&batch.header)?;
        let first_producer_id = self.first_producer_id;
        let log = self.serving()?;
        if let Some(original) =
            sequence::check(log.producers(), &batch.header, first_producer_id, max_producers)?
        {
            let Stored { base_offset, count, append_time, .. } = original;
            return Ok(Appended { base_offset, count, append_time, epoch: log.epoch() });
        }
        let stamp = self.write(now, |log, settings| log.append(batch, now, settings))?;
        self.tail.push(Head::of(stamp, batch), batch);
        Ok(Appended {
            base_offset: batch.header.base_offset,
            count: batch.header.count,
            append_time: stamp.append_time,
            epoch: stamp.epoch,
        })
    }

    fn write<T>(
        &mut self,
        now: Timestamp,
        write: impl FnOnce(&mut Log, &TopicSettings) -> Result<T, AppendError>,
    ) -> Result<T> {
        self.correct_append_times(now);
        let settings = self.settings;
        match write(self.serving()?, &settings) {
            Ok(value) => {
                self.commit();
                Ok(value)
            }
            Err(AppendError::Refused(cause)) => Err(self.report(&cause)),
            Err(AppendError::Broken(cause)) => Err(self.fail(&cause)),
        }
    }

    fn correct_append_times(&mut self, now: Timestamp) {
        if self.serving().is_ok_and(|log| log.correct_append_times(now)) {
            self.tail.clear();
        }
    }

    pub fn begin_sync(&mut self) -> Result<Option<SyncJob>> {
        Ok(self.serving()?.begin_sync())
    }

    pub fn finish_sync(&mut self, job: SyncJob, outcome: disk::Result<()>) -> Result<()> {
        let log = self.serving()?;
        match outcome {
            Ok(()) => log.finish_sync(job),
            Err(cause) => return Err(self.fail(&cause)),
        }
        self.commit();
        Ok(())
    }

    /// See [`Log::begin_journal`].
    pub fn begin_journal(&mut self, room: u64) -> Option<(Backlog, Offset)> {
        self.serving().ok()?.begin_journal(room)
    }

    /// See [`Log::review_journal_use`].
    pub fn review_journal_use(&mut self, elapsed: Duration, is_ready: bool) -> bool {
        self.serving().is_ok_and(|log| log.review_journal_use(elapsed, is_ready))
    }

    pub fn journalled(&mut self, end: Offset) {
        self.serving().into_iter().for_each(|log| log.journalled(end));
        self.commit();
    }

    fn commit(&mut self) {
        if let Condition::Serving(log) = &self.condition {
            let end = if self.settings.sync { log.durable_end() } else { log.written_end() };
            self.high_watermark = self.high_watermark.max(end);
        }
    }

    /// Ends the active segment, and returns the segments whose indexes are still to be saved.
    pub fn seal(&mut self) -> Vec<Segment> {
        let Ok(log) = self.serving() else { return Vec::new() };
        log.seal();
        log.take_unsaved_indexes()
    }

    /// Applies the TTL and the size cap, and returns the same as [`Partition::seal`].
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

    /// Takes note that a view from `epoch` found everything below `start` to have expired.
    pub fn expire(&mut self, start: Offset, epoch: u64) {
        if let Some(log) = self.readable().filter(|log| log.epoch() == epoch) {
            log.expire(start);
        }
    }

    /// Moves the start with the next checkpoint, to an offset that was read in `epoch`.
    pub fn trim(&mut self, start: Offset, epoch: u64) -> Result<()> {
        let log = self.serving()?;
        let start = log.truncate_to_epoch(start, epoch);
        log.trim(start);
        Ok(())
    }

    /// What the checkpoint should say, if that may have changed.
    pub fn changed_state(&mut self) -> Option<LogState> {
        self.readable().filter(|log| log.needs_checkpoint()).map(Log::durable_state)
    }

    /// See [`Log::checkpointed`].
    #[must_use]
    pub fn checkpointed(&mut self, state: &LogState) -> Vec<Segment> {
        self.readable().map(|log| log.checkpointed(state)).unwrap_or_default()
    }

    /// See [`Log::earliest_cleaning`].
    pub fn earliest_cleaning(&self) -> Option<Timestamp> {
        self.log().ok()?.earliest_cleaning(&self.settings)
    }

    /// See [`Log::plan_cleaning`].
    pub fn plan_cleaning(
        &mut self,
        now: Timestamp,
        forced_to: Option<Offset>,
    ) -> Result<Option<Cleaning>> {
        let settings = self.settings;
        Ok(self.serving()?.plan_cleaning(now, &settings, forced_to))
    }

    /// See [`Log::hasten_cut`].
    pub fn hasten_cut(&mut self, now: Timestamp) -> Result<()> {
        self.serving().map(|log| log.hasten_cut(now))
    }

    /// Takes in a swap, or gives it back if its cleaning is out of date.
    pub fn install(&mut self, cleaning: &Cleaning, swap: Swap) -> Result<(), Swap> {
        self.tail.clear();
        match &mut self.condition {
            Condition::Serving(log) if cleaning.suits(&self.settings) => log.install(swap),
            _ => Err(swap),
        }
    }

    pub fn needs_recovery(&self) -> bool {
        matches!(self.condition, Condition::Failed(..) | Condition::Unopened(_))
    }

    /// Takes in the outcome of opening the log afresh.
    pub fn recovered(&mut self, log: disk::Result<Log>) {
        match (log, &self.condition) {
            (_, Condition::Serving(_) | Condition::Closed(_)) => {}
            (Ok(log), _) => {
                self.tail.clear();
                self.high_watermark = log.durable_end();
                self.condition = Condition::Serving(log);
            }
            (Err(cause), _) => {
                let why = self.report(&cause);
                if let Condition::Failed(_, old) | Condition::Unopened(old) = &mut self.condition
                    && *old != why
                {
                    tracing::error!("{why}; it takes no writes until that passes");
                    *old = why;
                }
            }
        }
    }

    /// What to tell a caller for whom one of the partition's files failed. Damage closes it.
    pub fn report(&mut self, cause: &disk::Error) -> Error {
        let name = &self.name;
        if cause.is_damage() {
            let why = ErrorKind::Corrupt
                .because(format!("{name} is out of service: {}", cause.with_remedy(&self.root)));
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

    /// Like [`Partition::report`], for a view from `epoch`. Recovery may since have removed files
    /// that the view counted on, which is no damage.
    pub fn report_read(&mut self, cause: &disk::Error, epoch: u64) -> Error {
        match self.log().map(Log::epoch) {
            Err(why) => why,
            Ok(current) if current == epoch && !self.needs_recovery() => self.report(cause),
            Ok(_) => ErrorKind::Unavailable.because(format!("{} is being recovered", self.name)),
        }
    }

    fn fail(&mut self, cause: &disk::Error) -> Error {
        let why = self.report(cause);
        tracing::error!("{why}; it takes no writes until it has been recovered");
        let placeholder = Condition::Unopened(why.clone());
        self.condition = match std::mem::replace(&mut self.condition, placeholder) {
            Condition::Serving(log) => Condition::Failed(log, why.clone()),
            other => other,
        };
        why
    }

    /// From now on, everything fails with `why`.
    pub fn close(&mut self, why: Error) {
        self.tail.clear();
        self.condition = Condition::Closed(why);
    }
}
