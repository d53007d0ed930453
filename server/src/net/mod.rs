//! What all listeners share: connections and memory, each up to one limit for the whole broker.

mod acceptor;
mod connection;
mod greeting;
mod packet;
mod purse;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tidelog_config::Settings;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use connection::{Connection, Patience};
pub use greeting::Greeting;
pub use packet::Packet;
pub use purse::Purse;
pub use tidelog_broker::memory::{BusyGuard, MemoryPermit, PeerStatus, PoolHandle};
pub use tls::{Certificates, TlsError};

use tidelog_broker::access::Guard;
use tidelog_broker::memory::Pool;
use tidelog_broker::meters::{Listener, Meters, Work};

/// The most items in a request, over all of its lists.
pub const MAX_ITEMS: usize = 500_000;
/// About what one item takes once it is decoded, with its part of the reply.
pub const ITEM_BYTES: u64 = 192;
/// About what a request takes besides, until it is answered.
pub const REQUEST_BYTES: u64 = 256;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Shared {
    pub guard: Arc<Guard>,
    pub certificates: Option<Arc<Certificates>>,
    /// Once this is cancelled, streams end and nobody waits for records.
    pub stop: CancellationToken,
    places: Arc<Semaphore>,
    pools: Arc<Pools>,
}

/// A request draws on them in this order, so none waits for one that waits for it.
struct Pools {
    requests: Arc<Pool>,
    /// For gRPC requests that were compressed as a whole.
    decompressed: Arc<Pool>,
    decoded: Arc<Pool>,
    replies: Arc<Pool>,
}

/// The other end of a connection, and the memory that is held for it.
pub struct Peer {
    pub status: Arc<PeerStatus>,
    pub requests: PoolHandle,
    decompressed: PoolHandle,
    pub decoded: PoolHandle,
    pub replies: PoolHandle,
}

impl Shared {
    pub fn new(
        guard: Arc<Guard>,
        certificates: Option<Arc<Certificates>>,
        stop: CancellationToken,
    ) -> Shared {
        let Settings { memory, limits, .. } = guard.settings();
        let pool = |name, total, reserve| Pool::new(name, total, reserve, guard.meters().clone());
        let pools = Pools {
            requests: pool("memory.requests", memory.requests, limits.request_bytes),
            decompressed: pool("memory.requests", memory.requests / 3, 0),
            decoded: pool("memory.requests", memory.requests / 3, 0),
            replies: pool("memory.replies", memory.replies, 0),
        };
        let (pools, places) = (Arc::new(pools), Arc::new(Semaphore::new(limits.connections)));
        Shared { pools, places, guard, certificates, stop }
    }

    pub fn settings(&self) -> &Settings {
        self.guard.settings()
    }

    pub fn meters(&self) -> &Meters {
        self.guard.meters()
    }

    /// Takes note of a request that has been answered.
    pub fn time(&self, listener: Listener, work: Work, began: Instant) {
        self.meters().of(listener).requests(work).observe(began.elapsed());
    }

    /// Closes the peers that hold memory and do not get on, while others wait. It never ends.
    pub async fn enforce_limits(self) {
        let (Pools { requests, decompressed, decoded, replies }, patience) =
            (&*self.pools, self.settings().memory.patience);
        tokio::join!(
            requests.enforce_limits(patience),
            decompressed.enforce_limits(patience),
            decoded.enforce_limits(patience),
            replies.enforce_limits(patience)
        );
    }
}

impl Peer {
    fn new(pools: &Pools, address: SocketAddr, needs_login: bool) -> Arc<Peer> {
        let status = PeerStatus::new(address, needs_login);
        Arc::new(Peer {
            requests: PoolHandle::new(&pools.requests, &status),
            decompressed: PoolHandle::new(&pools.decompressed, &status),
            decoded: PoolHandle::new(&pools.decoded, &status),
            replies: PoolHandle::new(&pools.replies, &status),
            status,
        })
    }

    /// Takes note that it has logged in.
    pub fn admit(&self) {
        if self.status.needs_login() {
            self.status.note_login();
            [&self.requests, &self.decompressed, &self.decoded, &self.replies]
                .into_iter()
                .for_each(PoolHandle::wake);
        }
    }

    /// Clears its requests of blame while they wait for the disk.
    pub fn busy(&self) -> [BusyGuard; 3] {
        [self.requests.busy(), self.decompressed.busy(), self.decoded.busy()]
    }

    /// Waits for the memory to decompress a request in, which is no fault of the request's.
    pub async fn acquire_decompressed(&self, bytes: u64) -> MemoryPermit {
        let _busy = self.requests.busy();
        self.decompressed.acquire(bytes).await
    }

    /// Waits for the memory to decode requests in, which is no fault of theirs.
    pub async fn acquire_decoded(&self, bytes: u64) -> MemoryPermit {
        let _busy = [self.requests.busy(), self.decompressed.busy()];
        self.decoded.acquire(bytes).await
    }

    /// How far to read past what has been announced, and so is charged already.
    pub fn lookahead(&self) -> usize {
        match self.status.needs_login() {
            true => 512,
            false if self.requests.has_waiters() => 4 << 10,
            false => 64 << 10,
        }
    }
}
