//! A socket, with or without TLS, that fails once its peer has kept it waiting for too long.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};
use tokio_rustls::server::TlsStream;

use super::Peer;
use super::acceptor::Place;

#[derive(Clone, Copy)]
pub enum Patience {
    /// For a peer that sends nothing. A live one answers pings, so that takes only the dead, and
    /// those who never finish the handshake.
    Reading(Duration),
    /// For a peer that takes nothing, where silence is usual.
    Writing(Duration),
}

pub(super) enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<BufReader<TcpStream>>>),
}

trait Duplex: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

pub struct Connection {
    stream: Stream,
    pub peer: Arc<Peer>,
    _place: Place,
    patience: Patience,
    /// Since when it has been kept waiting.
    since: Option<Instant>,
    timer: Pin<Box<Sleep>>,
}

impl Connection {
    pub(super) fn new(
        stream: Stream,
        peer: Arc<Peer>,
        _place: Place,
        patience: Patience,
    ) -> Connection {
        Connection {
            stream,
            peer,
            _place,
            patience,
            since: None,
            timer: Box::pin(sleep(Duration::ZERO)),
        }
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        match &self.stream {
            Stream::Plain(stream) => stream.local_addr(),
            Stream::Tls(stream) => stream.get_ref().0.get_ref().local_addr(),
        }
    }

    /// Starts the timeout afresh, for a peer that has been waiting for an answer.
    pub fn excuse_silence(&mut self) {
        self.since = None;
    }

    fn stream(&mut self) -> Pin<&mut dyn Duplex> {
        Pin::new(match &mut self.stream {
            Stream::Plain(stream) => stream,
            Stream::Tls(stream) => &mut **stream,
        })
    }

    /// Passes `outcome` on, unless it has been pending for `timeout`.
    fn within<T>(
        &mut self,
        timeout: Duration,
        context: &mut Context<'_>,
        outcome: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if outcome.is_ready() {
            self.since = None;
            return outcome;
        }
        let deadline = *self.since.get_or_insert_with(Instant::now) + timeout;
        loop {
            ready!(self.timer.as_mut().poll(context));
            if deadline <= self.timer.deadline() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.timer.as_mut().reset(deadline);
        }
    }

    fn wrote(
        &mut self,
        context: &mut Context<'_>,
        outcome: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(bytes)) = outcome {
            self.peer.replies.note_progress(bytes as u64);
        }
        match self.patience {
            Patience::Writing(timeout) => self.within(timeout, context, outcome),
            Patience::Reading(_) => outcome,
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
        let outcome = match self.stream().poll_read(context, buffer) {
            // Few clients end TLS properly, and each protocol here can tell a message that is cut short.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Poll::Ready(Ok(()))
            }
            outcome => outcome,
        };
        self.peer.requests.note_progress((buffer.filled().len() - before) as u64);
        match self.patience {
            Patience::Reading(timeout) => self.within(timeout, context, outcome),
            Patience::Writing(_) => outcome,
        }
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = self.stream().poll_write(context, bytes);
        self.wrote(context, outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = self.stream().poll_write_vectored(context, slices);
        self.wrote(context, outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.stream().poll_flush(context) {
            Poll::Pending => self.wrote(context, Poll::Pending).map_ok(drop),
            flushed => flushed,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(context)
    }
}
