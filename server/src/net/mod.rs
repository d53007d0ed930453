//! What all listeners share: connections and memory, each up to one limit for the whole broker.

mod acceptor;
mod account;
mod connection;
mod greeting;
mod packet;
mod pool;
mod purse;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use tidelog_config::Settings;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use account::{Account, Busy, Share};
pub use connection::{Connection, Patience};
pub use greeting::Greeting;
pub use packet::Packet;
pub use purse::Purse;
pub use tls::{Certificates, TlsError};

use pool::Pool;
use tidelog_broker::access::Guard;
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
    pub standing: Arc<Standing>,
    pub requests: Account,
    decompressed: Account,
    pub decoded: Account,
    pub replies: Account,
}

pub struct Standing {
    pub address: SocketAddr,
    /// Cancelled when the connection has to go.
    pub closed: CancellationToken,
    is_known: AtomicBool,
    /// Whether it has yet to log in, and so gets no memory beyond its allowance.
    is_barred: AtomicBool,
}

impl Shared {
    pub fn new(
        guard: Arc<Guard>,
        certificates: Option<Arc<Certificates>>,
        stop: CancellationToken,
    ) -> Shared {
        let Settings { memory, limits, .. } = guard.settings();
        let pool =
            |name, total, overdraft| Pool::new(name, total, overdraft, guard.meters().clone());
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
    pub async fn police(self) {
        let (Pools { requests, decompressed, decoded, replies }, patience) =
            (&*self.pools, self.settings().memory.patience);
        tokio::join!(
            requests.police(patience),
            decompressed.police(patience),
            decoded.police(patience),
            replies.police(patience)
        );
    }
}

impl Peer {
    fn new(pools: &Pools, address: SocketAddr, is_barred: bool) -> Arc<Peer> {
        let standing = Standing::new(address);
        standing.is_barred.store(is_barred, SeqCst);
        Arc::new(Peer {
            requests: Account::new(&pools.requests, &standing),
            decompressed: Account::new(&pools.decompressed, &standing),
            decoded: Account::new(&pools.decoded, &standing),
            replies: Account::new(&pools.replies, &standing),
            standing,
        })
    }

    /// Takes note that it has logged in.
    pub fn admit(&self) {
        if self.standing.is_barred() {
            self.standing.is_barred.store(false, SeqCst);
            [&self.requests, &self.decompressed, &self.decoded, &self.replies]
                .into_iter()
                .for_each(Account::wake);
        }
    }

    /// Clears its requests of blame while they wait for the disk.
    pub fn busy(&self) -> [Busy; 3] {
        [self.requests.busy(), self.decompressed.busy(), self.decoded.busy()]
    }

    /// Waits for the memory to decompress a request in, which is no fault of the request's.
    pub async fn take_decompressed(&self, bytes: u64) -> Share {
        let _busy = self.requests.busy();
        self.decompressed.take(bytes).await
    }

    /// Waits for the memory to decode requests in, which is no fault of theirs.
    pub async fn take_decoded(&self, bytes: u64) -> Share {
        let _busy = [self.requests.busy(), self.decompressed.busy()];
        self.decoded.take(bytes).await
    }

    /// How far to read past what has been announced, and so is charged already.
    pub fn lookahead(&self) -> usize {
        match self.standing.is_barred() {
            true => 512,
            false if self.requests.is_tight() => 4 << 10,
            false => 64 << 10,
        }
    }
}

impl Standing {
    fn new(address: SocketAddr) -> Arc<Standing> {
        Arc::new(Standing {
            address,
            closed: CancellationToken::new(),
            is_known: AtomicBool::new(false),
            is_barred: AtomicBool::new(false),
        })
    }

    /// Takes note that the peer has sent a whole request.
    pub fn has_asked(&self) {
        self.is_known.store(true, Relaxed);
    }

    pub fn is_barred(&self) -> bool {
        self.is_barred.load(SeqCst)
    }

    fn is_known(&self) -> bool {
        self.is_known.load(Relaxed)
    }
}
