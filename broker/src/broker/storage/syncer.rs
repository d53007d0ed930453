//! Runs syncs in the background. Appends that arrive during a partition's sync share its next one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tidelog_protocol::Offset;

use super::Slot;
use super::journal::Journal;
use crate::log::LogId;

/// Syncs that run together share the file system's journal commits, but more than this gain little.
const MAX_WORKERS: usize = 32;

/// Runs a job on some thread that may block.
pub type Spawn = Box<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

pub struct Syncer {
    queue: Mutex<Queue>,
    pub journal: Journal,
    spawn: Spawn,
}

/// It holds each partition at most once.
#[derive(Default)]
struct Queue {
    waiting: VecDeque<Arc<Slot>>,
    /// For each partition that waits or is being synced, whether a sync is still to begin.
    wanted: BTreeMap<LogId, bool>,
    workers: usize,
    /// Whether a thread is seeing to the journal.
    is_journalling: bool,
}

impl Syncer {
    pub fn new(spawn: Spawn) -> Arc<Syncer> {
        Arc::new(Syncer { queue: Mutex::default(), journal: Journal::default(), spawn })
    }

    /// Sees to it that what `slot` has written becomes durable.
    pub fn request(self: &Arc<Self>, slot: &Arc<Slot>) {
        if self.offer(slot) {
            self.journal_elsewhere();
        }
    }

    /// The same, for a thread with nothing else to do. If the journal is idle, this thread writes it,
    /// which saves waking another.
    pub fn lead(self: &Arc<Self>, slot: &Arc<Slot>) {
        if self.offer(slot) && self.journal_once() {
            self.journal_elsewhere();
        }
    }

    /// Tells whether it is now up to the caller to see to the journal.
    fn offer(self: &Arc<Self>, slot: &Arc<Slot>) -> bool {
        if !self.journal.offer(slot) {
            self.request_own(slot);
            return false;
        }
        !std::mem::replace(&mut self.queue.lock().is_journalling, true)
    }

    /// The same, on this thread. The slot's watermarks tell how it went.
    pub fn settle(self: &Arc<Self>, slot: &Arc<Slot>, end: Offset) {
        if self.journal.offer(slot) {
            self.write_journal();
        }
        if slot.watermarks().durable < end {
            let _ = slot.sync();
        }
    }

    fn write_journal(self: &Arc<Self>) {
        self.journal.write().iter().for_each(|slot| self.request_own(slot));
    }

    /// Tells whether more have come to wait meanwhile, and so the caller has to go on.
    fn journal_once(self: &Arc<Self>) -> bool {
        self.write_journal();
        let mut queue = self.queue.lock();
        queue.is_journalling = self.journal.has_waiting();
        queue.is_journalling
    }

    fn journal_elsewhere(self: &Arc<Self>) {
        let this = self.clone();
        (self.spawn)(Box::new(move || while this.journal_once() {}));
    }

    /// Sees to it that a sync of the slot's own files begins after this call.
    pub fn request_own(self: &Arc<Self>, slot: &Arc<Slot>) {
        let mut queue = self.queue.lock();
        if queue.wanted.insert(slot.id, true).is_some() {
            return;
        }
        queue.waiting.push_back(slot.clone());
        if queue.workers < MAX_WORKERS {
            queue.workers += 1;
            drop(queue);
            let this = self.clone();
            (self.spawn)(Box::new(move || work(&this.queue)));
        }
    }
}

fn work(shared: &Mutex<Queue>) {
    let mut queue = shared.lock();
    while let Some(slot) = queue.waiting.pop_front() {
        queue.wanted.insert(slot.id, false);
        drop(queue);
        // The partition logs a failure, and its watermarks tell those who wait.
        let _ = slot.sync();
        queue = shared.lock();
        if queue.wanted[&slot.id] {
            queue.waiting.push_back(slot);
        } else {
            queue.wanted.remove(&slot.id);
        }
    }
    queue.workers -= 1;
}
