//! The data folder as a whole: its lock, all of its partitions, and their shared checkpoint.
//!
//! [`Storage`] owns a [`Replica`] for each partition, which is the partition behind a lock. It starts
//! no thread. Its owner runs the background tasks by calling `maintain`, `flush`, `rotate_journal`,
//! `clean`, `index_keys`, `scrub` and `reap` from time to time, and lends threads for syncs.
//!
//! Locks are taken in this order: a replica's cleaning, its sync, the checkpoint, the journal, a replica's partition.

mod changes;
mod cleaner;
mod cleaner_slots;
mod journal;
mod key_index;
mod keys;
mod probe;
mod replica;
mod replication;
mod round_robin;
mod scrubber;
mod space;
mod syncer;
#[cfg(feature = "simulation")]
mod testing;
mod throttle;
mod tombstones;
mod write_window;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tidelog_config::{Settings, TopicSettings};
use tidelog_protocol::{Error, ErrorKind, Result, Timestamp};

pub use changes::{ChangedLogs, Interest};
pub use probe::DiskTrouble;
pub use replica::{Replica, Snapshot};
pub use replication::Assignment;
pub use space::DiskState;
pub use syncer::Spawn;
pub use write_window::{WritePermit, WriteWindow};

use crate::disk::{self, Env, Lock};
use crate::log::journal::LeftoverJournal;
use crate::log::{Checkpoints, ImageFile, Log, LogId, LogState, Segment, Store, StoreLimits};
use crate::partition::{Partition, Role, TailBudget};
use cleaner::Cleaner;
use probe::Probe;
use round_robin::RoundRobin;
use scrubber::Scrubber;
use space::Space;
use syncer::Syncer;
use write_window::MAX_LIGHT_BYTES;

/// The most rounds of retention that an idle partition waits. The promised time within which expired
/// bytes leave the disk allows for this.
const MAX_IDLE_ROUNDS: usize = 4;

/// With more than this unsynced, no sync is put off. A restart after a crash has to write it all again.
const MAX_DELAYED_BYTES: u64 = 128 << 20;

/// A broker goes on to later epochs after a backup is taken. A restored folder has to begin in a later
/// epoch than those, so that its readers are moved back to the records that it has.
pub const EPOCHS_SKIPPED_BY_RESTORE: u64 = 1000;

pub struct Storage {
    pub store: Arc<Store>,
    pub space: Space,
    pub tail_budget: Arc<TailBudget>,
    /// Whether the last run ended with everything synced.
    pub was_clean: bool,
    replicas: RwLock<BTreeMap<LogId, Arc<Replica>>>,
    checkpoint_writer: Mutex<CheckpointWriter>,
    syncer: Arc<Syncer>,
    journal_bytes: u64,
    /// Partitions with writes that nobody waits for, each with the time of its first, oldest first.
    dirty: Mutex<VecDeque<(Duration, Arc<Replica>)>>,
    round_robin: RoundRobin,
    cleaner: Cleaner,
    scrubber: Mutex<Scrubber>,
    probe: Arc<Mutex<Probe>>,
    max_unsynced_bytes: u64,
    max_unsynced_files: u64,
    stopping: AtomicBool,
}

/// When and how a write is made durable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SyncUrgency {
    /// Within a second, because nobody waits for it.
    Later,
    /// At once on a sync thread, through the journal if the write is small.
    Soon,
    /// Like `Soon`, but the caller writes the journal itself if no thread is doing so. That saves
    /// waking another thread, and the caller never waits for anyone else's sync.
    Inline,
    /// At once, and in the partition's own segments, so that the next checkpoint can cover it.
    InSegments,
}

/// Collects the logs' states and writes them to the checkpoint. One thread uses it at a time.
struct CheckpointWriter {
    checkpoints: Checkpoints,
    /// States that the logs have handed over, and that are not durable yet.
    pending: BTreeMap<LogId, (Arc<Replica>, LogState)>,
    /// The folder's lock. It is `None` once the folder is closed, and another process may have it.
    lock: Option<Lock>,
}

