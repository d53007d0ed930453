//! The bytes that a call's client has sent and the call has not read yet.
//!
//! `h2` keeps a few hundred bytes for each frame that waits, and closes a connection on which too
//! many small ones do. A client that pipelines tiny requests fills its window with a million. So the
//! connection regularly moves waiting frames here, where small ones are joined and cost only their
//! bytes. The window reopens only as the call reads, and that is what holds the client back.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use parking_lot::Mutex;

/// Frames are joined into pieces of about this size, so that memory is freed as the call reads.
const PIECE_BYTES: usize = 16 << 10;

/// One call's unread bytes.
pub struct Backlog(Arc<Mutex<Queue>>);

/// The backlogs of one connection's calls.
#[derive(Default)]
pub struct Backlogs(Vec<Weak<Mutex<Queue>>>);

struct Queue {
    stream: RecvStream,
    /// `h2` wakes whoever polled the stream last, so the stream is always polled with this waker.
    reader: Waker,
    pieces: VecDeque<Bytes>,
    /// Small frames that follow the pieces.
    joined: BytesMut,
}

impl Backlogs {
    pub fn add(&mut self, stream: RecvStream) -> Backlog {
        let (reader, pieces, joined) = (Waker::noop().clone(), VecDeque::new(), BytesMut::new());
        let queue = Arc::new(Mutex::new(Queue { stream, reader, pieces, joined }));
        if self.0.len() == self.0.capacity() {
            self.0.retain(|queue| queue.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push(Arc::downgrade(&queue));
        Backlog(queue)
    }

    /// Moves every waiting frame out of `h2`.
    pub fn collect_frames(&mut self) {
        self.0.retain(|it| it.upgrade().map(|queue| queue.lock().collect_frames()).is_some());
    }
}

impl Backlog {
    /// The next bytes, or `None` at the end of the stream. The future is safe to cancel.
    pub async fn next(&self) -> Option<Result<Bytes, h2::Error>> {
        poll_fn(|context| self.0.lock().poll_next(context)).await
    }
}

impl Queue {
    /// `h2` reports the end of the stream, or its failure, again when the reader gets that far.
    fn collect_frames(&mut self) {
        let reader = self.reader.clone();
        let mut context = Context::from_waker(&reader);
        while let Poll::Ready(Some(Ok(frame))) = self.stream.poll_data(&mut context) {
            if self.joined.len() + frame.len() > PIECE_BYTES {
                self.end_piece();
            }
            if frame.len() > PIECE_BYTES {
                self.pieces.push_back(frame);
            } else {
                self.joined.extend_from_slice(&frame);
            }
        }
    }

    fn end_piece(&mut self) {
        if !self.joined.is_empty() {
            // The copy has no spare capacity, for which nobody would be charged.
            self.pieces.push_back(Bytes::copy_from_slice(&std::mem::take(&mut self.joined)));
        }
    }

    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, h2::Error>>> {
        self.reader.clone_from(context.waker());
        if self.pieces.is_empty() {
            self.end_piece();
        }
        let next = match self.pieces.pop_front() {
            Some(piece) => Some(Ok(piece)),
            None => ready!(self.stream.poll_data(context)),
        };
        if let Some(Ok(piece)) = &next {
            // This fails only for a stream that is over.
            let _ = self.stream.flow_control().release_capacity(piece.len());
        }
        Poll::Ready(next)
    }
}
