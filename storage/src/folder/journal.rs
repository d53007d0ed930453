//! Runs the journal, which lets small appends to many partitions share one sync.
//!
//! Partitions queue for the journal's next write, and one thread makes that write for all of them.
//! The journal has two files. While the active one is written, a background task syncs the
//! partitions that the other has copies of, and empties it. The two then swap, which is called a
//! rotation. A file that has filled up is made larger, or else used again with its old bytes still in
//! it, since new ones will soon replace them. Any other is wiped with zeros.
//!
//! The files are made when a small append first wants them. Until then, and whenever the journal is
//! full or has failed, each partition syncs its own segments, which is slower and just as safe.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use event_listener::Event;
use parking_lot::Mutex;
use tidelog_protocol::{ErrorKind, Result};

use super::{Replica, Space, Storage};
use crate::disk;
use crate::log::journal::{JournalFile, LeftoverJournal};
use crate::log::{Checkpoints, Log, LogId, Store};
use crate::partition::Partition;

/// The most bytes that one write to the journal holds.
const MAX_WRITE_BYTES: u64 = 4 << 20;
/// For how long a rotation syncs one partition at a time.
const MAX_UNHURRIED_TIME: Duration = Duration::from_millis(250);
/// A file begins at this fraction of its full size, which only a heavy load needs.
const FIRST_SIZE_DIVISOR: u64 = 4;
/// Two rotations wipe both files. One more may be spent on a file with old bytes, and one on making a
/// file again whose wipe has failed. The last attempt only checks the outcome.
const MAX_DRAIN_ATTEMPTS: usize = 5;

#[derive(Default)]
pub struct Journal {
    /// The partitions that wait for the next write. Each is here at most once.
    waiting: SegQueue<Arc<Replica>>,
    /// Locked after a replica's sync and the checkpoint, and before any partition.
    files: Mutex<JournalFiles>,
    /// When the last rotation began. The lock is held throughout each rotation.
    rotated_at: Mutex<Duration>,
    is_wanted: AtomicBool,
    /// Whether a file has filled up since the last rotation.
    has_filled: AtomicBool,
    /// Notified whenever `has_filled` is set.
    filled: Event,
    /// Whether the active file was more than three quarters full after the last write.
    is_nearly_full: AtomicBool,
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

/// What a rotation finds in place of the file that is not being written.
enum Inactive {
    /// It has copies of these logs' entries.
    Used(BTreeSet<LogId>),
    /// The file itself, if it has old bytes that are due to be wiped.
    Empty(Option<JournalFile>),
    Missing,
}

impl JournalFiles {
    /// Makes the other file the active one, if it is there and empty. Returns true if it was.
    fn switch(&mut self) -> bool {
        let is_free = self.both[1 - self.active].is_some() && !self.is_used(1 - self.active);
        self.active ^= usize::from(is_free);
        is_free
    }

    fn is_blank(&self, number: usize) -> bool {
        self.both[number].as_ref().is_none_or(JournalFile::is_blank)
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
        self.queue(replica);
        true
    }