impl Storage {
    /// Opens the data folder, unless another process has it.
    pub fn open(env: Env, settings: &Settings, spawn: Spawn) -> disk::Result<Option<Storage>> {
        let root = &settings.data.dir;
        env.disk.create_folders(root)?;
        let Some(lock) = env.disk.try_lock(&root.join("lock"))? else { return Ok(None) };
        let limits = StoreLimits {
            open_files: settings.limits.open_files,
            unpack_bytes: settings.memory.decompression as usize,
            read_cache_bytes: settings.memory.read_cache,
            buffered_bytes: space::max_buffered_bytes(&settings.data),
        };
        let store = Store::new(env, root, limits);
        let space = Space::new(&store, &settings.data);
        let mut checkpoints = Checkpoints::load(&store)?;
        journal::replay(&store, &mut checkpoints, &space)?;
        let was_clean = checkpoints.has_stopped_cleanly();
        let checkpoints = checkpoints.begin_run()?;
        LeftoverJournal::remove(&store)?;
        store.clock.check();
        let writer = CheckpointWriter { checkpoints, pending: BTreeMap::new(), lock: Some(lock) };
        Ok(Some(Storage {
            space,
            was_clean,
            tail_budget: TailBudget::new(settings.memory.tail),
            scrubber: Mutex::default(),
            probe: Arc::default(),
            syncer: Syncer::new(spawn, WriteWindow::new(store.env.clock.clone())),
            store,
            replicas: RwLock::default(),
            checkpoint_writer: Mutex::new(writer),
            journal_bytes: settings.data.journal_bytes,
            dirty: Mutex::default(),
            round_robin: RoundRobin::default(),
            cleaner: Cleaner::new(settings),
            max_unsynced_bytes: settings.data.max_unsynced,
            max_unsynced_files: settings.limits.open_files as u64,
            stopping: AtomicBool::new(false),
        }))
    }

    /// The time with which to stamp something new.
    pub fn now(&self) -> Timestamp {
        self.store.clock.now()
    }

    pub fn replicas(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().values().cloned().collect()
    }

    pub fn replica(&self, log: LogId) -> Option<Arc<Replica>> {
        self.replicas.read().get(&log).cloned()
    }

    /// No log of the folder has been in a later leader epoch than this.
    pub fn latest_epoch(&self) -> u64 {
        self.checkpoint_writer.lock().checkpoints.latest_epoch()
    }

    /// Recovers a log and puts it in service, unless it cannot be recovered. It leads if `role` is
    /// [`Role::Alone`], and otherwise follows in the last epoch that it was [assigned](Storage::assign).
    pub fn open_replica(
        &self,
        role: Role,
        id: LogId,
        name: String,
        settings: TopicSettings,
    ) -> Arc<Replica> {
        let writer = self.checkpoint_writer.lock();
        let (root, log) = (self.store.root().clone(), writer.open_log(&self.store, id, role));
        let partition = Partition::new(name, root, settings, role, log, &self.tail_budget);
        let replica = Replica::new(id, partition, &self.store.clock);
        self.replicas.write().insert(id, replica.clone());
        replica
    }

    /// Arranges for all that `replica` has written to become durable. Its watermarks show when it has.
    pub fn request_sync(&self, replica: &Arc<Replica>, urgency: SyncUrgency) {
        match urgency {
            SyncUrgency::Later if replica.is_dirty.swap(true, Ordering::SeqCst) => {}
            SyncUrgency::Later => {
                self.dirty.lock().push_back((self.store.env.clock.elapsed(), replica.clone()));
            }
            SyncUrgency::Soon => self.syncer.request(replica, false),
            SyncUrgency::Inline => self.syncer.request(replica, true),
            SyncUrgency::InSegments => self.syncer.request_in_segments(replica),
        }
    }

    /// The window from which an append of `bytes` to `replica` needs a permit, if it needs one.
    pub fn write_window_for(&self, replica: &Replica, bytes: u64) -> Option<&Arc<WriteWindow>> {
        let is_heavy = || replica.freeze().bytes_not_durable() + bytes > MAX_LIGHT_BYTES;
        Some(&self.syncer.write_window).filter(|window| window.applies() && is_heavy())
    }

    /// Syncs the segments of `replica` at once, and then gives back the permit of a batch that it has taken.
    pub fn sync_and_release(&self, replica: &Arc<Replica>, permit: WritePermit) {
        replica.write_permits.lock().push(permit);
        self.syncer.request_in_segments(replica);
    }

    /// Whether writes are outrunning the disk, so that writers have to wait for their syncs.
    pub fn is_behind(&self) -> bool {
        self.store.unsynced_bytes() > self.max_unsynced_bytes
            || self.store.unsynced_files() > self.max_unsynced_files
    }

    /// Whether [`Storage::flush`] has any partition to look at. This does not block.
    pub fn has_delayed_syncs(&self) -> bool {
        !self.dirty.lock().is_empty()
    }

    /// Starts a sync of each partition that has needed one for `delay`, or sooner if much is unsynced.
    pub fn flush(&self, delay: Duration) {
        let is_much = self.store.unsynced_bytes() > MAX_DELAYED_BYTES;
        let delay = if is_much { Duration::ZERO } else { delay };
        let now = self.store.env.clock.elapsed();
        let is_due = |(since, _): &mut (Duration, _)| now >= *since + delay;
        while let Some((_, replica)) = { self.dirty.lock().pop_front_if(is_due) } {
            replica.is_dirty.store(false, Ordering::SeqCst);
            self.syncer.request_in_segments(&replica);
        }
    }

