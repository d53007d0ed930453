//! Accepting connections, up to a limit, and closing those that have gone silent.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep, sleep};

use super::{Peer, Pools, Shared, WARNING_INTERVAL};

/// Accepting fails again at once while, say, the process is out of descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

impl Shared {
    /// Has `serve` take each connection until the broker stops, and returns those that are left.
    pub async fn accept<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: TcpListener,
        idle_timeout: Duration,
        serve: impl Fn(Connection) -> F,
    ) -> JoinSet<()> {
        let (limit, places) = (self.broker.settings.limits.connections, self.places.clone());
        let mut acceptor = Acceptor {
            listener,
            limit,
            places,
            pools: self.pools.clone(),
            idle_timeout,
            warned: None,
        };
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
            () = self.stop.cancelled() => return connections,
            connection = acceptor.next() => drop(connections.spawn(serve(connection))),
            Some(_) = connections.join_next() => {}
            }
        }
    }
}

struct Acceptor {
    listener: TcpListener,
    limit: usize,
    places: Arc<Semaphore>,
    pools: Arc<Pools>,
    idle_timeout: Duration,
    warned: Option<Instant>,
}

impl Acceptor {
    async fn next(&mut self) -> Connection {
        loop {
            match (self.listener.accept().await, self.places.clone().try_acquire_owned()) {
                (Ok((stream, address)), Ok(place)) => {
                    // Only a connection that is already dead can refuse this.
                    let _ = stream.set_nodelay(true);
                    let (timeout, heard) = (self.idle_timeout, Instant::now());
                    let timer = Box::pin(sleep(timeout));
                    let peer = Peer::new(&self.pools, address);
                    return Connection { stream, peer, _place: place, timeout, heard, timer };
                }
                (Ok((_, peer)), Err(_)) => {
                    let limit = self.limit;
                    self.warn(format!("refused {peer}, because limits.connections is {limit}"));
                }
                (Err(error), _) => {
                    self.warn(format!("cannot accept a connection: {error}"));
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    fn warn(&mut self, message: String) {
        if self.warned.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            self.warned = Some(Instant::now());
            tracing::warn!("{message}");
        }
    }
}

/// A socket whose reads fail once the peer has sent nothing for too long. A live peer answers
/// pings, so that takes only the dead, and those who never finish the handshake.
pub struct Connection {
    stream: TcpStream,
    pub peer: Arc<Peer>,
    _place: OwnedSemaphorePermit,
    timeout: Duration,
    heard: Instant,
    timer: Pin<Box<Sleep>>,
}

impl Connection {
    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.stream.local_addr()
    }

    fn wrote(&self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(bytes)) = result {
            self.peer.replies.moved(bytes as u64);
        }
        result
    }

    /// Starts the timeout afresh, for a peer that has been waiting for an answer.
    pub fn excuse_silence(&mut self) {
        self.heard = Instant::now();
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if let Poll::Ready(result) = Pin::new(&mut self.stream).poll_read(context, buffer) {
            self.peer.requests.moved((buffer.filled().len() - before) as u64);
            self.heard = Instant::now();
            return Poll::Ready(result);
        }
        loop {
            ready!(self.timer.as_mut().poll(context));
            let deadline = self.heard + self.timeout;
            if deadline <= self.timer.deadline() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.timer.as_mut().reset(deadline);
        }
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.wrote(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.wrote(result)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
