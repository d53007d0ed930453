//! A partition that threads share, and that tasks can wait for without taking its lock.
//!
//! Whoever changes the partition publishes its [`Watermarks`] before letting go of the lock, and
//! wakes the tasks that wait for them.
//!
//! A read never changes the log. It works out which records have expired by now, and leaves them out
//! of its [`Snapshot`]. So that no later read shows those records, even if the clock goes back, it
//! also raises the start in the published watermarks. A background task then moves the log's own
//! start there.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use event_listener::{Event, EventListener};
use parking_lot::{Mutex, MutexGuard, RwLock};
use tidelog_protocol::{ErrorKind, Isolation, Offset, Position, Result, Timestamp};

use super::changes::{ChangedLogs, Interest};
use super::key_index::KeyIndex;
use super::write_window::WritePermit;
use crate::disk;
use crate::log::{Compacted, GuardedClock, Log, LogId, View};
use crate::partition::{Partition, Tail, Watermarks};

pub struct Replica {
    pub id: LogId,
    /// What messages call the partition.
    pub name: Arc<str>,
    pub tail: Arc<Tail>,
    pub(super) keys: KeyIndex,
    /// Whether the replica is listed as having writes for which no sync has been requested.
    pub(super) is_dirty: AtomicBool,
    /// Whether anything but a background task has used the partition since retention last ran.
    pub(super) is_active: AtomicBool,
    /// How many requests to sync the replica's segments still wait for their sync.
    pub(super) syncs_asked: AtomicU64,
    /// The permits of the batches that the next sync of the replica's segments will cover.
    pub(super) write_permits: Mutex<Vec<WritePermit>>,
    /// Whether the replica waits for the journal's next write.
    pub(super) is_offered: AtomicBool,
    /// Whether the replica waits to have the entries in its buffer written.
    pub(super) awaits_flush: AtomicBool,
    /// A copy of [`Log::earliest_cleaning`].
    earliest_cleaning: AtomicI64,
    clock: Arc<GuardedClock>,
    /// The time at which expiry stands still, in milliseconds, or `i64::MAX` while it runs.
    expiry_stopped_at: AtomicI64,
    partition: Mutex<Partition>,
    /// Held through a cleaning, and taken before any other lock.
    pub(super) cleaning: Mutex<()>,
    /// Held through a sync, a flush or a recovery, and taken before any other lock but that.
    syncing: Mutex<()>,
    /// A copy that can be read while the partition is locked.
    watermarks: RwLock<Watermarks>,
    pub(super) changed: Event,
    watchers: RwLock<Vec<(Interest, Arc<ChangedLogs>)>>,
    /// Whether the replica has all that its partition has committed. Only in a cluster can it lack any.
    pub is_in_sync: AtomicBool,
}

impl Replica {
    pub(super) fn new(id: LogId, partition: Partition, clock: &Arc<GuardedClock>) -> Arc<Replica> {
        let watermarks = RwLock::new(partition.watermarks());
        Arc::new(Replica {
            id,
            name: partition.name.clone(),
            tail: partition.tail.clone(),
            keys: KeyIndex::new(),
            is_dirty: AtomicBool::new(false),
            is_active: AtomicBool::new(true),
            syncs_asked: AtomicU64::new(0),
            write_permits: Mutex::default(),
            is_offered: AtomicBool::new(false),
            awaits_flush: AtomicBool::new(false),
            earliest_cleaning: AtomicI64::new(earliest_cleaning(&partition)),
            clock: clock.clone(),
            expiry_stopped_at: AtomicI64::new(i64::MAX),
            partition: Mutex::new(partition),
            cleaning: Mutex::new(()),
            syncing: Mutex::new(()),
            watermarks,
            changed: Event::new(),
            watchers: RwLock::default(),
            is_in_sync: AtomicBool::new(true),
        })
    }

    /// Locks the partition for `work`, and then wakes those who wait for what has changed. The lock
    /// is held through file writes, so an async task must not call this.
    pub fn with_partition<T>(&self, work: impl FnOnce(&mut Partition) -> T) -> T {
        self.with_partition_in_background(|partition| {
            self.is_active.store(true, Ordering::Relaxed);
            work(partition)
        })
    }

