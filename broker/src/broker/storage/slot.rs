//! A partition that threads share, and that tasks can wait for without taking its lock.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use tidelog_protocol::{Error, ErrorKind, Isolation, Offset, Position, Result, Timestamp};
use tokio::sync::watch;

use super::keys::Keys;
use super::pipeline::Pipeline;
use super::syncer::Syncer;
use crate::disk;
use crate::log::{Compacted, GuardedClock, LogId, View};
use crate::partition::{Partition, Tail, Watermarks};

pub struct Slot {
    pub id: LogId,
    pub tail: Arc<Tail>,
    pub(super) keys: Keys,
    /// Whether it is listed as having writes for which no sync has been asked.
    pub(super) is_dirty: AtomicBool,
    /// Whether anything but a chore has worked on it since the chores last looked.
    pub(super) is_stirred: AtomicBool,
    /// How many requests for a sync of its own have not been answered by one.
    pub(super) syncs_asked: AtomicU64,
    /// Whether it waits for the journal's next write.
    pub(super) is_offered: AtomicBool,
    /// A copy of [`Partition::earliest_cleaning`].
    earliest_cleaning: AtomicI64,
    clock: Arc<GuardedClock>,
    /// The time at which expiry stands still, in milliseconds, or `i64::MAX` while it runs.
    expiry_stopped_at: AtomicI64,
    partition: Mutex<Partition>,
    /// Held through a sync or a recovery, and taken before any other lock.
    syncing: Mutex<()>,
    watermarks: watch::Sender<Watermarks>,
    syncer: Weak<Syncer>,
}

impl Slot {
    pub(super) fn new(
        id: LogId,
        partition: Partition,
        clock: &Arc<GuardedClock>,
        syncer: &Arc<Syncer>,
    ) -> Arc<Slot> {
        let watermarks = watch::Sender::new(partition.watermarks());
        Arc::new(Slot {
            id,
            tail: partition.tail.clone(),
            keys: Keys::new(),
            is_dirty: AtomicBool::new(false),
            is_stirred: AtomicBool::new(true),
            syncs_asked: AtomicU64::new(0),
            is_offered: AtomicBool::new(false),
            earliest_cleaning: AtomicI64::new(earliest_cleaning(&partition)),
            clock: clock.clone(),
            expiry_stopped_at: AtomicI64::new(i64::MAX),
            partition: Mutex::new(partition),
            syncing: Mutex::new(()),
            watermarks,
            syncer: Arc::downgrade(syncer),
        })
    }

    /// Works on the partition, and then wakes those who wait for what has changed. The lock is
    /// held through writes, so this is not for a tokio worker.
    pub fn with<T>(&self, work: impl FnOnce(&mut Partition) -> T) -> T {
        self.visit(|partition| {
            self.is_stirred.store(true, Ordering::Relaxed);
            work(partition)
        })
    }

    /// The same for a chore, whose look leaves an idle partition idle.
    pub fn visit<T>(&self, work: impl FnOnce(&mut Partition) -> T) -> T {
        let mut partition = self.partition.lock();
        let result = work(&mut partition);
        self.earliest_cleaning.store(earliest_cleaning(&partition), Ordering::Relaxed);
        let now = partition.watermarks();
        if now != self.watermarks() {
            let before = self.watermarks.send_replace(now);
            self.keys.notice(&before, &now);
        }
        result
    }

    /// Whether a cleaning can be due at `now`. This takes no lock.
    pub(super) fn may_need_cleaning(&self, now: Timestamp) -> bool {
        self.earliest_cleaning.load(Ordering::Relaxed) <= now.0
    }

    /// The size of its segments.
    pub fn stored_bytes(&self) -> u64 {
        self.partition.lock().stored_bytes()
    }

    pub fn watermarks(&self) -> Watermarks {
        *self.watermarks.borrow()
    }

    /// Makes all that was written before the call durable in its own files.
    pub fn sync(&self) -> Result<()> {
        let _turn = self.syncing.lock();
        let Some(job) = self.with(Partition::begin_sync)? else { return Ok(()) };
        let outcome = job.run();
        self.with(|partition| partition.finish_sync(job, outcome))
    }

    /// Keeps everybody else out of the partition.
    pub(super) fn freeze(&self) -> MutexGuard<'_, Partition> {
        self.partition.lock()
    }

    pub(super) fn hold_syncs(&self) -> MutexGuard<'_, ()> {
        self.syncing.lock()
    }

    /// The time by which its records expire.
    pub fn expiry_time(&self) -> Timestamp {
        // The clock is read first, so a caller who misses a stop has an earlier time than that stop.
        let now = self.clock.expiry_time();
        now.min(Timestamp(self.expiry_stopped_at.load(Ordering::SeqCst)))
    }

    /// Moves the start past all that has expired by now, and no further until
    /// [`Slot::resume_expiry`].
    pub(in crate::broker) fn stop_expiry(&self) -> Result<()> {
        self.expiry_stopped_at.store(self.clock.expiry_time().0, Ordering::SeqCst);
        if self.watermarks().epoch != 0 {
            self.snapshot_at(Isolation::Uncommitted, self.clock.expiry_time())?;
        }
        Ok(())
    }

    pub(in crate::broker) fn resume_expiry(&self) {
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
        let (view, marks, settings) = {
            let partition = self.partition.lock();
            (partition.view()?, partition.watermarks(), *partition.settings())
        };
        let mut snapshot = Snapshot {
            slot: self,
            committed: view.end,
            view,
            epoch: marks.epoch,
            stable: marks.stable,
            written: marks.written,
            compacted: marks.compacted,
        };
        let start = snapshot.read(|view| view.start_under_ttl(now, &settings))?;
        if start > snapshot.view.start {
            snapshot.view.start = start;
            self.with(|partition| partition.expire(start, marks.epoch));
        }
        snapshot.stable = snapshot.stable.max(start);
        if isolation == Isolation::Committed {
            snapshot.view = snapshot.view.committed(snapshot.stable);
        }
        Ok(snapshot)
    }

    /// Where a reader stands who had reached `offset` in `epoch`, which is 0 for the present one.
    pub fn pull_back(&self, offset: Offset, epoch: u64) -> Result<Offset> {
        if epoch == 0 || epoch == self.watermarks().epoch {
            return Ok(offset);
        }
        Ok(self.partition.lock().log()?.pull_back(offset, epoch))
    }

    /// Ends when a reader who has reached `offset` in `epoch` should read again.
    pub fn readable_past(
        &self,
        offset: Offset,
        epoch: u64,
        isolation: Isolation,
    ) -> impl Future<Output = ()> + use<> {
        let mut watermarks = self.watermarks.subscribe();
        async move {
            // An error means that the partition has gone, which the next read reports.
            let _ =
                watermarks.wait_for(|now| now.end(isolation) > offset || now.epoch != epoch).await;
        }
    }

    /// Holds `value` back until the partition is durable up to `end` in `epoch`.
    pub(in crate::broker) fn hold<T>(
        self: &Arc<Slot>,
        value: T,
        end: Offset,
        epoch: u64,
    ) -> Held<T> {
        Held { value, gate: Some(Gate { slot: self.clone(), end, epoch, pipeline: None }) }
    }
}

