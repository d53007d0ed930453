//! Runs the journal, which lets small appends to many partitions share one sync.
//!
//! Partitions queue for the journal's next write, and one thread makes that write for all of them.
//! The journal has two files. While the active one is written, a background task syncs the
//! partitions that the other has copies of, and wipes it. The two then swap, which is called a
//! rotation.
//!
//! The files are made when a small append first wants them. Until then, and whenever the journal is
//! full or has failed, each partition syncs its own segments, which is slower and just as safe.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use parking_lot::Mutex;
use tidelog_protocol::{ErrorKind, Result};

use super::{Replica, Space, Storage};
use crate::disk;
use crate::log::journal::{JournalFile, LeftoverJournal};
use crate::log::{Checkpoints, LogId, Store};
use crate::partition::Partition;

/// The most bytes that one write to the journal holds.
const MAX_WRITE_BYTES: u64 = 4 << 20;
/// Two rotations wipe both files. If a wipe fails, a third makes that file again. The fourth attempt
/// only checks the outcome of the third.
const MAX_DRAIN_ATTEMPTS: usize = 4;

#[derive(Default)]
pub struct Journal {
    /// The partitions that wait for the next write. Each is here at most once.
    waiting: SegQueue<Arc<Replica>>,
    /// Locked after a replica's sync and the checkpoint, and before any partition.
    files: Mutex<JournalFiles>,
    /// When the last rotation began. The lock is held throughout each rotation.
    rotated_at: Mutex<Duration>,
    is_wanted: AtomicBool,
    /// Whether any partition has been turned away since the last admission.
    has_refused: AtomicBool,
    /// Whether both files have been made.
    is_ready: AtomicBool,
    is_closed: AtomicBool,
}

#[derive(Default)]
struct JournalFiles {
    /// By file number. A file is `None` while it is being wiped, or if it has to be made again.
    both: [Option<JournalFile>; 2],
    /// The number of the file that is written. The other is either empty or waits to be wiped.
    active: usize,
}

impl JournalFiles {
    /// Makes the other file the active one, if it is there and empty.
    fn switch(&mut self) {
        if self.both[1 - self.active].is_some() && !self.is_used(1 - self.active) {
            self.active ^= 1;
        }
    }

    /// Whether the file with this number has a copy of any log's entries.
    fn is_used(&self, number: usize) -> bool {
        self.both[number].as_ref().is_some_and(|file| !file.logs().is_empty())
    }

    fn room(&self) -> u64 {
        self.both[self.active].as_ref().map_or(0, JournalFile::room)
    }
}

/// Writes what the last run's journal holds to the segments. If the journal is damaged or missing,
/// the logs that used it are marked in `checkpoints` as waiting for a repair.
pub fn replay(
    store: &Arc<Store>,
    checkpoints: &mut Checkpoints,
    space: &Space,
) -> disk::Result<()> {
    let was_in_use = checkpoints.is_journal_in_use();
    let mut journal = LeftoverJournal::find(store, was_in_use)?;
    if let Some(damage) = journal.damage.take_if(|_| !checkpoints.names_journal_users()) {
        return Err(damage);
    }
    space.free_ballast_if_needed();
    if let Some(damage) = &journal.damage {
        let kept_in = journal.keep_damaged()?;
        let cost = match was_in_use {
            true => "the logs that were using the journal wait for `tidelog log repair`",
            false => "no log was using the journal, so nothing is lost",
        };
        tracing::error!(?kept_in, "{damage}; {cost}");
    }
    journal.redo()?;
    checkpoints.release_journal(journal.damage.is_some());
    Ok(())
}

impl Journal {
    /// Decides whether the next checkpoint lets `partition` use the journal. If the partition has a
    /// use for the journal, the next rotation makes the files.
    pub fn review(&self, partition: &mut Partition, elapsed: Duration) {
        let is_ready = self.is_ready.load(Relaxed);
        if partition.serving().is_ok_and(|log| log.review_journal_use(elapsed, is_ready)) {
            self.is_wanted.store(true, Relaxed);
        }
    }

