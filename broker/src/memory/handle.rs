//! How a connection charges memory to a pool, and waits for its grant.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::peer::PeerStatus;
use super::pool::{Demand, Pool};
use super::usage::{ALLOWANCE, Usage};

/// One connection's handle on one pool. Clones stand for the same connection.
#[derive(Clone)]
pub struct PoolHandle(Arc<Shared>);

struct Shared {
    pool: Arc<Pool>,
    usage: Arc<Usage>,
    /// The connection's tasks acquire one at a time. Together they could ask for more than can ever be granted.
    acquiring: tokio::sync::Mutex<()>,
    waiting_since: Mutex<Option<Instant>>,
}

/// Bytes that stay charged until this is dropped.
pub struct MemoryPermit {
    handle: PoolHandle,
    bytes: u64,
}

/// While this lives, the connection waits for the broker, and so does not count as stuck.
pub struct BusyGuard(Arc<Usage>);

/// While this lives, the connection's newest permit counts as requested and not in use.
pub(super) struct RequestGuard<'a>(&'a Usage);

impl PoolHandle {
    pub fn new(pool: &Arc<Pool>, peer: &Arc<PeerStatus>) -> PoolHandle {
        let (acquiring, waiting_since) = Default::default();
        let (pool, usage) = (pool.clone(), Usage::new(peer.clone()));
        PoolHandle(Arc::new(Shared { pool, usage, acquiring, waiting_since }))
    }

    /// A handle on a pool of its own that never runs out, for tests of what is charged.
    pub fn unlimited() -> PoolHandle {
        let peer = PeerStatus::new(([127, 0, 0, 1], 1).into(), false);
        PoolHandle::new(&Pool::new("", u64::MAX / 2, 0, Arc::default()), &peer)
    }

    /// Charges `bytes`, and waits until all that the connection has charged is granted.
    pub async fn acquire(&self, bytes: u64) -> MemoryPermit {
        let _acquiring = self.0.acquiring.lock().await;
        let (permit, _requested) = self.charge_as_requested(bytes);
        poll_fn(|context| self.poll_granted(context, || false)).await;
        permit
    }

    pub(super) fn charge_as_requested(&self, bytes: u64) -> (MemoryPermit, RequestGuard<'_>) {
        let permit = self.charge(bytes);
        self.0.usage.requested.store(bytes, SeqCst);
        (permit, RequestGuard(&self.0.usage))
    }

    /// Charges `bytes` without asking for a grant. One of the next three methods has to follow.
    pub fn charge(&self, bytes: u64) -> MemoryPermit {
        let mut permit = MemoryPermit { handle: self.clone(), bytes: 0 };
        permit.resize(bytes);
        permit
    }

    /// Returns true if all that is charged is granted, or could be granted without a wait.
    pub fn try_grant(&self) -> bool {
        self.request(Demand::IfAvailable)
    }

    /// Asks for a grant and does not wait, for memory that is in use already. Later requests queue behind this one.
    pub fn queue_for_grant(&self) {
        self.request(Demand::InTurn);
    }

    /// Is ready once all that is charged is granted. Only one task at a time may poll this.
    /// `must_finish` tells whether the connection needs the grant before it can release what it holds.
    pub fn poll_granted(
        &self,
        context: &Context<'_>,
        must_finish: impl FnOnce() -> bool,
    ) -> Poll<()> {
        let Shared { pool, usage, waiting_since, .. } = &*self.0;
        let is_granted = usage.deficit() == 0 || {
            usage.waker.register(context.waker());
            pool.request(usage, if must_finish() { Demand::ToFinish } else { Demand::InTurn })
        };
        let mut since = waiting_since.lock();
        if is_granted {
            since.take().iter().for_each(|since| pool.meters.memory_waits.add(since.elapsed()));
            return Poll::Ready(());
        }
        *since = since.or_else(|| (!usage.peer.needs_login()).then(Instant::now));
        Poll::Pending
    }

    fn request(&self, demand: Demand) -> bool {
        self.0.usage.deficit() == 0 || self.0.pool.request(&self.0.usage, demand)
    }

    /// Makes the task that waits for a grant ask again, as it must once its peer has logged in.
    pub fn wake(&self) {
        self.0.usage.waker.wake();
    }

    /// Whether any connection waits for the pool.
    pub fn has_waiters(&self) -> bool {
        self.0.pool.has_waiters()
    }

    /// The sum of the connection's permits.
    pub fn charged(&self) -> u64 {
        self.0.usage.charged.load(SeqCst)
    }

    pub fn busy(&self) -> BusyGuard {
        self.0.usage.progress.busy_tasks.fetch_add(1, Relaxed);
        BusyGuard(self.0.usage.clone())
    }

    /// Records that the peer has sent or taken `bytes`.
    pub fn note_progress(&self, bytes: u64) {
        self.0.usage.note_progress(bytes);
    }
}

impl MemoryPermit {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Growing only charges, like [`PoolHandle::charge`]. Shrinking releases.
    pub fn resize(&mut self, bytes: u64) {
        let Shared { pool, usage, .. } = &*self.handle.0;
        let old = std::mem::replace(&mut self.bytes, bytes);
        if bytes >= old {
            usage.charged.fetch_add(bytes - old, SeqCst);
        } else if usage.charged.fetch_sub(old - bytes, SeqCst) > ALLOWANCE {
            usage.note_progress(old - bytes);
            pool.release(usage, old - bytes);
            usage.waker.wake();
        }
    }

    /// Grows by `bytes` if they are granted without a wait, and returns whether they were.
    pub fn try_grow(&mut self, bytes: u64) -> bool {
        self.resize(self.bytes + bytes);
        let is_granted = self.handle.try_grant();
        if !is_granted {
            // Undoing the charge frees nothing and is no progress, so this does not use `resize`.
            let Shared { pool, usage, .. } = &*self.handle.0;
            self.bytes -= bytes;
            usage.charged.fetch_sub(bytes, SeqCst);
            pool.release(usage, 0);
            usage.waker.wake();
        }
        is_granted
    }

    /// Moves up to `bytes` into a permit of their own.
    pub fn split(&mut self, bytes: u64) -> MemoryPermit {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        MemoryPermit { handle: self.handle.clone(), bytes }
    }

    /// Takes over the bytes of another permit of the same connection.
    pub(super) fn merge(&mut self, mut other: MemoryPermit) {
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// Resizes to the capacity of a buffer that is already in use, and stays charged while that lives.
    pub fn attach_to_buffer(mut self, buffer: Vec<u8>) -> Bytes {
        self.resize(buffer.capacity() as u64);
        self.handle.queue_for_grant();
        self.attach_to(buffer.into())
    }

    /// Returns the same bytes, which keep the permit until their last clone is dropped.
    pub fn attach_to(self, bytes: Bytes) -> Bytes {
        struct Charged {
            bytes: Bytes,
            _permit: MemoryPermit,
        }
        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(Charged { bytes, _permit: self })
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        self.0.progress.busy_tasks.fetch_sub(1, Relaxed);
    }
}

impl Drop for RequestGuard<'_> {
    fn drop(&mut self) {
        self.0.requested.store(0, SeqCst);
    }
}