fn earliest_cleaning(partition: &Partition) -> i64 {
    partition.earliest_cleaning().map_or(i64::MAX, |it| it.0)
}

/// A partition's committed records at one moment.
pub struct Snapshot<'a> {
    slot: &'a Slot,
    pub view: View,
    pub epoch: u64,
    pub stable: Offset,
    pub committed: Offset,
    pub written: Offset,
    pub compacted: Compacted,
}

impl Snapshot<'_> {
    /// Reads from the view. Damage that this finds takes the partition out of service.
    pub fn read<T>(&self, read: impl FnOnce(&View) -> disk::Result<T>) -> Result<T> {
        read(&self.view)
            .map_err(|cause| self.slot.with(|partition| partition.report_read(&cause, self.epoch)))
    }

    /// The offset that `position` names. A plain offset is not checked for range.
    pub fn resolve(&self, position: Position, epoch: u64) -> Result<Offset> {
        let View { start, end, .. } = self.view;
        match position {
            Position::Start => Ok(start),
            Position::End => Ok(end),
            Position::Offset(offset) => self.slot.pull_back(offset, epoch),
            Position::BeforeEnd(count) => Ok(Offset(end.0.saturating_sub(count)).max(start)),
            Position::EventTime(time) => self.read(|view| view.find_event_time(time)),
            Position::AppendTime(time) => self.read(|view| view.find_append_time(time)),
            other => Err(ErrorKind::InvalidArgument.because(format!("cannot resolve {other:?}"))),
        }
    }
}

/// A result that nobody may learn until the writes behind it are durable.
#[must_use]
pub struct Held<T> {
    value: T,
    gate: Option<Gate>,
}

struct Gate {
    slot: Arc<Slot>,
    end: Offset,
    epoch: u64,
    pipeline: Option<Arc<Pipeline>>,
}

impl Gate {
    fn confirm(&self) {
        self.pipeline.iter().for_each(|it| it.confirm(self.slot.id, self.epoch, self.end));
    }

    /// `None` while the answer is still to come.
    fn verdict(&self, now: &Watermarks) -> Option<Result<()>> {
        if now.epoch == self.epoch && now.durable >= self.end {
            return Some(Ok(()));
        }
        (now.epoch != self.epoch || !now.serving).then(|| Err(unknown_outcome()))
    }
}

fn unknown_outcome() -> Error {
    ErrorKind::OutcomeUnknown.because(
        "the log went out of service before a write was durable, so it may or may not be stored; \
         see the broker's log",
    )
}

impl<T> Held<T> {
    /// A result that waits for nothing.
    pub fn free(value: T) -> Held<T> {
        Held { value, gate: None }
    }

    /// Has `pipeline` told once the wait has ended well.
    pub(super) fn confirming(self, pipeline: Option<Arc<Pipeline>>) -> Held<T> {
        Held { gate: self.gate.map(|gate| Gate { pipeline, ..gate }), ..self }
    }

    /// The result, for deciding whether to wait for it.
    pub fn peek(&self) -> &T {
        &self.value
    }

    /// Gives up waiting, for a caller who asked for no promise.
    pub fn waive(self) -> Held<T> {
        Held::free(self.value)
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Held<U> {
        Held { value: change(self.value), gate: self.gate }
    }

    /// Waits for a sync that has been asked for.
    pub async fn durable(self) -> Result<T> {
        if let Some(gate) = self.gate {
            let mut watermarks = gate.slot.watermarks.subscribe();
            let settled = watermarks.wait_for(|now| gate.verdict(now).is_some()).await;
            gate.verdict(&settled.expect("the gate holds the slot")).expect("it was waited for")?;
            gate.confirm();
        }
        Ok(self.value)
    }

    /// Syncs on this thread, if that is still needed.
    pub fn sync(self) -> Result<T> {
        if let Some(gate) = self.gate {
            if gate.verdict(&gate.slot.watermarks()).is_none() {
                gate.slot
                    .syncer
                    .upgrade()
                    .ok_or_else(unknown_outcome)?
                    .settle(&gate.slot, gate.end);
            }
            gate.verdict(&gate.slot.watermarks()).expect("a sync succeeds or ends the service")?;
            gate.confirm();
        }
        Ok(self.value)
    }
}