    fn queue(&self, replica: &Arc<Replica>) {
        if !replica.is_offered.swap(true, SeqCst) {
            self.waiting.push(replica.clone());
        }
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Makes the queued partitions durable. Returns those that have to sync their own segments
    /// instead. It calls `flush` for each one whose buffer is due to be written.
    #[must_use]
    pub fn write(&self, mut flush: impl FnMut(&Arc<Replica>)) -> Vec<Arc<Replica>> {
        let files = &mut *self.files.lock();
        let (mut backlogs, mut left, mut crowded_out) = (Vec::new(), Vec::new(), Vec::new());
        let (mut room, is_file_short) =
            (files.room().min(MAX_WRITE_BYTES), files.room() < MAX_WRITE_BYTES);
        // A partition that is queued again during this loop waits for the next write.
        for replica in std::iter::from_fn(|| self.waiting.pop()).take(self.waiting.len()) {
            replica.is_offered.store(false, SeqCst);
            let begin = |log: &mut Log| {
                if log.due_flush().is_some() {
                    flush(&replica);
                }
                (log.can_journal(), log.begin_journal(room))
            };
            match replica.with_partition(|partition| partition.serving().map(begin)) {
                Ok((_, Some(backlog))) => {
                    room -= backlog.cost();
                    backlogs.push((replica, backlog));
                }
                Ok((true, None)) => crowded_out.push(replica),
                _ => left.push(replica),
            }
        }
        let mut has_written = false;
        if let Some(file) = files.both[files.active].as_mut().filter(|_| !backlogs.is_empty()) {
            let outcome =
                file.write(backlogs.iter().map(|(replica, backlog)| (replica.id, backlog)));
            has_written = outcome.is_ok();
            if let Err(error) = &outcome {
                tracing::warn!(%error, "the journal is passed over for now");
            }
            // A request waits for its batches in order. Its first is finished last, so it is woken only once.
            for (replica, _) in backlogs.into_iter().rev() {
                replica.with_partition(|partition| partition.finish_journal(has_written));
                left.extend((!has_written).then_some(replica));
            }
        }
        let is_full = files.room() == 0 || (is_file_short && !crowded_out.is_empty());
        let has_switched = is_full && files.is_used(files.active) && files.switch();
        if has_switched {
            self.has_filled.store(true, SeqCst);
            self.filled.notify(1);
        }
        let capacity = files.both[files.active].as_ref().map_or(0, JournalFile::capacity);
        self.is_nearly_full.store(files.room() < capacity / 4, Relaxed);
        if has_switched || (has_written && !is_full) {
            crowded_out.iter().for_each(|replica| self.queue(replica));
        } else {
            left.extend(crowded_out);
        }
        left.retain(|replica| replica.watermarks().durable < replica.watermarks().written);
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

    /// Whether [`Storage::admit_to_journal`] has anything to look at. This does not block.
    pub fn journal_has_refused(&self) -> bool {
        self.syncer.journal.has_refused.load(Relaxed)
    }

    /// Whether [`Storage::rotate_journal`] may have anything to do. This does not block.
    pub fn journal_may_need_rotation(&self) -> bool {
        let journal = &self.syncer.journal;
        let is_wiped =
            |file: &Option<JournalFile>| file.as_ref().is_some_and(JournalFile::is_blank);
        let is_idle = journal
            .files
            .try_lock()
            .is_some_and(|files| files.both.iter().all(is_wiped) && files.room() > 0);
        journal.has_filled.load(SeqCst) || (journal.is_wanted.load(Relaxed) && !is_idle)
    }

    /// Ends when a file of the journal has filled up, so that its rotation need not wait for a timer.
    pub async fn journal_has_filled(&self) {
        let journal = &self.syncer.journal;
        let filled = journal.filled.listen();
        if !journal.has_filled.load(SeqCst) {
            filled.await;
        }
    }

    /// Rotates the journal if its active file is full or `max_age` old: syncs the partitions that
    /// the file has copies of, and then empties it.
    pub fn rotate_journal(&self, max_age: Duration) -> Result<()> {
        let journal = &self.syncer.journal;
        let mut rotated_at = journal.rotated_at.lock();
        let now = self.store.env.clock.elapsed();
        let has_filled = journal.has_filled.swap(false, SeqCst);
        let is_wanted = self.journal_bytes > 0 && journal.is_wanted.load(Relaxed);
        if !is_wanted || self.stopping.load(Relaxed) {
            return Ok(());
        }
        let failed =
            |cause| ErrorKind::Unavailable.because(format!("the journal cannot be used: {cause}"));
        if !journal.is_ready.load(Relaxed) {
            return self.create_journal().map_err(failed);
        }
        let is_old = now - *rotated_at >= max_age;
        let (number, inactive) = {
            let files = &mut *journal.files.lock();
            // Even if the other file is missing, this one has to be wiped in time.
            if is_old && !files.is_blank(files.active) && files.is_blank(1 - files.active) {
                files.active ^= 1;
            }
            let number = 1 - files.active;
            let logs = files.both[number].as_ref().map(|file| file.logs().clone());
            if logs.as_ref().is_some_and(BTreeSet::is_empty) {
                // The writer could switch to an empty file, so it is taken before the lock is released.
                let stale = files.both[number].take_if(|file| is_old && !file.is_blank());
                (number, Inactive::Empty(stale))
            } else {
                (number, logs.map_or(Inactive::Missing, Inactive::Used))
            }
        };
        let file = match inactive {
            Inactive::Empty(None) => return Ok(()),
            Inactive::Empty(Some(stale)) => stale.wipe(),
            Inactive::Used(logs) => {
                *rotated_at = now;
                self.sync_users(&logs).map_err(failed)?;
                let used = journal.files.lock().both[number].take();
                let used = used.expect("only a rotation takes a file");
                let full_size = self.journal_bytes / 2;
                if !has_filled || max_age.is_zero() {
                    used.wipe()
                } else if used.capacity() < full_size && self.space.has_room_for(full_size) {
                    used.grow(full_size)
                } else {
                    used.recycle()
                }
            }
            Inactive::Missing if !self.space.has_room_for(self.first_journal_bytes()) => {
                return Ok(());
            }
            Inactive::Missing => self.create_journal_file(number),
        };
        let files = &mut *journal.files.lock();
        files.both[number] = Some(file.map_err(failed)?);
        if files.room() == 0 {
            files.switch();
        }
        Ok(())
    }

    /// Makes sure that the segments of `logs` durably hold all that the journal has of them.
    ///
    /// They are synced one by one, so that the journal's own syncs never wait behind many. Once time is
    /// running out, the rest are synced side by side.
    fn sync_users(&self, logs: &BTreeSet<LogId>) -> disk::Result<()> {
        let (journal, clock) = (&self.syncer.journal, &self.store.env.clock);
        let with_end = |replica: Arc<Replica>| (replica.watermarks().written, replica);
        let users = Vec::from_iter(logs.iter().filter_map(|log| self.replica(*log)).map(with_end));
        let (began, mut is_hurried) = (clock.elapsed(), false);
        for (done, (end, replica)) in users.iter().enumerate() {
            let is_late = || {
                clock.elapsed() - began > MAX_UNHURRIED_TIME || journal.is_nearly_full.load(Relaxed)
            };
            if !is_hurried && is_late() {
                is_hurried = true;
                users[done..].iter().for_each(|(_, it)| self.syncer.request_in_segments(it));
            }
            if replica.sync_to(*end).is_err() {
                journal.redo(replica.id)?;
            }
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

    /// The size of both files until they have grown.
    fn first_journal_bytes(&self) -> u64 {
        self.journal_bytes / FIRST_SIZE_DIVISOR
    }

    fn create_journal_file(&self, number: usize) -> disk::Result<JournalFile> {
        JournalFile::create(&self.store, number, self.first_journal_bytes() / 2)
    }

    /// Makes both files before any log uses either, so that a later start can tell if one is
    /// missing.
    fn create_journal(&self) -> disk::Result<()> {
        if self.space.has_room_for(self.first_journal_bytes()) {
            let both = [Some(self.create_journal_file(0)?), Some(self.create_journal_file(1)?)];
            self.syncer.journal.files.lock().both = both;
            self.syncer.journal.is_ready.store(true, Relaxed);
        }
        Ok(())
    }
}
