//! What the memory pools know about the other end of a connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use tokio_util::sync::CancellationToken;

pub struct PeerStatus {
    pub address: SocketAddr,
    /// Cancelling this closes the connection.
    pub closed: CancellationToken,
    is_established: AtomicBool,
    needs_login: AtomicBool,
}

impl PeerStatus {
    pub fn new(address: SocketAddr, needs_login: bool) -> Arc<PeerStatus> {
        Arc::new(PeerStatus {
            address,
            closed: CancellationToken::new(),
            is_established: AtomicBool::new(false),
            needs_login: AtomicBool::new(needs_login),
        })
    }

    pub fn note_whole_request(&self) {
        self.is_established.store(true, Relaxed);
    }

    /// Whether the peer has ever sent a whole request.
    pub(super) fn is_established(&self) -> bool {
        self.is_established.load(Relaxed)
    }

    pub fn note_login(&self) {
        self.needs_login.store(false, SeqCst);
    }

    /// Whether the peer has yet to log in. Until then it gets no memory beyond its allowance.
    pub fn needs_login(&self) -> bool {
        self.needs_login.load(SeqCst)
    }
}