    /// Queues `replica` for the next [`Journal::write`]. Returns false if the journal cannot take
    /// it.
    pub fn offer(&self, replica: &Arc<Replica>) -> bool {
        if !replica.watermarks().can_journal || !self.is_ready.load(Relaxed) {
            self.has_refused.store(true, Relaxed);
            return false;
        }
        if !replica.is_offered.swap(true, SeqCst) {
            self.waiting.push(replica.clone());
        }
        true
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Makes the queued partitions durable. Returns those that have to sync their own segments
    /// instead.
    #[must_use]
    pub fn write(&self) -> Vec<Arc<Replica>> {
        let files = &mut *self.files.lock();
        let (mut backlogs, mut left) = (Vec::new(), Vec::new());
        let mut room = files.room().min(MAX_WRITE_BYTES);
        // A partition that is queued again during this loop waits for the next write.
        for replica in std::iter::from_fn(|| self.waiting.pop()).take(self.waiting.len()) {
            replica.is_offered.store(false, SeqCst);
            match replica.with_partition(|it| it.serving().ok()?.begin_journal(room)) {
                Some((backlog, end)) => {
                    room -= backlog.cost();
                    backlogs.push((replica, backlog, end));
                }
                None => left.push(replica),
            }
        }
        if let Some(file) = files.both[files.active].as_mut().filter(|_| !backlogs.is_empty()) {
            let outcome =
                file.write(backlogs.iter().map(|(replica, backlog, _)| (replica.id, backlog)));
            if let Err(error) = &outcome {
                tracing::warn!(%error, "the journal is passed over for now");
            }
            for (replica, _, end) in backlogs {
                match outcome {
                    Ok(()) => replica.with_partition(|partition| partition.journalled(end)),
                    Err(_) => left.push(replica),
                }
            }
        }
        left.retain(|replica| replica.watermarks().durable < replica.watermarks().written);
        if left.iter().any(|replica| replica.watermarks().can_journal) || files.room() == 0 {
            files.switch();
        }
        left
    }

    /// Writes the journal's copies of `log` to its segments, and syncs those. The log must not be
    /// taking writes.
    pub fn redo(&self, log: LogId) -> disk::Result<()> {
        self.files.lock().both.iter().flatten().try_for_each(|file| file.redo(log))
    }

    /// Whether either file may have a copy of one of the entries of `log`.
    fn may_hold(&self, log: LogId) -> bool {
        let (_no_rotation, files) = (self.rotated_at.lock(), self.files.lock());
        // A file that is gone may have had copies, unless the journal has never been made.
        let is_unknown = self.is_ready.load(Relaxed) || self.is_closed.load(Relaxed);
        let holds = |file: &JournalFile| file.logs().contains(&log);
        files.both.iter().any(|file| file.as_ref().map_or(is_unknown, holds))
    }

    /// Closes the journal's files. Nothing may be written afterwards.
    pub fn close(&self) {
        let _no_rotation = self.rotated_at.lock();
        self.is_ready.store(false, Relaxed);
        self.is_closed.store(true, Relaxed);
        *self.files.lock() = JournalFiles::default();
    }
}

impl Storage {
    /// Lets the partitions that have begun to take small appends use the journal, with a checkpoint of
    /// their own. Until then, each of their appends costs a sync.
    pub fn admit_to_journal(&self) -> Result<()> {
        let (journal, elapsed) = (&self.syncer.journal, self.store.env.clock.elapsed());
        if self.journal_bytes == 0 || !journal.has_refused.swap(false, Relaxed) {
            return Ok(());
        }
        let review = |replica: &Arc<Replica>| {
            replica.with_partition_in_background(|partition| {
                journal.review(partition, elapsed);
                partition.log().is_ok_and(|log| log.awaits_journal(elapsed))
            })
        };
        let mut waiting = self.replicas();
        waiting.retain(|replica| replica.is_active.load(Relaxed) && review(replica));
        if !waiting.is_empty() && !journal.is_ready.load(Relaxed) {
            self.rotate_journal(Duration::MAX)?;
            waiting.retain(review);
        }
        if waiting.is_empty() { Ok(()) } else { self.checkpoint(&waiting) }
    }

    /// Rotates the journal if its active file is full or `max_age` old: syncs the partitions that
    /// the file has copies of, and then wipes it.
    pub fn rotate_journal(&self, max_age: Duration) -> Result<()> {
        let journal = &self.syncer.journal;
        let mut rotated_at = journal.rotated_at.lock();
        let now = self.store.env.clock.elapsed();
        let is_wanted = self.journal_bytes > 0 && journal.is_wanted.load(Relaxed);
        if !is_wanted || self.stopping.load(Relaxed) {
            return Ok(());
        }
        let failed =
            |cause| ErrorKind::Unavailable.because(format!("the journal cannot be used: {cause}"));
        if !journal.is_ready.load(Relaxed) {
            return self.create_journal().map_err(failed);
        }
        let (number, logs) = {
            let files = &mut *journal.files.lock();
            // Even if the other file is missing, this one has to be wiped in time.
            let is_due = files.is_used(files.active) && now - *rotated_at >= max_age;
            if is_due && !files.is_used(1 - files.active) {
                files.active ^= 1;
            }
            let number = 1 - files.active;
            (number, files.both[number].as_ref().map(|file| file.logs().clone()))
        };
        let file = match logs {
            Some(logs) if logs.is_empty() => return Ok(()),
            Some(logs) => {
                *rotated_at = now;
                let replicas: Vec<_> =
                    logs.iter().filter_map(|log| self.replicas.read().get(log).cloned()).collect();
                replicas.iter().for_each(|replica| self.syncer.request_in_segments(replica));
                let mut unsynced = replicas.iter().filter(|replica| replica.sync().is_err());
                unsynced.try_for_each(|replica| journal.redo(replica.id)).map_err(failed)?;
                let used = journal.files.lock().both[number].take();
                used.expect("only a rotation takes a file").wipe()
            }
            None if !self.space.has_room_for(self.journal_bytes) => return Ok(()),
            None => JournalFile::create(&self.store, number, self.journal_bytes / 2),
        };
        let files = &mut *journal.files.lock();
        files.both[number] = Some(file.map_err(failed)?);
        if files.room() == 0 {
            files.switch();
        }
        Ok(())
    }

    /// Syncs `replica`, and wipes every journal file that has a copy of its entries. The replica must
    /// not be taking writes.
    pub(super) fn drain_journal(&self, replica: &Replica) -> Result<()> {
        replica.sync()?;
        for _ in 0..MAX_DRAIN_ATTEMPTS {
            if !self.syncer.journal.may_hold(replica.id) {
                return Ok(());
            }
            self.rotate_journal(Duration::ZERO)?;
        }
        Err(ErrorKind::Unavailable.because("the journal cannot be emptied now"))
    }

    /// Makes both files before any log uses either, so that a later start can tell if one is
    /// missing.
    fn create_journal(&self) -> disk::Result<()> {
        if self.space.has_room_for(self.journal_bytes) {
            let create = |number| JournalFile::create(&self.store, number, self.journal_bytes / 2);
            let both = [Some(create(0)?), Some(create(1)?)];
            self.syncer.journal.files.lock().both = both;
            self.syncer.journal.is_ready.store(true, Relaxed);
        }
        Ok(())
    }
}
