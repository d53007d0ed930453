//! Closes an HTTP connection so that its client gets the last reply.
//!
//! A request can be refused while its body is still on the way. Closing a socket that has unread
//! data resets the connection, and a client that is still writing then sees a broken pipe instead
//! of the refusal. So the broker ends its own side first, and discards what arrives until the
//! client closes too, as RFC 9112 advises in section 9.6.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

/// Draining ends once the client has sent nothing for this long.
const MAX_SILENCE: Duration = Duration::from_secs(5);
/// Draining ends after this long, even if the client keeps sending.
const MAX_DURATION: Duration = Duration::from_secs(30);

pub struct Drain {
    /// Draining also ends when the broker stops.
    stopped: Pin<Box<WaitForCancellationFutureOwned>>,
    /// The deadline and the timer for silence, once the broker's side has been shut down.
    started: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl Drain {
    pub fn new(stop: &CancellationToken) -> Drain {
        Drain { stopped: Box::pin(stop.clone().cancelled_owned()), started: None }
    }

    pub fn poll_close(
        &mut self,
        mut socket: Pin<&mut (impl AsyncRead + AsyncWrite + ?Sized)>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        if self.started.is_none() {
            ready!(socket.as_mut().poll_shutdown(context))?;
        }
        let (deadline, silence) = self
            .started
            .get_or_insert_with(|| (Instant::now() + MAX_DURATION, Box::pin(sleep(MAX_SILENCE))));
        let mut discarded = [0; 16 << 10];
        while self.stopped.as_mut().poll(context).is_pending()
            && silence.as_mut().poll(context).is_pending()
        {
            let mut buffer = ReadBuf::new(&mut discarded);
            let outcome = ready!(socket.as_mut().poll_read(context, &mut buffer));
            if outcome.is_err() || buffer.filled().is_empty() || Instant::now() >= *deadline {
                break;
            }
            silence.as_mut().reset((Instant::now() + MAX_SILENCE).min(*deadline));
        }
        Poll::Ready(Ok(()))
    }
}
