//! Runs syncs in the background. Appends that arrive during a partition's sync share its next one.
//! Asking for a sync takes no lock.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_queue::SegQueue;

use super::Replica;
use super::journal::Journal;

/// Syncs that run together share the file system's journal commits, but more than this gain little.
const MAX_WORKERS: usize = 32;

/// Runs a job on some thread that may block.
pub type Spawn = Box<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

pub struct Syncer {
    /// It holds each partition at most once, and none that is being synced.
    waiting: SegQueue<Arc<Replica>>,
    workers: Crew<MAX_WORKERS>,
    pub journal: Journal,
    journalist: Crew<1>,
    spawn: Spawn,
}

/// Counts the threads that serve a queue. One who adds to the queue and then fails to join can be
/// sure that somebody will see it, because each looks once more after leaving.
#[derive(Default)]
struct Crew<const MAX: usize>(AtomicUsize);

impl<const MAX: usize> Crew<MAX> {
    fn join(&self) -> bool {
        self.0.fetch_update(SeqCst, SeqCst, |count| (count < MAX).then_some(count + 1)).is_ok()
    }

    /// Leaves, and tells whether it has had to join again.
    fn stays(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.0.fetch_sub(1, SeqCst);
        has_work() && self.join()
    }
}

impl Syncer {
    pub fn new(spawn: Spawn) -> Arc<Syncer> {
        let (waiting, workers, journal, journalist) = Default::default();
        Arc::new(Syncer { waiting, workers, journal, journalist, spawn })
    }

    /// Sees to it that what `replica` has written becomes durable.
    pub fn request(self: &Arc<Self>, replica: &Arc<Replica>) {
        if self.offer(replica) {
            self.journal_elsewhere();
        }
    }

    /// The same, for a thread with nothing else to do. If the journal is idle, this thread writes it,
    /// which saves waking another.
    pub fn lead(self: &Arc<Self>, replica: &Arc<Replica>) {
        if self.offer(replica) && self.journal_once() {
            self.journal_elsewhere();
        }
    }

    /// Tells whether it is now up to the caller to see to the journal.
    fn offer(self: &Arc<Self>, replica: &Arc<Replica>) -> bool {
        if !self.journal.offer(replica) {
            self.request_own(replica);
            return false;
        }
        self.journalist.join()
    }

    /// The same, on this thread. The replica's watermarks tell how it went.
    #[cfg(feature = "simulation")]
    pub fn settle(self: &Arc<Self>, replica: &Arc<Replica>, end: tidelog_protocol::Offset) {
        if self.journal.offer(replica) {
            self.write_journal();
        }
        if replica.watermarks().durable < end {
            let _ = replica.sync();
        }
    }

    fn write_journal(self: &Arc<Self>) {
        self.journal.write().iter().for_each(|replica| self.request_own(replica));
    }

    /// Tells whether more have come to wait meanwhile, and so the caller has to go on.
    fn journal_once(self: &Arc<Self>) -> bool {
        self.write_journal();
        self.journalist.stays(|| self.journal.has_waiting())
    }

    fn journal_elsewhere(self: &Arc<Self>) {
        let this = self.clone();
        (self.spawn)(Box::new(move || while this.journal_once() {}));
    }

    /// Sees to it that a sync of the replica's own files begins after this call.
    pub fn request_own(self: &Arc<Self>, replica: &Arc<Replica>) {
        if replica.syncs_asked.fetch_add(1, SeqCst) > 0 {
            return;
        }
        self.waiting.push(replica.clone());
        if self.workers.join() {
            let this = self.clone();
            (self.spawn)(Box::new(move || while this.sync_all() {}));
        }
    }

    fn sync_all(&self) -> bool {
        while let Some(replica) = self.waiting.pop() {
            let asked = replica.syncs_asked.load(SeqCst);
            // The partition logs a failure, and its watermarks tell those who wait.
            let _ = replica.sync();
            if replica.syncs_asked.fetch_sub(asked, SeqCst) > asked {
                self.waiting.push(replica);
            }
        }
        self.workers.stays(|| !self.waiting.is_empty())
    }
}
