//! What one connection holds of one [`Pool`].
//!
//! Memory is charged before it is used, which never fails. The connection then waits until the
//! account is covered, by its own small allowance or by the pool.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::PeerStatus;
use super::pool::Pool;

/// This much needs no grant, so small requests never wait for large ones.
pub const ALLOWANCE: u64 = 16 << 10;
/// A holder is stuck unless it moves this part of what it holds within each `memory.patience`.
const STRIDES: u64 = 16;

#[derive(Clone)]
pub struct PoolHandle(Arc<Books>);

pub(super) struct Books {
    pub id: u64,
    pub peer: Arc<PeerStatus>,
    pool: Arc<Pool>,
    charged: AtomicU64,
    /// The part of that which is only asked for, and not in use yet.
    pub asked: AtomicU64,
    /// It changes only with the pool locked, and under `granting` if that lock is shared.
    pub granted: AtomicU64,
    pub granting: Mutex<()>,
    pub is_enrolled: AtomicBool,
    pub in_line: [AtomicBool; 4],
    waker: AtomicWaker,
    /// Keeps the calls of one connection from asking for more together than can ever be granted.
    turn: tokio::sync::Mutex<()>,
    busy: AtomicU32,
    moved_bytes: AtomicU64,
    has_moved: AtomicBool,
    last_moved: Mutex<Option<Instant>>,
    waiting_since: Mutex<Option<Instant>>,
}

/// Bytes that stay charged until it is dropped.
pub struct MemoryPermit {
    memory: PoolHandle,
    bytes: u64,
}

/// Bytes that keep a share charged.
struct Charged(Bytes, #[expect(dead_code, reason = "it is only dropped")] MemoryPermit);

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// While it lives, the account waits for the broker, and so its peer is not to blame.
pub struct Busy(PoolHandle);

/// While it lives, the account's newest share is not in use.
pub(super) struct Asking<'a>(&'a Books);

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.0.asked.store(0, SeqCst);
    }
}

impl Books {
    pub fn deficit(&self) -> u64 {
        self.charged.load(SeqCst).saturating_sub(ALLOWANCE + self.granted.load(SeqCst))
    }

    /// What has been granted and is not needed.
    pub fn surplus(&self) -> u64 {
        self.granted
            .load(SeqCst)
            .saturating_sub(self.charged.load(SeqCst).saturating_sub(ALLOWANCE))
    }

    /// The same, if what is only asked for is not needed either.
    pub fn unused(&self) -> u64 {
        let in_use = self.charged.load(SeqCst).saturating_sub(self.asked.load(SeqCst));
        self.granted.load(SeqCst).saturating_sub(in_use.saturating_sub(ALLOWANCE))
    }

    pub fn receive(&self, bytes: u64) {
        self.granted.fetch_add(bytes, SeqCst);
        self.has_moved.store(true, Relaxed);
    }

    pub fn wake(&self) {
        self.waker.wake();
    }

    /// The last call at which it was found to have got on.
    pub fn last_moved(&self, now: Instant) -> Instant {
        let mut last = self.last_moved.lock();
        last.take_if(|_| self.has_moved.swap(false, Relaxed) || self.busy.load(Relaxed) > 0);
        *last.get_or_insert(now)
    }
}

impl PoolHandle {
    pub(super) fn new(pool: &Arc<Pool>, peer: &Arc<PeerStatus>) -> PoolHandle {
        let (charged, granted, in_line, waker, turn, busy, moved_bytes, has_moved, last_moved) =
            Default::default();
        let (asked, granting, is_enrolled, waiting_since) = Default::default();
        let (id, pool, peer) = (pool.new_id(), pool.clone(), peer.clone());
        PoolHandle(Arc::new(Books {
            id,
            peer,
            pool,
            charged,
            asked,
            granted,
            granting,
            is_enrolled,
            in_line,
            waker,
            turn,
            busy,
            moved_bytes,
            has_moved,
            last_moved,
            waiting_since,
        }))
    }

    pub fn charge(&self, bytes: u64) -> MemoryPermit {
        let mut permit = MemoryPermit { memory: self.clone(), bytes: 0 };
        permit.resize(bytes);
        permit
    }

    /// Whether the account is covered, or could be without waiting.
    pub fn try_grant(&self) -> bool {
        self.0.deficit() == 0 || self.0.pool.cover(&self.0, false, false)
    }

