//! Closing a connection so that its client gets the last reply.
//!
//! A request can be refused while its body is still on the way. Closing a socket that has unread
//! data resets the connection, and a client that is still writing then sees a broken pipe instead
//! of the refusal. So the broker ends its own side first, and discards what arrives until the
//! client closes too, as RFC 9112 advises in section 9.6.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::net::Connection;

/// A client that sends nothing for this long is not waited for.
const MAX_SILENCE: Duration = Duration::from_secs(5);
/// The longest wait for a client that keeps sending.
const MAX_LINGER: Duration = Duration::from_secs(30);

/// A connection whose shutdown waits for the client to finish sending, unless the broker stops.
pub struct Lingering {
    socket: Connection,
    stopped: Pin<Box<WaitForCancellationFutureOwned>>,
    /// Set once the broker's side has been shut down.
    draining: Option<Draining>,
}

struct Draining {
    deadline: Instant,
    timer: Pin<Box<Sleep>>,
}

impl Lingering {
    pub fn new(socket: Connection, stop: CancellationToken) -> Lingering {
        Lingering { socket, stopped: Box::pin(stop.cancelled_owned()), draining: None }
    }
}

impl AsyncRead for Lingering {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Lingering {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Lingering { socket, stopped, draining } = self.get_mut();
        if draining.is_none() {
            ready!(Pin::new(&mut *socket).poll_shutdown(context))?;
        }
        let Draining { deadline, timer } = draining.get_or_insert_with(|| Draining {
            deadline: Instant::now() + MAX_LINGER,
            timer: Box::pin(sleep(MAX_SILENCE)),
        });
        let mut discarded = [0; 16 << 10];
        while stopped.as_mut().poll(context).is_pending()
            && timer.as_mut().poll(context).is_pending()
        {
            let mut buffer = ReadBuf::new(&mut discarded);
            let outcome = ready!(Pin::new(&mut *socket).poll_read(context, &mut buffer));
            if outcome.is_err() || buffer.filled().is_empty() || Instant::now() >= *deadline {
                break;
            }
            timer.as_mut().reset((Instant::now() + MAX_SILENCE).min(*deadline));
        }
        Poll::Ready(Ok(()))
    }
}