    /// Like [`Replica::with_partition`], for a background task. An idle partition still counts as
    /// idle afterwards.
    pub fn with_partition_in_background<T>(&self, work: impl FnOnce(&mut Partition) -> T) -> T {
        let mut partition = self.partition.lock();
        let result = work(&mut partition);
        self.earliest_cleaning.store(earliest_cleaning(&partition), Ordering::Relaxed);
        let (now, published) = (partition.watermarks(), self.watermarks());
        if with_start_of(&published, now) != published {
            self.publish(|published| with_start_of(published, now));
        }
        result
    }

    /// Replaces the published watermarks with what `update` makes of them.
    fn publish(&self, update: impl FnOnce(&Watermarks) -> Watermarks) {
        let mut published = self.watermarks.write();
        let (before, now) = (*published, update(&published));
        *published = now;
        drop(published);
        assert!(
            now.start <= now.last_stable
                && now.last_stable <= now.high_watermark
                && now.high_watermark <= now.written,
            "the offsets of log {} are out of order: {now:?}",
            self.id
        );
        self.changed.notify(usize::MAX);
        self.keys.notice(&before, &now);
        for (interest, logs) in &*self.watchers.read() {
            if interest.covers(&before, &now) {
                logs.add(self.id);
            }
        }
    }

    /// Whether the replica is part of a cluster, where something always watches it.
    pub fn is_replicated(&self) -> bool {
        !self.watchers.read().is_empty()
    }
    /// From now on, adds this log to each of `watchers` when it changes as that one cares about.
    pub fn set_watchers(&self, watchers: Vec<(Interest, Arc<ChangedLogs>)>) {
        *self.watchers.write() = watchers;
    }

    /// Whether a cleaning can be due at `now`. This takes no lock.
    pub(super) fn may_need_cleaning(&self, now: Timestamp) -> bool {
        self.earliest_cleaning.load(Ordering::Relaxed) <= now.0
    }

    /// The size of the partition's segments.
    pub fn stored_bytes(&self) -> u64 {
        self.partition.lock().stored_bytes()
    }

    pub fn watermarks(&self) -> Watermarks {
        *self.watermarks.read()
    }

    /// Syncs the partition's own segments on this thread, up to everything written before the call.
    pub fn sync(&self) -> Result<()> {
        self.sync_to(Offset(u64::MAX))
    }

    /// Like [`Replica::sync`], but does nothing if another thread has synced the segments up to `end`.
    pub(super) fn sync_to(&self, end: Offset) -> Result<()> {
        let _no_other_syncs = self.syncing.lock();
        let begin = |log: &mut Log| if log.synced_end() < end { log.begin_sync() } else { None };
        let job = self.with_partition(|partition| partition.serving().map(begin))?;
        let Some(job) = job else { return Ok(()) };
        let outcome = job.run();
        self.with_partition(|partition| partition.finish_sync(job, outcome))
    }

    /// Writes the entries in the log's buffer if that is due, and holds up no append meanwhile.
    pub(super) fn flush_if_due(&self) {
        // A sync writes them itself.
        let Some(_no_recovery) = self.syncing.try_lock() else { return };
        let job = self.with_partition_in_background(|it| it.serving().ok()?.due_flush());
        if let Some(job) = job {
            job.run();
        }
    }

