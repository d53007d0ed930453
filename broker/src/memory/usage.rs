//! What one connection has charged to one pool, what it has been granted, and whether it makes progress.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::peer::PeerStatus;

/// A connection may charge this much without a grant.
pub const ALLOWANCE: u64 = 16 << 10;
/// To make progress, a peer has to send or take one part in this many of what it has been granted.
const PROGRESS_DIVISOR: u64 = 16;

pub struct Usage {
    pub peer: Arc<PeerStatus>,
    /// The sum of the connection's permits.
    pub charged: AtomicU64,
    /// The part of `charged` that a task is waiting for, and so is not using yet.
    pub requested: AtomicU64,
    /// Changes only under the pool's write lock, or under its read lock together with `grant_lock`.
    pub granted: AtomicU64,
    /// The part of `granted` that comes from the express lane.
    pub express: AtomicU64,
    pub grant_lock: Mutex<()>,
    /// Whether the pool lists this connection among its holders.
    pub is_listed: AtomicBool,
    /// Which of the pool's queues the connection is in.
    pub is_queued: [AtomicBool; 4],
    /// Wakes the task that waits for a grant.
    pub waker: AtomicWaker,
    pub progress: Progress,
}

#[derive(Default)]
pub struct Progress {
    /// How many of the connection's tasks wait for the broker. The peer is not to blame meanwhile.
    pub busy_tasks: AtomicU32,
    /// The bytes that the peer has sent or taken since it last made progress.
    bytes: AtomicU64,
    has_progressed: AtomicBool,
    stalled_since: Mutex<Option<Instant>>,
}

impl Usage {
    pub fn new(peer: Arc<PeerStatus>) -> Arc<Usage> {
        Arc::new(Usage {
            peer,
            charged: 0.into(),
            requested: 0.into(),
            granted: 0.into(),
            express: 0.into(),
            grant_lock: Mutex::default(),
            is_listed: false.into(),
            is_queued: Default::default(),
            waker: AtomicWaker::new(),
            progress: Progress::default(),
        })
    }

    pub fn granted(&self) -> u64 {
        self.granted.load(SeqCst)
    }

    /// The bytes that are charged and still need a grant.
    pub fn deficit(&self) -> u64 {
        self.charged.load(SeqCst).saturating_sub(ALLOWANCE + self.granted())
    }

    /// The bytes that are granted and no longer charged.
    pub fn surplus(&self) -> u64 {
        self.granted().saturating_sub(self.charged.load(SeqCst).saturating_sub(ALLOWANCE))
    }

    /// The bytes that are granted and not in use, whether or not a waiting task has requested them.
    pub fn unused(&self) -> u64 {
        let in_use = self.charged.load(SeqCst).saturating_sub(self.requested.load(SeqCst));
        self.granted().saturating_sub(in_use.saturating_sub(ALLOWANCE))
    }

    /// A grant counts as progress, since the peer could do nothing while it waited.
    pub fn add_grant(&self, bytes: u64) {
        self.granted.fetch_add(bytes, SeqCst);
        self.progress.has_progressed.store(true, Relaxed);
    }

    pub fn note_progress(&self, bytes: u64) {
        let (progress, granted) = (&self.progress, self.granted.load(Relaxed));
        if granted > 0
            && progress.bytes.fetch_add(bytes, Relaxed) + bytes >= granted / PROGRESS_DIVISOR
        {
            progress.bytes.store(0, Relaxed);
            progress.has_progressed.store(true, Relaxed);
        }
    }
}

impl Progress {
    /// The `now` of the latest call that found progress, or of the first call. Only this method
    /// keeps time, so that moving bytes never has to read a clock.
    pub fn stalled_since(&self, now: Instant) -> Instant {
        let mut since = self.stalled_since.lock();
        since.take_if(|_| {
            self.has_progressed.swap(false, Relaxed) || self.busy_tasks.load(Relaxed) > 0
        });
        *since.get_or_insert(now)
    }
}
