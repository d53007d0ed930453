//! An accepted socket, with or without TLS, that enforces its listener's idle timeout.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tidelog_broker::meters::{Listener, Meters};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Sleep, sleep};

use super::drain::Drain;
use super::{Peer, Shared};

/// Counts a connection against `limits.connections`, and in the metrics, until it is dropped.
pub(super) struct ConnectionPermit {
    _permit: OwnedSemaphorePermit,
    meters: Arc<Meters>,
    listener: Listener,
}

impl ConnectionPermit {
    pub fn try_new(shared: &Shared, listener: Listener) -> Option<ConnectionPermit> {
        let _permit = shared.connections.clone().try_acquire_owned().ok()?;
        shared.meters().of(listener).opened.add(1);
        Some(ConnectionPermit { _permit, meters: shared.access_control.meters().clone(), listener })
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.meters.of(self.listener).closed.add(1);
    }
}

#[derive(Clone, Copy)]
enum IdleTimeout {
    /// A read fails if the peer sends nothing for this long.
    Read(Duration),
    /// A write fails if the peer takes nothing for this long. This suits HTTP, whose client is
    /// silent for as long as it follows a stream.
    Write(Duration),
}

/// A TCP stream, with or without TLS.
pub(super) type Stream = Pin<Box<dyn Duplex>>;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Send + Sync> Duplex for T {}

pub struct Connection {
    stream: Stream,
    pub local_address: SocketAddr,
    pub peer: Arc<Peer>,
    _permit: ConnectionPermit,
    idle_timeout: IdleTimeout,
    idle_since: Option<Instant>,
    timer: Pin<Box<Sleep>>,
    /// Only HTTP connections are drained when they close.
    drain: Option<Drain>,
}

impl Connection {
    pub(super) fn new(
        stream: Stream,
        local_address: SocketAddr,
        peer: Arc<Peer>,
        _permit: ConnectionPermit,
        shared: &Shared,
    ) -> Connection {
        let settings = shared.settings();
        let (idle_timeout, drain) = match _permit.listener {
            Listener::Grpc => (IdleTimeout::Read(settings.grpc.idle_timeout), None),
            Listener::Kafka => (IdleTimeout::Read(settings.kafka.idle_timeout), None),
            Listener::Http => {
                (IdleTimeout::Write(settings.http.idle_timeout), Some(Drain::new(&shared.stop)))
            }
        };
        let (idle_since, timer) = (None, Box::pin(sleep(Duration::ZERO)));
        Connection { stream, local_address, peer, _permit, idle_timeout, idle_since, timer, drain }
    }

    /// Restarts the idle timeout, for a peer that was silent only because it awaited a reply.
    pub fn reset_idle_timeout(&mut self) {
        self.idle_since = None;
    }

    /// Returns `outcome`, or an error once it has been pending for `timeout`.
    fn with_timeout<T>(
        &mut self,
        timeout: Duration,
        context: &mut Context<'_>,
        outcome: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if outcome.is_ready() {
            self.idle_since = None;
            return outcome;
        }
        let deadline = *self.idle_since.get_or_insert_with(Instant::now) + timeout;
        loop {
            ready!(self.timer.as_mut().poll(context));
            if deadline <= self.timer.deadline() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.timer.as_mut().reset(deadline);
        }
    }

    fn after_write(
        &mut self,
        context: &mut Context<'_>,
        outcome: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(bytes)) = outcome {
            self.peer.replies.note_progress(bytes as u64);
        }
        match self.idle_timeout {
            IdleTimeout::Write(timeout) => self.with_timeout(timeout, context, outcome),
            IdleTimeout::Read(_) => outcome,
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let outcome = match self.stream.as_mut().poll_read(context, buffer) {
            // Few clients end TLS properly, and each protocol detects a truncated message itself.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Poll::Ready(Ok(()))
            }
            outcome => outcome,
        };
        self.peer.requests.note_progress((buffer.filled().len() - before) as u64);
        match self.idle_timeout {
            IdleTimeout::Read(timeout) => self.with_timeout(timeout, context, outcome),
            IdleTimeout::Write(_) => outcome,
        }
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = self.stream.as_mut().poll_write(context, bytes);
        self.after_write(context, outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = self.stream.as_mut().poll_write_vectored(context, slices);
        self.after_write(context, outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.stream.as_mut().poll_flush(context) {
            Poll::Pending => self.after_write(context, Poll::Pending).map_ok(drop),
            flushed => flushed,
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Connection { stream, drain, .. } = self.get_mut();
        match drain {
            Some(drain) => drain.poll_close(stream.as_mut(), context),
            None => stream.as_mut().poll_shutdown(context),
        }
    }
}
