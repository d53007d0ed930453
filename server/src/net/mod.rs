//! What the three listeners have in common: accepting connections, TLS, logins, idle timeouts,
//! reaching a coordinator on another node, and the pools that bound the memory of requests and replies.
//! Each limit holds for the whole broker.

mod acceptor;
mod authenticator;
mod cluster;
mod connection;
mod drain;
pub mod forwarding;
pub mod jobs;
mod packet;
mod peer;
mod shared;
mod tls;

pub use acceptor::accept;
pub use authenticator::Authenticator;
pub use cluster::{ClusterStatus, MAX_LISTED, NodeStatus, PartitionMove, address_text};
pub use connection::Connection;
pub use packet::Packet;
pub use peer::Peer;
pub use shared::{Ports, Shared};
pub use tidelog_broker::memory::{MemoryPermit, PoolHandle};
pub use tls::{Certificates, TlsError, buffered};

/// The most items in a request, over all of its lists.
pub const MAX_ITEMS: usize = 500_000;
/// The memory charged for each decoded item, which includes its part of the reply.
pub const ITEM_BYTES: u64 = 192;
/// The memory charged for each request on top of its bytes, until it is answered.
pub const REQUEST_BYTES: u64 = 256;