    /// Locks the partition, for a caller that changes nothing.
    pub(super) fn freeze(&self) -> MutexGuard<'_, Partition> {
        self.partition.lock()
    }

    pub(super) fn hold_syncs(&self) -> MutexGuard<'_, ()> {
        self.syncing.lock()
    }

    /// The time against which the partition's records are judged to have expired.
    pub fn expiry_time(&self) -> Timestamp {
        // The clock is read first. So a caller that races with `stop_expiry`, and does not see the
        // stop, still gets an earlier time than the stop's.
        let now = self.clock.expiry_time();
        now.min(Timestamp(self.expiry_stopped_at.load(Ordering::SeqCst)))
    }

    /// Moves the log's start past the records that readers have found to be expired. The caller has
    /// locked this replica's `partition`.
    pub(super) fn advance_start(&self, partition: &mut Partition) {
        partition.readable().into_iter().for_each(|log| log.expire(self.watermarks().start));
    }

    /// Moves the log's start past every record that has expired by now, and lets no more expire until
    /// [`Replica::resume_expiry`].
    pub fn stop_expiry(&self) -> Result<()> {
        self.expiry_stopped_at.store(self.clock.expiry_time().0, Ordering::SeqCst);
        if self.watermarks().epoch != 0 {
            self.snapshot_at(Isolation::Uncommitted, self.clock.expiry_time())?;
            self.with_partition(|partition| self.advance_start(partition));
        }
        Ok(())
    }

    pub fn resume_expiry(&self) {
        self.expiry_stopped_at.store(i64::MAX, Ordering::SeqCst);
    }

    /// What a committed read can return now.
    pub fn snapshot(&self) -> Result<Snapshot<'_>> {
        self.snapshot_for(Isolation::Committed)
    }

    /// What can be read now. Nothing in it has expired.
    pub fn snapshot_for(&self, isolation: Isolation) -> Result<Snapshot<'_>> {
        self.snapshot_at(isolation, self.expiry_time())
    }

    fn snapshot_at(&self, isolation: Isolation, now: Timestamp) -> Result<Snapshot<'_>> {
        let partition = self.partition.lock();
        let (log, marks, settings) = (partition.log()?, self.watermarks(), *partition.settings());
        let mut view = log.view(log.high_watermark());
        drop(partition);
        view.start = marks.start;
        let mut snapshot = Snapshot {
            replica: self,
            generation: marks.generation,
            high_watermark: view.end,
            view,
            epoch: marks.epoch,
            last_stable: marks.last_stable,
            written: marks.written,
            compacted: marks.compacted,
        };
        let start = snapshot.read(|view| view.start_under_ttl(now, &settings))?;
        if start > snapshot.view.start {
            snapshot.view.start = start;
            self.publish(|published| with_start_of(&Watermarks { start, ..marks }, *published));
        }
        snapshot.last_stable = snapshot.last_stable.max(start);
        if isolation == Isolation::Committed {
            snapshot.view = snapshot.view.committed(snapshot.last_stable);
        }
        Ok(snapshot)
    }

    /// Like [`Log::truncate_to_epoch`], where epoch 0 stands for the present one.
    pub fn truncate_to_epoch(&self, offset: Offset, epoch: u64) -> Result<Offset> {
        if epoch == 0 || epoch == self.watermarks().epoch {
            return Ok(offset);
        }
        Ok(self.partition.lock().log()?.truncate_to_epoch(offset, epoch))
    }

    /// Returns a future that ends at the next change of the watermarks after this call.
    pub fn next_change(&self) -> EventListener {
        self.changed.listen()
    }
}

/// `marks` with the start of `other`, if that is higher and belongs to the same generation.
fn with_start_of(other: &Watermarks, marks: Watermarks) -> Watermarks {
    let start = if other.generation == marks.generation { other.start } else { marks.start };
    Watermarks { start: marks.start.max(start), last_stable: marks.last_stable.max(start), ..marks }
}

fn earliest_cleaning(partition: &Partition) -> i64 {
    let time = partition.log().ok().and_then(|log| log.earliest_cleaning(partition.settings()));
    time.map_or(i64::MAX, |it| it.0)
}

/// A partition's committed records at one moment.
pub struct Snapshot<'a> {
    replica: &'a Replica,
    generation: u64,
    pub view: View,
    pub epoch: u64,
    pub last_stable: Offset,
    pub high_watermark: Offset,
    pub written: Offset,
    pub compacted: Compacted,
}

impl Snapshot<'_> {
    /// Reads from the view. Damage that this finds takes the partition out of service.
    pub fn read<T>(&self, read: impl FnOnce(&View) -> disk::Result<T>) -> Result<T> {
        read(&self.view).map_err(|cause| {
            self.replica.with_partition(|partition| partition.report_read(&cause, self.generation))
        })
    }

    /// The offset that `position` names. A plain offset is not checked for range.
    pub fn resolve(&self, position: Position, epoch: u64) -> Result<Offset> {
        let View { start, end, .. } = self.view;
        match position {
            Position::Start => Ok(start),
            Position::End => Ok(end),
            Position::Offset(offset) => self.replica.truncate_to_epoch(offset, epoch),
            Position::BeforeEnd(count) => Ok(Offset(end.0.saturating_sub(count)).max(start)),
            Position::EventTime(time) => self.read(|view| view.find_event_time(time)),
            Position::AppendTime(time) => self.read(|view| view.find_append_time(time)),
            other => Err(ErrorKind::InvalidArgument.because(format!("cannot resolve {other:?}"))),
        }
    }
}