    /// Recovers what has failed, applies retention, and writes a checkpoint if anything changed.
    pub fn maintain(&self) -> Result<()> {
        self.store.clock.check();
        self.space.maintain();
        self.store.read_cache.age();
        let is_active = |replica: &Replica| {
            replica.is_active.load(Ordering::Relaxed)
                && replica.is_active.swap(false, Ordering::Relaxed)
        };
        let replicas = self.round_robin.next(self, MAX_IDLE_ROUNDS, is_active);
        let elapsed = self.store.env.clock.elapsed();
        let (mut failed, mut changed) = (Vec::new(), Vec::new());
        for replica in &replicas {
            let sealed = replica.with_partition_in_background(|partition| {
                let now = replica.expiry_time();
                replica.advance_start(partition);
                let sealed = partition.enforce_retention(now);
                self.syncer.journal.review(partition, elapsed);
                if partition.log().is_ok_and(|log| log.needs_erasure(now, partition.settings())) {
                    self.lift_throttle();
                }
                failed.extend(partition.needs_recovery().then_some(replica));
                if partition.needs_recovery() || partition.log().is_ok_and(Log::needs_checkpoint) {
                    changed.push(replica.clone());
                }
                sealed
            });
            sealed.iter().for_each(Segment::save_index);
        }
        failed.into_iter().try_for_each(|replica| self.recover(replica))?;
        self.checkpoint(&changed)
    }

    /// Frees the space of the segments that have been deleted.
    pub fn reap(&self) {
        self.store.reap(|| self.store.is_full() || self.stopping.load(Ordering::Relaxed));
    }

    /// Records the durable state of `replicas`, and deletes the files that they no longer need.
    pub fn checkpoint(&self, replicas: &[Arc<Replica>]) -> Result<()> {
        // Deleting files can be slow, so the lock is released first.
        let unneeded = self.checkpoint_writer.lock().write(replicas, &[])?;
        drop(unneeded);
        Ok(())
    }

    fn recover(&self, replica: &Arc<Replica>) -> Result<()> {
        let _no_syncs = replica.hold_syncs();
        let mut writer = self.checkpoint_writer.lock();
        if replica.with_partition(|partition| partition.needs_recovery()) {
            // Entries that wait in memory get the same chance as those in the page cache.
            let flush = || replica.with_partition(|it| it.log().map_or(Ok(()), Log::flush));
            let prepare = || flush().and_then(|()| self.syncer.journal.redo(replica.id));
            self.reopen(&mut writer, replica, prepare)?;
            if replica.watermarks().serving {
                tracing::info!(log = %replica.id, "recovered");
            }
        }
        Ok(())
    }

    /// Opens a partition's log again from the checkpoint, once `prepare` has worked on its files. The
    /// partition must not be serving, and the caller must hold its syncs.
    fn reopen(
        &self,
        writer: &mut CheckpointWriter,
        replica: &Arc<Replica>,
        prepare: impl FnOnce() -> disk::Result<()>,
    ) -> Result<()> {
        let (id, role) = (replica.id, replica.with_partition(|partition| partition.role()));
        writer.write(std::slice::from_ref(replica), &[])?;
        if role == Role::Alone {
            // Readers may have seen entries that the log has now lost.
            writer.raise_epochs([(id, writer.checkpoints.epoch_alone(id) + 1)])?;
        }
        let log = prepare().and_then(|()| writer.open_log(&self.store, id, role));

        replica.with_partition(|partition| partition.recovered(log));
        Ok(())
    }

    /// Closes these logs with `why`, and deletes them durably. The call can be repeated.
    pub fn destroy(&self, logs: &[LogId], why: &Error) -> Result<()> {
        let disk = &self.store.env.disk;
        let failed = |cause| ErrorKind::Unavailable.because(format!("{cause}"));
        for log in logs {
            if let Some(replica) = { self.replicas.write().remove(log) } {
                let _no_syncs = replica.hold_syncs();
                replica.with_partition(|partition| partition.close(why.clone()));
            }
        }
        logs.iter().try_for_each(|log| disk.remove(&self.store.folder(*log))).map_err(failed)?;
        disk.sync_folder(&self.store.logs_folder()).map_err(failed)?;
        self.checkpoint_writer.lock().write(&[], logs).map(drop)
    }

