//! Runs syncs in the background, on threads that the owner of the storage lends.
//!
//! A partition is made durable in one of two ways. If its unsynced entries are small, it joins the
//! journal's next write, which one thread makes for all partitions at once. Otherwise it joins the
//! queue of partitions whose own segments are to be synced, which several threads serve. Either way,
//! appends that arrive during a sync share the next one. Requesting a sync takes no lock.
//!
//! What the journal has made durable waits in its log's buffer. One more thread writes those buffers to
//! the segments, so that no append has to.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_queue::SegQueue;

use super::Replica;
use super::journal::Journal;
use super::write_window::{MAX_LIGHT_BYTES, WriteWindow};
use crate::log::LogId;

/// Syncs that run together share the file system's journal commits, but more than this gain little.
const MAX_SEGMENT_SYNCERS: usize = 32;

/// Runs a job on some thread that may block.
pub type Spawn = Box<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

pub struct Syncer {
    /// The partitions whose segments wait for a sync. Each is here at most once, and not while it is
    /// being synced.
    waiting: SegQueue<Arc<Replica>>,
    segment_syncers: WorkerCount<MAX_SEGMENT_SYNCERS>,
    pub journal: Journal,
    journal_writer: WorkerCount<1>,
    /// The partitions whose buffers are due to be written to their segments. Each is here at most once.
    to_flush: SegQueue<Arc<Replica>>,
    flushers: WorkerCount<1>,
    pub write_window: Arc<WriteWindow>,
    spawn: Spawn,
}

/// Counts the threads that serve a queue, up to `MAX`. Each of them looks at the queue once more after
/// it has left the count. So a thread that adds to the queue and finds the count full can be sure that
/// some worker will see its item.
#[derive(Default)]
struct WorkerCount<const MAX: usize>(AtomicUsize);

impl<const MAX: usize> WorkerCount<MAX> {
    /// Returns true if there was room for another worker, which the caller then has to provide.
    fn try_join(&self) -> bool {
        self.0.fetch_update(SeqCst, SeqCst, |count| (count < MAX).then_some(count + 1)).is_ok()
    }

    /// Leaves the count, and joins it again if the queue `has_work`. Returns true if the caller is
    /// then still a worker.
    fn leave_or_rejoin(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.0.fetch_sub(1, SeqCst);
        has_work() && self.try_join()
    }
}

impl Syncer {
    pub fn new(spawn: Spawn, write_window: Arc<WriteWindow>) -> Arc<Syncer> {
        let (waiting, segment_syncers, journal, journal_writer, to_flush, flushers) =
            Default::default();
        Arc::new(Syncer {
            waiting,
            segment_syncers,
            journal,
            journal_writer,
            to_flush,
            flushers,
            write_window,
            spawn,
        })
    }

    /// Queues `replica` for the journal, or else for a sync of its segments. If `is_inline` and no
    /// thread is writing the journal, the caller makes one write itself, which saves waking another.
    pub fn request(self: &Arc<Self>, replica: &Arc<Replica>, is_inline: bool) {
        if !self.journal.offer(replica) {
            return self.request_in_segments(replica);
        }
        let mut is_writer = self.journal_writer.try_join();
        if is_writer && is_inline {
            is_writer = self.write_journal_once();
        }
        if is_writer {
            let this = self.clone();
            (self.spawn)(Box::new(move || while this.write_journal_once() {}));
        }
    }

    /// Runs other work that waits for the disk on one of the threads for syncs.
    pub fn run(&self, job: Box<dyn FnOnce() + Send>) {
        (self.spawn)(job);
    }

    pub fn write_journal(self: &Arc<Self>) {
        let mut due = Vec::new();
        let left = self.write_window.sync_light(|| self.journal.write(|it| due.push(it.clone())));
        due.into_iter().for_each(|replica| self.request_flush(replica));
        left.iter().for_each(|replica| self.request_in_segments(replica));
    }

    /// Returns true if more partitions have been queued meanwhile, so that the caller is still the
    /// journal's writer.
    fn write_journal_once(self: &Arc<Self>) -> bool {
        self.write_journal();
        self.journal_writer.leave_or_rejoin(|| self.journal.has_waiting())
    }

    fn request_flush(self: &Arc<Self>, replica: Arc<Replica>) {
        if replica.awaits_flush.swap(true, SeqCst) {
            return;
        }
        self.to_flush.push(replica);
        if self.flushers.try_join() {
            let this = self.clone();
            (self.spawn)(Box::new(move || while this.flush_waiting() {}));
        }
    }

    /// Writes buffers until the queue is empty. Returns true if the caller has to go on.
    fn flush_waiting(&self) -> bool {
        while let Some(replica) = self.to_flush.pop() {
            replica.flush_if_due();
            replica.awaits_flush.store(false, SeqCst);
        }
        self.flushers.leave_or_rejoin(|| !self.to_flush.is_empty())
    }

    /// Makes sure that a sync of the replica's own segments begins after this call.
    pub fn request_in_segments(self: &Arc<Self>, replica: &Arc<Replica>) {
        if replica.syncs_asked.fetch_add(1, SeqCst) > 0 {
            return;
        }
        self.waiting.push(replica.clone());
        if self.segment_syncers.try_join() {
            let this = self.clone();
            (self.spawn)(Box::new(move || while this.sync_waiting() {}));
        }
    }

    /// Syncs partitions until the queue is empty. Returns true if the caller has to go on.
    fn sync_waiting(&self) -> bool {
        while let Some(replica) = self.waiting.pop() {
            let asked = replica.syncs_asked.load(SeqCst);
            self.sync_segments(&replica);
            if replica.syncs_asked.fetch_sub(asked, SeqCst) > asked {
                self.waiting.push(replica);
            }
        }
        self.segment_syncers.leave_or_rejoin(|| !self.waiting.is_empty())
    }

    fn sync_segments(&self, replica: &Replica) {
        // The partition logs a failure, and its watermarks tell those who wait.
        let sync = || drop(replica.sync());
        let permits = std::mem::take(&mut *replica.write_permits.lock());
        let partition = replica.freeze();
        // The catalog is written only now and then, so heavy writers are not held back for its sake.
        let is_awaited = partition.settings().sync && replica.id != LogId::CATALOG;
        let bytes = partition.bytes_not_durable();
        drop(partition);
        match bytes {
            1.. if !permits.is_empty() => self.write_window.sync_heavy(permits, sync),
            1..=MAX_LIGHT_BYTES if is_awaited => self.write_window.sync_light(sync),
            _ => sync(),
        }
    }
}
