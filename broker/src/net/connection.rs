//! Accepting connections, up to a limit, and closing those that have gone silent.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep};
use tonic::transport::server::{Connected, TcpConnectInfo};

use super::Shared;

/// Accepting fails again at once while, say, the process is out of descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

impl Shared {
    pub fn accept(
        &self,
        listener: TcpListener,
        idle_timeout: Duration,
    ) -> impl Stream<Item = Connection> + use<> {
        let (limit, places) = (self.broker.settings.limits.connections, self.places.clone());
        let acceptor = Acceptor { listener, limit, places, idle_timeout, warned: None };
        futures_util::stream::unfold(acceptor, async |mut acceptor| {
            Some((acceptor.next().await, acceptor))
        })
    }
}

struct Acceptor {
    listener: TcpListener,
    limit: usize,
    places: Arc<Semaphore>,
    idle_timeout: Duration,
    warned: Option<Instant>,
}

impl Acceptor {
    async fn next(&mut self) -> Connection {
        loop {
            match (self.listener.accept().await, self.places.clone().try_acquire_owned()) {
                (Ok((stream, _)), Ok(place)) => {
                    // Only a connection that is already dead can refuse this.
                    let _ = stream.set_nodelay(true);
                    let (timeout, heard) = (self.idle_timeout, Instant::now());
                    let timer = Box::pin(sleep(timeout));
                    return Connection { stream, _place: place, timeout, heard, timer };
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
    _place: OwnedSemaphorePermit,
    timeout: Duration,
    heard: Instant,
    timer: Pin<Box<Sleep>>,
}

impl Connection {
    /// Its own address and its peer's.
    pub fn addresses(&self) -> io::Result<(SocketAddr, SocketAddr)> {
        Ok((self.stream.local_addr()?, self.stream.peer_addr()?))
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
        if let Poll::Ready(result) = Pin::new(&mut self.stream).poll_read(context, buffer) {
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
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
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

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.stream.connect_info()
    }
}
