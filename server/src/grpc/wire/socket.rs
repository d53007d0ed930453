//! The socket as `h2` sees it. Reading stops while the memory that the peer has announced is not
//! granted, so TCP holds the peer back and `h2` never allocates for a frame that is not paid for.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

use super::meter::{ConnectionCharges, FrameMeter};
use crate::net::Connection;

pub struct MeteredSocket {
    socket: Connection,
    meter: FrameMeter,
    /// The start of a frame whose memory is not granted yet. `h2` would allocate on seeing it.
    withheld: BytesMut,
}

impl MeteredSocket {
    pub fn new(socket: Connection, charges: ConnectionCharges) -> MeteredSocket {
        MeteredSocket { socket, meter: FrameMeter::new(charges), withheld: BytesMut::new() }
    }
}

impl AsyncRead for MeteredSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let MeteredSocket { socket, meter, withheld } = self.get_mut();
        let before = buffer.filled().len();
        while buffer.filled().len() == before && buffer.remaining() > 0 {
            if meter.is_paused() {
                // The connection's own task ends the pause, and then polls again.
                return Poll::Pending;
            }
            ready!(socket.peer.requests.poll_granted(context, || meter.is_interleaved()));
            if let missing @ 1.. = meter.missing_of_header() {
                // The length in the header decides what to charge, so read only the header.
                let len =
                    ready!(poll_read_buf(Pin::new(socket), context, &mut withheld.limit(missing)))?;
                if len == 0 {
                    break;
                }
                meter.follow(&withheld[withheld.len() - len..]);
            } else if !withheld.is_empty() {
                buffer.put((&mut *withheld).take(buffer.remaining()));
                if withheld.is_empty() {
                    *withheld = BytesMut::new();
                }
            } else {
                let limit = meter.announced() + socket.peer.lookahead();
                if ready!(poll_read_buf(Pin::new(socket), context, &mut buffer.limit(limit)))? == 0
                {
                    break;
                }
                let unfinished = meter.follow(&buffer.filled()[before..]);
                if let Some(at) = unfinished
                    .filter(|_| meter.missing_of_header() > 0 || !socket.peer.requests.try_grant())
                {
                    withheld.extend_from_slice(&buffer.filled()[before + at..]);
                    buffer.set_filled(before + at);
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for MeteredSocket {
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

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
