//! The other end of a connection, with its handle on each of the broker's memory pools.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tidelog_broker::memory::{BusyGuard, MemoryPermit, PeerStatus, Pool, PoolHandle};
use tidelog_broker::meters::Meters;
use tidelog_config::Settings;

/// A request draws on the pools in this order, so two requests never wait for each other.
pub(super) struct Pools {
    requests: Arc<Pool>,
    /// For gRPC requests that were compressed as a whole.
    decompressed: Arc<Pool>,
    decoded: Arc<Pool>,
    replies: Arc<Pool>,
}

impl Pools {
    pub fn new(Settings { memory, limits, .. }: &Settings, meters: &Arc<Meters>) -> Pools {
        let pool = |name, total, reserve| Pool::new(name, total, reserve, meters.clone());
        Pools {
            requests: pool("memory.requests", memory.requests, limits.request_bytes),
            decompressed: pool("memory.requests", memory.requests / 3, 0),
            decoded: pool("memory.requests", memory.requests / 3, 0),
            replies: pool("memory.replies", memory.replies, 0),
        }
    }

    pub async fn enforce_limits(&self, patience: Duration) {
        let pools = [&self.requests, &self.decompressed, &self.decoded, &self.replies];
        futures_util::future::join_all(pools.map(|pool| pool.enforce_limits(patience))).await;
    }
}

pub struct Peer {
    pub status: Arc<PeerStatus>,
    pub requests: PoolHandle,
    decompressed: PoolHandle,
    pub decoded: PoolHandle,
    pub replies: PoolHandle,
}

impl Peer {
    pub(super) fn new(pools: &Pools, address: SocketAddr, needs_login: bool) -> Arc<Peer> {
        let status = PeerStatus::new(address, needs_login);
        Arc::new(Peer {
            requests: PoolHandle::new(&pools.requests, &status),
            decompressed: PoolHandle::new(&pools.decompressed, &status),
            decoded: PoolHandle::new(&pools.decoded, &status),
            replies: PoolHandle::new(&pools.replies, &status),
            status,
        })
    }

    /// Lifts the memory limit of a peer that has just logged in.
    pub(super) fn note_login(&self) {
        if self.status.needs_login() {
            self.status.note_login();
            for pool in [&self.requests, &self.decompressed, &self.decoded, &self.replies] {
                pool.wake();
            }
        }
    }

    /// While the result is held, the peer's requests wait for the broker, so the peer is not closed
    /// for the memory that they hold.
    pub fn busy(&self) -> [BusyGuard; 3] {
        [self.requests.busy(), self.decompressed.busy(), self.decoded.busy()]
    }

    /// Waits for the memory to decompress a request. The wait does not count against the peer.
    pub async fn acquire_decompressed(&self, bytes: u64) -> MemoryPermit {
        let _busy = self.requests.busy();
        self.decompressed.acquire(bytes).await
    }

    /// Waits for the memory to decode requests. The wait does not count against the peer.
    pub async fn acquire_decoded(&self, bytes: u64) -> MemoryPermit {
        let _busy = [self.requests.busy(), self.decompressed.busy()];
        self.decoded.acquire(bytes).await
    }

    /// How many bytes may be read beyond those that the peer has announced and been charged for.
    pub fn lookahead(&self) -> usize {
        match self.status.needs_login() {
            true => 512,
            false if self.requests.has_waiters() => 4 << 10,
            false => 64 << 10,
        }
    }
}