    /// The whole folder at one instant, without the records that have expired. This is the only
    /// place that locks two partitions at once.
    pub fn image(&self) -> Result<Vec<ImageFile>> {
        let replicas = self.replicas();
        // A snapshot raises the published start past the records that have expired.
        replicas.iter().try_for_each(|replica| replica.snapshot().map(drop))?;
        let frozen: Vec<_> = replicas.iter().map(|replica| replica.freeze()).collect();
        let mut images = Vec::new();
        for (replica, partition) in replicas.iter().zip(&frozen) {
            partition.check_serving()?;
            images.extend(partition.log()?.image(replica.watermarks().start));
        }
        drop(frozen);
        let epoch = self.latest_epoch() + EPOCHS_SKIPPED_BY_RESTORE;
        Ok(ImageFile::all(&self.store, images, epoch))
    }

    /// Makes long background tasks give up.
    pub fn begin_stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    /// Syncs everything, and lets go of the folder.
    pub fn close(&self) -> Result<()> {
        self.begin_stop();
        let _no_cleaning = self.cleaner.slots.take_all();
        self.syncer.journal.close();
        let replicas = self.replicas();
        self.flush(Duration::ZERO);
        let mut outcome = Ok(());
        for replica in replicas.iter().filter(|replica| replica.watermarks().serving) {
            replica.with_partition(Partition::seal).iter().for_each(Segment::save_index);
            outcome = outcome.and(replica.sync());
            replica.with_partition(|it| self.syncer.journal.review(it, Duration::MAX));
        }
        let mut writer = self.checkpoint_writer.lock();
        let written = writer.write(&replicas, &[]).map(drop);
        // The next run may keep the epoch only if no reader can have seen what is not durable.
        let mut is_clean = written.is_ok();
        for replica in &replicas {
            replica.with_partition(|partition| {
                let marks = partition.watermarks();
                is_clean &= marks.serving && marks.durable == marks.written;
                partition.close(stopping());
            });
        }
        let closed = match is_clean && !writer.checkpoints.is_journal_in_use() {
            true => LeftoverJournal::remove(&self.store).and_then(|()| writer.checkpoints.close()),
            false => Ok(()),
        };
        writer.lock = None;
        outcome.and(written).and(closed.map_err(checkpoint_failed))
    }
}

impl CheckpointWriter {
    fn open_log(&self, store: &Arc<Store>, id: LogId, role: Role) -> disk::Result<Log> {
        let checkpoints = &self.checkpoints;
        match role {
            Role::Alone => Log::open(store, id, checkpoints.state(id), checkpoints.epoch_alone(id)),
            _ => Log::open_replicated(store, id, checkpoints.state(id), checkpoints.own_epoch(id)),
        }
    }

    fn raise_epochs(&mut self, epochs: impl IntoIterator<Item = (LogId, u64)>) -> Result<()> {
        self.lock.as_ref().ok_or_else(stopping)?;
        self.checkpoints.raise_epochs(epochs).map_err(checkpoint_failed)
    }

    fn rewrite(&mut self) -> Result<()> {
        self.lock.as_ref().ok_or_else(stopping)?;
        self.checkpoints.rewrite().map_err(checkpoint_failed)
    }

    /// Records the states of `replicas`, and forgets other logs. Returns the segments that are no
    /// longer needed, whose files are deleted when they are dropped.
    fn write(&mut self, replicas: &[Arc<Replica>], forgotten: &[LogId]) -> Result<Vec<Segment>> {
        self.lock.as_ref().ok_or_else(stopping)?;
        for replica in replicas {
            let state = replica.with_partition(|partition| {
                replica.advance_start(partition);
                partition.readable().filter(|log| log.needs_checkpoint()).map(Log::settled_state)
            });
            if let Some(state) = state {
                self.pending.insert(replica.id, (replica.clone(), state));
            }
        }
        forgotten.iter().for_each(|log| drop(self.pending.remove(log)));
        if self.pending.is_empty() && forgotten.is_empty() && !self.checkpoints.is_behind() {
            return Ok(Vec::new());
        }
        let states = self.pending.iter().map(|(log, (_, state))| (*log, Some(state)));
        let changes = states.chain(forgotten.iter().map(|log| (*log, None)));
        self.checkpoints.write(changes).map_err(checkpoint_failed)?;
        let mut unneeded = Vec::new();
        for (replica, state) in std::mem::take(&mut self.pending).into_values() {
            let segments =
                replica.with_partition(|it| it.readable().map(|log| log.checkpointed(&state)));
            unneeded.extend(segments.unwrap_or_default());
        }
        Ok(unneeded)
    }
}

/// The next checkpoint that succeeds will hold what this one did not.
fn checkpoint_failed(cause: disk::Error) -> Error {
    ErrorKind::OutcomeUnknown.because(format!("the checkpoint could not be written: {cause}"))
}

pub fn stopping() -> Error {
    ErrorKind::Unavailable.because("the broker is stopping")
}
