//! What all listeners share: connections and memory, each up to one limit for the whole broker.

mod account;
mod connection;
mod packet;
mod pool;
mod purse;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use account::{Account, Busy, Share};
pub use connection::Connection;
pub use packet::Packet;
pub use purse::Purse;

use crate::broker::Broker;
use pool::Pool;

/// The most items in a request, over all of its lists.
pub const MAX_ITEMS: usize = 500_000;
/// About what one item takes once it is decoded, with its part of the reply.
pub const ITEM_BYTES: u64 = 192;
/// About what a request takes besides, until it is answered.
pub const REQUEST_BYTES: u64 = 256;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Shared {
    pub broker: Arc<Broker>,
    /// Once this is cancelled, streams end and nobody waits for records.
    pub stop: CancellationToken,
    places: Arc<Semaphore>,
    pools: Arc<Pools>,
}

/// A request draws on them in this order, so none waits for one that waits for it.
struct Pools {
    requests: Arc<Pool>,
    decoded: Arc<Pool>,
    replies: Arc<Pool>,
}

/// The other end of a connection, and the memory that is held for it.
pub struct Peer {
    pub standing: Arc<Standing>,
    pub requests: Account,
    pub decoded: Account,
    pub replies: Account,
}

pub struct Standing {
    pub address: SocketAddr,
    /// Cancelled when the connection has to go.
    pub closed: CancellationToken,
    is_known: AtomicBool,
}

impl Shared {
    pub fn new(broker: Arc<Broker>, stop: CancellationToken) -> Shared {
        let (memory, limits) = (&broker.settings.memory, &broker.settings.limits);
        let pools = Pools {
            requests: Pool::new("memory.requests", memory.requests, limits.request_bytes),
            decoded: Pool::new("memory.requests", memory.requests / 3, 0),
            replies: Pool::new("memory.replies", memory.replies, 0),
        };
        Shared {
            pools: Arc::new(pools),
            places: Arc::new(Semaphore::new(limits.connections)),
            broker,
            stop,
        }
    }

    /// Closes the peers that hold memory and do not get on, while others wait. It never ends.
    pub async fn police(self) {
        let (Pools { requests, decoded, replies }, patience) =
            (&*self.pools, self.broker.settings.memory.patience);
        tokio::join!(requests.police(patience), decoded.police(patience), replies.police(patience));
    }
}

impl Peer {
    fn new(pools: &Pools, address: SocketAddr) -> Arc<Peer> {
        let standing = Standing::new(address);
        Arc::new(Peer {
            requests: Account::new(&pools.requests, &standing),
            decoded: Account::new(&pools.decoded, &standing),
            replies: Account::new(&pools.replies, &standing),
            standing,
        })
    }

    /// Clears its requests of blame while they wait for the disk.
    pub fn busy(&self) -> [Busy; 2] {
        [self.requests.busy(), self.decoded.busy()]
    }

    /// Waits for the memory to decode requests in, which is no fault of theirs.
    pub async fn take_decoded(&self, bytes: u64) -> Share {
        let _busy = self.requests.busy();
        self.decoded.take(bytes).await
    }

    /// How far to read past what has been announced, and so is charged already.
    pub fn lookahead(&self) -> usize {
        if self.requests.is_tight() { 4 << 10 } else { 64 << 10 }
    }
}

impl Standing {
    fn new(address: SocketAddr) -> Arc<Standing> {
        Arc::new(Standing {
            address,
            closed: CancellationToken::new(),
            is_known: AtomicBool::new(false),
        })
    }

    /// Takes note that the peer has sent a whole request.
    pub fn has_asked(&self) {
        self.is_known.store(true, Relaxed);
    }

    fn is_known(&self) -> bool {
        self.is_known.load(Relaxed)
    }
}