    /// Has the account covered in its turn, for memory that is in use already and so cannot wait.
    pub fn queue_for_grant(&self) {
        if self.0.deficit() > 0 {
            self.0.pool.cover(&self.0, false, true);
        }
    }

    /// Only one task may wait here. It `is_tangled` if what it holds cannot be let go until it has more.
    pub fn poll_granted(
        &self,
        context: &Context<'_>,
        is_tangled: impl FnOnce() -> bool,
    ) -> Poll<()> {
        let Books { pool, waker, waiting_since, peer, .. } = &*self.0;
        let is_covered = self.0.deficit() == 0 || {
            waker.register(context.waker());
            pool.cover(&self.0, is_tangled(), true)
        };
        let mut since = waiting_since.lock();
        if is_covered {
            since.take().iter().for_each(|since| pool.meters.memory_waits.add(since.elapsed()));
            return Poll::Ready(());
        }
        *since = since.or_else(|| (!peer.needs_login()).then(Instant::now));
        Poll::Pending
    }

    pub(super) fn wake(&self) {
        self.0.wake();
    }

    /// Charges `bytes`, and waits until the account is covered.
    pub async fn acquire(&self, bytes: u64) -> MemoryPermit {
        let _turn = self.0.turn.lock().await;
        let (permit, _asking) = self.ask(bytes);
        poll_fn(|context| self.poll_granted(context, || false)).await;
        permit
    }

    pub(super) fn ask(&self, bytes: u64) -> (MemoryPermit, Asking<'_>) {
        let permit = self.charge(bytes);
        self.0.asked.store(bytes, SeqCst);
        (permit, Asking(&self.0))
    }

    /// Whether others wait for the pool.
    pub fn has_waiters(&self) -> bool {
        self.0.pool.has_waiters()
    }

    pub fn busy(&self) -> Busy {
        self.0.busy.fetch_add(1, Relaxed);
        Busy(self.clone())
    }

    /// Takes note that the peer has sent or taken `bytes`.
    pub fn note_progress(&self, bytes: u64) {
        let Books { granted, moved_bytes, has_moved, .. } = &*self.0;
        let granted = granted.load(Relaxed);
        if granted > 0 && moved_bytes.fetch_add(bytes, Relaxed) + bytes >= granted / STRIDES {
            moved_bytes.store(0, Relaxed);
            has_moved.store(true, Relaxed);
        }
    }
}

impl MemoryPermit {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn resize(&mut self, bytes: u64) {
        let (books, old) = (&self.memory.0, std::mem::replace(&mut self.bytes, bytes));
        if bytes >= old {
            books.charged.fetch_add(bytes - old, SeqCst);
            return;
        }
        if books.charged.fetch_sub(old - bytes, SeqCst) > ALLOWANCE {
            self.memory.note_progress(old - bytes);
            books.pool.give_back(books, old - bytes);
            books.wake();
        }
    }

    /// Grows by `bytes`, if they can be had without waiting.
    pub fn try_grow(&mut self, bytes: u64) -> bool {
        self.resize(self.bytes + bytes);
        let is_covered = self.memory.try_grant();
        if !is_covered {
            // They were not granted, unless that has happened just now.
            self.bytes -= bytes;
            self.memory.0.charged.fetch_sub(bytes, SeqCst);
            self.memory.0.pool.give_back(&self.memory.0, 0);
            self.memory.0.wake();
        }
        is_covered
    }

    /// Keeps it charged for as long as `bytes` are in use.
    pub fn attach_to(self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Charged(bytes, self))
    }

    /// Makes up to `bytes` of it a share of their own.
    pub fn split(&mut self, bytes: u64) -> MemoryPermit {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        MemoryPermit { memory: self.memory.clone(), bytes }
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.0.busy.fetch_sub(1, Relaxed);
    }
}

#[cfg(any(test, fuzzing))]
impl PoolHandle {
    pub fn unlimited() -> PoolHandle {
        PoolHandle::new(
            &Pool::new("", u64::MAX / 2, 0, Arc::default()),
            &PeerStatus::new(([127, 0, 0, 1], 1).into(), false),
        )
    }

    pub fn charged(&self) -> u64 {
        self.0.charged.load(SeqCst)
    }
}
