//! Runs syncs in the background. Appends that arrive during a partition's sync share its next one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Slot;
use crate::log::LogId;

/// Syncs that run together share the file system's journal commits, but more than this gain little.
const MAX_WORKERS: usize = 32;

/// Runs a job on some thread that may block.
pub type Spawn = Box<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

pub struct Syncer {
    queue: Arc<Mutex<Queue>>,
    spawn: Spawn,
}

/// It holds each partition at most once.
#[derive(Default)]
struct Queue {
    waiting: VecDeque<Arc<Slot>>,
    /// For each partition that waits or is being synced, whether a sync is still to begin.
    wanted: BTreeMap<LogId, bool>,
    workers: usize,
}

impl Syncer {
    pub fn new(spawn: Spawn) -> Syncer {
        Syncer { queue: Arc::default(), spawn }
    }

    /// Sees to it that a sync of `slot` begins after this call.
    pub fn request(&self, slot: &Arc<Slot>) {
        let mut queue = self.queue.lock();
        if queue.wanted.insert(slot.id, true).is_some() {
            return;
        }
        queue.waiting.push_back(slot.clone());
        if queue.workers < MAX_WORKERS {
            queue.workers += 1;
            drop(queue);
            let queue = self.queue.clone();
            (self.spawn)(Box::new(move || work(&queue)));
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
